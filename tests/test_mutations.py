"""No input ends in a traceback."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.fuzzing import PARSERS


@pytest.mark.parametrize("name", PARSERS)
@settings(max_examples=250)
@given(data=st.data())
def test_mutated_input_is_read_or_refused(name, data, tmp_path):
    parser = PARSERS[name]
    sample = bytearray(data.draw(st.sampled_from(parser.samples)))
    for _ in range(data.draw(st.integers(1, 4))):
        at = data.draw(st.integers(0, len(sample) - 1))
        change = data.draw(st.binary(min_size=1, max_size=8) | st.just(b"\xff" * 8))
        sample[at : at + len(change)] = change
    cut = data.draw(st.just(len(sample)) | st.integers(0, len(sample)))
    assert parser.feed(bytes(sample[:cut]), tmp_path) in ("read", "refused")
