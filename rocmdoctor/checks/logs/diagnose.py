"""Ranks the causes that a log shows."""

import functools
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from rocmdoctor.checks.logs.circumstances import CIRCUMSTANCES
from rocmdoctor.checks.logs.remedies import Change, change_lines, planned_change
from rocmdoctor.checks.logs.scan import Hit, Signs, scan
from rocmdoctor.checks.logs.scene import Scene, read_scene
from rocmdoctor.checks.logs.signatures import Signature, signatures
from rocmdoctor.checks.packages import install_hint
from rocmdoctor.facts.machine import Host
from rocmdoctor.finding import COMMAND, Finding, command, has_error, steps, worst_first
from rocmdoctor.targets import chips
from rocmdoctor.text import listing, printable, shell_word

if TYPE_CHECKING:
    from rocmdoctor.checks.verdict import Verdict

_QUOTED = 5  # Lines of evidence for one finding.
PLACEHOLDER = re.compile(r"\{(\w+)\}")
SIGNS_FROM_CODE = (
    *("failed", "cpu-run", "repeated-token", "repeated-mark"),
    *("machine", "machine-has-gpu-code", "machine-uses-cpu"),
)
_VALUES_FROM_CODE = (
    *("target", "real", "all_real", "gpu_is", "built_for", "blas_targets", "if_no_target"),
    *("value", "claimed", "reason", "igpu", "cuda", "seconds", "token", "meant"),
)
# Signs that this machine's own findings explain better than any log can.
_ABOUT_THE_MACHINE = (
    "gpu-failure",
    "crash",
    "no-device",
    "library-missing",
    "libcuda-missing",
    "no-gpu-backend",
)


@dataclass(frozen=True)
class _Case:
    signs: Signs
    scene: Scene
    verdict: "Verdict | None"
    allow_risky: bool


def diagnose(
    lines: Iterable[str],
    *,
    failed: bool = False,
    on_cpu: bool = False,
    verdict: "Verdict | None" = None,
    allow_risky: bool = False,
) -> list[Finding]:
    """The most likely cause first; never empty. Each of `lines` may hold several.

    `failed` says that the program is known to have failed, and `on_cpu` that it was meant to use
    no GPU. `verdict` is this machine's, for the environment that the program ran in, and settles
    what the log alone cannot.
    """
    signs = scan(lines)
    outcome = verdict.prediction.outcome if verdict and verdict.has_named_program else None
    given = {
        "failed": failed,
        "machine": verdict,
        "machine-has-gpu-code": outcome == "gpu",
        "machine-uses-cpu": outcome == "cpu",
        "cpu-run": on_cpu,
    }
    signs |= {name: [Hit(-1, "")] for name, is_so in given.items() if is_so}
    for row in signatures():
        if not row.id:
            _settle(row, signs)
    scene = read_scene(signs, verdict.machine if verdict else None)
    signs |= {name: hits for name, find in CIRCUMSTANCES.items() if (hits := [*find(scene, signs)])}
    findings = _findings(_Case(signs, scene, verdict, allow_risky))
    if verdict:
        findings = _with_machine(findings, signs, verdict)
    if not findings or (failed and not has_error(findings)):
        findings.append(_not_recognised(signs, failed))
    return findings


@functools.cache
def sign_names() -> frozenset[str]:
    """Every sign that a row may refer to."""
    return frozenset((*(row.name for row in signatures()), *CIRCUMSTANCES, *SIGNS_FROM_CODE))


@functools.cache
def value_names() -> frozenset[str]:
    """Every {value} that a row's text may use."""
    patterns = " ".join(pattern for row in signatures() for pattern in row.patterns)
    return frozenset((*re.findall(r"\(\?P<(\w+)>", patterns), *_VALUES_FROM_CODE))


def _settle(row: Signature, signs: Signs) -> list[Hit]:
    """The lines that show the row's sign; none where its conditions do not hold."""
    hits = signs.pop(row.name, []) + [hit for name in row.signs for hit in signs.get(name, [])]
    if hits and all(name in signs for name in row.when) and signs.keys().isdisjoint(row.unless):
        signs[row.name] = sorted(hits, key=lambda hit: hit.position)
    return signs.get(row.name, [])


def _findings(case: _Case) -> list[Finding]:
    """One finding for each cause: a line that a row has explained is spent."""
    findings: list[Finding] = []
    spent: set[int] = set()
    for row in signatures():
        hits = _settle(row, case.signs) if row.id else []
        if all(hit.position in spent for hit in hits) or (row.symptom and has_error(findings)):
            continue
        if row.last_resort and (findings or "loaded" in case.signs):
            continue
        spent |= {hit.position for hit in hits if hit.line}
        findings.append(_finding(row, hits, case))
    return _ranked(findings)


def _ranked(findings: Iterable[Finding]) -> list[Finding]:
    first_of_id: dict[str, Finding] = {}
    for finding in worst_first(findings):
        first_of_id.setdefault(finding.id, finding)
    return list(first_of_id.values())


