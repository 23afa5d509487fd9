import os
from dataclasses import replace
from types import SimpleNamespace

import pytest

from rocmdoctor.apps.llama_cpp.arguments import LlamaArgs
from rocmdoctor.checks.assess import assess
from rocmdoctor.cli.fit_view import show_fit
from rocmdoctor.cli.json_output.model import model_json
from rocmdoctor.facts.errors import InputError
from rocmdoctor.facts.launch import CommandLine, Facts, Launch
from rocmdoctor.facts.machine import Gpu, Machine, Memory
from rocmdoctor.facts.program import Bundle, CodeFile, Image, Program
from rocmdoctor.launch.model_files import (
    model_on_command_line,
    prompt_on_command_line,
    read_model_file,
)
from rocmdoctor.text.wording import GIB
from tests.gguf.shapes import SHAPES, Shape, write_model

CARD = Gpu("amd", "gfx1030", vram_bytes=4 * GIB)
IGPU = Gpu("amd", "gfx1036", integrated=True, vram_bytes=GIB // 2)
CODE = CodeFile("/lib/libggml-hip.so", "amd", (Bundle("plain", (Image("gfx1030"),)),))
WITHOUT_FIT = Program("/old/llama-cli", code=(CODE,), uses_ggml=True)
WITH_FIT = replace(WITHOUT_FIT, libraries=("/lib/libllama-common.so.0",))
RAM = Memory(32 * GIB, 20 * GIB)


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("large") / "large.gguf", SHAPES["llama-8b"])


def review(path, *words, program=WITHOUT_FIT, gpus=(CARD,), memory=RAM):
    """Acts like `check --model` if a path is given, and otherwise like `run` with these words."""
    words = tuple(map(str, words))
    facts = Facts(Machine(gpus, memory=memory), program, Launch(model_options=words))
    if path:
        facts = facts._replace(model=read_model_file(str(path), program))
    else:
        facts = facts._replace(command=CommandLine((program.path, *words), program.path, {}))
        args = LlamaArgs.of_launch(facts)
        facts = facts._replace(
            model=model_on_command_line(args, program), prompt=prompt_on_command_line(args)
        )
    verdict = assess(facts)
    machine_findings = assess(facts._replace(model=None, prompt=None)).findings
    run_findings = assess(facts._replace(model=None, prompt=None)).decision.findings
    return SimpleNamespace(
        reasons=[finding for finding in verdict.decision.findings if finding not in run_findings],
        declines=verdict.decision.declines,
        findings=[finding for finding in verdict.findings if finding not in machine_findings],
        summary=verdict.model and model_json(verdict.model),
        model=verdict.model and verdict.model.model,
        fit=verdict.model and verdict.model.fit,
    )


def ids_and_severities(result):
    return [(finding.id, finding.severity) for finding in result.findings]


def shown_by_run(*words, **options):
    result = review(None, *words, **options)
    assert not result.declines
    return [(finding.id, finding.severity) for finding in result.reasons]


def test_a_valid_model_that_fits_has_no_findings(tmp_path):
    result = review(write_model(tmp_path / "m.gguf"))
    assert result.findings == []
    assert result.summary["kv_bytes_per_token"] == 4 * 2 * 2 * 64 * 2
    assert result.summary["estimated"] == ["compute_bytes"]


@pytest.mark.parametrize(
    ("eos", "reason"), [(None, "missing"), (1000, "out of range"), (500, "control token")]
)
def test_a_bad_end_of_text_token(tmp_path, eos, reason):
    result = review(write_model(tmp_path / "m.gguf", Shape(eos=eos)))
    assert ids_and_severities(result) == [("model-eos-token", "warning")]
    assert reason in result.findings[0].message


@pytest.mark.parametrize(
    ("program", "line", "severity"),
    [
        (WITHOUT_FIT, "", "error"),
        (None, "", "error"),
        (WITH_FIT, "", "warning"),
        (WITH_FIT, "-ngl 99", "error"),
        (WITH_FIT, "--fit off", "error"),
        (WITH_FIT, "-ot exps=CPU", "error"),
        (WITHOUT_FIT, "--rpc host:1", "warning"),
    ],
)
def test_a_large_model_is_only_a_warning_if_the_program_may_move_layers(
    large, program, line, severity
):
    result = review(large, *line.split(), program=program)
    moves_layers = program is not WITHOUT_FIT and not line
    assert ids_and_severities(result) == [
        ("out-of-memory", severity),
        *([("partial-offload", "warning")] if moves_layers else []),
    ]
    assert f"-ngl {result.fit.max_gpu_layers} -c {result.fit.context}" in result.findings[0].fix


def test_the_fit_option_is_detected_in_a_statically_linked_program(large, tmp_path):
    (tmp_path / "llama-cli").write_bytes(b"\0LLAMA_ARG_FIT\0")
    result = review(large, program=replace(WITHOUT_FIT, path=str(tmp_path / "llama-cli")))
    assert ids_and_severities(result) == [
        ("out-of-memory", "warning"),
        ("partial-offload", "warning"),
    ]


