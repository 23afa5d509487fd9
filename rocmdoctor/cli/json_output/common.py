"""The fields that every command prints. After a failure, no other fields are printed."""

from collections.abc import Iterable
from typing import Final, Literal

from typing_extensions import TypedDict

from rocmdoctor.facts.finding import Finding, Severity

SCHEMA: Final = 1


class FindingJson(TypedDict):
    id: str
    severity: Severity
    message: str
    evidence: list[str]
    fix: str


class OutputJson(TypedDict):
    schema: Literal[1]
    findings: list[FindingJson]


def findings_json(findings: Iterable[Finding]) -> list[FindingJson]:
    return [
        FindingJson(
            id=f.id, severity=f.severity, message=f.message, evidence=[*f.evidence], fix=f.fix
        )
        for f in findings
    ]


def only_findings(findings: Iterable[Finding]) -> OutputJson:
    return OutputJson(schema=SCHEMA, findings=findings_json(findings))
