"""Ranks the causes that a log shows."""

import functools
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from rocmdoctor.facts.finding import Finding, has_error, worst_first
from rocmdoctor.facts.fix import COMMAND_MARK, NO_FIX, Command, Fix, Note, SetEnv, Step
from rocmdoctor.facts.machine import Host
from rocmdoctor.facts.targets import chips
from rocmdoctor.fixes.packages import install_hint
from rocmdoctor.logs.circumstances import CIRCUMSTANCES
from rocmdoctor.logs.context import Context, read_context
from rocmdoctor.logs.remedies import changed_environment, planned_fix
from rocmdoctor.logs.scan import Hit, Signs, scan
from rocmdoctor.logs.signatures import Signature, signatures
from rocmdoctor.text.shells import shell_word
from rocmdoctor.text.wording import listing, printable

if TYPE_CHECKING:
    from rocmdoctor.checks.verdict import Verdict

_MAX_EVIDENCE_LINES = 5  # The limit for one finding.
PLACEHOLDER = re.compile(r"\{(\w+)\}")
SIGNS_FROM_CODE = (
    *("failed", "cpu-run", "repeated-token", "repeated-mark"),
    *("machine", "machine-has-gpu-code", "machine-uses-cpu", "machine-lacks-temp-folder"),
)
_VALUES_FROM_CODE = (
    *("target", "real", "all_real", "gpu_is", "built_for", "blas_targets", "if_no_target"),
    *("value", "claimed", "reason", "igpu", "cuda", "seconds", "token", "meant"),
    *("skipped", "used", "if_filtered"),
)
# For these signs, the findings about this machine explain the cause better than the log does.
_MACHINE_SIGNS = (
    "gpu-failure",
    "crash",
    "no-device",
    "library-missing",
    "libcuda-missing",
    "no-gpu-backend",
    "temp-folder-unusable",
)


@dataclass(frozen=True)
class _Case:
    signs: Signs
    context: Context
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
    """Returns at least one finding, with the most likely cause first.

    Each item of `lines` may contain several lines. `failed` says that the program is known to
    have failed. `on_cpu` says that it was meant to use no GPU. `verdict` is the verdict for this
    machine and the program's environment. It decides what the log alone cannot show.
    """
    signs = scan(lines)
    outcome = verdict.prediction.outcome if verdict and verdict.named_program else None
    hip = verdict.program.hip if verdict and verdict.program else None
    given = {
        "failed": failed,
        "machine": verdict,
        "machine-has-gpu-code": outcome == "gpu",
        "machine-uses-cpu": outcome == "cpu",
        "machine-lacks-temp-folder": hip and hip.bad_temp_folder,
        "cpu-run": on_cpu,
    }
    signs |= {name: [Hit(-1, "")] for name, applies in given.items() if applies}
    for row in signatures():
        if not row.id:
            _resolve_sign(row, signs)
    context = read_context(signs, verdict.machine if verdict else None)
    signs |= {
        name: hits for name, find in CIRCUMSTANCES.items() if (hits := [*find(context, signs)])
    }
    findings = _findings(_Case(signs, context, verdict, allow_risky))
    if verdict:
        findings = _with_machine_findings(findings, signs, verdict)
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


def _resolve_sign(row: Signature, signs: Signs) -> list[Hit]:
    """Stores the row's hits in `signs` and returns them. There are none if a condition fails."""
    hits = signs.pop(row.name, []) + [hit for name in row.signs for hit in signs.get(name, [])]
    if hits and all(name in signs for name in row.when) and signs.keys().isdisjoint(row.unless):
        signs[row.name] = sorted(hits, key=lambda hit: hit.position)
    return signs.get(row.name, [])


def _findings(case: _Case) -> list[Finding]:
    """One finding for each cause. A row is skipped if earlier rows explained all its lines."""
    findings: list[Finding] = []
    explained_positions: set[int] = set()
    for row in signatures():
        hits = _resolve_sign(row, case.signs) if row.id else []
        if all(hit.position in explained_positions for hit in hits) or (
            row.symptom and has_error(findings)
        ):
            continue
        if row.last_resort and (findings or "loaded" in case.signs):
            continue
        explained_positions |= {hit.position for hit in hits if hit.line}
        findings.append(_finding(row, hits, case))
    return _ranked(findings)


def _ranked(findings: Iterable[Finding]) -> list[Finding]:
    first_of_id: dict[str, Finding] = {}
    for finding in worst_first(findings):
        first_of_id.setdefault(finding.id, finding)
    return list(first_of_id.values())


def _recovery(row: Signature, hits: list[Hit], signs: Signs) -> Hit | None:
    """The line that shows that the program worked after the failure, in the same run."""
    failure = hits[-1].position
    later = next((hit for hit in signs.get(row.recovered_by, []) if hit.position > failure), None)
    ends = signs.get("run-ended", [])
    if later and not any(failure < end.position < later.position for end in ends):
        return later
    return None


