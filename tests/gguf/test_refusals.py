"""rocmdoctor refuses the files and the options that the real llama.cpp refuses, and no others."""

import re
import struct

import gguf
import pytest

from rocmdoctor.apps.llama_cpp.arguments import LlamaArgs
from rocmdoctor.checks.model import check_options
from rocmdoctor.gguf.reader import InvalidModelError, read_model, read_model_and_damage
from rocmdoctor.runtime.fit.options import fit_options
from tests.gguf import cache_figures
from tests.gguf.shapes import Shape, Type, write_model

Value = gguf.GGUFValueType


def llama_runs(lab, path, line="", gpus=""):
    once = ["-c", "256", "-p", "a", "-n", "1", "-no-cnv", "-fit", "off"]
    env = {"GGML_NO_BACKTRACE": 1}
    result = lab.run(gpus, "llama-completion", "-m", path, *once, *line.split(), env=env)
    return result.returncode == 0


def setting(key, value, kind, item_kind=None):
    def change(writer):
        writer.kv_data[0][key] = gguf.GGUFValue(value, kind, item_kind)

    return change


def without(key):
    return lambda writer: writer.kv_data[0].pop(key)


@pytest.mark.parametrize(
    ("change", "loads"),
    [
        (setting("general.alignment", 32, Value.UINT32), True),
        (setting("general.alignment", 32, Value.UINT64), False),
        (setting("general.alignment", 32, Value.INT32), False),
        (setting("general.name", 7, Value.UINT32), False),
        (setting("split.count", 1, Value.UINT16), True),
        (setting("split.count", 1, Value.UINT32), False),
        (setting("llama.context_length", 4096, Value.UINT64), False),
        (setting("llama.block_count", 4, Value.INT32), False),
        (setting("llama.block_count", 0, Value.UINT32), False),
        (setting("llama.block_count", 513, Value.UINT32), False),
        (setting("llama.nextn_predict_layers", 5, Value.UINT32), False),
        (setting("llama.rope.freq_base", 1e4, Value.FLOAT64), False),
        (setting("llama.attention.head_count_kv", [2] * 4, Value.ARRAY, Value.INT32), True),
        (setting("llama.attention.head_count_kv", [2] * 4, Value.ARRAY, Value.UINT8), False),
        (setting("llama.attention.head_count_kv", [2] * 5, Value.ARRAY, Value.INT32), False),
        (setting("llama.expert_used_count", 2, Value.UINT32), False),
        (setting("llama.expert_count", 8, Value.UINT32), False),
        (setting("llama.unread", 1, Value.UINT64), True),
        (setting("tokenizer.ggml.eos_token_id", 2, Value.INT32), False),
        (setting("tokenizer.ggml.scores", [0.0] * 999, Value.ARRAY), False),
        (setting("tokenizer.ggml.scores", [0.0] * 1001, Value.ARRAY), True),
        (setting("tokenizer.ggml.token_type", [1] * 1000, Value.ARRAY, Value.UINT32), False),
        (without("llama.context_length"), False),
        (without("tokenizer.ggml.model"), False),
        (without("tokenizer.ggml.tokens"), False),
        (without("tokenizer.ggml.scores"), True),
    ],
)
def test_a_setting_is_refused_if_llama_cpp_refuses_it(lab, tmp_path, change, loads):
    path = write_model(tmp_path / "m.gguf", more=change)
    assert llama_runs(lab, path) == loads
    if loads:
        assert read_model(path).layers == 4
    else:
        with pytest.raises(InvalidModelError):
            read_model(path)


@pytest.mark.parametrize(
    ("name", "loads"), [("n" * 63, True), ("n" * 64, False), ("é" * 32, False)]
)
def test_the_name_of_a_tensor_has_at_most_63_bytes(lab, tmp_path, name, loads):
    path = cache_figures.write_model(tmp_path / "m.gguf", "llama", {name: [8]})
    # This program reads the table of tensors, but does not look for a model's own tensors.
    split = lab.run("", "llama-gguf-split", "--dry-run", path, tmp_path / "s")
    assert (split.returncode == 0) == loads
    if loads:
        assert read_model_and_damage(path)[0].tensors[0].name == name
    else:
        with pytest.raises(InvalidModelError, match="63"):
            read_model(path)


