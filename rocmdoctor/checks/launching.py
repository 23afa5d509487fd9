"""Whether `run` starts a program, and with what change of environment."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from rocmdoctor.checks.case import gpu_label
from rocmdoctor.checks.general import guess_note
from rocmdoctor.checks.renumbering import DEVICE_NAME, as_found, corrected_arguments, named_gpus
from rocmdoctor.checks.verdict import Verdict, assess
from rocmdoctor.facts.llama_args import LlamaArgs
from rocmdoctor.facts.program import CPU, Program
from rocmdoctor.finding import Finding, command, steps
from rocmdoctor.runtime import filters
from rocmdoctor.runtime.hip import rules_for
from rocmdoctor.runtime.hip_devices import enumerate_hip
from rocmdoctor.runtime.outcomes import Plan
from rocmdoctor.runtime.overrides import soundness
from rocmdoctor.runtime.predict import meant_vendors, predict

# Writes the user's command line again, under a plan and with other arguments for the program.
Spell = Callable[[Plan, Sequence[str]], str]

UNCHANGED = Plan("unknown")
_ONLY_PRINTS = (
    *("-h", "--help", "--usage", "--version", "--list-devices"),
    *("--completion-bash", "--license", "-cl", "--cache-list"),
)


@dataclass(frozen=True)
class Decision:
    plan: Plan | None  # None: it declines.
    findings: Sequence[Finding] = ()  # Why it declines, or what to warn of first.
    only_prints: bool = False
    plan_if_forced: Plan = UNCHANGED


def decide(
    verdict: Verdict, args: LlamaArgs, spell: Spell, *, allow_risky: bool = False
) -> Decision:
    decision = _decide_for_gpus(verdict, args, spell, allow_risky)
    wrong_on = verdict.program.wrong_results_on if verdict.program else ()
    if wrong_on and decision.plan and not decision.only_prints:
        wrong = [f for f in _errors(under(decision.plan, verdict)) if f.id == "wrong-results"]
        if wrong and (CPU in wrong_on or not _asks_for_other_devices(args)):
            return Decision(None, wrong, plan_if_forced=decision.plan)
    return decision


def _asks_for_other_devices(args: LlamaArgs) -> bool:
    """With --device none, or with another back end's device."""
    return not any(each == "auto" or DEVICE_NAME.search(each) for each in args.device_lists)


def _decide_for_gpus(
    verdict: Verdict, args: LlamaArgs, spell: Spell, allow_risky: bool
) -> Decision:
    program, plan = verdict.program, verdict.plan
    if plan and args.has("--list-devices"):
        return Decision(_keeping_numbers(verdict, plan), only_prints=True)
    if args.has(*_ONLY_PRINTS) or (program and _launches_no_kernels(program, args)):
        return Decision(plan or UNCHANGED, only_prints=True)
    if not program or not verdict.machine.has_gpu_hardware:
        return Decision(UNCHANGED)
    if program.uses_ggml:
        if _asks_for_other_devices(args):
            crashes_at_start = (
                verdict.prediction.outcome == "fails" and not verdict.prediction.devices
            )
            return Decision((plan or _hiding_all(verdict)) if crashes_at_start else UNCHANGED)
        if chosen := _for_named_gpus(verdict, args, spell, allow_risky):
            return chosen
        if not plan and args.offloads_no_layers:
            # Even so, llama.cpp sends long prompts to a GPU.
            return Decision(_hiding_all(verdict))
        if plan and (corrected := corrected_arguments(verdict, plan, args)) is not None:
            return _renumbered(verdict, plan, spell(plan, corrected))
    if plan:
        return Decision(plan, [*_new_names(verdict, plan, args), *left_by(plan, verdict)])
    errors = _errors(verdict)
    if _must_decline(verdict, errors):
        return Decision(None, errors or verdict.findings)
    return Decision(UNCHANGED, _warnings(verdict))


def _launches_no_kernels(program: Program, args: LlamaArgs) -> bool:
    if program.name == "ollama":  # Its other commands only talk to the server.
        return args.words[:1] not in (("serve",), ("start",), ("runner",))
    if program.started_by:
        return args.words[:1] in (("-V",), ("-VV",)) or args.words[:2] == ("-m", "pip")
    return program.is_helper


