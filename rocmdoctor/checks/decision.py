"""Decides whether `run` starts a program, and how it changes the environment."""

from collections.abc import Sequence
from dataclasses import replace

from rocmdoctor.apps.llama_cpp.arguments import ONLY_PRINTS, LlamaArgs
from rocmdoctor.backends.table import backends_in_use, has_predicted_backend
from rocmdoctor.checks.general import guessed_program
from rocmdoctor.checks.renumbering import (
    DEVICE_NAME,
    corrected_arguments,
    gpus_in_users_order,
    named_gpus,
)
from rocmdoctor.checks.table import Examination
from rocmdoctor.checks.verdict import Decision
from rocmdoctor.facts.changes import command_with_changes, describe_changes, without_variables
from rocmdoctor.facts.finding import Finding, as_warning, only_errors
from rocmdoctor.facts.fix import Command, Fix
from rocmdoctor.facts.launch import Facts
from rocmdoctor.facts.outcomes import Plan, Prediction
from rocmdoctor.facts.program import CPU
from rocmdoctor.facts.variables import HIP_FILTER, names_with, variables_with
from rocmdoctor.runtime.predict import predict


def decide(case: Examination, facts: Facts, args: LlamaArgs) -> Decision:
    if only_prints(case, facts, args):
        if case.plan and args.has("--list-devices"):
            return Decision(_plan_with_users_filters(case, case.plan))
        return Decision(case.plan or _plan_without_changes(case))
    decision = _decide_for_gpus(case, facts, args)
    wrong_on = case.program.wrong_results_on if case.program else ()
    if wrong_on and not decision.declines:
        errors = only_errors(case.after(decision.plan).findings)
        wrong = [finding for finding in errors if finding.id == "wrong-results"]
        if wrong and (CPU in wrong_on or not _asks_for_other_devices(args)):
            return Decision(decision.plan, wrong, declines=True)
    return decision


def only_prints(case: Examination, facts: Facts, args: LlamaArgs) -> bool:
    """Whether the command line makes the program run no GPU code, as --help does."""
    if not facts.command:
        return False
    if case.program and not case.app.launches_kernels(case.program, facts.command.arguments):
        return True
    return args.has(*ONLY_PRINTS)


def _plan_without_changes(case: Examination) -> Plan:
    return Plan(Prediction("unknown", case.prediction.devices))


def _declined(case: Examination, reasons: Sequence[Finding]) -> Decision:
    return Decision(_plan_without_changes(case), reasons, declines=True)


def _asks_for_other_devices(args: LlamaArgs) -> bool:
    """Whether --device is "none", or names only backends that rocmdoctor does not predict."""
    return not any(each == "auto" or DEVICE_NAME.search(each) for each in args.device_lists)


def _decide_for_gpus(case: Examination, facts: Facts, args: LlamaArgs) -> Decision:
    program, plan = case.program, case.plan
    if not program or not case.machine.has_gpu_hardware:
        return Decision(_plan_without_changes(case))
    if program.uses_ggml:
        if _asks_for_other_devices(args):
            crashes_at_start = case.prediction.outcome == "fails" and not case.prediction.devices
            return Decision(
                (plan or _plan_hiding_all_gpus(case))
                if crashes_at_start
                else _plan_without_changes(case)
            )
        if chosen := _decide_for_named_gpus(case, facts, args):
            return chosen
        if not plan and args.offloads_no_layers:
            # Even with -ngl 0, llama.cpp sends long prompts to a GPU.
            return Decision(_plan_hiding_all_gpus(case))
        if plan and (corrected := corrected_arguments(case, plan, args)) is not None:
            return _decline_for_renumbering(case, facts, plan, corrected)
    if plan:
        warnings = [*_renumbering_warnings(case, plan, args), *_hidden_gpu_warnings(case, plan)]
        return Decision(plan, [*warnings, *_as_warnings(case.after(plan))])
    errors = only_errors(case.findings)
    if _must_decline(case, errors):
        return _declined(case, errors or case.findings)
    return Decision(_plan_without_changes(case), _as_warnings(case))


def _plan_for(case: Examination, env: dict[str, str]) -> Plan:
    return Plan.between(case.machine.env, env, predict(case.machine, case.program, env))


def _plan_with_users_filters(case: Examination, plan: Plan) -> Plan:
    """Returns the plan with the user's own filters instead of the plan's filters.

    --list-devices must show the numbers that --device expects, and those depend on the filters.
    """
    env = without_variables(plan.apply(case.machine.env), *names_with("filter"))
    unfiltered = _plan_for(case, env | variables_with("filter", case.machine.env))
    return unfiltered if unfiltered.prediction.devices else plan


