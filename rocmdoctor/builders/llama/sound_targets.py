"""Keeps a llama.cpp build away from the HIP targets for which it would compute wrongly."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from rocmdoctor.backends.hip.backend import Hip
from rocmdoctor.backends.hip.build_target import best_build_target, has_no_open_fault
from rocmdoctor.backends.hip.fault_table import Fault, faults
from rocmdoctor.backends.hip.overrides import allowed_targets
from rocmdoctor.builders.llama.hip_header import HEADER, HipHeader, chips_that_run
from rocmdoctor.builders.selection import BuildMachine, Selection
from rocmdoctor.facts.finding import Finding, Severity
from rocmdoctor.facts.fix import NO_FIX, Fix
from rocmdoctor.facts.ggml_release import GgmlRelease
from rocmdoctor.facts.machine import Machine
from rocmdoctor.facts.program import Program
from rocmdoctor.facts.targets import processor, target_order
from rocmdoctor.runtime.build_targets import targets_to_build
from rocmdoctor.text.wording import listing


@dataclass(frozen=True)
class Sources(Hip):
    """What is known about the sources to build. As a backend, it picks targets that suit them."""

    release: GgmlRelease
    header: HipHeader | None  # None if the sources have not been downloaded yet.

    def target_to_build(
        self, machine: Machine, installed: Program | None, gpu: int, *, allow_risky: bool
    ) -> str | None:
        return best_build_target(
            machine, installed, gpu, allow_risky=allow_risky, is_sound=self.is_sound
        )

    def unrecognised_chips(self, target: str) -> list[str] | None:
        return self.header.unrecognised_chips(target) if self.header else None

    def is_sound(self, target: str) -> bool:
        return not any(fault.code for fault, _ in self.faults_of(target)) and not (
            self.unrecognised_chips(target)
        )

    def faults_of(self, target: str) -> Iterator[tuple[Fault, list[str]]]:
        """The known faults of code for this target, each with the chips that it affects.

        The header knows best whether a target is recognised, because the sources may be patched.
        """
        unrecognised = self.unrecognised_chips(target)
        for fault in faults():
            in_release = fault.is_in(self.release)
            suspects = chips_that_run(target)
            if fault.code and unrecognised is not None:
                suspects = unrecognised
            elif in_release is None and fault.last_version and not self.release.version:
                continue  # Sources of an unknown release are most likely the newest ones.
            affected = [chip for chip in suspects if fault.concerns(chip, chip, processor(target))]
            if affected and in_release is not False and fault.evidence != "hint":
                yield fault, affected

    def corrected_targets(self, targets: Sequence[str]) -> list[str]:
        """The targets that these sources recognise, although the table says that they do not."""
        return [
            processor(target)
            for target in targets
            if self.unrecognised_chips(target) == [] and not has_no_open_fault(processor(target))
        ]


def with_sound_targets(
    selection: Selection, sources: Sources, machines: Sequence[BuildMachine]
) -> Selection:
    """Chooses the targets of `--target auto` again, now that the sources can be asked."""
    targets = {
        target
        for each in machines
        for target in targets_to_build(
            each.machine, each.installed, sources, allow_risky=each.allow_risky
        )
    }
    return replace(selection, targets=tuple(sorted(targets, key=target_order)))


def unsound_target_findings(
    targets: Sequence[str], sources: Sources, machines: Sequence[BuildMachine]
) -> Iterator[Finding]:
    present = {gpu.target for each in machines for gpu in each.machine.gpus}
    for target in targets:
        found = list(sources.faults_of(target))
        for fault, affected in found:
            # Generic code is right for its other chips, and for a chip that has its own code.
            is_used = processor(target) in affected or (present - {*targets}) & {*affected}
            is_confirmed = fault.is_in(sources.release) or (
                fault.code and sources.unrecognised_chips(target)
            )
            is_certain = bool(is_used and is_confirmed and fault.evidence == "report")
            yield _known_fault_finding(target, fault, affected, sources, is_certain)
        unrecognised = sources.unrecognised_chips(target)
        if unrecognised and not any(fault.code for fault, _ in found):
            message = (
                f"The build for {target} may give wrong results on {listing(unrecognised)}, "
                f"because {HEADER} in these sources does not recognise the GPU's family. This has "
                "caused wrong results on other GPUs."
            )
            fix = _fix(_other_target_fix(unrecognised, sources), "Build a newer llama.cpp.")
            yield Finding("wrong-results", "warning", message, cure=fix)
        elif unrecognised is None and sources.header and sources.header.has_families:
            message = (
                f"The compiler could not read {HEADER}, so rocmdoctor does not know whether these "
                f"sources recognise {target}."
            )
            yield Finding("not-checked", "info", message)


def _known_fault_finding(
    target: str, fault: Fault, affected: list[str], sources: Sources, is_certain: bool
) -> Finding:
    effect = "would give" if is_certain else "may give"
    message = f"The build for {target} {effect} wrong results on {listing(affected)}. {fault.cause}"
    if fault.evidence == "source":
        message += " This follows from the source code, and has not been confirmed on such a GPU."
    fix = _fix(_other_target_fix(affected, sources) if fault.code else NO_FIX, fault.fix)
    severity: Severity = "error" if is_certain else "warning"
    return Finding("wrong-results", severity, message, (f"Source: {fault.source}",), fix)


def _fix(other_target: Fix, newer_sources: str) -> Fix:
    vulkan = Fix.of("Build with --backend vulkan.")
    return Fix.any_of(other_target, Fix.of(newer_sources), vulkan)


def _other_target_fix(affected: Sequence[str], sources: Sources) -> Fix:
    sound = [next(filter(sources.is_sound, allowed_targets(chip)), None) for chip in affected]
    if not (targets := ",".join(dict.fromkeys(filter(None, sound)))):
        return NO_FIX
    return Fix.of(
        f"Build with --target {targets} instead, and start the program with rocmdoctor run."
    )
