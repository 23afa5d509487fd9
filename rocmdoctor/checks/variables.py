"""The user's own overrides and device filters."""

import re
from collections.abc import Iterator
from dataclasses import replace

from rocmdoctor.checks.case import Case
from rocmdoctor.checks.remedies import without_plan
from rocmdoctor.finding import Finding, Severity, command, steps
from rocmdoctor.runtime import cuda, filters
from rocmdoctor.runtime.hip_devices import Agent, permitted_agents
from rocmdoctor.runtime.overrides import overrides_in, soundness
from rocmdoctor.text import listing, shell_word


def _setting(case: Case, name: str) -> str:
    return f"{name}={shell_word(case.machine.env[name])}"


def _override_fix(case: Case, name: str, gpus: list[int]) -> str:
    if case.plan_fix():
        return steps(f"Remove {name} from wherever it is set.", *case.plan_fix())
    stuck = without_plan(case, gpus) if case.program and case.plan is None and gpus else ()
    return steps(command(f"unset {name}"), *stuck)


def malformed_override(case: Case) -> Iterator[Finding]:
    broken = next((agent for agent in case.hip.opened if agent.claimed is None), None)
    if not broken or not broken.variable or not case.concerns("amd"):
        return
    value = case.machine.env[broken.variable]
    if not value:
        flaw = "an empty value is not the same as none"
    elif re.fullmatch(r"[0-9]+\.[0-9]+\.[0-9]+\s+", value):
        flaw = "it ends in a space or a line break"
    elif value[0] in "'\"":
        flaw = "the quote marks are part of the value"
    else:
        flaw = "it must be three decimal numbers, such as 10.3.0"
    yield Finding(
        "override-malformed",
        "error",
        f"{_setting(case, broken.variable)} is malformed: {flaw}. The runtime then finds no GPU.",
        fix=_override_fix(case, broken.variable, []),
    )


def _verdict_on(case: Case, agent: Agent) -> tuple[str, Severity, str] | None:
    """An id, a severity and the end of a sentence, for one GPU that an override reaches."""
    claimed, grade = agent.claimed or "", soundness(agent.real, agent.claimed or "")
    device = next((d for d in case.prediction.devices if d.gpu == agent.gpu), None)
    planned = case.plan.prediction.devices if case.plan else ()
    planned_claim = next((d.target for d in planned if d.gpu == agent.gpu), None)
    if grade.verdict == "native":
        return "override-wrong", "info", "which it is anyway. The variable is needless."
    if agent not in case.hip.known or not case.rules.hip_knows(claimed):
        return "override-wrong", "error", "which this runtime does not know, so the GPU vanishes."
    if grade.verdict == "unsafe":
        return "override-wrong", "error", f"which is unsound: {grade.reason}."
    if device and device.gaps and device.used and planned_claim:
        lacking = listing(gap.name for gap in device.gaps)
        return "override-wrong", "error", f"for which there is no code in {lacking}."
    if planned_claim == agent.real:
        return (
            "override-wrong",
            "warning",
            "though there is code for the real chip: it is needless.",
        )
    return None


def wrong_override(case: Case) -> Iterator[Finding]:
    hip = case.hip
    if hip.fault or not case.concerns("amd"):
        return
    # A GPU that HIP's own filter hides runs nothing, and seldom matters whatever it claims.
    harmless = {agent for agent in hip.known if not case.rules.image_layout_fails(*agent.majors)}
    hidden = harmless - {*hip.passed}
    reached = [agent for agent in hip.selected if agent.variable and agent not in hidden]
    if case.plan and not case.plan.change_count:
        reached = [agent for agent in reached if agent in hip.listed]
    verdicts = [(agent, found) for agent in reached if (found := _verdict_on(case, agent))]
    for severity in ("error", "warning", "info"):
        worst = [(agent, found) for agent, found in verdicts if found[1] == severity]
        if not worst or (severity == "info" and len(worst) < len(reached)):
            continue
        agent, (id, _, ending) = worst[0]
        alike = [
            other.gpu
            for other, found in worst
            if found[2] == ending and other.variable == agent.variable
        ]
        name = agent.variable or ""
        message = (
            f"{_setting(case, name)} makes {case.label(alike)} claim to be "
            f"{agent.claimed}, {ending}"
        )
        stuck = [gpu for gpu in alike if severity == "error"]
        yield Finding(id, worst[0][1][1], message, fix=_override_fix(case, name, stuck))
        return


