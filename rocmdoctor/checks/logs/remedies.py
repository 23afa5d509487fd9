"""Fixes that the planner works out, on a machine and a program made from what the log tells."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from rocmdoctor.checks.logs.scene import USUAL_TARGETS, Scene
from rocmdoctor.checks.logs.variables import selections
from rocmdoctor.facts.machine import DeviceFile, Gpu, Host, Machine
from rocmdoctor.facts.program import Bundle, CodeFile, HipRuntime, Image, Program, TensileFolder
from rocmdoctor.finding import command
from rocmdoctor.runtime.filters import HIP, ROCR
from rocmdoctor.runtime.overrides import OVERRIDE, soundness
from rocmdoctor.runtime.planner import plan
from rocmdoctor.targets import override_value, target_order
from rocmdoctor.text import listing, shell_word

# What a row's `remedy` may say is known, beyond what the log lists.
REMEDIES = {
    "other-code": "there is no code for the target that the GPU claims",
    "hide-igpu": "there is no code for the integrated GPU",
    "own-code": "the override is wrong",
}
_SHIPPED_TOGETHER = ("gfx1200", "gfx1201")
_FEWEST_SHIPPED = 6  # Targets in a general release of rocBLAS.
# Stands in for an iGPU whose chip the log does not tell. It is only ever hidden.
_SOME_IGPU = "gfx90c"
# A release that takes no per-node override, since the log seldom shows that it would.
_RUNTIME = HipRuntime("libamdhip64.so", "6.2")


@dataclass(frozen=True)
class Change:
    set: dict[str, str]
    unset: tuple[str, ...]
    notes: tuple[str, ...] = ()


def planned_change(scene: Scene, remedy: str, *, allow_risky: bool) -> Change | None:
    """None where the log tells too little, or no environment helps."""
    change = _planned(scene, remedy, allow_risky)
    if not change and 1 < len(scene.blas_targets) < _FEWEST_SHIPPED:  # People cut the list short.
        return _planned(replace(scene, blas_targets=()), remedy, allow_risky)
    return change


def _planned(scene: Scene, remedy: str, allow_risky: bool) -> Change | None:
    machine = _machine(scene)
    if not machine:
        return None
    known = [set(targets) for targets in (scene.built_for, scene.blas_targets) if targets]
    targets = set.intersection(*known) if known else set(USUAL_TARGETS)
    if remedy == "hide-igpu":
        if all(gpu.integrated for gpu in machine.gpus):
            return None
        targets -= {gpu.target for gpu in machine.gpus if gpu.integrated}
    elif remedy == "other-code":
        targets -= {
            scene.lacking or (scene.suspect or scene.visible[0]).claimed,
            *(() if known else _SHIPPED_TOGETHER),
        }
    found = plan(machine, _program(targets), allow_risky=allow_risky)
    if remedy == "hide-igpu" and not found:
        targets = {gpu.target for gpu in machine.gpus if not gpu.integrated}
        found = plan(machine, _program(targets), allow_risky=allow_risky)
    if not found or found.outcome != "gpu":
        return None
    notes = []
    for device in found.prediction.devices:
        real = machine.gpus[device.gpu].target
        if device.used and device.target != real:
            judged = soundness(real, device.target)
            notes.append(
                f"This runs {device.target} code on {real} ({judged.verdict}): {judged.reason}."
            )
            notes += [] if known else [f"It assumes that the program has {device.target} code."]
    wanted = dict(found.set)
    if remedy == "hide-igpu":  # The plan leaves one that today's llama.cpp would pass over.
        cards = [str(at) for at, gpu in enumerate(machine.gpus) if not gpu.integrated]
        wanted.setdefault(HIP, ",".join(cards))
    change = Change(_through_filter(wanted, scene), found.unset, tuple(dict.fromkeys(notes)))
    if HIP in wanted and not scene.in_order:
        return None
    return change if change.set or change.unset else None


def _machine(scene: Scene) -> Machine | None:
    gpus = []
    for node, seen in enumerate(scene.gpus, 1):
        target = seen.real or (_SOME_IGPU if seen.integrated and len(scene.gpus) > 1 else None)
        target = target or scene.lacking  # Its own, or one that the user took for a sibling's.
        if not target:
            return None
        render = DeviceFile(f"/dev/dri/renderD{127 + node}", "ok")
        gpus.append(
            Gpu("amd", target, seen.product, integrated=seen.integrated, render=render, node=node)
        )
    env = {name: value for name, value in scene.env.items() if name == OVERRIDE}
    # An override that only the GPU's name gives away.
    disguised = next((gpu for gpu in scene.gpus if gpu.claimed and gpu.claimed != gpu.real), None)
    if not env and disguised and disguised.claimed and not scene.windows:
        env[OVERRIDE] = override_value(disguised.claimed)
    host = Host("windows") if scene.windows else Host(kfd=DeviceFile("/dev/kfd", "ok"))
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


def _through_filter(wanted: dict[str, str], scene: Scene) -> dict[str, str]:
    """The plan numbers the GPUs as the log lists them, which may be after the user's filters."""
    changed, own = dict(wanted), selections(scene.env)
    if HIP in changed and scene.listed_by == "gpu-in-program":
        picked = dict(enumerate(next((own[name] for name in own if name != ROCR), [])))
        positions = map(int, changed[HIP].split(","))
        changed[HIP] = ",".join(str(picked.get(position, position)) for position in positions)
    elif HIP in changed and ROCR in own:
        changed[ROCR] = changed.pop(HIP)
    return changed


def change_lines(change: Change, *, windows: bool, where: str) -> list[str]:
    """`where` is "container", "service" or "", for the place that holds the environment."""
    pairs = [f"{name}={shell_word(value)}" for name, value in change.set.items()]
    if windows:
        lines = ["Set this before the program starts (in cmd, or in the system's settings):"]
        lines += [command(f"set {name}=") for name in change.unset]
        return lines + [command(f"set {pair}") for pair in pairs]
    lines = ["Start the program with its environment changed:"]
    lines += [command(f"unset {name}") for name in change.unset]
    lines += [command(f"export {pair}") for pair in pairs]
    if where == "container" and pairs:
        lines.append(f"A container needs {' '.join(f'-e {pair}' for pair in pairs)} instead.")
    elif where == "service" and pairs:
        units = listing(f"Environment={pair}" for pair in pairs)
        lines.append(f"A service needs {units} in its unit (systemctl edit), and a restart.")
    return [*lines, *change.notes]
