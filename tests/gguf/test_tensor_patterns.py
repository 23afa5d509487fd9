import contextlib
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rocmdoctor.runtime.fit.tensor_patterns import TensorNames, UnsupportedPatternError

PARTS = ("attn_q", "attn_output", "ffn_up", "ffn_up_exps", "ffn_down_shexp")
NAMES = ["output.weight", *(f"blk.{n}.{part}.weight" for n in range(25) for part in PARTS)]


@pytest.mark.parametrize(
    "pattern",
    [
        "exps",
        "",
        "^output",
        r".ffn_.*_exps.",
        r"blk\.(1[0-9]|2[0-3])\.ffn_(up|down)_(ch|)exps",
        r"\.([2-9]|\d{2,})\.ffn_\w+?\.weight$",
        r"^blk\.(?!1\d?\.)[0-9]+\.(?:attn)_[^q]",
        r"blk\.\d*[02468]\.(?=ffn).{3}_up\.",
    ],
)
def test_common_patterns_match_the_same_names_as_in_python(pattern):
    expected = {name for name in NAMES if re.search(pattern, name)}
    assert expected
    assert TensorNames(NAMES).matching(pattern) == expected


patterns = st.recursive(
    st.sampled_from(["a", "b", ".", "[^a]", r"\.", "^", "$"]),
    lambda inner: (
        st.builds("{}{}".format, inner, inner)
        | st.builds("({}|{})".format, inner, inner)
        | st.builds("({}){}".format, inner, st.sampled_from(["*", "+", "?", "{2}", "{1,2}", "*?"]))
        | st.builds("(?{}{})".format, st.sampled_from("=!"), inner)
    ),
    max_leaves=6,
)


@given(patterns, st.lists(st.text("ab.", max_size=5), max_size=5))
def test_any_pattern_matches_the_same_names_as_in_python(pattern, names):
    assert TensorNames(names).matching(pattern) == {n for n in names if re.search(pattern, n)}


@pytest.mark.parametrize("pattern", ["(.*)*X", ".*" * 50 + "X", "(.|.|.)+X", "(.?){60}X"])
def test_a_pattern_that_makes_python_backtrack_gets_an_answer(pattern):
    assert TensorNames(NAMES).matching(pattern) == set()


@pytest.mark.parametrize(
    "pattern",
    ["(", "a)", "*a", "[z-a]", r"(a)\1", "[[:digit:]]", "(" * 999, "((.{999}){999}){999}"],
)
def test_an_invalid_rare_or_endless_pattern_is_refused(pattern):
    with pytest.raises(UnsupportedPatternError):
        TensorNames(NAMES).matching(pattern)


@given(st.text(r"ab.\[]()|*+?{},1^$-=!", max_size=12))
def test_any_text_gives_some_of_the_names_or_a_refusal(pattern):
    with contextlib.suppress(UnsupportedPatternError):
        assert TensorNames(["ab", "a.1"]).matching(pattern) <= {"ab", "a.1"}
