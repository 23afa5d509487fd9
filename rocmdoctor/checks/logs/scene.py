"""What a log tells of the machine and the program behind it."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace

from rocmdoctor.checks.logs.scan import Hit, Signs
from rocmdoctor.checks.logs.variables import selections, variables
from rocmdoctor.facts.machine import Machine
from rocmdoctor.runtime.overrides import OVERRIDE, parse_override
from rocmdoctor.targets import chip_of_pci_id, chip_of_product, is_integrated

# What AMD's rocBLAS releases have held, which prebuilt programs follow.
USUAL_TARGETS = (
    *("gfx900", "gfx906", "gfx908", "gfx90a", "gfx942", "gfx1010", "gfx1030"),
    *("gfx1100", "gfx1101", "gfx1102", "gfx1150", "gfx1151", "gfx1200", "gfx1201"),
)
# The signs that list AMD GPUs, best first. Only the first shows them as the program saw them.
_LISTS = ("gpu-in-program", "gpu-agent", "gpu-in-ollama", "gpu-named", "gpu-on-bus")
# What the runtime calls an iGPU, and any card that libdrm has no name for.
_NAMELESS = re.compile(r"(?:AMD )?Radeon ?(?:\(TM\) ?)?(?:Vega \d+ )?Graphics", re.IGNORECASE)
_PROCESSOR = re.compile(r"Ryzen|Processor|Raphael|Granite Ridge|Cezanne|Renoir|Phoenix|Rembrandt")


@dataclass(frozen=True)
class SeenGpu:
    hit: Hit
    product: str
    real: str | None
    claimed: str | None
    integrated: bool

    @property
    def target(self) -> str | None:
        return self.real or self.claimed


@dataclass(frozen=True)
class Scene:
    gpus: tuple[SeenGpu, ...]  # AMD's, from the fullest list.
    visible: tuple[SeenGpu, ...]  # Those that the program could see, in its order.
    listed_by: str  # The sign that `gpus` come from.
    in_order: bool  # Whether `gpus` are all there, in the runtime's order.
    settings: dict[str, Hit]
    windows: bool
    lacking: str | None  # The target that an error says has no code.
    built_for: tuple[str, ...]
    blas_targets: tuple[str, ...]
    failed_index: str | None = None  # The number of the device that an error names.

    @property
    def failed(self) -> SeenGpu | None:
        numbered = {
            gpu.hit.values.get("index", str(at)): gpu for at, gpu in enumerate(self.visible)
        }
        return numbered.get(self.failed_index or "") if self.in_order else None

    @property
    def suspect(self) -> SeenGpu | None:
        """The GPU that most likely lacks code. It can make one that has code fail, too."""
        there = self.built_for or self.blas_targets or USUAL_TARGETS
        return min(
            (gpu for gpu in self.visible if self.lacking in (None, gpu.claimed)),
            key=lambda gpu: (gpu.integrated, gpu.claimed in (None, *there), gpu is not self.failed),
            default=None,
        )

    @property
    def env(self) -> dict[str, str]:
        return _env(self.settings)

    @property
    def override(self) -> str | None:
        """The target that a well-formed override claims."""
        return parse_override(self.env[OVERRIDE]) if OVERRIDE in self.env else None


def read_scene(signs: Signs, machine: Machine | None) -> Scene:
    failures = signs.get("gpu-failure", []) + signs.get("no-device", [])
    settings = variables(
        signs.get("variable", []), max((hit.position for hit in failures), default=None)
    )
    windows = "native-windows" in signs
    if machine:
        settings = {
            name: Hit(-1, f"{name}={value}", {"variable": name, "value": value})
            for name, value in machine.env.items()
        }
    if windows:
        settings.pop(OVERRIDE, None)
    override = parse_override(settings[OVERRIDE].values["value"]) if OVERRIDE in settings else None
    lists = {sign: _gpus(signs.get(sign, []), override) for sign in _LISTS}
    if machine:
        lists["gpu-agent"] = tuple(
            SeenGpu(Hit(-1, ""), gpu.name, gpu.target, override or gpu.target, gpu.integrated)
            for gpu in machine.gpus_of("amd").values()
        )
    listed_by = max(lists, key=lambda sign: len(lists[sign]))
    gpus = _with_real_target(lists[listed_by], lists.values())
    seen = _with_real_target(lists["gpu-in-program"], lists.values())
    in_order = listed_by != "gpu-on-bus" and not _has_gaps(lists[listed_by], listed_by)
    lacking = values_of(signs.get("gpu-failure", []), "lacking")
    # An error can name a GPU that no list does.
    if lacking and (not gpus or _is_unlisted_igpu(lacking[-1], gpus, override)):
        gpus += (_gpu(Hit(-1, "", {"claimed": lacking[-1]}), override),)
        seen, in_order = gpus, len(gpus) == 1
    return Scene(
        gpus,
        seen or _left_by_filters(gpus, _env(settings), signs),
        listed_by,
        in_order,
        settings,
        windows,
        lacking[-1] if lacking else None,
        _targets(signs.get("built-for", [])),
        _targets(signs.get("blas-has", [])),
        next(reversed(values_of(signs.get("failed-device", []), "index")), None),
    )


def _has_gaps(gpus: tuple[SeenGpu, ...], listed_by: str) -> bool:
    indexes = [int(index) for index in values_of((gpu.hit for gpu in gpus), "index")]
    first = indexes[0] if indexes and listed_by == "gpu-agent" else 0  # rocminfo counts CPUs.
    return indexes != list(range(first, first + len(indexes)))


def _is_unlisted_igpu(target: str, gpus: tuple[SeenGpu, ...], override: str | None) -> bool:
    named = all(gpu.real and not gpu.integrated and gpu.claimed != target for gpu in gpus)
    return named and is_integrated(target) and target != override


def _env(settings: dict[str, Hit]) -> dict[str, str]:
    return {name: hit.values["value"] for name, hit in settings.items()}


def values_of(hits: Iterable[Hit], name: str) -> list[str]:
    return [hit.values[name] for hit in hits if name in hit.values]


def _targets(hits: Iterable[Hit]) -> tuple[str, ...]:
    text = " ".join(values_of(hits, "targets")).lower()
    return tuple(dict.fromkeys(re.findall(r"gfx[0-9]{1,2}[0-9a-f]{2}\b", text)))


def _gpus(hits: list[Hit], override: str | None) -> tuple[SeenGpu, ...]:
    """A list that is printed several times counts once."""
    by_place: dict[object, SeenGpu] = {}
    for hit in _name_with_target(hits):
        gpu = _gpu(hit, override)
        if "index" in hit.values:
            by_place[int(hit.values["index"])] = gpu
        elif gpu.product or gpu.target not in by_place:
            by_place[gpu.real or gpu.product or gpu.target] = gpu
    places = [place for place in by_place if isinstance(place, int)]
    gpus = [by_place[place] for place in sorted(places) or by_place]
    # Beside a named card, a nameless one that hides its own target is the iGPU.
    if any(gpu.real and not gpu.integrated for gpu in gpus):
        gpus = [
            replace(gpu, integrated=True)
            if not gpu.real and _NAMELESS.fullmatch(gpu.product)
            else gpu
            for gpu in gpus
        ]
    return tuple(gpus)


def _name_with_target(hits: list[Hit]) -> list[Hit]:
    """One card's name and one bare target, on lines of their own, are of the same GPU."""
    named = {hit.values["product"]: hit for hit in hits if "product" in hit.values}
    targets = set(values_of(hits, "claimed"))
    if len(named) != 1 or len(targets) != 1:
        return hits
    (target,), chip = targets, chip_of_product(*named)
    if is_integrated(target) and chip and not chip.integrated:
        return hits
    return [replace(hit, values={**hit.values, "claimed": target}) for hit in named.values()]


