"""Measures how fast each device reads its memory: the ceiling for generating tokens."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from rocmdoctor.binaries.program import installed_program
from rocmdoctor.builders.kernels.compile import build_kernels
from rocmdoctor.builders.progress import Progress
from rocmdoctor.builders.selection import Backend, Site, select
from rocmdoctor.builders.smoke.runner import smoke_test
from rocmdoctor.builders.toolchain import find_toolchain
from rocmdoctor.errors import DoctorError
from rocmdoctor.facts.machine import Machine
from rocmdoctor.finding import Finding
from rocmdoctor.probes.machine import STEERING


@dataclass(frozen=True)
class DeviceBandwidth:
    gpu: int | None  # Index into machine.gpus; None for the CPU.
    copy_bytes_per_second: float  # Read plus written.
    # Weights read, by format, in the best block shape. On the CPU this is the speed of an
    # emulated GPU, which says nothing of the CPU's own.
    matvec_bytes_per_second: dict[str, float]


@dataclass(frozen=True)
class Bandwidth:
    devices: tuple[DeviceBandwidth, ...]
    findings: tuple[Finding, ...]


def measure_bandwidth(machine: Machine, backend: Backend, env: Mapping[str, str]) -> Bandwidth:
    """Only a device whose results were right has a speed. A missing compiler is a warning."""
    if backend == "vulkan":
        return _unmeasured(Finding("not-checked", "info", "The kernels have no Vulkan back end."))
    machine = replace(machine, env={k: v for k, v in env.items() if STEERING.fullmatch(k)})
    try:
        installed = installed_program(env, machine.installs) if backend == "hip" else None
        selection = select("auto", backend, Site(machine, installed), [], may_guess=True)
        toolchain = find_toolchain(backend, selection.targets, machine, env)
        library = build_kernels(toolchain, selection, env, Progress()).path
    except DoctorError as error:
        return _unmeasured(replace(error.finding, id="not-checked", severity="warning"))
    smoke = smoke_test(library, selection, machine, env, speed=True)
    devices = [
        DeviceBandwidth(device.gpu, device.copy_bytes_per_second, device.matvec_bytes_per_second)
        for device in smoke.devices
        if device.copy_bytes_per_second
    ]
    return Bandwidth(tuple(devices), smoke.findings)


def _unmeasured(reason: Finding) -> Bandwidth:
    message = f"The memory bandwidth was not measured. {reason.message}"
    return Bandwidth((), (replace(reason, message=message),))
