"""Whether `run` starts a program, and with what change of environment."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from rocmdoctor.checks.case import gpu_label
from rocmdoctor.checks.general import guess_note
from rocmdoctor.checks.renumbering import DEVICE_NAME, corrected_arguments, named_gpus
from rocmdoctor.checks.verdict import Verdict, assess
from rocmdoctor.facts.llama_args import LlamaArgs
from rocmdoctor.facts.program import Program
from rocmdoctor.finding import Finding, command, steps
from rocmdoctor.runtime import filters
from rocmdoctor.runtime.hip import rules_for
from rocmdoctor.runtime.hip_devices import enumerate_hip
from rocmdoctor.runtime.outcomes import Plan
from rocmdoctor.runtime.predict import meant_vendors, predict

UNCHANGED = Plan("unknown")
_ONLY_PRINTS = (
    *("-h", "--help", "--usage", "--version", "--list-devices"),
    *("--completion-bash", "--license", "-cl", "--cache-list"),
)
_WITHOUT_KERNELS = re.compile(r"(llama-)?(quantize|tokenize|gguf(-split|-hash)?)")


@dataclass(frozen=True)
class Decision:
    plan: Plan | None  # None: it declines.
    findings: Sequence[Finding] = ()  # Why it declines, or what to warn of first.
    only_prints: bool = False


def decide(
    verdict: Verdict, args: LlamaArgs, run_command: Sequence[str], *, allow_risky: bool = False
) -> Decision:
    """`run_command` is the command line up to the program's name, for a corrected one."""
    program, plan = verdict.program, verdict.plan
    if args.has(*_ONLY_PRINTS) or (program and _launches_no_kernels(program, args)):
        return Decision(plan or UNCHANGED, only_prints=True)
    if not program or not verdict.machine.has_gpu_hardware:
        return Decision(UNCHANGED)
    if program.uses_ggml:
        if args.devices and not DEVICE_NAME.search(args.devices):  # none, or another back end's
            crashes_at_start = (
                verdict.prediction.outcome == "fails" and not verdict.prediction.devices
            )
            return Decision((plan or _hiding_all(verdict)) if crashes_at_start else UNCHANGED)
        if chosen := _for_named_gpus(verdict, args, run_command, allow_risky):
            return chosen
        if not plan and args.gpu_layers == "0":
            # Even so, llama.cpp sends long prompts to a GPU.
            return Decision(_hiding_all(verdict))
        if plan and (corrected := corrected_arguments(verdict, plan, args)) is not None:
            return _renumbered(verdict, plan, [*run_command, *corrected])
    if plan:
        return Decision(plan, left_by(plan, verdict))
    errors = _errors(verdict)
    if _must_decline(verdict, errors):
        return Decision(None, errors or verdict.findings)
    return Decision(UNCHANGED, _warnings(verdict))


def _launches_no_kernels(program: Program, args: LlamaArgs) -> bool:
    if program.name == "ollama":  # Its other commands only talk to the server.
        return args.words[:1] not in (("serve",), ("start",), ("runner",))
    if program.started_by:
        return args.words[:1] in (("-V",), ("-VV",)) or args.words[:2] == ("-m", "pip")
    return bool(_WITHOUT_KERNELS.fullmatch(program.name))


def _errors(verdict: Verdict) -> list[Finding]:
    return [finding for finding in verdict.findings if finding.severity == "error"]


def _for_named_gpus(
    verdict: Verdict, args: LlamaArgs, run_command: Sequence[str], allow_risky: bool
) -> Decision | None:
    """Where --device names AMD GPUs that the plan leaves out, plan for just the named ones."""
    machine, named = verdict.machine, named_gpus(verdict, args.devices or "")
    planned = verdict.plan.prediction.devices if verdict.plan else ()
    working = {device.gpu for device in planned if device.loads}
    known = [
        a.gpu
        for a in enumerate_hip(machine, machine.env, rules_for(machine, verdict.program)).known
    ]
    if not named or working & set(named) or not set(named) <= set(known):
        return None
    env = machine.env | {filters.HIP: ",".join(str(known.index(gpu)) for gpu in named)}
    narrowed = assess(replace(machine, env=env), verdict.program, allow_risky=allow_risky)
    if not narrowed.plan:
        return Decision(None, _errors(narrowed)) if args.gpu_layers != "0" else None
    plan = Plan.between(machine.env, narrowed.plan.apply(env), narrowed.plan.prediction)
    corrected = corrected_arguments(verdict, plan, args)
    return (
        Decision(plan)
        if corrected is None
        else _renumbered(verdict, plan, [*run_command, *corrected])
    )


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
    machine, program = verdict.machine, verdict.program
    if verdict.prediction.outcome == "cpu":
        return UNCHANGED
    names = {"amd": filters.HIP, "nvidia": filters.CUDA}
    env = machine.env | {names[v]: filters.HIDE_ALL for v in meant_vendors(machine, program)}
    return Plan.between(machine.env, env, predict(machine, program, env))


def _renumbered(verdict: Verdict, plan: Plan, corrected: Sequence[str]) -> Decision:
    kept = {device.gpu for device in plan.prediction.devices}
    hidden = [device.gpu for device in verdict.prediction.devices if device.gpu not in kept]
    without = f", without {gpu_label(verdict.machine, hidden)}" if hidden else ""
    # The new numbers hold only under the plan, so the command carries it.
    fix = steps(f"As the GPUs are numbered then{without}:", command(plan.command(corrected)))
    message = (
        f"To work, this launch {plan.describe()}, which changes the GPUs that --device, "
        "--main-gpu or --tensor-split name."
    )
    return Decision(None, [Finding("devices-renumbered", "error", message, fix=fix)])
