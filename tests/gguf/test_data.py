import gguf

from rocmdoctor.facts.tensor_types import tensor_types


def test_type_sizes_match_the_gguf_python_package():
    for kind, sizes in gguf.GGML_QUANT_SIZES.items():
        # The gguf Python package still has the size that Q8_1 had before its scales became F16.
        if kind in tensor_types() and kind.name != "Q8_1":
            assert tensor_types()[kind] == (kind, kind.name, *sizes)
