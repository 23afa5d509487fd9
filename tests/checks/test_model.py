import os
from dataclasses import replace

import pytest

from rocmdoctor.checks.verdict import assess
from rocmdoctor.cli.fit_view import show_fit
from rocmdoctor.errors import InputError
from rocmdoctor.facts.llama_args import LlamaArgs
from rocmdoctor.facts.machine import Gpu, Machine, Memory
from rocmdoctor.facts.program import Bundle, CodeFile, Image, Program
from rocmdoctor.model_review import review_model
from rocmdoctor.text import GIB
from tests.gguf.shapes import SHAPES, Shape, write_model

CARD = Gpu("amd", "gfx1030", vram_bytes=4 * GIB)
IGPU = Gpu("amd", "gfx1036", integrated=True, vram_bytes=GIB // 2)
CODE = CodeFile("/lib/libggml-hip.so", "amd", (Bundle("plain", (Image("gfx1030"),)),))
OLD = Program("/old/llama-cli", code=(CODE,), uses_ggml=True)
NEW = replace(OLD, libraries=("/lib/libllama-common.so.0",))
RAM = Memory(32 * GIB, 20 * GIB)


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("large") / "large.gguf", SHAPES["llama-8b"])


def review(path, *words, program=OLD, gpus=(CARD,), memory=RAM):
    verdict = assess(Machine(gpus, memory=memory), program)
    args = LlamaArgs(tuple(map(str, words)))
    return review_model(path, args, verdict, launching=path is None)


def found(result):
    return [(finding.id, finding.severity) for finding in result.findings]


def test_a_sound_model_that_fits_has_no_findings(tmp_path):
    result = review(write_model(tmp_path / "m.gguf"))
    assert result.findings == []
    assert result.summary["kv_bytes_per_token"] == 4 * 2 * 2 * 64 * 2
    assert result.summary["estimated"] == ["compute_bytes"]


@pytest.mark.parametrize(
    ("eos", "said"), [(None, "missing"), (1000, "out of range"), (500, "not a control token")]
)
def test_a_bad_end_of_text_token(tmp_path, eos, said):
    result = review(write_model(tmp_path / "m.gguf", Shape(eos=eos)))
    assert found(result) == [("model-eos-token", "warning")]
    assert said in result.findings[0].message


@pytest.mark.parametrize(
    ("program", "line", "severity"),
    [
        (OLD, "", "error"),
        (None, "", "error"),
        (NEW, "", "warning"),
        (NEW, "-ngl 99", "error"),
        (NEW, "--fit off", "error"),
        (OLD, "-ot exps=CPU", "warning"),
    ],
)
def test_too_large_is_only_a_warning_where_the_program_fits_itself(large, program, line, severity):
    result = review(large, *line.split(), program=program)
    assert found(result) == [("out-of-memory", severity)]
    assert f"-ngl {result.fit.max_gpu_layers} -c {result.fit.context}" in result.findings[0].fix


def test_a_static_program_shows_that_it_has_fit(large, tmp_path):
    (tmp_path / "llama-cli").write_bytes(b"\0LLAMA_ARG_FIT\0")
    result = review(large, program=replace(OLD, path=str(tmp_path / "llama-cli")))
    assert found(result) == [("out-of-memory", "warning")]


def test_weights_beyond_ram_will_page(large):
    limited = Memory(32 * GIB, 2 * GIB, cgroup_limit_bytes=2 * GIB)
    (finding,) = review(large, gpus=(), memory=limited).findings
    assert "from disk" in finding.message
    assert "cgroup limit of 2 GiB" in finding.evidence[0]


def test_the_devices_are_those_that_will_be_used(large):
    def devices(*words, **machine):
        return [device.gpu for device in review(large, *words, **machine).fit.devices]

    assert devices(gpus=(IGPU, CARD)) == [1, None]
    assert devices(gpus=(CARD, CARD)) == [0, 1, None]
    assert devices("-dev", "ROCm1", gpus=(CARD, CARD)) == [1, None]
    assert devices("-sm", "none", "-mg", "1", gpus=(CARD, CARD)) == [1, None]
    assert devices("--device", "none") == [None]
    assert devices(program=Program("/cpu/llama-cli", uses_ggml=True)) == [None]


def test_an_unknown_architecture_is_marked(tmp_path, capsys):
    result = review(write_model(tmp_path / "m.gguf", Shape("novel")))
    assert "kv_bytes" in result.summary["estimated"]
    show_fit(result)
    assert "novel is not modelled" in " ".join(capsys.readouterr().out.split())


def test_the_bars_show_where_memory_ends(large, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    show_fit(review(large, "-c", "32768"))
    lines = capsys.readouterr().out.splitlines()
    assert lines[1] == "GPU 0  [##############|==============+] 8.1 GiB of 4 GiB free VRAM"
    assert max(map(len, lines)) < 80


def test_an_absent_model_is_bad_input_to_check_and_a_warning_to_run(tmp_path):
    with pytest.raises(InputError):
        review(tmp_path / "absent.gguf")
    assert found(review(None, "-m", tmp_path / "absent.gguf")) == [("model-invalid", "warning")]


def test_a_launch_gets_only_warnings(large, tmp_path):
    assert found(review(None, "--model", large, "-ngl", "99")) == [("out-of-memory", "warning")]
    (tmp_path / "page.bin").write_text("<html>")
    assert found(review(None, "-m", tmp_path / "page.bin")) == [("model-invalid", "warning")]


def test_a_launch_is_not_warned_of_what_is_no_model(large):
    python = replace(OLD, guessed_for="python3")
    assert found(review(None, "-m", "http.server", program=python)) == []
    assert found(review(None, "-hf", "user/repo", "-m", "to-be-fetched.gguf")) == []
    assert found(review(None, "-m", large, "-ngl", "10,20")) == []


def test_a_prompt_that_ends_in_a_space(tmp_path):
    warned = [("prompt-trailing-space", "warning")]
    assert found(review(None, "-p", "The capital is ")) == warned
    assert found(review(None, "--prompt", "The capital is ", "-p", "The capital is")) == []
    (tmp_path / "prompt").write_text("The capital is \n")
    assert found(review(None, "--file", tmp_path / "prompt")) == warned
    os.mkfifo(tmp_path / "pipe")
    assert found(review(None, "-f", tmp_path / "pipe")) == []


def test_a_layer_without_weights(tmp_path):
    path = write_model(tmp_path / "m.gguf", Shape(layers=3, keys={"block_count": 4}))
    (finding,) = review(path).findings
    assert (finding.id, "layer 3" in finding.message) == ("model-invalid", True)


@pytest.mark.parametrize(("architecture", "is_known"), [("flux", False), ("qwen2", True)])
def test_an_architecture_is_refused_where_llama_cpp_refuses_it(
    lab, tmp_path, architecture, is_known
):
    path = write_model(tmp_path / "m.gguf", Shape(architecture))
    said = lab.run("", "llama-completion", "-m", path, "-n", 1, "-p", "a", "-no-cnv").stderr
    checked = lab.doctor("", "check", "llama-completion", "--model", path, "--json")
    assert ("unknown model architecture" in said, "model-invalid" in checked.ids) == (
        not is_known,
        not is_known,
    )


def test_without_a_gpu_the_fix_speaks_of_none(large):
    (finding,) = review(large, "-c", 10**8, gpus=(), memory=Memory(GIB * 3, GIB * 3)).findings
    assert "GPU" not in finding.fix