def test_weights_that_do_not_fit_in_ram_are_read_from_disk(large):
    limited = Memory(32 * GIB, 2 * GIB, cgroup_limit_bytes=2 * GIB)
    (finding,) = review(large, gpus=(), memory=limited).findings
    assert "disk" in finding.message
    assert "cgroup limit of 2 GiB" in finding.evidence[0]


def test_the_fit_covers_only_the_devices_that_will_be_used(large):
    def devices(*words, **machine):
        return [each["gpu"] for each in review(large, *words, **machine).summary["fit"]["devices"]]

    assert devices(gpus=(IGPU, CARD)) == [1, None]
    assert devices(gpus=(CARD, CARD)) == [0, 1, None]
    assert devices("-dev", "ROCm1", gpus=(CARD, CARD)) == [1, None]
    assert devices("-sm", "none", "-mg", "1", gpus=(CARD, CARD)) == [1, None]
    assert devices("--device", "none") == [None]
    assert devices(program=Program("/cpu/llama-cli", uses_ggml=True)) == [None]


def test_the_cache_size_of_an_unknown_architecture_is_marked_as_an_estimate(tmp_path, capsys):
    result = review(write_model(tmp_path / "m.gguf", Shape("novel")))
    assert "kv_bytes" in result.summary["estimated"]
    show_fit(result.model, result.fit)
    assert "no exact KV cache formula for the architecture novel" in " ".join(
        capsys.readouterr().out.split()
    )


def test_the_bars_show_where_memory_ends(large, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    result = review(large, "-c", "32768")
    show_fit(result.model, result.fit)
    lines = capsys.readouterr().out.splitlines()
    assert lines[1] == "GPU 0  [##############|==============+] 8.1 GiB of 4 GiB free VRAM"
    assert max(map(len, lines)) < 80


def test_an_absent_model_is_bad_input_to_check_and_a_warning_to_run(tmp_path):
    with pytest.raises(InputError):
        review(tmp_path / "absent.gguf")
    assert shown_by_run("-m", tmp_path / "absent.gguf") == [("model-invalid", "warning")]


def test_run_reports_model_problems_only_as_warnings(large, tmp_path):
    assert shown_by_run("--model", large, "-ngl", "99") == [("out-of-memory", "warning")]
    (tmp_path / "page.bin").write_text("<html>")
    assert shown_by_run("-m", tmp_path / "page.bin") == [("model-invalid", "warning")]


def test_run_does_not_warn_about_arguments_that_it_cannot_check(large):
    python = replace(WITHOUT_FIT, guessed_for="python3")
    assert shown_by_run("-m", "http.server", program=python) == []
    assert shown_by_run("-hf", "user/repo", "-m", "to-be-fetched.gguf") == []
    assert shown_by_run("-m", large, "-ngl", "10,20") == []


def test_a_prompt_that_ends_in_a_space(tmp_path):
    warned = [("prompt-trailing-space", "warning")]
    assert shown_by_run("-p", "The capital is ") == warned
    assert shown_by_run("--prompt", "The capital is ", "-p", "The capital is") == []
    (tmp_path / "prompt").write_text("The capital is \n")
    assert shown_by_run("--file", tmp_path / "prompt") == warned
    os.mkfifo(tmp_path / "pipe")
    assert shown_by_run("-f", tmp_path / "pipe") == []


def test_a_layer_without_weights(tmp_path):
    path = write_model(tmp_path / "m.gguf", Shape(layers=3, keys={"block_count": 4}))
    (finding,) = review(path).findings
    assert (finding.id, "layer 3" in finding.message) == ("model-invalid", True)


@pytest.mark.parametrize(("architecture", "is_known"), [("flux", False), ("qwen2", True)])
def test_an_architecture_is_refused_where_llama_cpp_refuses_it(
    lab, tmp_path, architecture, is_known
):
    path = write_model(tmp_path / "m.gguf", Shape(architecture))
    stderr = lab.run("", "llama-completion", "-m", path, "-n", 1, "-p", "a", "-no-cnv").stderr
    checked = lab.doctor("", "check", "llama-completion", "--model", path, "--json")
    assert ("unknown model architecture" in stderr, "model-invalid" in checked.ids) == (
        not is_known,
        not is_known,
    )


def test_the_fix_does_not_mention_a_gpu_if_there_is_none(large):
    (finding,) = review(large, "-c", 10**8, gpus=(), memory=Memory(GIB * 3, GIB * 3)).findings
    assert "GPU" not in finding.fix


@pytest.mark.parametrize(
    ("names", "gpus"), [("ROCm0", [0]), ("CUDA0", [1]), ("CUDA0,ROCm0", [1, 0])]
)
def test_a_device_name_counts_within_its_own_backend(large, names, gpus):
    cuda = CodeFile("/lib/libggml-cuda.so", "nvidia", (Bundle("fatbin", (Image("sm_86"),)),))
    both = {
        "gpus": (CARD, Gpu("nvidia", "sm_86")),
        "program": replace(WITHOUT_FIT, code=(CODE, cuda)),
    }
    devices = review(large, "-dev", names, **both).summary["fit"]["devices"]
    assert [device["gpu"] for device in devices] == [*gpus, None]
