"""The warnings and notes that `rocmdoctor package` reports about a package."""

from collections.abc import Iterator, Mapping, Sequence

from rocmdoctor.backends.hip.overrides import SAFE_GRADES
from rocmdoctor.backends.table import BACKENDS
from rocmdoctor.builders.package.coverage import ChipRow
from rocmdoctor.builders.package.libraries import Closure, Member
from rocmdoctor.builders.package.licences import Origin
from rocmdoctor.checks.assess import assess
from rocmdoctor.facts.finding import Finding
from rocmdoctor.facts.fix import Command, Fix
from rocmdoctor.facts.launch import Facts
from rocmdoctor.facts.machine import Machine
from rocmdoctor.facts.program import Program
from rocmdoctor.runtime.suitability import hardware_only
from rocmdoctor.text.shells import shell_line
from rocmdoctor.text.wording import file_name, listing


def about_machines(
    program: Program, machines: Sequence[tuple[str, Machine]], served: Sequence[Mapping[int, str]]
) -> Iterator[Finding]:
    vendors = {BACKENDS[name].vendor for name in program.compiled_backends}
    for (label, machine), gpus in zip(machines, served, strict=True):
        unusable = [
            gpu.target
            for index, gpu in enumerate(machine.gpus)
            if index not in gpus and not gpu.integrated and gpu.vendor in vendors
        ]
        if unusable:
            message = f"{program.name} cannot use the {listing(unusable)} GPU on {label}."
            yield Finding(
                "binary-missing-arch", "warning", message, cure=Fix.of(check_command(program))
            )
    # Mixed libraries from two ROCm installations can only be noticed now. In the package, they will
    # all be in one folder.
    in_use = (machine for (_, machine), gpus in zip(machines, served, strict=True) if gpus)
    if amd_machine := next((machine for machine in in_use if machine.gpus_of("amd")), None):
        findings = assess(Facts(hardware_only(amd_machine), program)).findings
        yield from (finding for finding in findings if finding.id == "libraries-mixed")


def check_command(program: Program) -> Command:
    return Command(shell_line(["rocmdoctor", "check", program.path]))


def about_program(closure: Closure, table: Sequence[ChipRow]) -> Iterator[Finding]:
    program = closure.program
    for library in program.missing:
        message = f"{library.description} The package will not contain the backend that needs it."
        yield Finding("library-not-found", "warning", message, cure=Fix.of(check_command(program)))
    unproven = (row for row in table if row.soundness not in SAFE_GRADES)
    for target, claim, soundness in dict.fromkeys(
        (r.target, r.claim, r.soundness) for r in unproven
    ):
        message = (
            f"{target} will run code for {claim} through an override. This override is rated "
            f'"{soundness}", so it is not known to be safe.'
        )
        fix = f"Test the results with rocmdoctor verify on the machine that has the {target} GPU."
        yield Finding("override-unproven", "warning", message, cure=Fix.of(fix))
    if "cuda" in program.compiled_backends:
        message = (
            f"The package keeps the CUDA code of {program.name} for all targets. rocmdoctor "
            "cannot remove unused CUDA code, because NVIDIA does not document the format."
        )
        yield Finding("not-checked", "info", message)
    if program.other_backends:
        message = (
            f"The {listing(program.other_backends)} backend uses the driver that is installed on "
            "each machine. That driver may not work with the libraries in the package."
        )
        yield Finding("not-checked", "warning", message)
    if closure.interpreter and not closure.interpreter.startswith(("/lib", "/usr/lib")):
        message = (
            f"{program.name} needs the dynamic loader {closure.interpreter}. This loader is not "
            "in the package, and other machines may not have it."
        )
        yield Finding("library-not-found", "warning", message)


def about_licences(members: Sequence[Member], origins: Mapping[str, Origin]) -> Iterator[Finding]:
    licensed = {file for file, origin in origins.items() if origin.licences}
    if unlicensed := [file_name(m.path) for m in members if m.is_elf and m.source not in licensed]:
        yield Finding(
            "not-checked",
            "warning",
            f"No licence file was found for {listing(unlicensed)}.",
            cure=Fix.of("Add the missing licences before you give the package to other people."),
        )


def about_thinning(member: Member, unthinned_bundles: int) -> Iterator[Finding]:
    if unthinned_bundles:
        message = (
            f"rocmdoctor could not remove the unused GPU code from {unthinned_bundles} of the "
            f"compressed offload bundles in {file_name(member.path)}. These offload bundles keep "
            "all their targets."
        )
        yield Finding("not-checked", "info", message)
