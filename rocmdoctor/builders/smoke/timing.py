"""Times a plain copy and the matrix-vector products on the device in use."""

import functools
import random
import time
from collections.abc import Callable

from rocmdoctor.builders.kernels.binding import SHAPES, KernelError, Kernels, Pointer
from rocmdoctor.builders.kernels.reference import FORMATS
from rocmdoctor.builders.smoke.cases import random_floats
from rocmdoctor.text import MIB

# Well above any GPU's cache (256 MiB on an MI300X). Halved while the device has no room.
_GPU_BYTES, _CPU_BYTES, _LEAST_BYTES = 1024 * MIB, 256 * MIB, 64 * MIB
# The CPU only emulates the products, at a speed on which no cache has any bearing.
_EMULATED_ROWS = 32
_COLUMNS = 8192
_SECONDS_PER_ROUND = 0.02
_ROUNDS = 3


def measure_speeds(kernels: Kernels, device: int) -> dict[str, object]:
    """Bytes a second: read plus written for the copy, and weights read for each product."""
    emulated = kernels.use_device(device)["target"] == "cpu"
    size = _CPU_BYTES if emulated else _GPU_BYTES
    while True:
        kernels.free_all()
        try:
            memory = kernels.allocate(size)
            break
        except KernelError:
            size //= 2
            if size < _LEAST_BYTES:
                raise
    source = random.Random(3)
    x = kernels.upload_floats(random_floats(_COLUMNS, source))
    products = {}
    for format in FORMATS:
        row = format.random_weights(_COLUMNS, source)
        _fill(kernels, memory, size, row)
        rows = _EMULATED_ROWS if emulated else size // len(row)
        product = functools.partial(
            kernels.matvec, format.name, memory, x, kernels.output(rows), rows, _COLUMNS
        )
        best = min(_seconds(kernels, functools.partial(product, shape)) for shape in SHAPES)
        products[format.name] = rows * len(row) / best
    half = size // 2
    seconds = _seconds(kernels, lambda: kernels.copy(memory + half, memory, half))
    return {"copy": size / seconds, "matvec": products}


def _fill(kernels: Kernels, memory: Pointer, size: int, pattern: bytes) -> None:
    kernels.copy(memory, kernels.upload(pattern), filled := len(pattern))
    while filled < size:
        kernels.copy(memory + filled, memory, min(filled, size - filled))
        filled *= 2


def _seconds(kernels: Kernels, work: Callable[[], None]) -> float:
    """The time of one call, from the best of a few rounds."""

    def round_of(repeats: int) -> float:
        kernels.synchronize()
        start = time.perf_counter()
        for _ in range(repeats):
            work()
        kernels.synchronize()
        return (time.perf_counter() - start) / repeats

    repeats = max(1, int(_SECONDS_PER_ROUND / round_of(1)))
    return min(round_of(repeats) for _ in range(_ROUNDS))
