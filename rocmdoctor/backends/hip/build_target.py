"""The target to compile for, so that an AMD GPU can run the result with its rocBLAS."""

from collections.abc import Callable, Iterator
from itertools import chain

from rocmdoctor.backends.hip.code import file_gap, tensile_covers
from rocmdoctor.backends.hip.devices import features_of
from rocmdoctor.backends.hip.fault_table import faults
from rocmdoctor.backends.hip.listing import rules_for
from rocmdoctor.backends.hip.overrides import allowed_targets
from rocmdoctor.facts.machine import Machine
from rocmdoctor.facts.program import Program


def has_no_open_fault(target: str) -> bool:
    """Whether the newest known llama.cpp builds correct code for this target."""
    return not any(
        target in fault.code and fault.evidence != "hint" and not fault.last_version
        for fault in faults()
    )


def best_build_target(
    machine: Machine,
    program: Program | None,
    gpu: int,
    *,
    allow_risky: bool = False,
    is_sound: Callable[[str], bool] = has_no_open_fault,
) -> str | None:
    """The best target that the GPU can safely report and that the program's rocBLAS supports.

    A target for which llama.cpp builds wrong code is the last choice.
    """
    supported = list(_supported_targets(machine, program, gpu, allow_risky))
    is_for_ggml = program is None or program.kind == "installed" or program.uses_ggml
    preferred = filter(is_sound, supported) if is_for_ggml else ()
    return next(chain(preferred, supported), None)


def _supported_targets(
    machine: Machine, program: Program | None, gpu: int, allow_risky: bool
) -> Iterator[str]:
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
            yield claim
