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

# These sizes test the edge cases. They leave the last wave and the last block partly empty, and a
# wave of 64 threads needs more than one step for a row.
_ROWS, _COLUMNS = 19, 768
_EPSILON = 1e-5
# The tolerance is relative to the largest expected value. The rounding errors of 32-bit floats are
# a hundred times smaller.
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


def random_floats(count: int, generator: random.Random) -> list[float]:
    """Returns random values that a 32-bit float can hold exactly."""
    return [generator.randint(-4096, 4096) / 1024 for _ in range(count)]


def launch_all(kernels: Kernels) -> list[Case]:
    """Runs every kernel with every block shape."""
    generator = random.Random(1)
    cases = []

    def add_case(name: str, expected: Sequence[float]) -> Pointer:
        cases.append(Case(name, kernels.output(len(expected)), expected))
        return cases[-1].out

    vector = random_floats(_COLUMNS, generator)
    x = kernels.upload_floats(vector)
    for format in reference.FORMATS:
        data = format.random_weights(_ROWS * _COLUMNS, generator)
        weights, values = kernels.upload(data), format.dequantize(data)
        out = add_case(f"{format.name} dequantization", values)
        kernels.dequantize(format.name, weights, out, len(values))
        product = reference.matvec(values, vector)
        for shape in SHAPES:
            out = add_case(f"{format.name} product", product)
            kernels.matvec(format.name, weights, x, out, _ROWS, _COLUMNS, shape)

    values = random_floats(_ROWS * _COLUMNS, generator)
    matrix, rows = kernels.upload_floats(values), reference.rows_of(values, _COLUMNS)
    out = add_case("RMS norm", [v for row in rows for v in reference.rms_norm(row, _EPSILON)])
    kernels.rms_norm(matrix, out, _ROWS, _COLUMNS, _EPSILON)
    out = add_case("softmax", [v for row in rows for v in reference.softmax(row)])
    kernels.softmax(matrix, out, _ROWS, _COLUMNS)
    kernels.synchronize()
    return cases


def rocblas_product(kernels: Kernels, path: str) -> Case:
    """Runs one matrix multiplication that is large enough to need the Tensile files."""
    ffi = FFI()
    ffi.cdef(_ROCBLAS)
    rocblas: Any = ffi.dlopen(path, os.RTLD_NOW | os.RTLD_NODELETE)

    def check(status: int) -> None:
        if status:
            name: Any = ffi.string(rocblas.rocblas_status_to_string(status))
            raise KernelError(status, name.decode(errors="replace"))

    size, generator = _ROCBLAS_SIZE, random.Random(2)
    a, b = random_floats(size * size, generator), random_floats(size * size, generator)
    # rocBLAS stores matrices by column. So A transposed times B multiplies each row of `a` with
    # each row of `b`.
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
    """Describes the results that differ from the reference. Returns "" if all are correct."""
    wrong = []
    for case in cases:
        allowed = _TOLERANCE * max(map(abs, case.expected))
        pairs = zip(kernels.download(case.out, len(case.expected)), case.expected, strict=True)
        for got, expected in pairs:
            if not math.isclose(got, expected, rel_tol=0, abs_tol=allowed):
                wrong.append(f"{case.name} gave {got:.6g} instead of {expected:.6g}")
                break
    if len(wrong) > 1:
        return f"{wrong[0]} ({len(wrong)} of {len(cases)} checks failed)"
    return "".join(wrong)