def test_type_4_is_named_as_the_mxfp4_of_ollama(lab, tmp_path):
    path = write_model(tmp_path / "m.gguf", Shape(type=Type.MXFP4))
    data, name = bytearray(path.read_bytes()), b"blk.0.ffn_up.weight"
    struct.pack_into("<I", data, data.index(name) + len(name) + 20, 4)
    path.write_bytes(data)
    assert not llama_runs(lab, path)
    result = lab.doctor("gfx1100", "check", "llama-server", "--model", path, "--json")
    (finding,) = (f for f in result.json["findings"] if f["id"] == "model-invalid")
    assert (result.returncode, finding["severity"]) == (1, "error")
    assert "Ollama" in finding["message"] and "MXFP4" in finding["message"]


def test_the_settings_of_another_programs_model_are_not_judged(tmp_path):
    path = write_model(tmp_path / "m.gguf", Shape("flux"), more=without("flux.context_length"))
    assert read_model(path).architecture == "flux"


@pytest.fixture(scope="module")
def models(lab, tmp_path_factory):
    folder = tmp_path_factory.mktemp("refusals")
    names = ["llama", "deepseek2", "deepseek2/no-latent", "deepseek4", "grok", "mamba"]
    heads_of_80 = write_model(folder / "80.gguf", Shape(head_size=80, embedding=320))
    return cache_figures.write_models(lab, folder, names) | {"heads of 80": heads_of_80}


def refusals(path, line):
    model, _ = read_model_and_damage(path)
    return check_options(model, fit_options(LlamaArgs(tuple(line.split()))))


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("deepseek2", "-ctk q8_0"),
        ("deepseek2", "-ctk bf16"),
        ("deepseek2", "-ctk q8_0 -fa off"),
        ("deepseek2", "-ctk q8_0 -ctv q8_0 -fa off"),
        ("deepseek2", "-sm tensor"),
        ("deepseek4", "-ctv q8_0"),
        ("grok", "-ctv q8_0 -fa on"),
        ("heads of 80", "-ctk q8_0"),
        ("heads of 80", "-ctk q8_0 -fa off"),
        ("heads of 80", "-ctv q4_0"),
        ("llama", "-ctv q8_0 -fa off"),
        ("llama", "-np 257"),
        ("llama", "-sm tensor -fa off"),
    ],
)
def test_refused_options_get_an_error_whose_fix_works(lab, models, name, line):
    (finding,) = refusals(models[name], line)
    assert finding.severity == "error"
    assert not llama_runs(lab, models[name], line, "gfx1100")
    fixed = f"{line} " + re.match(r"Use((?: -\S+ \w+)+)", finding.fix)[1]
    assert not refusals(models[name], fixed)
    assert llama_runs(lab, models[name], fixed, "gfx1100")


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("deepseek2/no-latent", "-ctk q8_0"),
        ("heads of 80", "-ctk bf16 -ctv f32"),
        ("llama", "-ctk q8_0 -fa off"),
        ("llama", "-ctv q4_0"),
        ("mamba", "-ctk q4_0 -ctv q8_0"),
    ],
)
def test_options_that_work_are_not_refused(lab, models, name, line):
    assert not refusals(models[name], line)
    assert llama_runs(lab, models[name], line)


def test_a_draft_model_cannot_run_alone(tmp_path):
    (finding,) = refusals(write_model(tmp_path / "m.gguf", Shape("gemma4-assistant")), "")
    assert "--model-draft" in finding.fix
    assert not refusals(write_model(tmp_path / "m.gguf", Shape("eagle3")), "")


def test_check_does_not_say_that_a_model_with_refused_options_fits(lab, tmp_path):
    path = write_model(tmp_path / "m.gguf", Shape(head_size=80, embedding=320))
    result = lab.doctor("gfx1100", "check", "llama-server", "-m", path, "-ctk", "q8_0", "--json")
    assert (result.returncode, result.json["model"]["fit"]["fits"]) == (1, False)
    assert "bad-input" in result.ids
