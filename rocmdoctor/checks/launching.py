"""Whether `run` starts a program, and with what change of environment."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from rocmdoctor.checks.case import gpu_label
from rocmdoctor.checks.general import guess_note
from rocmdoctor.checks.renumbering import corrected_arguments
from rocmdoctor.checks.verdict import Verdict, assess
from rocmdoctor.facts.llama_args import LlamaArgs
from rocmdoctor.finding import Finding, command, steps
from rocmdoctor.runtime import filters
from rocmdoctor.runtime.outcomes import Plan
from rocmdoctor.runtime.predict import meant_vendors, predict

UNCHANGED = Plan("unknown")
_ONLY_PRINTS = ("-h", "--help", "--usage", "--version", "--list-devices", "--completion-bash")


@dataclass(frozen=True)
class Decision:
    plan: Plan | None  # None: it declines.
    findings: Sequence[Finding] = ()  # Why it declines, or what to warn of first.
    only_prints: bool = False


def decide(verdict: Verdict, args: LlamaArgs, run_command: Sequence[str]) -> Decision:
    """`run_command` is the command line up to the program's name, for a corrected one."""
    machine, program, plan = verdict.machine, verdict.program, verdict.plan
    if args.has(*_ONLY_PRINTS):
        return Decision(plan or UNCHANGED, only_prints=True)
    if (
        not program
        or not machine.has_gpu_hardware
        or (program.uses_ggml and args.devices == "none")
    ):
        return Decision(UNCHANGED)
    wants_cpu = program.uses_ggml and args.gpu_layers == "0"
    if plan:
        return _renumbering(verdict, plan, args, run_command) or Decision(
            plan, left_by(plan, verdict)
        )
    if wants_cpu:
        return Decision(_hiding_all(verdict))
    errors = [finding for finding in verdict.findings if finding.severity == "error"]
    if _must_decline(verdict, errors):
        return Decision(None, errors or verdict.findings)
    return Decision(UNCHANGED, _warnings(verdict))


def _must_decline(verdict: Verdict, errors: Sequence[Finding]) -> bool:
    program, ids = verdict.program, {finding.id for finding in errors}
    if not program or program.guessed_for:
        return False
    if not program.vendors and not any(library.vendor for library in program.missing):
        return False
    outcome = verdict.prediction.outcome
    if outcome == "cpu":
        return bool(errors) and "devices-hidden" not in ids  # Hiding every GPU asks for the CPU.
    return outcome == "fails" or "override-wrong" in ids


def _warnings(verdict: Verdict) -> list[Finding]:
    """Notes are left to `check`, but for the one that owns up to a guess."""
    problems = (finding for finding in verdict.findings if finding.severity != "info")
    warnings = [replace(finding, severity="warning") for finding in problems]
    return [*warnings, *guess_note(verdict.machine, verdict.program)]


def under(plan: Plan, verdict: Verdict) -> Verdict:
    """The verdict once the plan is applied."""
    if not plan.change_count:
        return verdict
    return assess(replace(verdict.machine, env=plan.apply(verdict.machine.env)), verdict.program)


def left_by(plan: Plan, verdict: Verdict) -> list[Finding]:
    """What is still worth saying once the plan is applied."""
    gpus, kept = verdict.machine.gpus, {device.gpu for device in plan.prediction.devices}
    lost = [
        d.gpu
        for d in verdict.prediction.devices
        if d.gpu not in kept and not gpus[d.gpu].integrated
    ]
    message = f"{gpu_label(verdict.machine, lost)} cannot run this with the rest, and is hidden."
    hidden = [Finding("binary-missing-arch", "warning", message)] if lost else []
    return [*hidden, *_warnings(under(plan, verdict))]


def _hiding_all(verdict: Verdict) -> Plan:
    """With -ngl 0 llama.cpp still sends long prompts to a GPU."""
    machine, program = verdict.machine, verdict.program
    if not verdict.prediction.devices:
        return UNCHANGED
    names = {"amd": filters.HIP, "nvidia": filters.CUDA}
    env = machine.env | {names[v]: filters.HIDE_ALL for v in meant_vendors(machine, program)}
    return Plan.between(machine.env, env, predict(machine, program, env))


def _renumbering(
    verdict: Verdict, plan: Plan, args: LlamaArgs, run_command: Sequence[str]
) -> Decision | None:
    is_llama = verdict.program and verdict.program.uses_ggml
    corrected = corrected_arguments(verdict, args) if is_llama else None
    if corrected is None:
        return None
    # The new numbers hold only under the plan, so the command carries it.
    line = plan.command([*run_command, *corrected])
    fix = steps("The same GPUs, as they are numbered then:", command(line))
    message = (
        f"To work, this launch {plan.describe()}, which changes the GPUs that --device, "
        "--main-gpu or --tensor-split name."
    )
    return Decision(None, [Finding("devices-renumbered", "error", message, fix=fix)])
