"""Checks which GPUs the user's *_VISIBLE_DEVICES filters hide."""

from collections.abc import Iterator
from dataclasses import replace

from rocmdoctor.backends.cuda.backend import CUDA
from rocmdoctor.backends.cuda.listing import listed_gpus
from rocmdoctor.backends.hip import filters
from rocmdoctor.backends.hip.backend import HIP
from rocmdoctor.backends.hip.devices import permitted_agents
from rocmdoctor.checks.case import Case
from rocmdoctor.facts.changes import without_variables
from rocmdoctor.facts.finding import Finding
from rocmdoctor.facts.fix import Fix, SetEnv
from rocmdoctor.facts.variables import CUDA_FILTER, HIP_FILTER, ROCR_FILTER


def hidden_devices(case: Case) -> Iterator[Finding]:
    names = list(_filters_hiding_all(case))
    if not names:
        return
    env, note = case.machine.env, ""
    if case.hip.fault == "filter":
        note = " The list contains an empty entry, which makes the runtime fail."
    elif len(names) > 1:
        note = f" {names[0]} is applied first. {names[1]} then numbers the remaining GPUs from 0."
    elif names == [CUDA_FILTER] and case.machine.gpus_of("amd"):
        note = " This variable also applies to AMD GPUs, because HIP reads it too."
    elif not env[names[0]]:
        note = " An empty value means that no GPU is visible."
    settings = " together with ".join(case.setting(name) for name in names)
    yield Finding(
        "devices-hidden",
        "error",
        f"{settings} hides every GPU.{note}",
        cure=Fix.of(
            "Remove the filter, unless a job scheduler set it or you want to run on the CPU:",
            *(SetEnv(name, None) for name in _filters_to_unset(case, names[-1])),
        ),
    )


def _filters_to_unset(case: Case, hiding_filter: str) -> list[str]:
    """Returns this filter, and every other filter that would still hide all AMD GPUs."""
    names = [hiding_filter]
    for other in (HIP_FILTER, CUDA_FILTER, ROCR_FILTER):
        env = without_variables(case.machine.env, *names)
        if (
            case.hip.opened
            and other in env
            and not permitted_agents(replace(case.machine, env=env), case.rules)
        ):
            names.append(other)
    return names


def _filters_hiding_all(case: Case) -> Iterator[str]:
    machine, hip, env = case.machine, case.hip, case.machine.env
    if case.prediction.devices or case.plan:
        return
    if case.concerns(HIP) and hip.opened:
        hip_filter = filters.hip_filter(env, case.rules)
        if not hip.selected:
            yield ROCR_FILTER
            return
        if hip_filter and not permitted_agents(machine, case.rules):
            if len(hip.selected) < len(hip.opened):
                yield ROCR_FILTER
            yield hip_filter[0]
            return
    has_nvidia = case.concerns(CUDA) and machine.gpus_of("nvidia")
    if has_nvidia and case.prediction.outcome != "unknown" and not listed_gpus(machine, env):
        yield CUDA_FILTER


def partly_hidden(case: Case) -> Iterator[Finding]:
    hip, gpus = case.hip, case.machine.gpus
    if not case.concerns(HIP) or not hip.listed:
        return
    hidden = [
        agent.gpu
        for agent in hip.opened
        if agent not in hip.selected or (agent in hip.known and agent not in hip.passed)
    ]
    discrete = [gpu for gpu in hidden if not gpus[gpu].integrated]
    if discrete and all(gpus[agent.gpu].integrated for agent in hip.listed):
        hip_filter = filters.hip_filter(case.machine.env, case.rules)
        name = hip_filter[0] if hip_filter and len(hip.passed) < len(hip.known) else ROCR_FILTER
        message = (
            f"{case.setting(name)} hides {case.label(discrete)}, so only the integrated GPU is "
            "visible."
        )
        fix = Fix.of(
            "Remove the variable, unless you want to use only the integrated GPU:",
            SetEnv(name, None),
        )
        yield Finding("igpu-selected", "warning", message, cure=fix)
    elif discrete:
        message = f"One of your *_VISIBLE_DEVICES variables hides {case.label(discrete)}."
        yield Finding("devices-hidden", "info", message)
    elif "GPU_DEVICE_ORDINAL" in case.machine.env:
        message = "GPU_DEVICE_ORDINAL has no effect on HIP. Use HIP_VISIBLE_DEVICES instead."
        yield Finding("option-ignored", "info", message)
