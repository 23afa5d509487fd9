"""What the user should know about a bundle, and why one cannot be made."""

from collections.abc import Iterator, Mapping, Sequence

from rocmdoctor.builders.package.coverage import Row, as_hardware
from rocmdoctor.builders.package.libraries import Closure, Member
from rocmdoctor.builders.package.licences import Origin
from rocmdoctor.checks.verdict import assess
from rocmdoctor.errors import DoctorError
from rocmdoctor.facts.machine import Machine
from rocmdoctor.facts.program import Program
from rocmdoctor.finding import Finding, command, steps
from rocmdoctor.text import file_name, listing, shell_line


def about_machines(
    program: Program,
    machines: Sequence[tuple[str, Machine]],
    served: Sequence[Mapping[int, str]],
    allow_risky: bool,
) -> Iterator[Finding]:
    """Raises where the bundle would be of no use on a machine that it is for."""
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
        if machine.gpus and not gpus and not program.other_backends:
            raise _refusal(program, label, machine, allow_risky)
        left_out = [
            gpu.target
            for index, gpu in enumerate(machine.gpus)
            if index not in gpus and not gpu.integrated and gpu.vendor in program.vendors
        ]
        if left_out:
            message = f"{program.name} cannot use the {listing(left_out)} on {label}."
            yield Finding("binary-missing-arch", "warning", message, fix=_check(program))


def _refusal(program: Program, label: str, machine: Machine, allow_risky: bool) -> DoctorError:
    findings = assess(as_hardware(machine), program, allow_risky=allow_risky).findings
    unexplained = Finding("binary-missing-arch", "error", "", fix=_check(program))
    cause = next((finding for finding in findings if finding.severity != "info"), unexplained)
    message = f"A bundle of {program.name} would not run on {label}'s GPU. {cause.message}"
    return DoctorError(message.strip(), id=cause.id, fix=cause.fix, evidence=cause.evidence)


def _check(program: Program) -> str:
    return command(shell_line(["rocmdoctor", "check", program.path]))


def about_program(closure: Closure, table: Sequence[Row]) -> Iterator[Finding]:
    program = closure.program
    for library in program.missing:
        message = f"{file_name(library.needed_by)} needs {library.name}, which was not found."
        message += " The bundle will lack that back end."
        yield Finding("library-not-found", "warning", message, fix=_check(program))
    unproven = (row for row in table if row.soundness not in ("native", "safe"))
    for target, claim, soundness in dict.fromkeys(
        (r.target, r.claim, r.soundness) for r in unproven
    ):
        message = f"{target} will run as {claim}, which is rated {soundness}, not safe."
        fix = "On that machine, test the results with rocmdoctor verify."
        yield Finding("override-unproven", "warning", message, fix=fix)
    if "nvidia" in program.vendors:
        message = f"{program.name}'s CUDA code is not thinned: NVIDIA does not document its format."
        yield Finding("not-checked", "info", message)
    if program.other_backends:
        message = f"The {listing(program.other_backends)} back end uses each machine's own driver, "
        message += "which may not work with the bundle's libraries."
        yield Finding("not-checked", "warning", message)
    if closure.interpreter and not closure.interpreter.startswith(("/lib", "/usr/lib")):
        message = f"{program.name} is started by {closure.interpreter}, which is not bundled "
        message += "and which other machines may lack."
        yield Finding("library-not-found", "warning", message)


def about_licences(members: Sequence[Member], origins: Mapping[str, Origin]) -> Iterator[Finding]:
    licensed = {file for file, origin in origins.items() if origin.licences}
    if without := [file_name(m.path) for m in members if m.is_elf and m.source not in licensed]:
        yield Finding(
            "not-checked",
            "warning",
            f"No licence file was found for {listing(without)}.",
            fix="Add their licences before you give the bundle to others.",
        )


def about_thinning(member: Member, left_whole: int) -> Iterator[Finding]:
    if left_whole:
        message = f"{left_whole} compressed bundles in {file_name(member.path)} could not be "
        yield Finding("not-checked", "info", message + "thinned, and keep all their targets.")
