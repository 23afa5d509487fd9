import random

import gguf
import numpy as np
import pytest

from rocmdoctor.builders.kernels import reference

each_format = pytest.mark.parametrize("format", reference.FORMATS, ids=lambda format: format.name)


@each_format
def test_dequantises_exactly_as_the_gguf_package_does(format):
    kind = gguf.GGMLQuantizationType[format.name]
    assert (format.block_values, format.block_bytes) == gguf.GGML_QUANT_SIZES[kind]
    data = format.random_weights(64 * 256, random.Random(7))
    expected = gguf.dequantize(np.frombuffer(data, np.uint8), kind)
    assert np.array_equal(np.float32(format.dequantize(data)), expected)


def test_row_operations_agree_with_numpy():
    weights, x = np.random.default_rng(7).normal(size=(2, 5, 40))
    row = x[0]
    assert np.allclose(reference.matvec(weights.ravel().tolist(), row.tolist()), weights @ row)
    assert np.allclose(reference.rms_norm(row.tolist(), 0.5), row / np.sqrt(np.mean(row**2) + 0.5))
    assert np.allclose(reference.softmax(row.tolist()), np.exp(row) / np.exp(row).sum())
