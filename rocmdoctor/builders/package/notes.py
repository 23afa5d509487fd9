"""What the user should know about a bundle."""

from collections.abc import Iterator, Mapping, Sequence

from rocmdoctor.builders.package.coverage import Row
from rocmdoctor.builders.package.libraries import Closure, Member
from rocmdoctor.builders.package.licences import Origin
from rocmdoctor.checks.verdict import assess
from rocmdoctor.facts.machine import Machine
from rocmdoctor.facts.program import Program
from rocmdoctor.finding import Finding, command
from rocmdoctor.runtime.suitability import as_hardware
from rocmdoctor.text import file_name, listing, shell_line


def about_machines(
    program: Program, machines: Sequence[tuple[str, Machine]], served: Sequence[Mapping[int, str]]
) -> Iterator[Finding]:
    for (label, machine), gpus in zip(machines, served, strict=True):
        left_out = [
            gpu.target
            for index, gpu in enumerate(machine.gpus)
            if index not in gpus and not gpu.integrated and gpu.vendor in program.vendors
        ]
        if left_out:
            message = f"{program.name} cannot use the {listing(left_out)} on {label}."
            yield Finding("binary-missing-arch", "warning", message, fix=check_command(program))
    # Inside the bundle, libraries of two installs lie in one folder, so this shows only now.
    in_use = (machine for (_, machine), gpus in zip(machines, served, strict=True) if gpus)
    if on_amd := next((machine for machine in in_use if machine.gpus_of("amd")), None):
        findings = assess(as_hardware(on_amd), program).findings
        yield from (finding for finding in findings if finding.id == "libraries-mixed")


def check_command(program: Program) -> str:
    return command(shell_line(["rocmdoctor", "check", program.path]))


def about_program(closure: Closure, table: Sequence[Row]) -> Iterator[Finding]:
    program = closure.program
    for library in program.missing:
        message = f"{file_name(library.needed_by)} needs {library.name}, which was not found."
        message += " The bundle will lack that back end."
        yield Finding("library-not-found", "warning", message, fix=check_command(program))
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