def _decide_for_named_gpus(case: Examination, facts: Facts, args: LlamaArgs) -> Decision | None:
    """Makes a new plan if the options name AMD GPUs that the plan hides or leaves without code."""
    machine, named = case.machine, set(named_gpus(case, args))
    planned = case.plan.prediction.devices if case.plan else ()
    known = [agent.gpu for agent in case.hip.known]
    if named <= {device.gpu for device in planned if device.loads} or not named <= set(known):
        return None
    if "auto" in args.device_lists:
        named |= {device.gpu for device in planned if device.used}
    listed, env = gpus_in_users_order(case), machine.env
    if (wanted := [gpu for gpu in listed if gpu in named]) != listed:
        env = env | {HIP_FILTER: ",".join(str(known.index(gpu)) for gpu in wanted if gpu in known)}
    # If the user names an integrated GPU, the planner must treat it like a discrete GPU.
    gpus = tuple(
        replace(gpu, integrated=False) if index in named else gpu
        for index, gpu in enumerate(machine.gpus)
    )
    narrowed = Examination.of(replace(machine, gpus=gpus, env=env), case.program, case.allow_risky)
    if not narrowed.plan:
        return None if args.offloads_no_layers else _declined(case, only_errors(narrowed.findings))
    plan = _plan_for(case, narrowed.plan.apply(env))
    if (corrected := corrected_arguments(case, plan, args)) is not None:
        return _decline_for_renumbering(case, facts, plan, corrected)
    return Decision(plan, [f for f in _as_warnings(case.after(plan)) if f.id != "igpu-selected"])


def _renumbering_warnings(case: Examination, plan: Plan, args: LlamaArgs) -> list[Finding]:
    """Warns that the plan renumbers the GPUs. `run` does not decline if it guessed the program."""
    if not named_gpus(case, args) or corrected_arguments(case, plan, args) is None:
        return []
    message = (
        f"rocmdoctor {describe_changes(plan.changes)} for this program. This changes the GPU "
        "numbers, so a name such as ROCm1 may now mean a different GPU. To see the corrected "
        "command, add --for PATH with the path of the real program."
    )
    return [Finding("devices-renumbered", "warning", message)]


def _must_decline(case: Examination, errors: Sequence[Finding]) -> bool:
    program, ids = case.program, {finding.id for finding in errors}
    if not program or program.guessed_for:
        return False
    if not program.lost_backends and not has_predicted_backend(program):
        return False
    if case.prediction.outcome == "cpu":
        # A user who hides every GPU wants the program to run on the CPU.
        return bool(errors) and "devices-hidden" not in ids
    return case.prediction.outcome == "fails" or "override-wrong" in ids


def _as_warnings(case: Examination) -> list[Finding]:
    """Returns the findings as warnings. The only note kept says that the program was guessed."""
    problems = (finding for finding in case.findings if finding.severity != "info")
    return [*map(as_warning, problems), *guessed_program(case)]


def _hidden_gpu_warnings(case: Examination, plan: Plan) -> list[Finding]:
    kept = {device.gpu for device in plan.prediction.devices}
    cards = (device for device in case.prediction.devices if not device.adapter.integrated)
    if not (hidden := [device.gpu for device in cards if device.gpu not in kept]):
        return []
    message = (
        f"rocmdoctor hides {case.label(hidden)}, because it found no settings that make the "
        "program work on all the GPUs."
    )
    return [Finding("binary-missing-arch", "warning", message)]


def _plan_hiding_all_gpus(case: Examination) -> Plan:
    if case.prediction.outcome == "cpu":
        return _plan_without_changes(case)
    env = dict(case.machine.env)
    for backend in backends_in_use(case.machine, case.program):
        env |= backend.hide_all
    return _plan_for(case, env)


def _decline_for_renumbering(
    case: Examination, facts: Facts, plan: Plan, arguments: Sequence[str]
) -> Decision:
    kept = {device.gpu for device in plan.prediction.devices}
    hidden = [device.gpu for device in case.prediction.devices if device.gpu not in kept]
    about_hidden = f" and does not use {case.label(hidden)}" if hidden else ""
    fix = Fix.of(
        f"Run this command instead. It has the new GPU numbers{about_hidden}:",
        _corrected_command(case, facts, plan, arguments),
    )
    message = (
        f"The program works only if rocmdoctor {describe_changes(plan.changes)}. This changes the "
        "GPU numbers, so options such as --device, --main-gpu and --tensor-split would refer to "
        "different GPUs."
    )
    return _declined(case, [Finding("devices-renumbered", "error", message, cure=fix)])


def _corrected_command(
    case: Examination, facts: Facts, plan: Plan, arguments: Sequence[str]
) -> Command:
    """The command also sets the plan's variables, because the new GPU numbers depend on them."""
    launch, words = facts.launch, list(arguments)
    if facts.command:
        words = facts.command.with_arguments(arguments).argv_with_changes(plan.changes)[1:]
    options = ["--allow-risky"] if case.allow_risky else []
    if launch.program:
        options += ["--for", launch.program]
    argv = ["rocmdoctor", "run", *options, "--", *launch.argv[:1], *words]
    return Command(command_with_changes(argv, plan.changes))
