"""The targets to build for, so that a machine's GPUs can run the result."""

from rocmdoctor.backends.interface import Backend
from rocmdoctor.facts.machine import Machine
from rocmdoctor.facts.program import Program
from rocmdoctor.facts.targets import UNKNOWN, target_order


def targets_to_build(
    machine: Machine, installed: Program | None, backend: Backend, *, allow_risky: bool = False
) -> tuple[str, ...]:
    """The target that each GPU will report.

    If the installed libraries support no suitable target, this is the GPU's real target. Filters
    are ignored, because they may change while the build is still in use. An integrated GPU counts
    only if there is no discrete GPU.
    """
    gpus = {i: gpu for i, gpu in machine.gpus_of(backend.vendor).items() if gpu.target != UNKNOWN}
    wanted = {i: gpu for i, gpu in gpus.items() if not gpu.integrated} or gpus
    one_of_each = {(gpu.target, gpu.sramecc): index for index, gpu in wanted.items()}
    targets = {
        backend.target_to_build(machine, installed, index, allow_risky=allow_risky) or real
        for (real, _), index in one_of_each.items()
    }
    return tuple(sorted(targets, key=target_order))
