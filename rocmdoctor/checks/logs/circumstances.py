"""Signs that no one line shows: they come from weighing what the log tells."""

import re
from collections.abc import Callable, Iterator

from rocmdoctor.checks.logs.scan import Hit, Signs
from rocmdoctor.checks.logs.scene import USUAL_TARGETS, Scene, SeenGpu
from rocmdoctor.checks.logs.variables import selections
from rocmdoctor.runtime.overrides import OVERRIDE, soundness
from rocmdoctor.targets import chips, is_integrated, override_value
from rocmdoctor.text import GIB, MIB
from rocmdoctor.versions import parse_version

# In every rocBLAS that AMD has shipped since its errors began to name the target.
_ALWAYS_SHIPPED = ("gfx908", "gfx90a", "gfx942", "gfx1030", "gfx1100")
# The two compute units in a desktop Ryzen, which nobody means to run a model on.
_DESKTOP_IGPU = "gfx1036"
_DESKTOP_RYZEN = re.compile(r"Ryzen \d [79]\d{3}(?:X\w*)? \d+-Core")  # The name that it goes by.
# A token reads every weight once. RAM gives ten times this; a disk seldom more.
_DISK_BYTES_A_SECOND = 2 * GIB
_SLOW_SECONDS, _SLOW_FOR_ANY_MODEL_SECONDS = 1.0, 5.0


def _with(hit: Hit, **values: str) -> Hit:
    return Hit(hit.position, hit.line, {**hit.values, **values})


def _override_set(scene: Scene, _signs: Signs) -> Iterator[Hit]:
    """An override that may change what a GPU claims."""
    if scene.override and {gpu.real for gpu in scene.visible} != {scene.override}:
        yield _with(scene.settings[OVERRIDE], claimed=scene.override)


def _override_ruled_out(scene: Scene, signs: Signs) -> Iterator[Hit]:
    """The GPUs are seen under their own targets, or with one that runs the same code."""
    known = [gpu for gpu in scene.visible if gpu.real and gpu.claimed]
    sound = all(
        soundness(g.real or "", g.claimed or "").verdict in ("native", "safe") for g in known
    )
    shown = any({"claimed", "generation"} & set(gpu.hit.values) for gpu in known) or scene.override
    unset = OVERRIDE not in scene.settings and ("ollama-config" in signs or "machine" in signs)
    if scene.windows or unset or (known and sound and shown):
        yield Hit(-1, "")


def _mistyped_override(scene: Scene) -> Hit:
    """The setting, with the chip that it spells but for its dots and its last zeros."""
    hit = scene.settings[OVERRIDE]
    stem = re.sub(r"[\W_]|gfx", "", scene.env[OVERRIDE].lower()).rstrip("0")
    meant = next((name for name in chips() if name.rstrip("0") == f"gfx{stem}"), None)
    return _with(hit, meant=override_value(meant)) if meant else hit


def _override_malformed(scene: Scene, _signs: Signs) -> Iterator[Hit]:
    if OVERRIDE in scene.settings and not scene.override:
        yield _mistyped_override(scene)


def _override_unknown(scene: Scene, _signs: Signs) -> Iterator[Hit]:
    if scene.override and scene.override not in chips():
        yield _mistyped_override(scene)


def _is_unsound(gpu: SeenGpu) -> bool:
    if not gpu.real or not gpu.claimed:
        return False
    return soundness(gpu.real, gpu.claimed).verdict in ("risky", "unsafe")


def _override_unsound(scene: Scene, signs: Signs) -> Iterator[Hit]:
    for gpu in () if scene.windows else filter(_is_unsound, scene.visible):
        real, claimed = gpu.real or "", gpu.claimed or ""
        yield _with(gpu.hit, real=real, claimed=claimed, reason=soundness(real, claimed).reason)
        yield from _override_set(scene, signs)


def _override_misses(scene: Scene, signs: Signs) -> Iterator[Hit]:
    """The override claims a target without code, where another would have had some."""
    there = scene.built_for or scene.blas_targets or _ALWAYS_SHIPPED
    reals = {gpu.real for gpu in scene.visible}
    told = scene.lacking or scene.built_for or scene.blas_targets
    if scene.override not in there and (told or reals & set(there) or reals <= {None}):
        yield from _override_set(scene, signs)


def _filter_hides(scene: Scene, _signs: Signs) -> Iterator[Hit]:
    for name, picked in selections(scene.env).items():
        if not picked:
            yield scene.settings[name]
            return


def _filter_set(scene: Scene, _signs: Signs) -> Iterator[Hit]:
    """A filter that would hide a machine's only GPU."""
    for name, picked in selections(scene.env).items():
        if picked[:1] != [0]:
            yield scene.settings[name]


def _any_filter(scene: Scene, _signs: Signs) -> Iterator[Hit]:
    yield from (scene.settings[name] for name in selections(scene.env))