def _errors(verdict: Verdict) -> list[Finding]:
    return [finding for finding in verdict.findings if finding.severity == "error"]


def _keeping_numbers(verdict: Verdict, plan: Plan) -> Plan:
    """The plan without its filters: --device is read by the numbers that the user's own leave."""
    machine = verdict.machine
    own = filters.among(machine.env)
    env = {k: v for k, v in plan.apply(machine.env).items() if k not in filters.NAMES} | own
    prediction = predict(machine, verdict.program, env)
    return Plan.between(machine.env, env, prediction) if prediction.devices else plan


def _for_named_gpus(
    verdict: Verdict, args: LlamaArgs, spell: Spell, allow_risky: bool
) -> Decision | None:
    """Where options name AMD GPUs that the plan leaves out or leaves without code, plan anew."""
    machine, named = verdict.machine, set(named_gpus(verdict, args))
    planned = verdict.plan.prediction.devices if verdict.plan else ()
    rules = rules_for(machine, verdict.program)
    known = [agent.gpu for agent in enumerate_hip(machine, machine.env, rules).known]
    if named <= {device.gpu for device in planned if device.loads} or not named <= set(known):
        return None
    if "auto" in args.device_lists:
        named |= {device.gpu for device in planned if device.used}
    wanted, env = [gpu for gpu in as_found(verdict) if gpu in named], machine.env
    if wanted != as_found(verdict):
        env = env | {filters.HIP: ",".join(str(known.index(gpu)) for gpu in wanted)}
    # An iGPU that is asked for by name counts as much as a card.
    gpus = tuple(
        replace(gpu, integrated=False) if index in named else gpu
        for index, gpu in enumerate(machine.gpus)
    )
    anew = assess(replace(machine, gpus=gpus, env=env), verdict.program, allow_risky=allow_risky)
    if not anew.plan:
        return None if args.offloads_no_layers else Decision(None, _errors(anew))
    env = anew.plan.apply(env)
    plan = Plan.between(machine.env, env, predict(machine, verdict.program, env))
    if (corrected := corrected_arguments(verdict, plan, args)) is not None:
        return _renumbered(verdict, plan, spell(plan, corrected))
    return Decision(plan, [f for f in _warnings(under(plan, verdict)) if f.id != "igpu-selected"])


def _new_names(verdict: Verdict, plan: Plan, args: LlamaArgs) -> list[Finding]:
    """On a guess it does not decline, but may see that names on the command line will change."""
    if not named_gpus(verdict, args) or corrected_arguments(verdict, plan, args) is None:
        return []
    message = (
        f"This launch {plan.describe()}, which changes the GPUs that names such as ROCm1 mean. "
        "With --for PATH, the corrected command is printed."
    )
    return [Finding("devices-renumbered", "warning", message)]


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


def through_launcher(verdict: Verdict) -> Verdict:
    """A bundle's launcher makes a safe plan's changes by itself."""
    plan, gpus = verdict.plan, verdict.machine.gpus
    if not (verdict.program and verdict.program.has_launcher and plan and plan.change_count):
        return verdict
    claims = (soundness(gpus[d.gpu].target, d.target).verdict for d in plan.prediction.devices)
    if not set(claims) <= {"native", "safe"}:
        return verdict
    launched = under(plan, verdict)
    message = f"This assumes that the bundle's launcher does as run would, and {plan.describe()}."
    return replace(launched, findings=[*launched.findings, Finding("not-checked", "info", message)])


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


def _renumbered(verdict: Verdict, plan: Plan, corrected_command: str) -> Decision:
    kept = {device.gpu for device in plan.prediction.devices}
    hidden = [device.gpu for device in verdict.prediction.devices if device.gpu not in kept]
    without = f", without {gpu_label(verdict.machine, hidden)}" if hidden else ""
    # The new numbers hold only under the plan, so the command carries it.
    fix = steps(f"As the GPUs are numbered then{without}:", command(corrected_command))
    message = (
        f"To work, this launch {plan.describe()}, which changes the GPUs that --device, "
        "--main-gpu or --tensor-split name."
    )
    return Decision(None, [Finding("devices-renumbered", "error", message, fix=fix)])
