"""Findings, which are what rocmdoctor reports. Their ids are declared in data/findings.toml."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Literal

from rocmdoctor.facts.fix import NO_FIX, Fix

Severity = Literal["error", "warning", "info"]


@dataclass(frozen=True)
class Finding:
    """One error, warning or note, with its evidence and its fix."""

    id: str
    severity: Severity
    message: str
    evidence: tuple[str, ...] = ()
    cure: Fix = NO_FIX
    fix: str = field(init=False)  # The cure as text, for JSON and the Python interface.

    def __post_init__(self) -> None:
        object.__setattr__(self, "fix", str(self.cure))


def has_error(findings: Iterable[Finding]) -> bool:
    return any(finding.severity == "error" for finding in findings)


def only_errors(findings: Iterable[Finding]) -> list[Finding]:
    return [finding for finding in findings if finding.severity == "error"]


def as_warning(finding: Finding) -> Finding:
    """An error becomes a warning. Other findings stay as they are."""
    return replace(finding, severity="warning") if finding.severity == "error" else finding


def worst_first(findings: Iterable[Finding]) -> list[Finding]:
    """Errors first, then warnings, then notes. The order within each kind is kept."""
    return sorted(
        findings, key=lambda finding: ("error", "warning", "info").index(finding.severity)
    )
