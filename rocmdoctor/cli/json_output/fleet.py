"""check --json, for several snapshots."""

from collections.abc import Iterable, Mapping

from typing_extensions import TypedDict

from rocmdoctor.checks.fleet import Group
from rocmdoctor.checks.verdict import Verdict
from rocmdoctor.cli.json_output.check import VerdictJson, verdict_json
from rocmdoctor.cli.json_output.common import SCHEMA, OutputJson, findings_json
from rocmdoctor.facts.finding import Finding
from rocmdoctor.facts.outcomes import Outcome


class MachineJson(VerdictJson):
    source: str


class GroupJson(TypedDict):
    machines: list[str]
    gpus: str
    runtime: str
    outcome: Outcome
    plan: str
    problems: list[str]


class FleetJson(OutputJson):
    machines: list[MachineJson]
    groups: list[GroupJson]
    targets: list[str]


def fleet_json(
    verdicts: Mapping[str, Verdict],
    groups: Iterable[Group],
    targets: Iterable[str],
    findings: Iterable[Finding],
) -> FleetJson:
    return FleetJson(
        schema=SCHEMA,
        machines=[{"source": label, **verdict_json(each)} for label, each in verdicts.items()],
        groups=[*map(_group_json, groups)],
        targets=[*targets],
        findings=findings_json(findings),
    )


def _group_json(group: Group) -> GroupJson:
    shared = group.shared
    return GroupJson(
        machines=[*group.machines],
        gpus=shared.gpus,
        runtime=shared.runtime,
        outcome=shared.outcome,
        plan=shared.plan,
        problems=[*shared.problems],
    )