def ignored_override(case: Case) -> Iterator[Finding]:
    applied = {agent.variable for agent in case.hip.opened}
    ignored = [n for n in overrides_in(case.machine.env) if n not in applied and n[-1].isdigit()]
    if ignored and case.hip.opened and case.concerns("amd"):
        nodes = listing(str(agent.node) for agent in case.hip.opened[:8])
        why = f"the number counts CPUs too, and the GPUs here are node {nodes}"
        why = why if case.rules.has_per_node_override else "that form needs ROCm 6.3, off WSL"
        message = f"{_setting(case, ignored[0])} has no effect: {why}."
        yield Finding("override-wrong", "warning", message, fix=command(f"unset {ignored[0]}"))


def unproven_override(case: Case) -> Iterator[Finding]:
    devices = case.plan.prediction.devices if case.plan else case.prediction.devices
    pairs = ((case.machine.gpus[d.gpu].target, d.target) for d in devices if d.used)
    for real, claimed in dict.fromkeys(pairs):
        grade = soundness(real, claimed)
        if grade.verdict in ("likely", "risky"):
            how = "is likely to work" if grade.verdict == "likely" else "is risky"
            message = f"Running {claimed} code on {real} {how}: {grade.reason}."
            fix = "Compare its answers with the CPU's, using rocmdoctor verify."
            yield Finding("override-unproven", "warning", message, fix=fix)


def hidden_devices(case: Case) -> Iterator[Finding]:
    names = list(_filters_hiding_all(case))
    if not names:
        return
    env, note = case.machine.env, ""
    if case.hip.fault == "filter":
        note = " An empty entry makes the runtime fail."
    elif len(names) > 1:
        note = f" {names[1]} counts within the GPUs that {names[0]} leaves, from 0."
    elif names == [filters.CUDA] and case.machine.gpus_of("amd"):
        note = " HIP obeys it too."
    elif not env[names[0]]:
        note = " An empty list means none."
    settings = " with ".join(_setting(case, name) for name in names)
    yield Finding(
        "devices-hidden",
        "error",
        f"{settings} hides every GPU.{note}",
        fix=steps(
            "Unless a scheduler set it, or you want the CPU:",
            command(f"unset {_to_unset(case, names[-1])}"),
        ),
    )


def _to_unset(case: Case, culprit: str) -> str:
    """The culprit, and each other filter that would go on hiding every AMD GPU without it."""
    names = [culprit]
    for other in (filters.HIP, filters.CUDA, filters.ROCR):
        env = {name: value for name, value in case.machine.env.items() if name not in names}
        if (
            case.hip.opened
            and other in env
            and not permitted_agents(replace(case.machine, env=env), case.rules)
        ):
            names.append(other)
    return " ".join(names)


def _filters_hiding_all(case: Case) -> Iterator[str]:
    machine, hip, env = case.machine, case.hip, case.machine.env
    if case.prediction.devices or case.plan:
        return
    if case.concerns("amd") and hip.opened:
        hip_filter = filters.hip_filter(env, case.rules)
        if not hip.selected:
            yield filters.ROCR
            return
        if hip_filter and not permitted_agents(machine, case.rules):
            yield from [filters.ROCR] * (len(hip.selected) < len(hip.opened)) + [hip_filter[0]]
            return
    has_nvidia = case.concerns("nvidia") and machine.gpus_of("nvidia")
    if has_nvidia and case.prediction.outcome != "unknown" and not cuda.listed_gpus(machine, env):
        yield filters.CUDA


def partly_hidden(case: Case) -> Iterator[Finding]:
    hip, gpus = case.hip, case.machine.gpus
    if not case.concerns("amd") or not hip.listed:
        return
    hidden = [
        a.gpu
        for a in hip.opened
        if a not in hip.selected or (a in hip.known and a not in hip.passed)
    ]
    discrete = [gpu for gpu in hidden if not gpus[gpu].integrated]
    if discrete and all(gpus[agent.gpu].integrated for agent in hip.listed):
        hip_filter = filters.hip_filter(case.machine.env, case.rules)
        name = hip_filter[0] if hip_filter and len(hip.passed) < len(hip.known) else filters.ROCR
        message = f"{_setting(case, name)} leaves only the iGPU, and hides {case.label(discrete)}."
        fix = steps("Unless that is what you want:", command(f"unset {name}"))
        yield Finding("igpu-selected", "warning", message, fix=fix)
    elif discrete:
        yield Finding("devices-hidden", "info", f"Your device filter hides {case.label(discrete)}.")
    elif "GPU_DEVICE_ORDINAL" in case.machine.env:
        message = "GPU_DEVICE_ORDINAL has no effect on HIP; HIP_VISIBLE_DEVICES does."
        yield Finding("option-ignored", "info", message)
