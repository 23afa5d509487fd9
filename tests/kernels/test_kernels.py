"""The GPU kernels' own source, run on the CPU with 32 and with 64 lanes to a wave."""

import math
import random
import shutil
import struct

import numpy as np
import pytest

from rocmdoctor.builders.kernels import reference
from rocmdoctor.builders.kernels.binding import SHAPES, KernelError, Kernels, Shape
from rocmdoctor.builders.kernels.sources import SOURCES
from rocmdoctor.builders.smoke.cases import launch_all, random_floats, wrong_results
from tests.support import execute

each_format = pytest.mark.parametrize("format", reference.FORMATS, ids=lambda format: format.name)
GUARD = 300  # Values past the end, which must stay untouched.


def results(kernels, out, count):
    values = kernels.download(out, count + GUARD)
    assert all(map(math.isnan, values[count:]))
    return values[:count]


@each_format
def test_dequantisation_is_exact(kernels, format):
    count = 9 * 256
    data = format.random_weights(count, random.Random(1))
    out = kernels.output(count + GUARD)
    kernels.dequantize(format.name, kernels.upload(data), out, count)
    assert np.array_equal(results(kernels, out, count), np.float32(format.dequantize(data)))


def test_every_half_is_converted(kernels):
    data = struct.pack("<65536H", *range(65536))
    out = kernels.output(65536)
    kernels.dequantize("F16", kernels.upload(data), out, 65536)
    assert np.array_equal(kernels.download(out, 65536), np.frombuffer(data, "<f2"), equal_nan=True)


@each_format
@pytest.mark.parametrize(("rows", "blocks"), [(1, 1), (5, 3), (33, 17)])
def test_product_in_every_block_shape(kernels, format, rows, blocks):
    source, columns = random.Random(2), blocks * max(format.block_values, 8)
    data, x = format.random_weights(rows * columns, source), random_floats(columns, source)
    expected = reference.matvec(format.dequantize(data), x)
    weights, vector = kernels.upload(data), kernels.upload_floats(x)
    for shape in SHAPES:
        out = kernels.output(rows + GUARD)
        kernels.matvec(format.name, weights, vector, out, rows, columns, shape)
        allowed = 1e-5 * max(map(abs, expected))
        assert results(kernels, out, rows) == pytest.approx(expected, rel=0, abs=allowed), shape


@pytest.mark.parametrize("columns", [1, 31, 64, 257, 1000])
def test_rms_norm_and_softmax(kernels, columns):
    rows = [random_floats(columns, random.Random(3)), [0.0] * columns]
    rows.append([1000 + value for value in rows[0]])  # exp() of these would overflow.
    x = kernels.upload_floats([value for row in rows for value in row])
    normed, shares = kernels.output(3 * columns + GUARD), kernels.output(3 * columns + GUARD)
    kernels.rms_norm(x, normed, 3, columns, 0.25)
    kernels.softmax(x, shares, 3, columns)
    expected = [value for row in rows for value in reference.rms_norm(row, 0.25)]
    assert results(kernels, normed, 3 * columns) == pytest.approx(expected, rel=1e-5)
    expected = [value for row in rows for value in reference.softmax(row)]
    assert results(kernels, shares, 3 * columns) == pytest.approx(expected, rel=1e-5)


def test_softmax_gives_nothing_to_masked_values(kernels):
    out = kernels.output(4)
    kernels.softmax(kernels.upload_floats([-math.inf, 2, -math.inf, 2]), out, 1, 4)
    assert kernels.download(out, 4) == [0, 0.5, 0, 0.5]


@pytest.mark.parametrize(
    ("format", "rows", "columns", "shape"),
    [
        ("Q4_K", 1, 32, Shape(64, 1)),
        ("F16", 1, 7, Shape(64, 1)),
        ("Q8_0", 0, 32, Shape(64, 1)),
        ("Q8_0", 1, 32, Shape(32, 1)),
        ("Q8_0", 1, 32, Shape(64, 3)),
    ],
)
def test_bad_sizes_are_refused(kernels, format, rows, columns, shape):
    out = kernels.output(1)
    with pytest.raises(KernelError, match="invalid"):
        kernels.matvec(format, out, out, out, rows, columns, shape)


def test_smoke_cases_pass(kernels):
    assert wrong_results(kernels, launch_all(kernels)) == ""


def mutant(folder, old, new):
    sources = shutil.copytree(SOURCES, folder / "sources")
    text = (sources / "kernels.h").read_text()
    assert old in text
    (sources / "kernels.h").write_text(text.replace(old, new, 1))
    argv = ["c++", "-std=c++17", "-shared", "-fPIC", "-pthread", sources / "llama_kernels.cpp"]
    assert execute([*argv, "-o", folder / "mutant.so"]).returncode == 0
    return Kernels(str(folder / "mutant.so"))


def passes_with_32_and_64_lanes(kernels):
    outcomes = []
    for device in (0, 1):
        kernels.use_device(device)
        outcomes.append(not wrong_results(kernels, launch_all(kernels)))
    return outcomes


def test_an_assumed_wave_size_is_caught(cc, tmp_path):
    kernels = mutant(tmp_path, "distance = warpSize / 2", "distance = 16")
    assert passes_with_32_and_64_lanes(kernels) == [True, False]


def test_a_missing_barrier_is_caught(cc, tmp_path):
    kernels = mutant(tmp_path, "__syncthreads();", "")
    assert passes_with_32_and_64_lanes(kernels) == [False, False]
