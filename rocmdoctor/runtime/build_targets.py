"""The targets to build for, so that a machine's GPUs can run the result."""

from rocmdoctor.facts.machine import Machine, Vendor
from rocmdoctor.facts.program import Program
from rocmdoctor.runtime.hip import rules_for
from rocmdoctor.runtime.hip_code import file_gap, tensile_covers
from rocmdoctor.runtime.hip_devices import features_of
from rocmdoctor.runtime.overrides import substitutes
from rocmdoctor.targets import UNKNOWN, target_order


def claim_for(
    machine: Machine, program: Program | None, gpu: int, *, allow_risky: bool = False
) -> str | None:
    """The best sound target for the GPU that the program's rocBLAS covers."""
    rules, chip = rules_for(machine, program), machine.gpus[gpu]
    blas = [file for file in program.code if file.role == "blas"] if program else []
    tensile = program.rocblas if program else None
    # A wrong ROCBLAS_TENSILE_LIBPATH is the plan's to mend, and should not shape a build.
    if tensile and not tensile.targets:
        tensile = tensile.default if tensile.default and tensile.default.targets else None
    for claim in substitutes(chip.target, allow_risky):
        features = features_of(claim, chip.sramecc, xnack=False)
        if (
            rules.hsa_knows(claim, is_real=claim == chip.target)
            and rules.hip_knows(claim)
            and not any(file_gap(file, claim, features, rules) for file in blas)
            and (tensile is None or tensile_covers(tensile, claim, rules))
        ):
            return claim
    return None


def targets_to_build(
    machine: Machine, installed: Program | None, vendor: Vendor, *, allow_risky: bool = False
) -> tuple[str, ...]:
    """What the plan will claim for each GPU, or its own target where rocBLAS has nothing sound.

    Filters are ignored, since a build outlives them. An iGPU counts only where it stands alone.
    """
    gpus = {i: gpu for i, gpu in machine.gpus_of(vendor).items() if gpu.target != UNKNOWN}
    wanted = {i: gpu for i, gpu in gpus.items() if not gpu.integrated} or gpus
    one_of_each = {(gpu.target, gpu.sramecc): index for index, gpu in wanted.items()}
    targets = {
        (vendor == "amd" and claim_for(machine, installed, index, allow_risky=allow_risky)) or real
        for (real, _), index in one_of_each.items()
    }
    return tuple(sorted(targets, key=target_order))
