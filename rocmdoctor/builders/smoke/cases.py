"""The calculations of the smoke test, and the comparison of their results."""

import math
import os
import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from cffi import FFI

from rocmdoctor.builders.kernels import reference
from rocmdoctor.builders.kernels.binding import SHAPES, KernelError, Kernels, Pointer

# Neither fills its last wave or block, and a row takes a wave of 64 more than one step.
_ROWS, _COLUMNS = 19, 768
_EPSILON = 1e-5
# Of the largest expected value. Rounding in 32 bits stays a hundred times below it.
_TOLERANCE = 1e-4

_ROCBLAS = """
int rocblas_create_handle(void **handle);
int rocblas_sgemm(void *handle, int transpose_a, int transpose_b, int m, int n, int k,
                  const float *alpha, const float *a, int lda, const float *b, int ldb,
                  const float *beta, float *c, int ldc);
const char *rocblas_status_to_string(int status);
"""
_ROCBLAS_AS_IS, _ROCBLAS_TRANSPOSED = 111, 112
_ROCBLAS_SIZE = 64


@dataclass(frozen=True)
class Case:
    name: str
    out: Pointer
    expected: Sequence[float]


def random_floats(count: int, source: random.Random) -> list[float]:
    """Values that 32 bits hold exactly."""
    return [source.randint(-4096, 4096) / 1024 for _ in range(count)]


def launch_all(kernels: Kernels) -> list[Case]:
    """Run every kernel, in every block shape."""
    source = random.Random(1)
    cases = []

    def room_for(name: str, expected: Sequence[float]) -> Pointer:
        cases.append(Case(name, kernels.output(len(expected)), expected))
        return cases[-1].out

    vector = random_floats(_COLUMNS, source)
    x = kernels.upload_floats(vector)
    for format in reference.FORMATS:
        data = format.random_weights(_ROWS * _COLUMNS, source)
        weights, values = kernels.upload(data), format.dequantize(data)
        out = room_for(f"{format.name} dequantisation", values)
        kernels.dequantize(format.name, weights, out, len(values))
        product = reference.matvec(values, vector)
        for shape in SHAPES:
            out = room_for(f"{format.name} product", product)
            kernels.matvec(format.name, weights, x, out, _ROWS, _COLUMNS, shape)

    values = random_floats(_ROWS * _COLUMNS, source)
    matrix, rows = kernels.upload_floats(values), reference.rows_of(values, _COLUMNS)
    out = room_for("RMS norm", [v for row in rows for v in reference.rms_norm(row, _EPSILON)])
    kernels.rms_norm(matrix, out, _ROWS, _COLUMNS, _EPSILON)
    out = room_for("softmax", [v for row in rows for v in reference.softmax(row)])
    kernels.softmax(matrix, out, _ROWS, _COLUMNS)
    kernels.synchronize()
    return cases


def rocblas_product(kernels: Kernels, path: str) -> Case:
    """One matrix product, large enough to need the Tensile files."""
    ffi = FFI()
    ffi.cdef(_ROCBLAS)
    rocblas: Any = ffi.dlopen(path, os.RTLD_NOW | os.RTLD_NODELETE)

    def check(status: int) -> None:
        if status:
            name: Any = ffi.string(rocblas.rocblas_status_to_string(status))
            raise KernelError(status, name.decode(errors="replace"))

    size, source = _ROCBLAS_SIZE, random.Random(2)
    a, b = random_floats(size * size, source), random_floats(size * size, source)
    # rocBLAS stores by column, so A transposed times B is A's rows against each of B's.
    expected = [v for row in reference.rows_of(b, size) for v in reference.matvec(a, row)]
    out = kernels.upload_floats([0.0] * size * size)
    handle = ffi.new("void **")
    check(rocblas.rocblas_create_handle(handle))
    check(
        rocblas.rocblas_sgemm(
            *(handle[0], _ROCBLAS_TRANSPOSED, _ROCBLAS_AS_IS, size, size, size),
            *([1.0], kernels.upload_floats(a), size, kernels.upload_floats(b), size),
            *([0.0], out, size),
        )
    )
    kernels.synchronize()
    return Case("sgemm", out, expected)


def wrong_results(kernels: Kernels, cases: Sequence[Case]) -> str:
    """What differs from the reference, in words; empty where nothing does."""
    wrong = []
    for case in cases:
        allowed = _TOLERANCE * max(map(abs, case.expected))
        pairs = zip(kernels.download(case.out, len(case.expected)), case.expected, strict=True)
        for got, expected in pairs:
            if not math.isclose(got, expected, rel_tol=0, abs_tol=allowed):
                wrong.append(f"{case.name} gave {got:.6g} for {expected:.6g}")
                break
    if len(wrong) > 1:
        return f"{wrong[0]}; {len(wrong)} of {len(cases)} checks failed"
    return "".join(wrong)
