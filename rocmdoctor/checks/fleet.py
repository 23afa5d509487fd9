"""Many machines at once: which are alike, which stand out, and what to build for all."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace

from rocmdoctor.checks.verdict import Verdict, assess
from rocmdoctor.facts.machine import Machine, Memory
from rocmdoctor.facts.program import Program
from rocmdoctor.finding import Finding
from rocmdoctor.text import listing


@dataclass(frozen=True)
class Likeness:
    gpus: str
    runtime: str
    outcome: str
    plan: str
    problems: tuple[str, ...]


@dataclass(frozen=True)
class Group:
    likeness: Likeness
    machines: tuple[str, ...]


class Assessor:
    """Judges each kind of machine once, since the nodes of a cluster are mostly alike."""

    def __init__(self, allow_risky: bool) -> None:
        self._allow_risky = allow_risky
        self._verdicts: dict[str, Verdict] = {}

    def assess(self, machine: Machine, program: Program | None) -> Verdict:
        # Memory in use matters only to a model's fit, which is judged apart.
        gpus = tuple(
            replace(gpu, vram_used_bytes=None, gtt_used_bytes=None) for gpu in machine.gpus
        )
        at_rest = replace(machine, gpus=gpus, memory=Memory(shm_bytes=machine.memory.shm_bytes))
        if (kind := repr((at_rest, program))) not in self._verdicts:
            self._verdicts[kind] = assess(at_rest, program, allow_risky=self._allow_risky)
        return replace(self._verdicts[kind], machine=machine)


def _likeness(verdict: Verdict) -> Likeness:
    machine, hip = verdict.machine, verdict.program.hip if verdict.program else None
    counts = Counter(gpu.target for gpu in machine.gpus)
    gpus = " + ".join(f"{n} x {target}" if n > 1 else target for target, n in counts.items())
    runtimes = [f"HIP {hip.version}"] if hip and machine.gpus_of("amd") else []
    runtimes += [f"driver {machine.nvidia.version}"] if machine.nvidia.version else []
    return Likeness(
        gpus or "no GPU",
        ", ".join(runtimes),
        verdict.prediction.outcome,
        verdict.plan.describe() if verdict.plan else "none",
        tuple(sorted({finding.id for finding in verdict.findings if finding.severity != "info"})),
    )


def group_machines(verdicts: Mapping[str, Verdict]) -> list[Group]:
    """The largest group first."""
    members: dict[Likeness, list[str]] = {}
    for label, verdict in verdicts.items():
        members.setdefault(_likeness(verdict), []).append(label)
    groups = [Group(likeness, tuple(labels)) for likeness, labels in members.items()]
    return sorted(groups, key=lambda group: -len(group.machines))


def some_names(group: Group) -> str:
    more = len(group.machines) - 3
    return listing([*group.machines[:3], f"{more} more"] if more > 1 else group.machines)


def odd_ones_out(groups: list[Group]) -> list[Finding]:
    usual, findings = groups[0].likeness, []
    for group in (group for group in groups if len(group.machines) < len(groups[0].machines)):
        odd = group.likeness
        differences = [
            f"{own or 'none'} against {common or 'none'}"
            for own, common in (
                (odd.gpus, usual.gpus),
                (odd.runtime, usual.runtime),
                (", ".join(odd.problems), ", ".join(usual.problems)),
            )
            if own != common
        ] or [f"its plan {odd.plan}"]
        message = f"{some_names(group)}: unlike most, {'; '.join(differences)}."
        findings.append(Finding("machine-differs", "info", message))
    return findings
