import pytest

from rocmdoctor import data
from rocmdoctor.checks.model import check_model
from rocmdoctor.gguf.reader import read_model, read_model_and_damage
from rocmdoctor.runtime.fit.cache import (
    Architecture,
    architectures,
    has_exact_cache_size,
    layer_caches,
)
from rocmdoctor.text.wording import MIB
from tests.gguf import cache_figures
from tests.gguf.cache_figures import MOST_USED, OPTIONS, TOLERANCE_MIB, VARIANTS
from tests.gguf.shapes import Shape, write_model

# Each of these has a rule that none of the most used architectures has.
UNUSUAL = [
    *("deci", "deepseek32", "dots3note", "glm5-next", "hrm_text", "jamba", "laguna", "mamba"),
    *("minimax-01", "minimax-m3", "nanbeige", "qwen4exp", "rwkv7", "smallthinker"),
]
NAMES = [*MOST_USED, *UNUSUAL, *VARIANTS]
COMPARED_OPTIONS = OPTIONS[:2]


@pytest.fixture(scope="module")
def paths(lab, tmp_path_factory):
    return cache_figures.write_models(lab, tmp_path_factory.mktemp("architectures"), NAMES)


@pytest.fixture(scope="module")
def their_sizes(lab, paths):
    runs = [cache_figures.their_mib(lab, [*paths.values()], line) for line in COMPARED_OPTIONS]
    return dict(zip(paths, zip(*runs, strict=True), strict=True))


@pytest.mark.parametrize("name", NAMES)
def test_the_cache_is_as_large_as_llama_cpp_says(paths, their_sizes, name):
    ours = tuple(cache_figures.our_mib(paths[name], line) for line in COMPARED_OPTIONS)
    assert ours == pytest.approx(their_sizes[name], abs=TOLERANCE_MIB)
    model, _ = read_model_and_damage(paths[name])
    assert has_exact_cache_size(model)
    assert "model-invalid" not in [finding.id for finding in check_model(model)]


def test_the_json_has_the_size_of_the_cache(lab, paths, their_sizes):
    for name in ("mimo2", "bert"):
        line = ["-m", paths[name], "-c", cache_figures.CONTEXT, *OPTIONS[0].split()]
        model = lab.doctor("gfx1100", "check", "--json", "--", "llama-server", *line).json["model"]
        assert model["kv_bytes"] / MIB == pytest.approx(their_sizes[name][0], abs=TOLERANCE_MIB)
        assert "kv_bytes" not in model["estimated"]


def test_an_unlisted_architecture_is_estimated_from_its_settings(tmp_path):
    keys = {
        "attention.sliding_window": 128,
        "attention.sliding_window_pattern": [True, False, True, False],
        "attention.head_count_kv": [2, 2, 2, 0],
        "shortconv.l_cache": 3,
    }
    model = read_model(write_model(tmp_path / "m.gguf", Shape("unheard-of", keys=keys)))
    assert not has_exact_cache_size(model)
    assert [(cache.keys, cache.window, cache.state_bytes) for cache in layer_caches(model)] == [
        (128, 128, 0),
        (128, 0, 0),
        (128, 128, 0),
        (0, 0, 2048),
    ]


def test_the_test_models_name_only_listed_architectures():
    assert {name.partition("/")[0] for name in NAMES} <= architectures().keys()


@pytest.mark.parametrize(
    "keys",
    [{"full_attention_interval": 2}, {"attention.recurrent_layers": [True, False, True, False]}],
)
def test_a_users_row_with_only_names_follows_the_recurrent_layers_of_the_file(
    tmp_path, monkeypatch, request, keys
):
    request.addfinalizer(architectures.cache_clear)
    architectures.cache_clear()
    rows = [Architecture(names=["mine"])]
    monkeypatch.setitem(data._users_rows, ("architectures", "architecture"), rows)

    def keys_of(name):
        model = read_model(write_model(tmp_path / "m.gguf", Shape(name, keys=keys)))
        assert has_exact_cache_size(model)
        return [cache.keys for cache in layer_caches(model)]

    assert keys_of("mine") == [0, 128, 0, 128]
    assert keys_of("llama") == [128] * 4
