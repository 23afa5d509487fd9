"""The reasons for which no bundle is made: it is known not to work where it is meant to."""

from collections.abc import Mapping, Sequence

from rocmdoctor.builders.package.libraries import Closure
from rocmdoctor.builders.package.notes import check_command
from rocmdoctor.builders.tuning import is_native
from rocmdoctor.checks.build_results import computed_wrongly
from rocmdoctor.checks.libraries import incomplete_folder
from rocmdoctor.checks.verdict import assess
from rocmdoctor.errors import DoctorError
from rocmdoctor.facts.machine import Machine
from rocmdoctor.facts.program import Program
from rocmdoctor.finding import Finding, command, steps
from rocmdoctor.runtime.suitability import as_hardware
from rocmdoctor.text import file_name, listing

_PORTABLE_BUILD = steps(
    "Build it again without that tuning. Either of these does so:",
    command("rocmdoctor build --source DIR --from SNAPSHOTS"),
    command("rocmdoctor build --source DIR -D GGML_NATIVE=OFF"),
)


def require_working_gpus(
    program: Program,
    machines: Sequence[tuple[str, Machine]],
    served: Sequence[Mapping[int, str]],
    allow_risky: bool,
) -> None:
    """`served` has, for each machine, the target that each GPU will claim."""
    if program.wrong_results_on:
        finding = computed_wrongly(program.name, program.wrong_results_on, "error")
        raise _refusal("No bundle was made.", finding)
    if not program.vendors and not any(library.vendor for library in program.missing):
        return
    if "amd" in program.vendors and not any(machine.gpus for _, machine in machines):
        raise DoctorError(
            f"There is no GPU on {listing((label for label, _ in machines), 'or')}, so nothing "
            f"says which of {program.name}'s targets to keep.",
            id="no-gpu",
            fix=steps(
                "Run this on each machine that the bundle is for, then name the files with --from:",
                command("rocmdoctor snapshot -o machine.json"),
            ),
        )
    for (label, machine), gpus in zip(machines, served, strict=True):
        if cause := _why_it_fails(program, machine, gpus, allow_risky):
            raise _refusal(f"A bundle of {program.name} would not run on {label}'s GPU.", cause)


def _why_it_fails(
    program: Program, machine: Machine, claims: Mapping[int, str], allow_risky: bool
) -> Finding | None:
    if program.rocblas and (finding := incomplete_folder(program.rocblas, claims.values())):
        return finding
    if claims or not machine.gpus:
        return None
    findings = assess(as_hardware(machine), program, allow_risky=allow_risky).findings
    if program.other_backends:
        # Vulkan may serve this GPU, but the bundle must not hold a back end that is damaged.
        damage = ("library-not-found", "blas-library-missing")
        return next((f for f in findings if f.severity == "error" and f.id in damage), None)
    unexplained = Finding("binary-missing-arch", "error", "", fix=check_command(program))
    return next((finding for finding in findings if finding.severity != "info"), unexplained)


def _refusal(summary: str, cause: Finding) -> DoctorError:
    message = f"{summary} {cause.message}".strip()
    return DoctorError(message, id=cause.id, fix=cause.fix, evidence=cause.evidence)


def check_cpu_tuning(closure: Closure, for_others: bool) -> list[Finding]:
    """Raises if a bundle for other machines would hold code that is tuned for this one's CPU."""
    program = closure.program
    own = [p for p in program.libraries if file_name(p).startswith(("libggml", "libllama"))]
    tunings = list(map(is_native, (program.path, *own)))
    if any(tunings):
        message = (
            f"{program.name} is tuned for the CPU of the machine that built it. On a CPU that "
            'lacks one of its instructions, it stops with "Illegal instruction".'
        )
        if for_others:
            raise DoctorError(
                f"No bundle was made. {message}", id="binary-missing-arch", fix=_PORTABLE_BUILD
            )
        return [Finding("binary-missing-arch", "warning", message, fix=_PORTABLE_BUILD)]
    # With several variants, ggml picks the one that suits the CPU when it starts.
    has_variants = any(file_name(m.path).startswith("libggml-cpu-") for m in closure.members)
    if for_others and program.uses_ggml and not has_variants and False not in tunings:
        message = f"Whether {program.name} is tuned for one kind of CPU could not be checked."
        return [Finding("not-checked", "info", message, fix="Try the bundle on each kind of CPU.")]
    return []
