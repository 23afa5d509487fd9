import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rocmdoctor.facts.errors import InputError
from rocmdoctor.measure.sweep import parse_sweeps


def test_every_combination_is_tried():
    found = parse_sweeps(["threads=1, 2", "--flash_attn=ON,0", "GGML_X_Y=1"])
    assert [" ".join(settings.words) for settings in found] == [
        *("-t 1 -fa on", "-t 1 -fa off", "-t 2 -fa on", "-t 2 -fa off")
    ]
    assert found[0].env == {"GGML_X_Y": "1"}
    assert parse_sweeps([]) == [({}, {})]


@pytest.mark.parametrize(
    ("sweeps", "expected"),
    [
        (["threads"], "threads=4,8"),
        (["treads=1,2"], "Did you mean threads?"),
        (["t=1-8"], "'1-8'"),
        (["t=0"], "'0'"),
        (["t=1,2,3,4,5,6", "b=1,2,3,4,5,6"], "36 combinations"),
    ],
)
def test_a_bad_sweep_is_explained(sweeps, expected):
    with pytest.raises(InputError) as caught:
        parse_sweeps(sweeps)
    assert expected in f"{caught.value} {caught.value.finding.fix}"


@given(st.sampled_from(["t=", "fa=", "dev=", "ctk=", ""]), st.text("0123on,;$= -", max_size=8))
def test_only_plain_words_reach_llama_bench(name, values):
    with contextlib.suppress(InputError):
        for settings in parse_sweeps([name + values]):
            assert all(value.isalnum() for value in settings.options.values())
