"""Whether a model fits a machine's memory, and which values of -ngl and -c would fit."""

import bisect
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

from rocmdoctor.facts.machine import Adapter, Gpu, Machine, Place
from rocmdoctor.facts.model import Model
from rocmdoctor.facts.variables import UNIFIED_MEMORY
from rocmdoctor.runtime.fit.cache import CELL_STEP, has_exact_cache_size
from rocmdoctor.runtime.fit.memory import MemoryModel, Need
from rocmdoctor.runtime.fit.options import ALL_LAYERS, FitOptions
from rocmdoctor.text.wording import MIB

# This was llama.cpp's default. It is also the smallest context size that --fit chooses.
USUAL_CONTEXT = 4096

# A suggested setting leaves this much free for the runtime. On a small GPU, it leaves a tenth.
_HEADROOM_BYTES = 512 * MIB
_MAX_CONTEXT = 1 << 32

MemoryKind = Literal["VRAM", "carve-out", "GTT", "unified memory", "RAM"]


class Pool(NamedTuple):
    """The memory that one GPU, or the host, can use."""

    place: Place
    memory: MemoryKind
    free: int | None


class DeviceFit(NamedTuple):
    """The memory that one GPU, or the host, needs for a model, and how much it has free."""

    place: Place
    memory: MemoryKind
    free_bytes: int | None  # None if unknown.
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
        return "Host" if self.place == "host" else f"GPU {self.place.number}"


class Fit(NamedTuple):
    """Whether a model fits, and the largest settings with which it would fit."""

    fits: bool | None  # None if the free memory of a device is unknown.
    context: int
    gpu_layers: int
    all_layers: int
    devices: tuple[DeviceFit, ...]  # The GPUs, then the host.
    max_gpu_layers: int | None  # The largest -ngl that fits at `context`. None if even 0 fails.
    max_context: int | None  # The largest -c that fits with `gpu_layers`. None if no size fits.
    kv_exact: bool  # False if the size of the KV cache is only an estimate.
    not_followed: tuple[str, ...]  # The given options whose effect the estimate ignores.


def fit_model(model: Model, options: FitOptions, machine: Machine, gpus: Sequence[Adapter]) -> Fit:
    """`gpus` are the GPUs that the program will use."""
    memory = MemoryModel(model, options)
    pools = [_gpu_pool(machine, adapter) for adapter in gpus]
    shares = [*options.shares, *[0.0] * len(pools)][: len(pools)]
    if not any(shares):
        shares = [pool.free or 0 for pool in pools]
    wanted = ALL_LAYERS if options.gpu_layers is None else options.gpu_layers
    layers = min(wanted, memory.all_layers) if pools else 0

    def place(layers: int, context: int) -> list[DeviceFit]:
        return _device_fits(memory.needs(layers, context, shares), pools, machine)

    def fits_with_headroom(layers: int, context: int) -> bool:
        """If there is a GPU, the host is not checked, because it can read weights from disk."""
        devices = place(layers, context)
        return all(map(_has_headroom, devices[:-1] or devices))

    trained = min(model.trained_context, _MAX_CONTEXT) or USUAL_CONTEXT
    context = options.context or trained
    if options.context is None and options.may_fit and not fits_with_headroom(layers, context):
        context = min(context, USUAL_CONTEXT)
    devices = place(layers, context)
    answers = {device.fits for device in devices}
    fits = False if False in answers else None if None in answers else True

    contexts = range(CELL_STEP, max(trained, context) + 1, CELL_STEP)
    max_context = _largest_that_fits(contexts, lambda context: fits_with_headroom(layers, context))
    max_layers = _largest_that_fits(
        range(memory.all_layers + 1), lambda layers: fits_with_headroom(layers, context)
    )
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
        kv_exact=has_exact_cache_size(model),
        not_followed=options.not_followed,
    )


def _largest_that_fits(candidates: range, fits: Callable[[int], bool]) -> int | None:
    if candidates and fits(candidates[-1]):
        return candidates[-1]
    # The first value is tested separately, because a GPU needs a larger compute buffer with -ngl 0
    # than with -ngl 1.
    count = bisect.bisect_left(candidates[1:], True, key=lambda value: not fits(value))
    return candidates[count] if count or (candidates and fits(candidates[0])) else None


def _has_headroom(device: DeviceFit) -> bool:
    free = device.free_bytes
    return free is None or device.total_bytes <= free - min(_HEADROOM_BYTES, free // 10)


def _device_fits(needs: list[Need], pools: list[Pool], machine: Machine) -> list[DeviceFit]:
    ram = machine.memory.available_bytes
    for need, pool in zip(needs, pools, strict=False):
        if ram is not None and pool.memory in ("GTT", "unified memory"):
            ram = max(ram - min(need.total, pool.free or 0), 0)
    return [
        DeviceFit(*pool, need.layers, need.weights, need.cache, need.compute, need.total)
        for need, pool in zip(needs, [*pools, Pool("host", "RAM", ram)], strict=True)
    ]


def _gpu_pool(machine: Machine, adapter: Adapter) -> Pool:
    gpu = machine.gpus[adapter.number]
    ram = machine.memory.available_bytes
    if gpu.integrated and machine.env.get(UNIFIED_MEMORY, "0") != "0":
        return Pool(adapter, "unified memory", ram)
    if _uses_gtt(gpu):
        free = (gpu.gtt_bytes or gpu.pool_bytes or 0) - (gpu.gtt_used_bytes or 0)
        return Pool(adapter, "GTT", max(free if ram is None else min(free, ram), 0))
    vram = max(gpu.vram_bytes - (gpu.vram_used_bytes or 0), 0) if gpu.vram_bytes else None
    return Pool(adapter, "carve-out" if gpu.integrated else "VRAM", vram)


def _uses_gtt(gpu: Gpu) -> bool:
    """Newer Linux kernels let an integrated GPU use its GTT instead of a smaller carve-out."""
    return gpu.integrated and (gpu.pool_bytes or 0) > (gpu.vram_bytes or 0)
