"""One cause, with its evidence and its fix. The ids are declared in data/findings.toml."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from rocmdoctor.text import printable

Severity = Literal["error", "warning", "info"]

# Marks a line of a fix as a command: it is shown without the mark, and never wrapped.
COMMAND = "$ "


@dataclass(frozen=True)
class Finding:
    id: str
    severity: Severity
    message: str
    evidence: tuple[str, ...] = ()
    fix: str = ""


def steps(*lines: str) -> str:
    """A fix of several lines, empty ones left out. Text inside a line cannot start another."""
    return "\n".join(printable(line) for line in lines if line)


def command(line: str) -> str:
    """A line of a fix to paste. Quote what it holds with text.shell_line or text.shell_word."""
    return COMMAND + printable(line)


def has_error(findings: Iterable[Finding]) -> bool:
    return any(finding.severity == "error" for finding in findings)


def worst_first(findings: Iterable[Finding]) -> list[Finding]:
    """Errors, then warnings, then notes; the order within each is kept."""
    return sorted(
        findings, key=lambda finding: ("error", "warning", "info").index(finding.severity)
    )