def _gpu(hit: Hit, override: str | None) -> SeenGpu:
    values = hit.values
    product = values.get("product", "").strip()
    by_id = chip_of_pci_id(int(values["chip"], 16)) if "chip" in values else None
    chip = by_id or chip_of_product(product)
    real = values.get("real", "").lower() or (chip.name if chip else None)
    claimed = values.get("claimed", "").lower() or override
    # Old builds print a generation, which still gives an override away.
    if not claimed and "generation" in values:
        family = "gfx" + values["generation"].replace(".", "")
        claimed = f"{family}0" if real and not real.startswith(family) else None
    # No GPU with these targets lacks a name, so a nameless one only claims them.
    disguised = claimed in ("gfx1030", "gfx1100") and _NAMELESS.fullmatch(product)
    if not real and claimed != override and not disguised:
        real = claimed
    integrated = is_integrated(real or "") or bool(_PROCESSOR.search(product))
    return SeenGpu(hit, product, real, claimed or real, integrated)


def _with_real_target(
    gpus: tuple[SeenGpu, ...], lists: Iterable[tuple[SeenGpu, ...]]
) -> tuple[SeenGpu, ...]:
    """A lone GPU whose own line does not tell its chip takes it from another list of one."""
    lone = [other[0] for other in lists if len(other) == 1 and other[0].real]
    told = max(lone, key=_tells_its_chip, default=None)
    if len(gpus) == 1 and told and (not gpus[0].real or _is_disguise(gpus[0], told)):
        claimed = gpus[0].claimed or told.claimed
        return (replace(gpus[0], real=told.real, claimed=claimed, integrated=told.integrated),)
    return gpus


def _tells_its_chip(gpu: SeenGpu) -> bool:
    return bool({"real", "chip"} & set(gpu.hit.values) or chip_of_product(gpu.product))


def _is_disguise(gpu: SeenGpu, told: SeenGpu) -> bool:
    """An iGPU and a card are two GPUs, each seen alone, and not one under two names."""
    return _tells_its_chip(told) and not _tells_its_chip(gpu) and not gpu.integrated


def _left_by_filters(
    gpus: tuple[SeenGpu, ...], env: dict[str, str], signs: Signs
) -> tuple[SeenGpu, ...]:
    left = gpus
    for picked in selections(env, len(gpus)).values() if gpus else ():
        left = tuple(left[position] for position in picked)
    skipped = values_of(signs.get("ollama-skips", []), "real")
    return tuple(gpu for gpu in left if gpu.real not in skipped) or left or gpus
