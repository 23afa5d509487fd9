"""Whether a model fits a machine's memory, and the -ngl and -c with which it would."""

import bisect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from rocmdoctor.facts.machine import Gpu, Machine
from rocmdoctor.facts.model import Model
from rocmdoctor.runtime.fit_cache import CELL_STEP, is_modelled
from rocmdoctor.runtime.fit_memory import MemoryModel, Need
from rocmdoctor.runtime.fit_options import ALL_LAYERS, FitOptions
from rocmdoctor.text import MIB

UNIFIED_MEMORY = "GGML_CUDA_ENABLE_UNIFIED_MEMORY"

# llama.cpp's old default, and the least that --fit shrinks a context to.
USUAL_CONTEXT = 4096

# What is suggested leaves this free for the runtime itself, or a tenth of a small GPU.
_HEADROOM_BYTES = 512 * MIB
_MAX_CONTEXT = 1 << 32

MemoryKind = Literal["VRAM", "carve-out", "GTT", "unified memory", "RAM"]


class Pool(NamedTuple):
    gpu: int | None  # In machine.gpus; None for the host.
    memory: MemoryKind
    free: int | None


@dataclass(frozen=True)
class DeviceFit:
    gpu: int | None
    memory: MemoryKind
    free_bytes: int | None  # None where unknown.
    layers: int
    weights_bytes: int
    kv_bytes: int
    compute_bytes: int
    total_bytes: int

    @property
    def fits(self) -> bool | None:
        return None if self.free_bytes is None else self.total_bytes <= self.free_bytes

    @property
    def label(self) -> str:
        return "Host" if self.gpu is None else f"GPU {self.gpu}"


@dataclass(frozen=True)
class Fit:
    fits: bool | None  # None where the free memory of a device is unknown.
    context: int
    gpu_layers: int
    all_layers: int
    devices: tuple[DeviceFit, ...]  # The GPUs, then the host.
    max_gpu_layers: int | None  # The most that fit the GPUs at `context`; None where not even 0 do.
    max_context: int | None  # The most that fits with `gpu_layers`; None where none does.
    kv_exact: bool
    not_followed: tuple[str, ...]  # Options whose effect is left out.


def fit_model(model: Model, options: FitOptions, machine: Machine, gpus: Sequence[int]) -> Fit:
    """`gpus` are the indexes in machine.gpus of those that the program will use."""
    memory = MemoryModel(model, options)
    pools = [_gpu_pool(machine, index) for index in gpus]
    shares = [*options.shares, *[0.0] * len(pools)][: len(pools)]
    if not any(shares):
        shares = [pool.free or 0 for pool in pools]
    wanted = ALL_LAYERS if options.gpu_layers is None else options.gpu_layers
    layers = min(wanted, memory.all_layers) if pools else 0

    def place(layers: int, context: int) -> list[DeviceFit]:
        return _placed(memory.needs(layers, context, shares), pools, machine)

    def roomy(layers: int, context: int) -> bool:
        """The host does not count beside a GPU: it can read weights from disk."""
        devices = place(layers, context)
        return all(map(_has_headroom, devices[:-1] or devices))

    trained = min(model.trained_context, _MAX_CONTEXT) or USUAL_CONTEXT
    context = options.context or trained
    if options.context is None and options.may_fit and not roomy(layers, context):
        context = min(context, USUAL_CONTEXT)
    devices = place(layers, context)
    answers = {device.fits for device in devices}
    fits = False if False in answers else None if None in answers else True

    contexts = range(CELL_STEP, max(trained, context) + 1, CELL_STEP)
    max_context = _largest(contexts, lambda context: roomy(layers, context))
    max_layers = _largest(range(memory.all_layers + 1), lambda layers: roomy(layers, context))
    if all(device.fits for device in devices[:-1] or devices):
        max_context, max_layers = max(max_context or 0, context), max(max_layers or 0, layers)
    known = all(device.fits is not None for device in devices[:-1] or devices)
    return Fit(
        fits=fits,
        context=context,
        gpu_layers=layers,
        all_layers=memory.all_layers,
        devices=tuple(devices),
        max_gpu_layers=max_layers if pools and known else None,
        max_context=max_context if known else None,
        kv_exact=is_modelled(model),
        not_followed=options.not_followed,
    )


def _largest(candidates: range, fits: Callable[[int], bool]) -> int | None:
    if candidates and fits(candidates[-1]):
        return candidates[-1]
    # The first is tried apart: at -ngl 0 a GPU needs more to compute than at -ngl 1.
    count = bisect.bisect_left(candidates[1:], True, key=lambda value: not fits(value))
    return candidates[count] if count or (candidates and fits(candidates[0])) else None


def _has_headroom(device: DeviceFit) -> bool:
    free = device.free_bytes
    return free is None or device.total_bytes <= free - min(_HEADROOM_BYTES, free // 10)


def _placed(needs: list[Need], pools: list[Pool], machine: Machine) -> list[DeviceFit]:
    ram = machine.memory.available_bytes
    for need, pool in zip(needs, pools, strict=False):
        if ram is not None and pool.memory in ("GTT", "unified memory"):
            ram = max(ram - min(need.total, pool.free or 0), 0)
    return [
        DeviceFit(*pool, need.layers, need.weights, need.cache, need.compute, need.total)
        for need, pool in zip(needs, [*pools, Pool(None, "RAM", ram)], strict=True)
    ]


def _gpu_pool(machine: Machine, index: int) -> Pool:
    gpu = machine.gpus[index]
    ram = machine.memory.available_bytes
    if gpu.integrated and machine.env.get(UNIFIED_MEMORY, "0") != "0":
        return Pool(index, "unified memory", ram)
    if _uses_gtt(gpu):
        free = (gpu.gtt_bytes or gpu.pool_bytes or 0) - (gpu.gtt_used_bytes or 0)
        return Pool(index, "GTT", max(free if ram is None else min(free, ram), 0))
    vram = max(gpu.vram_bytes - (gpu.vram_used_bytes or 0), 0) if gpu.vram_bytes else None
    return Pool(index, "carve-out" if gpu.integrated else "VRAM", vram)


def _uses_gtt(gpu: Gpu) -> bool:
    """Newer kernels give an APU its GTT instead of a smaller carve-out."""
    return gpu.integrated and (gpu.pool_bytes or 0) > (gpu.vram_bytes or 0)
