"""How well a program suits a machine's hardware, for choosing among several builds."""

import enum
from dataclasses import replace

from rocmdoctor.facts.machine import Machine
from rocmdoctor.facts.program import Program
from rocmdoctor.runtime import filters
from rocmdoctor.runtime.planner import plan
from rocmdoctor.runtime.predict import predict


class Suitability(enum.IntEnum):
    """Lower is better."""

    SUITS = 0
    LEAVES_GPU_IDLE = 1
    FAILS = 2


def suitability(machine: Machine, program: Program) -> Suitability:
    if any(library.fatal for library in program.missing):
        return Suitability.FAILS
    if not machine.gpus:
        is_for_a_gpu = program.vendors or program.other_backends
        return Suitability.LEAVES_GPU_IDLE if is_for_a_gpu else Suitability.SUITS
    if program.other_backends and not program.vendors:
        return Suitability.SUITS  # Vulkan and its like need no code for a particular GPU.
    if not program.vendors:
        return Suitability.LEAVES_GPU_IDLE
    # A fault of the machine, such as a denied device, must not lead to a build for the CPU.
    filtered = as_hardware(machine, with_filters=True)
    # A filter that leaves a GPU says which GPU is meant.
    meant = filtered if predict(filtered, program).devices else as_hardware(machine)
    return Suitability.SUITS if plan(meant, program) else Suitability.FAILS


def as_hardware(machine: Machine, *, with_filters: bool = False) -> Machine:
    """The machine without today's permissions, and with no variables or only its device filters."""
    gpus = tuple(replace(gpu, render=None) for gpu in machine.gpus)
    env = filters.among(machine.env) if with_filters else {}
    return replace(machine, gpus=gpus, env=env, host=replace(machine.host, kfd=None))
