import os

import gguf
import pytest

from rocmdoctor import data
from rocmdoctor.checks.model_results import Fault
from rocmdoctor.gguf.tensor_types import TensorType, tensor_types
from rocmdoctor.runtime.fit_cache import Architecture, architectures


@pytest.mark.parametrize(
    ("name", "table", "row_type"),
    [
        ("tensor_types", "type", TensorType),
        ("architectures", "architecture", Architecture),
        ("known_faults", "fault", Fault),
    ],
)
def test_tables_keep_to_their_rows(name, table, row_type):
    path = os.path.join(os.path.dirname(data.__file__), f"{name}.toml")
    assert data.validated_rows(path, table, row_type) == data.load_rows(name, table, row_type)


def test_type_sizes_are_the_gguf_packages():
    for kind, sizes in gguf.GGML_QUANT_SIZES.items():
        # The package still has Q8_1's size from before its scales became F16.
        if kind in tensor_types() and kind.name != "Q8_1":
            assert tensor_types()[kind] == (kind, kind.name, *sizes)


def test_architectures_are_spelt_as_in_files():
    assert architectures().keys() <= set(gguf.MODEL_ARCH_NAMES.values())