def _recovery(row: Signature, hits: list[Hit], signs: Signs) -> Hit | None:
    """The line that shows the program working after the failure, with no new start between."""
    failure = hits[-1].position
    later = next((hit for hit in signs.get(row.recovered_by, []) if hit.position > failure), None)
    ends = signs.get("run-ended", [])
    if later and not any(failure < end.position < later.position for end in ends):
        return later
    return None


def _finding(row: Signature, hits: list[Hit], case: _Case) -> Finding:
    context = [hit for name in row.when for hit in case.signs[name][-3:]]
    values = _scene_values(case.scene)
    for hit in [*context, *reversed(hits)]:
        values |= hit.values
    windows = case.scene.windows
    message = " ".join(_filled(row.message, values, windows))
    if recovery := _recovery(row, hits, case.signs):
        message = f"The program went on to work after this. {message}"
        return Finding(row.id, "info", printable(message), _evidence([*hits[:2], recovery]))
    if row.remedy:
        context += [gpu.hit for gpu in case.scene.visible[:2]]
    fix = _planned_fix(row, case)
    fix += _filled(row.besides if fix else row.fix, values, windows)
    if row.install and not windows:
        host = case.verdict.machine.host if case.verdict else Host()
        fix.insert(0, install_hint(host, row.install))
    evidence = _evidence([*hits[:3], *context])
    return Finding(row.id, row.severity, printable(message), evidence, steps(*fix))


def _evidence(hits: Sequence[Hit]) -> tuple[str, ...]:
    places = {hit.line: hit.position for hit in hits if hit.line}
    return tuple(map(printable, sorted(list(places)[:_QUOTED], key=places.__getitem__)))


def _scene_values(scene: Scene) -> dict[str, str]:
    gpu = scene.suspect
    cards = dict.fromkeys(each.real for each in scene.visible if each is gpu or not each.integrated)
    is_told = scene.lacking or scene.override or not gpu or "claimed" in gpu.hit.values
    values = {
        "all_real": gpu
        and cards.keys() <= chips().keys()
        and shell_word(";".join(map(str, cards))),
        "gpu_is": "The GPU reports" if is_told else "By its name, with no override set, the GPU is",
        "target": scene.lacking or (gpu and gpu.claimed),
        "real": gpu and gpu.real in chips() and gpu.real,
        "built_for": scene.built_for and listing(scene.built_for),
        "blas_targets": scene.blas_targets and listing(scene.blas_targets),
    }
    known = {name: value for name, value in values.items() if isinstance(value, str)}
    return known | ({} if "target" in known else {"if_no_target": ""})


def _filled(templates: Sequence[str], values: Mapping[str, str], windows: bool) -> list[str]:
    """Those for this system whose values are all known. In a command, values are quoted."""
    lines = []
    for template in templates:
        system, _, text = template.partition(": ")
        if system not in ("linux", "windows"):
            system, text = "", template
        if system == ("linux" if windows else "windows"):
            continue
        if all(name in values for name in PLACEHOLDER.findall(text)):
            quote = shell_word if text.startswith(COMMAND) else str
            pieces = enumerate(PLACEHOLDER.split(text))
            lines.append("".join(quote(values[p]) if odd % 2 else p for odd, p in pieces))
    return lines


def _planned_fix(row: Signature, case: _Case) -> list[str]:
    if not row.remedy:
        return []
    if not case.verdict:
        change = planned_change(case.scene, row.remedy, allow_risky=case.allow_risky)
    elif (plan := case.verdict.plan) and (plan.set or plan.unset):
        change = Change(plan.set, plan.unset)
    else:
        change = None
    where = next((name for name in ("container", "service") if name in case.signs), "")
    return change_lines(change, windows=case.scene.windows, where=where) if change else []


def _with_machine(findings: list[Finding], signs: Signs, verdict: "Verdict") -> list[Finding]:
    """Where the log points at the machine, the machine's findings stand in for the log's."""
    errors = [finding for finding in verdict.findings if finding.severity == "error"]
    shown = [hit for name in _ABOUT_THE_MACHINE for hit in signs.get(name, [])]
    # A cause of the log's own, such as a bad model, is what stopped this run.
    explained = {printable(hit.line) for hit in shown}
    others = [finding for finding in findings if explained.isdisjoint(finding.evidence)]
    if errors and shown:
        evidence = tuple(dict.fromkeys([*_evidence(shown[:2]), *errors[0].evidence]))
        findings = [*others, replace(errors[0], evidence=evidence), *errors[1:]]
    elif "gpu-failure" in signs:
        doubts = [finding for finding in verdict.findings if finding.id == "override-unproven"]
        findings = [*findings, *doubts]
    return _ranked(findings)


def _not_recognised(signs: Signs, failed: bool) -> Finding:
    what = "The program failed, but no" if failed else "No"
    return Finding(
        "log-not-recognised",
        "info",
        f"{what} known cause shows in this log. That does not mean that all is well.",
        _evidence(signs.get("complaint", [])[-3:]),
        steps(
            "Give the whole log from the command on, with the program's verbose option.",
            "Or check the machine and the program themselves:",
            command("rocmdoctor check"),
        ),
    )
