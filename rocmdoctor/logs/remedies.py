"""Builds a machine and a program from the facts in a log, and asks the planner for a fix."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from rocmdoctor.backends.hip.overrides import soundness
from rocmdoctor.facts.changes import changes_between
from rocmdoctor.facts.fix import NO_FIX, Command, Fix, SetEnv
from rocmdoctor.facts.machine import DeviceFile, Gpu, Host, Machine
from rocmdoctor.facts.program import Bundle, CodeFile, HipRuntime, Image, Program, TensileFolder
from rocmdoctor.facts.targets import override_value, target_order
from rocmdoctor.facts.variables import HIP_FILTER, OVERRIDE, ROCR_FILTER
from rocmdoctor.fixes.origins import with_origin_advice
from rocmdoctor.logs.context import USUAL_TARGETS, Context
from rocmdoctor.logs.variables import filter_selections
from rocmdoctor.runtime.planner import plan
from rocmdoctor.text.shells import CMD
from rocmdoctor.text.wording import sentence

# The values of a row's `remedy`. Each gives the planner one fact that the log does not list.
REMEDIES = {
    "other-code": "there is no code for the target that the GPU claims",
    "hide-igpu": "there is no code for the integrated GPU",
    "own-code": "the override is wrong",
}
_SHIPPED_TOGETHER = ("gfx1200", "gfx1201")
_MIN_SHIPPED_TARGETS = 6  # A normal release of rocBLAS has at least this many targets.
# This is used for an integrated GPU whose chip is unknown. A plan can only hide that GPU.
_PLACEHOLDER_IGPU = "gfx90c"
# This release has no per-node overrides. A log rarely shows that the real runtime has them.
_RUNTIME = HipRuntime("libamdhip64.so", "6.2")
_RATINGS = {
    "safe": "That is safe.",
    "likely": "That probably works.",
    "risky": "That is risky.",
}


def planned_fix(context: Context, remedy: str, *, allow_risky: bool) -> Fix:
    """The fix is empty if the log has too few facts, or if no environment variable helps."""
    fix = _fix_from_planner(context, remedy, allow_risky)
    # A very short list of rocBLAS targets was probably shortened by the user who pasted it.
    if not fix and 1 < len(context.blas_targets) < _MIN_SHIPPED_TARGETS:
        return _fix_from_planner(replace(context, blas_targets=()), remedy, allow_risky)
    return fix


def _fix_from_planner(context: Context, remedy: str, allow_risky: bool) -> Fix:
    machine = _machine(context)
    if not machine:
        return NO_FIX
    known = [set(targets) for targets in (context.built_for, context.blas_targets) if targets]
    targets = set.intersection(*known) if known else set(USUAL_TARGETS)
    if remedy == "hide-igpu":
        if all(gpu.integrated for gpu in machine.gpus):
            return NO_FIX
        targets -= {gpu.target for gpu in machine.gpus if gpu.integrated}
    elif remedy == "other-code":
        targets -= {
            context.missing_target or (context.suspect or context.visible[0]).claimed,
            *(() if known else _SHIPPED_TOGETHER),
        }
    found = plan(machine, _program(targets), allow_risky=allow_risky)
    if remedy == "hide-igpu" and not found:
        targets = {gpu.target for gpu in machine.gpus if not gpu.integrated}
        found = plan(machine, _program(targets), allow_risky=allow_risky)
    if not found or found.outcome != "gpu":
        return NO_FIX
    notes = []
    for device in found.prediction.devices:
        real = device.adapter.target
        if device.used and device.target != real:
            rating = soundness(real, device.target)
            notes.append(
                f"This override runs {device.target} code on {real}. "
                f"{_RATINGS[rating.verdict]} {sentence(rating.reason)}"
            )
            if not known:
                notes.append(f"This fix assumes that the program has code for {device.target}.")
    wanted = dict(found.set)
    if ROCR_FILTER in wanted:  # The log's machine has no filter, so both number the GPUs alike.
        wanted[HIP_FILTER] = wanted.pop(ROCR_FILTER)
    # The plan does not hide an integrated GPU that the current llama.cpp would skip by itself.
    if remedy == "hide-igpu":
        cards = [str(at) for at, gpu in enumerate(machine.gpus) if not gpu.integrated]
        wanted.setdefault(HIP_FILTER, ",".join(cards))
    changes = [SetEnv(name, None) for name in found.unset]
    changes += changes_between({}, _renumber_for_user_filters(wanted, context))
    if not changes or (HIP_FILTER in wanted and not context.in_order):
        return NO_FIX
    return Fix.of(changed_environment(changes, context), *dict.fromkeys(notes))


def changed_environment(changes: Sequence[SetEnv], context: Context) -> Fix:
    if context.windows:
        advice = "Set these variables in cmd or in the Windows settings, then start the program:"
        return Fix.of(advice, *(Command(change.in_shell(CMD)) for change in changes))
    fix = Fix.of("Change these environment variables, then start the program:", *changes)
    return with_origin_advice(fix, context.origin)


def _machine(context: Context) -> Machine | None:
    gpus = []
    for node, seen in enumerate(context.gpus, 1):
        target = seen.real or (
            _PLACEHOLDER_IGPU if seen.integrated and len(context.gpus) > 1 else None
        )
        # The target in the error is the GPU's own, or one that the user chose as a similar target.
        target = target or context.missing_target
        if not target:
            return None
        render = DeviceFile(f"/dev/dri/renderD{127 + node}", "ok")
        gpus.append(
            Gpu("amd", target, seen.product, integrated=seen.integrated, render=render, node=node)
        )
    env = {name: value for name, value in context.env.items() if name == OVERRIDE}
    # The log may not show the override. A name that does not match the target then reveals it.
    overridden = next(
        (gpu for gpu in context.gpus if gpu.claimed and gpu.claimed != gpu.real), None
    )
    if not env and overridden and overridden.claimed and not context.windows:
        env[OVERRIDE] = override_value(overridden.claimed)
    host = Host("windows") if context.windows else Host(kfd=DeviceFile("/dev/kfd", "ok"))
    return Machine(tuple(gpus), env, host) if gpus else None


def _program(targets: Iterable[str]) -> Program:
    ordered = tuple(sorted(targets, key=target_order))
    bundle = Bundle("plain", tuple(Image(target) for target in ordered))
    return Program(
        "the program",
        code=(CodeFile("the program", "amd", (bundle,)),),
        hip=_RUNTIME,
        rocblas=TensileFolder("rocblas/library", ordered),
    )


def _renumber_for_user_filters(wanted: dict[str, str], context: Context) -> dict[str, str]:
    """Converts the plan's GPU numbers, because the log may list GPUs after the user's filters."""
    changed, user_filters = dict(wanted), filter_selections(context.env)
    if HIP_FILTER in changed and context.listed_by == "gpu-in-program":
        picked = dict(
            enumerate(
                next((user_filters[name] for name in user_filters if name != ROCR_FILTER), [])
            )
        )
        positions = map(int, changed[HIP_FILTER].split(","))
        changed[HIP_FILTER] = ",".join(
            str(picked.get(position, position)) for position in positions
        )
    elif HIP_FILTER in changed and ROCR_FILTER in user_filters:
        changed[ROCR_FILTER] = changed.pop(HIP_FILTER)
    has_igpu = any(gpu.integrated for gpu in context.gpus)
    if HIP_FILTER in changed and has_igpu and not user_filters and not context.windows:
        # This filter acts before the HSA runtime lists the integrated GPU, which can crash it.
        changed[ROCR_FILTER] = changed.pop(HIP_FILTER)
    return changed
