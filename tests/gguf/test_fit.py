from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rocmdoctor.errors import InputError
from rocmdoctor.facts.llama_args import LlamaArgs
from rocmdoctor.facts.machine import Gpu, Machine, Memory
from rocmdoctor.gguf.reader import read_model
from rocmdoctor.runtime.fit import fit_model
from rocmdoctor.runtime.fit_options import ALL_LAYERS, fit_options
from rocmdoctor.text import GIB, MIB
from tests.gguf import llama_figures
from tests.gguf.shapes import SHAPES, write_model

RAM = Memory(32 * GIB, 20 * GIB)
APU = Gpu("amd", "gfx1035", integrated=True, vram_bytes=512 * MIB, gtt_bytes=16 * GIB)


@pytest.fixture(scope="module")
def eight_b(tmp_path_factory):
    return read_model(write_model(tmp_path_factory.mktemp("8b") / "m.gguf", SHAPES["llama-8b"]))


def options(line="", env=None, program=""):
    return fit_options(LlamaArgs(tuple(line.split()), env or {}), program)


def fit_on(model, gpu, line="", memory=RAM, env=None):
    return fit_model(model, options(line), Machine((gpu,), env or {}, memory=memory), [0])


def card(gib):
    return Gpu("amd", "gfx1030", vram_bytes=int(gib * GIB))


def test_the_135m_model(model):
    (host,) = fit_model(read_model(model), options("-c 2048"), Machine(), []).devices
    assert round(host.weights_bytes / MIB, 2) == 256.63
    assert host.kv_bytes == 45 * MIB


@pytest.mark.parametrize(
    ("measure", "printed_to", "shape", "gpus", "line"),
    [(llama_figures.loaded, 0.02, *case) for case in llama_figures.LOADED]
    + [
        pytest.param(llama_figures.laid_out, 1, *case, marks=pytest.mark.slow)
        for case in llama_figures.LAID_OUT
    ],
)
def test_figures_are_llama_cpps_own(lab, tmp_path, measure, printed_to, shape, gpus, line):
    path = write_model(tmp_path / "m.gguf", SHAPES[shape])
    pairs = zip(llama_figures.ours(path, gpus, line), measure(lab, path, gpus, line), strict=True)
    for ours, theirs in pairs:
        assert ours[:2] == pytest.approx(theirs[:2], rel=0.001, abs=printed_to)
        assert ours[2] == pytest.approx(theirs[2], rel=0.1)


@given(st.floats(0.1, 12), st.integers(1, 40_000))
def test_what_is_suggested_fits(eight_b, gib, context):
    fit = fit_on(eight_b, card(gib), f"-c {context}")
    if fit.max_gpu_layers is not None:
        assert fit_on(eight_b, card(gib), f"-c {context} -ngl {fit.max_gpu_layers}").fits
    if fit.max_context:
        assert fit_on(eight_b, card(gib), f"-c {fit.max_context}").fits


def test_suggestions_leave_little_unused(eight_b):
    fit = fit_on(eight_b, card(6), "-c 32768")
    assert not fit.fits
    for line in (f"-c 32768 -ngl {fit.max_gpu_layers}", f"-c {fit.max_context}"):
        assert 5.2 * GIB < fit_on(eight_b, card(6), line).devices[0].total_bytes <= 5.5 * GIB


def test_an_unset_context_shrinks_as_under_fit(eight_b):
    assert fit_on(eight_b, card(24)).context == 32768
    assert fit_on(eight_b, card(6)).context == 4096
    for line in ("-c 0", "--fit off"):
        assert fit_on(eight_b, card(6), line).context == 32768


def test_memory_in_use_is_not_free(eight_b):
    assert fit_on(eight_b, card(8)).fits
    assert not fit_on(eight_b, replace(card(8), vram_used_bytes=4 * GIB)).fits
    assert fit_on(eight_b, card(0)).fits is None


def test_an_apu_gets_its_carve_out_or_its_gtt(eight_b):
    small = fit_on(eight_b, APU, "-ngl 1")
    assert (small.fits, small.devices[0].memory) == (False, "carve-out")

    gpu, host = fit_on(eight_b, replace(APU, pool_bytes=16 * GIB)).devices
    assert (gpu.memory, gpu.free_bytes, gpu.fits) == ("GTT", 16 * GIB, True)
    assert host.free_bytes == 20 * GIB - gpu.total_bytes
    short = Memory(32 * GIB, 3 * GIB)
    assert not fit_on(eight_b, replace(APU, pool_bytes=16 * GIB), memory=short).fits
    assert fit_on(eight_b, APU, env={"GGML_CUDA_ENABLE_UNIFIED_MEMORY": "1"}).fits


def test_a_server_keeps_a_window_for_each_slot(tmp_path):
    gemma = read_model(write_model(tmp_path / "m.gguf", SHAPES["gemma3"]))
    served = options("-c 8192", program="llama-server")
    gpu = fit_model(gemma, served, Machine((card(24),)), [0]).devices[0]
    assert gpu.kv_bytes == 682 * MIB  # As llama-server 0.7.0 reports.
    assert gpu.total_bytes == pytest.approx(2857 * MIB, rel=0.01)


def test_spellings():
    short = options("-c 100 -ngl 5 -ctk q8_0")
    assert short == options("--ctx-size 100 --gpu-layers 5 --cache-type-k q8_0")
    assert short == options("-c 7 --ctx_size 100 --n_gpu_layers 5 --cache_type_k q8_0")
    variables = {"CTX_SIZE": "100", "N_GPU_LAYERS": "5", "CACHE_TYPE_K": "q8_0"}
    assert short == options(env={f"LLAMA_ARG_{name}": value for name, value in variables.items()})
    assert options("--memory-f32").value_type.name == "F32"
    assert [options(f"-ngl {word}").gpu_layers for word in ("auto", "all")] == [None, ALL_LAYERS]


@pytest.mark.parametrize("line", ["-c 8k", "-ngl many", "-ctk q9", "-ts a,b", "-ub ²"])
def test_a_bad_value_is_named(line):
    with pytest.raises(InputError, match=line.split()[1]):
        options(line)


@given(
    st.dictionaries(
        st.sampled_from(["-c", "-ngl", "-b", "-ub", "-np", "-ts", "-ncmoe", "-sm", "-fa", "-ctk"]),
        st.integers(-2, 10**10).map(str) | st.sampled_from(["0", "0,0", "none", "off", "1,0,2"]),
        max_size=3,
    )
)
def test_any_options_place_every_layer(eight_b, given_options):
    try:
        parsed = options(" ".join(f"{name} {value}" for name, value in given_options.items()))
    except InputError:
        return
    fit = fit_model(eight_b, parsed, Machine((card(4), card(0))), [0, 1])
    assert sum(device.layers for device in fit.devices) == 33
    assert sum(device.weights_bytes for device in fit.devices) == eight_b.weights_bytes
