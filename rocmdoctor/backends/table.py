"""The table of backends."""

from rocmdoctor.backends.cuda.backend import CUDA
from rocmdoctor.backends.hip.backend import HIP
from rocmdoctor.backends.interface import Backend
from rocmdoctor.facts.machine import Machine
from rocmdoctor.facts.program import Program

# ggml loads the backends in this order, so llama.cpp lists its devices in this order too.
BACKENDS: dict[str, Backend] = {backend.name: backend for backend in (CUDA, HIP)}


def vendors_backends(machine: Machine) -> list[Backend]:
    """The vendor's own backend for each vendor whose GPUs are in this machine."""
    return [each for each in BACKENDS.values() if each.vendor and machine.gpus_of(each.vendor)]


def backends_in_use(machine: Machine, program: Program | None) -> list[Backend]:
    """The backends that the program can load, and that may find a GPU on this machine."""
    if program is None:
        return vendors_backends(machine)
    loaded = set(program.backends) - program.lost_backends
    return [
        each
        for each in BACKENDS.values()
        if each.name in loaded and (not each.vendor or machine.gpus_of(each.vendor))
    ]


def unpredicted_backends(program: Program) -> list[str]:
    """The program's backends that are not in the table."""
    return [name for name in program.backends if name not in BACKENDS]


def has_predicted_backend(program: Program) -> bool:
    """Whether at least one of the program's backends is in the table."""
    return any(name in BACKENDS for name in program.backends)
