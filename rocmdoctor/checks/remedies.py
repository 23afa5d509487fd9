"""What helps a GPU that no environment can make work."""

from collections.abc import Sequence

from rocmdoctor.checks.case import VULKAN_FIX, Case
from rocmdoctor.finding import command
from rocmdoctor.runtime import filters
from rocmdoctor.runtime.build_targets import claim_for
from rocmdoctor.runtime.overrides import substitutes
from rocmdoctor.runtime.planner import plan
from rocmdoctor.targets import chips
from rocmdoctor.text import listing, shell_line


def without_plan(case: Case, gpus: Sequence[int]) -> tuple[str, ...]:
    """The lines of a fix."""
    machine, program = case.machine, case.program
    if machine.gpus[gpus[0]].vendor == "nvidia":
        return _rebuild(case, [machine.gpus[gpu].target for gpu in gpus])
    if program and "vulkan" in program.other_backends:
        return (
            "It has a Vulkan back end too. Hide the GPU from HIP, and that takes over:",
            command(f"export {filters.HIP}={filters.HIDE_ALL}"),
        )
    claims = [claim_for(machine, program, gpu, allow_risky=case.allow_risky) for gpu in gpus]
    if all(claims):
        return (*_risky_way(case), *_rebuild(case, [claim or "" for claim in claims]))
    real = machine.gpus[gpus[claims.index(None)]].target
    first = chips()[real].rocblas if real in chips() else ""
    known = f", as AMD's ROCm {first} and later do" if first else ""
    return (
        *_risky_way(case),
        f"Rebuilding alone will not do: rocBLAS must have {real} too{known}. With such a ROCm, "
        "in a llama.cpp checkout:",
        command(shell_line(["rocmdoctor", "build", "--source", ".", "--target", real])),
        "Or use Vulkan, which needs no ROCm:",
        VULKAN_FIX[-1],
    )


def _rebuild(case: Case, targets: list[str]) -> tuple[str, ...]:
    program, wanted = case.named_program, ",".join(dict.fromkeys(targets))
    if not program or not program.uses_ggml:
        return (f"Rebuild it for {listing(targets)}, or install a build that has that target.",)
    if program.kind == "package":
        line = shell_line(["rocmdoctor", "build", "--pip", "llama-cpp-python", "--target", wanted])
        return "Build the package for this GPU:", command(line)
    line = shell_line(["rocmdoctor", "build", "--source", ".", "--target", wanted])
    return "Build it for this GPU. In a llama.cpp checkout:", command(line)


def _risky_way(case: Case) -> tuple[str, ...]:
    reals = {gpu.target for gpu in case.machine.gpus}
    has_risky = any(substitutes(real, allow_risky=True) != substitutes(real) for real in reals)
    is_worth_trying = has_risky and not case.allow_risky and not case.plan
    risky = plan(case.machine, case.program, allow_risky=True) if is_worth_trying else None
    if not risky:
        return ()
    return (
        f"--allow-risky would start it, with no promise of right answers: it {risky.describe()}.",
    )