def _igpu_in_the_way(scene: Scene, signs: Signs) -> Iterator[Hit]:
    igpus = [gpu for gpu in scene.visible if gpu.integrated]
    discrete = [gpu for gpu in scene.gpus if not gpu.integrated]
    on_desktop = any(g.real == _DESKTOP_IGPU or _DESKTOP_RYZEN.search(g.product) for g in igpus)
    if not igpus or not (discrete or on_desktop or "several-gpus" in signs):
        return
    if any(map(_is_unsound, discrete)):
        return
    if len(igpus) > 1 and not discrete:  # Several MI300A.
        return
    untold = is_integrated(scene.lacking or "") and any(not gpu.claimed for gpu in igpus)
    if scene.lacking and not untold and not any(scene.lacking == gpu.claimed for gpu in igpus):
        return
    if scene.lacking and any(scene.lacking == gpu.claimed for gpu in discrete):
        return
    # Since builds began to print targets, a card that comes first fails only for its own sake.
    first = scene.visible[0]
    own_fault = scene.failed is first and "claimed" in first.hit.values
    if own_fault and not first.integrated and "code-missing" in signs:
        return
    yield from (gpu.hit for gpu in discrete)
    yield from (_with(gpu.hit, igpu=gpu.real or gpu.product) for gpu in igpus)


def _igpu_failed(scene: Scene, _signs: Signs) -> Iterator[Hit]:
    gpu = scene.failed
    if gpu and gpu.integrated and not all(gpu.integrated for gpu in scene.gpus):
        yield gpu.hit


def _apu(scene: Scene, _signs: Signs) -> Iterator[Hit]:
    if scene.visible and all(gpu.integrated for gpu in scene.visible):
        yield scene.visible[0].hit


def _blas_should_have_it(scene: Scene, _signs: Signs) -> Iterator[Hit]:
    target = scene.lacking or next((gpu.claimed for gpu in scene.visible), None)
    if target in (scene.blas_targets or _ALWAYS_SHIPPED) and (scene.lacking or scene.visible):
        yield Hit(-1, "")


def _unusual_target(scene: Scene, _signs: Signs) -> Iterator[Hit]:
    if scene.visible and all(gpu.claimed not in (None, *USUAL_TARGETS) for gpu in scene.visible):
        yield scene.visible[0].hit


def _not_built_for_it(scene: Scene, signs: Signs) -> Iterator[Hit]:
    claims = {gpu.claimed for gpu in scene.visible}
    if scene.built_for and claims and None not in claims and not claims & set(scene.built_for):
        yield from signs["built-for"][-1:]


def _digits_after_space(_scene: Scene, signs: Signs) -> Iterator[Hit]:
    """A lone space token is followed by a digit, where a faulty GPU gives marks."""
    tokens = [hit.values.get("token", "?") for hit in signs.get("garbage", [])]
    if tokens and all(token.isdigit() for token in tokens):
        yield from signs.get("space-ends-prompt", [])


def _driver_behind(_scene: Scene, signs: Signs) -> Iterator[Hit]:
    for driver in signs.get("driver-cuda", [])[-1:]:
        for toolkit in signs.get("toolkit-cuda", [])[-1:]:
            needed = (int(toolkit.values["major"]), int(toolkit.values["minor"]))
            if parse_version(driver.values["driver_cuda"]) < needed:
                yield from (driver, _with(toolkit, cuda="{}.{}".format(*needed)))


def _number(text: str) -> float:
    return float(text.replace(",", "."))


def _overcommitted(_scene: Scene, signs: Signs) -> Iterator[Hit]:
    for hit in signs.get("memory-projected", [])[-1:]:
        if int(hit.values["needed"]) > int(hit.values["free"]):
            yield hit


def _paging(_scene: Scene, signs: Signs) -> Iterator[Hit]:
    sizes = [
        _number(hit.values["size"]) * (GIB if hit.values["unit"].upper() == "G" else MIB)
        for hit in signs.get("model-size", [])
    ]
    for hit in signs.get("speed", [])[-1:]:
        if "ms" in hit.values:
            seconds = _number(hit.values["ms"]) / 1000
        elif "seconds" in hit.values:
            seconds = _number(hit.values["seconds"])
        else:
            seconds = 1 / rate if (rate := _number(hit.values["rate"])) else 0
        limit = max(sizes) / _DISK_BYTES_A_SECOND if sizes else _SLOW_FOR_ANY_MODEL_SECONDS
        if seconds >= max(_SLOW_SECONDS, min(limit, 2 * _SLOW_FOR_ANY_MODEL_SECONDS)):
            yield _with(hit, seconds=f"{seconds:.1f}")


CIRCUMSTANCES: dict[str, Callable[[Scene, Signs], Iterator[Hit]]] = {
    "override-set": _override_set,
    "override-ruled-out": _override_ruled_out,
    "override-malformed": _override_malformed,
    "override-unknown": _override_unknown,
    "override-unsound": _override_unsound,
    "override-misses": _override_misses,
    "filter-hides": _filter_hides,
    "filter-set": _filter_set,
    "any-filter": _any_filter,
    "igpu-in-the-way": _igpu_in_the_way,
    "igpu-failed": _igpu_failed,
    "apu": _apu,
    "blas-should-have-it": _blas_should_have_it,
    "unusual-target": _unusual_target,
    "not-built-for-it": _not_built_for_it,
    "digits-after-space": _digits_after_space,
    "driver-behind": _driver_behind,
    "overcommitted": _overcommitted,
    "paging": _paging,
}
