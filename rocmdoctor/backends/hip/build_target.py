"""The target to compile for, so that an AMD GPU can run the result with its rocBLAS."""

from rocmdoctor.backends.hip.code import file_gap, tensile_covers
from rocmdoctor.backends.hip.devices import features_of
from rocmdoctor.backends.hip.listing import rules_for
from rocmdoctor.backends.hip.overrides import allowed_targets
from rocmdoctor.facts.machine import Machine
from rocmdoctor.facts.program import Program


def best_build_target(
    machine: Machine, program: Program | None, gpu: int, *, allow_risky: bool = False
) -> str | None:
    """The best target that the GPU can safely report and that the program's rocBLAS supports."""
    rules, chip = rules_for(machine, program), machine.gpus[gpu]
    blas = [file for file in program.code if file.role == "blas"] if program else []
    tensile = program.rocblas if program else None
    # The plan corrects a wrong ROCBLAS_TENSILE_LIBPATH, so that value must not affect a build.
    if tensile and not tensile.targets:
        tensile = tensile.default if tensile.default and tensile.default.targets else None
    for claim in allowed_targets(chip.target, allow_risky):
        features = features_of(claim, chip.sramecc, xnack=False)
        if (
            rules.hsa_knows(claim, is_real=claim == chip.target)
            and rules.hip_knows(claim)
            and not any(file_gap(file, claim, features, rules) for file in blas)
            and (tensile is None or tensile_covers(tensile, claim, rules))
        ):
            return claim
    return None