def _finding(row: Signature, hits: list[Hit], case: _Case) -> Finding:
    conditions = [hit for name in row.when for hit in case.signs[name][-3:]]
    values = _context_values(case.context)
    for hit in [*conditions, *reversed(hits)]:
        values |= hit.values
    windows = case.context.windows
    message = " ".join(_fill_templates(row.message, values, windows))
    if recovery := _recovery(row, hits, case.signs):
        message = f"The program continued to work after this problem. {message}"
        return Finding(row.id, "info", printable(message), _evidence([*hits[:2], recovery]))
    if row.remedy:
        conditions += [gpu.hit for gpu in case.context.visible[:2]]
    planned = _planned_fix(row, case)
    fix_lines = _fill_templates(row.besides if planned else row.fix, values, windows)
    fix = Fix.of(planned, *(step for line in fix_lines for step in _steps_in(line)))
    if row.install and not windows:
        host = case.verdict.machine.host if case.verdict else Host()
        fix = Fix.of(install_hint(host, row.install), fix)
    evidence = _evidence([*hits[:3], *conditions])
    return Finding(row.id, row.severity, printable(message), evidence, fix)


def _evidence(hits: Sequence[Hit]) -> tuple[str, ...]:
    places = {hit.line: hit.position for hit in hits if hit.line}
    return tuple(map(printable, sorted(list(places)[:_MAX_EVIDENCE_LINES], key=places.__getitem__)))


def _context_values(context: Context) -> dict[str, str]:
    gpu = context.suspect
    cards = dict.fromkeys(
        each.real for each in context.visible if each is gpu or not each.integrated
    )
    target_is_from_log = (
        context.missing_target or context.override or not gpu or "claimed" in gpu.hit.values
    )
    values = {
        "all_real": gpu
        and cards.keys() <= chips().keys()
        and shell_word(";".join(map(str, cards))),
        "gpu_is": (
            "The GPU reports the target"
            if target_is_from_log
            else "If no override is set, a GPU with this name has the target"
        ),
        "target": context.missing_target or (gpu and gpu.claimed),
        "real": gpu and gpu.real in chips() and gpu.real,
        "built_for": context.built_for and listing(context.built_for),
        "blas_targets": context.blas_targets and listing(context.blas_targets),
    }
    known = {name: value for name, value in values.items() if isinstance(value, str)}
    return known | ({} if "target" in known else {"if_no_target": ""})


def _fill_templates(
    templates: Sequence[str], values: Mapping[str, str], windows: bool
) -> list[str]:
    """Fills in the templates, and quotes the values in commands.

    A template is left out if it is for another system, or if one of its values is unknown.
    """
    lines = []
    for template in templates:
        system, _, text = template.partition(": ")
        if system not in ("linux", "windows"):
            system, text = "", template
        if system == ("linux" if windows else "windows"):
            continue
        if all(name in values for name in PLACEHOLDER.findall(text)):
            quote = shell_word if text.startswith(COMMAND_MARK) else str
            pieces = PLACEHOLDER.split(text)  # Every second piece is the name of a value.
            pieces[1::2] = [quote(values[name]) for name in pieces[1::2]]
            lines.append("".join(pieces))
    return lines


def _steps_in(line: str) -> list[Step]:
    """Rows use sh syntax. `export` and `unset` become SetEnv, so other shells can show them too."""
    if not line.startswith(COMMAND_MARK):
        return [Note(line)]
    text = line.removeprefix(COMMAND_MARK)
    if re.fullmatch(r"unset( \w+)+", text):
        return [SetEnv(name, None) for name in text.split()[1:]]
    if export := re.fullmatch(r"export (\w+)=([\w.,/-]+)", text):
        return [SetEnv(export[1], export[2])]
    return [Command(text)]


def _planned_fix(row: Signature, case: _Case) -> Fix:
    if not row.remedy:
        return NO_FIX
    if not case.verdict:
        return planned_fix(case.context, row.remedy, allow_risky=case.allow_risky)
    if not (plan := case.verdict.plan) or not plan.changes:
        return NO_FIX
    return changed_environment(plan.changes, case.context)


def _with_machine_findings(
    findings: list[Finding], signs: Signs, verdict: "Verdict"
) -> list[Finding]:
    """If the log suggests a problem of the machine, uses the machine's findings for it instead."""
    errors = [finding for finding in verdict.findings if finding.severity == "error"]
    machine_hits = [hit for name in _MACHINE_SIGNS for hit in signs.get(name, [])]
    # A cause that only the log shows, such as a bad model, stays first. It stopped this run.
    explained = {printable(hit.line) for hit in machine_hits}
    others = [finding for finding in findings if explained.isdisjoint(finding.evidence)]
    if errors and machine_hits:
        evidence = tuple(dict.fromkeys([*_evidence(machine_hits[:2]), *errors[0].evidence]))
        findings = [*others, replace(errors[0], evidence=evidence), *errors[1:]]
    elif "gpu-failure" in signs:
        unproven_overrides = [
            finding for finding in verdict.findings if finding.id == "override-unproven"
        ]
        findings = [*findings, *unproven_overrides]
    return _ranked(findings)


def _not_recognised(signs: Signs, failed: bool) -> Finding:
    subject = "The program failed, but this log" if failed else "This log"
    return Finding(
        "log-not-recognised",
        "info",
        f"{subject} shows no known cause. There may still be a problem.",
        _evidence(signs.get("complaint", [])[-3:]),
        Fix.of(
            "Run the program with its verbose option. "
            "Then give rocmdoctor the whole log, including the command line.",
            "Or check the machine and the program directly:",
            Command("rocmdoctor check"),
        ),
    )
