from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rocmdoctor.api import InputError
from rocmdoctor.apps.llama_cpp.arguments import LlamaArgs
from rocmdoctor.facts.machine import Gpu, Machine, Memory
from rocmdoctor.gguf.reader import read_model
from rocmdoctor.runtime.fit.options import ALL_LAYERS, fit_options
from rocmdoctor.runtime.fit.placement import fit_model
from rocmdoctor.text.wording import GIB, MIB
from tests.gguf import llama_figures
from tests.gguf.shapes import SHAPES, write_model

RAM = Memory(32 * GIB, 20 * GIB)
INTEGRATED_GPU = Gpu("amd", "gfx1035", integrated=True, vram_bytes=512 * MIB, gtt_bytes=16 * GIB)


@pytest.fixture(scope="module")
def llama_8b(tmp_path_factory):
    return read_model(write_model(tmp_path_factory.mktemp("8b") / "m.gguf", SHAPES["llama-8b"]))


def fit_on_every_gpu(model, options, machine):
    return fit_model(model, options, machine, machine.adapters)


def options(line="", env=None, program=""):
    return fit_options(LlamaArgs(tuple(line.split()), env or {}, tool=program))


def fit_on(model, gpu, line="", memory=RAM, env=None):
    return fit_on_every_gpu(model, options(line), Machine((gpu,), env or {}, memory=memory))


def card(gib):
    return Gpu("amd", "gfx1030", vram_bytes=int(gib * GIB))


def test_the_weights_and_kv_cache_of_a_real_135m_model(model):
    (host,) = fit_model(read_model(model), options("-c 2048"), Machine(), []).devices
    assert round(host.weights_bytes / MIB, 2) == 256.63
    assert host.kv_bytes == 45 * MIB


@pytest.mark.parametrize(
    ("measure", "tolerance", "shape", "gpus", "line"),
    [(llama_figures.loaded, 0.02, *case) for case in llama_figures.LOADED]
    + [
        pytest.param(llama_figures.laid_out, 1, *case, marks=pytest.mark.slow)
        for case in llama_figures.LAID_OUT
    ],
)
def test_the_sizes_match_the_sizes_that_llama_cpp_reports(
    lab, tmp_path, measure, tolerance, shape, gpus, line
):
    path = write_model(tmp_path / "m.gguf", SHAPES[shape])
    pairs = zip(llama_figures.ours(path, gpus, line), measure(lab, path, gpus, line), strict=True)
    for ours, theirs in pairs:
        assert ours[:2] == pytest.approx(theirs[:2], rel=0.001, abs=tolerance)
        assert ours[2] == pytest.approx(theirs[2], rel=0.1)


@given(st.floats(0.1, 12), st.integers(1, 40_000))
def test_the_suggested_settings_fit(llama_8b, gib, context):
    fit = fit_on(llama_8b, card(gib), f"-c {context}")
    if fit.max_gpu_layers is not None:
        assert fit_on(llama_8b, card(gib), f"-c {context} -ngl {fit.max_gpu_layers}").fits
    if fit.max_context:
        assert fit_on(llama_8b, card(gib), f"-c {fit.max_context}").fits


def test_the_suggested_settings_leave_little_memory_unused(llama_8b):
    fit = fit_on(llama_8b, card(6), "-c 32768")
    assert not fit.fits
    for line in (f"-c 32768 -ngl {fit.max_gpu_layers}", f"-c {fit.max_context}"):
        assert 5.2 * GIB < fit_on(llama_8b, card(6), line).devices[0].total_bytes <= 5.5 * GIB


def test_an_unset_context_shrinks_as_it_does_with_the_fit_option(llama_8b):
    assert fit_on(llama_8b, card(24)).context == 32768
    assert fit_on(llama_8b, card(6)).context == 4096
    for line in ("-c 0", "--fit off"):
        assert fit_on(llama_8b, card(6), line).context == 32768


def test_memory_in_use_is_not_free(llama_8b):
    assert fit_on(llama_8b, card(8)).fits
    assert not fit_on(llama_8b, replace(card(8), vram_used_bytes=4 * GIB)).fits
    assert fit_on(llama_8b, card(0)).fits is None


def test_an_integrated_gpu_uses_its_carve_out_or_its_gtt(llama_8b):
    small = fit_on(llama_8b, INTEGRATED_GPU, "-ngl 1")
    assert (small.fits, small.devices[0].memory) == (False, "carve-out")

    gpu, host = fit_on(llama_8b, replace(INTEGRATED_GPU, pool_bytes=16 * GIB)).devices
    assert (gpu.memory, gpu.free_bytes, gpu.fits) == ("GTT", 16 * GIB, True)
    assert host.free_bytes == 20 * GIB - gpu.total_bytes
    little_ram = Memory(32 * GIB, 3 * GIB)
    assert not fit_on(
        llama_8b, replace(INTEGRATED_GPU, pool_bytes=16 * GIB), memory=little_ram
    ).fits
    assert fit_on(llama_8b, INTEGRATED_GPU, env={"GGML_CUDA_ENABLE_UNIFIED_MEMORY": "1"}).fits


def test_a_server_keeps_a_window_for_each_slot(tmp_path):
    gemma = read_model(write_model(tmp_path / "m.gguf", SHAPES["gemma3"]))
    served = options("-c 8192", program="llama-server")
    gpu = fit_on_every_gpu(gemma, served, Machine((card(24),))).devices[0]
    assert gpu.kv_bytes == 682 * MIB  # As llama-server 0.7.0 reports.
    assert gpu.total_bytes == pytest.approx(2857 * MIB, rel=0.01)


def test_all_spellings_of_an_option_mean_the_same():
    short = options("-c 100 -ngl 5 -ctk q8_0")
    assert short == options("--ctx-size 100 --gpu-layers 5 --cache-type-k q8_0")
    assert short == options("-c 7 --ctx_size 100 --n_gpu_layers 5 --cache_type_k q8_0")
    variables = {"CTX_SIZE": "100", "N_GPU_LAYERS": "5", "CACHE_TYPE_K": "q8_0"}
    assert short == options(env={f"LLAMA_ARG_{name}": value for name, value in variables.items()})
    assert options("--memory-f32").value_type.name == "F32"
    assert [options(f"-ngl {word}").gpu_layers for word in ("auto", "all")] == [None, ALL_LAYERS]


@pytest.mark.parametrize("line", ["-c 8k", "-ngl many", "-ctk q9", "-ts a,b", "-ub ²"])
def test_the_error_shows_the_bad_value(line):
    with pytest.raises(InputError, match=line.split()[1]):
        options(line)


@given(
    st.dictionaries(
        st.sampled_from(["-c", "-ngl", "-b", "-ub", "-np", "-ts", "-ncmoe", "-sm", "-fa", "-ctk"]),
        st.integers(-2, 10**10).map(str) | st.sampled_from(["0", "0,0", "none", "off", "1,0,2"]),
        max_size=3,
    )
)
def test_every_layer_is_placed_whatever_the_options_are(llama_8b, given_options):
    try:
        parsed = options(" ".join(f"{name} {value}" for name, value in given_options.items()))
    except InputError:
        return
    fit = fit_on_every_gpu(llama_8b, parsed, Machine((card(4), card(0))))
    assert sum(device.layers for device in fit.devices) == 33
    assert sum(device.weights_bytes for device in fit.devices) == llama_8b.weights_bytes
