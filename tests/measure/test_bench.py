import shlex
import sys

import pytest

from rocmdoctor.gguf.reader import read_model
from rocmdoctor.measure.ceiling import bytes_per_token
from tests.gguf.shapes import Shape, write_model
from tests.support import doctor

NO_GPUS = {"HIP_VISIBLE_DEVICES": "-1", "CUDA_VISIBLE_DEVICES": "-1"}
QUICK = ("--rounds", "3", "--prompt-tokens", "8", "--generated-tokens", "4")

# This fake llama-bench reports `speed` tokens per second for each thread, with 1% of noise.
FAKE_LLAMA_BENCH = """#!{python} -S
import json, os, sys
with open({log!r}, "a+") as log:
    log.write("{speed} ")
    jitter = 1 + log.tell() * 7 % 11 / 1000
threads = int(sys.argv[sys.argv.index("-t") + 1]) if "-t" in sys.argv else 1
if not {speed}:
    sys.exit("main: error: something broke")
rate = {speed} * threads * jitter * float(os.environ.get("TEST_BOOST", 1))
print(json.dumps([dict(n_gen=n, samples_ts=[rate]) for n in (0, 4)]))
"""


@pytest.fixture
def tiny_model(tmp_path):
    return write_model(tmp_path / "tiny model.gguf")


@pytest.fixture
def fake_build(tmp_path):
    def make(name, speed):
        tool = tmp_path / name / "bin/llama-bench"
        tool.parent.mkdir(parents=True)
        log = str(tmp_path / "order")
        tool.write_text(FAKE_LLAMA_BENCH.format(python=sys.executable, log=log, speed=speed))
        tool.chmod(0o755)
        return tmp_path / name

    return make


def bench(*arguments):
    return doctor("bench", "--no-ceiling", *arguments, env={"COLUMNS": 80, **NO_GPUS})


def verdicts(result):
    speeds = [row["generation"] for row in result.json["results"]]
    return [speed and (speed["against_baseline"] or {}).get("verdict") for speed in speeds]


def test_builds_take_turns_and_are_compared_with_the_first(fake_build, tiny_model, tmp_path):
    usual, slow = fake_build("usual", 100), fake_build("slow", 50)
    result = bench(usual, usual, slow, "--model", tiny_model, "--json")
    assert verdicts(result) == [None, "no measurable difference", "slower"]
    ratio = result.json["results"][2]["prompt"]["against_baseline"]
    assert ratio["low"] < 0.5 < ratio["high"]
    assert (result.returncode, result.json["best"]) == (0, 1)
    assert (tmp_path / "order").read_text().startswith("100 100 50 50 100 100 100 100 50 ")


def test_a_sweep_ends_in_the_best_command_line(fake_build, tiny_model):
    build = fake_build("b", 100)
    result = bench(
        build, "--model", tiny_model, "--sweep", "threads=1,2", "--sweep", "TEST_BOOST=,3"
    )
    assert shlex.split(result.stdout.splitlines()[-1]) == [
        *("TEST_BOOST=3", str(build / "bin/llama-bench"), "-m", str(tiny_model), "-t", "2")
    ]
    bars = [line for line in result.stdout.splitlines() if "#" in line]
    assert len(bars) == 8
    assert max(map(len, bars)) < 80


def test_markdown_characters_in_a_name_are_escaped(fake_build, tiny_model):
    build = fake_build("a|b`c", 100)
    result = bench(build, build, "--model", tiny_model, "--markdown")
    rows = [line for line in result.stdout.splitlines() if line.startswith("|")]
    assert {row.replace("\\|", "").count("|") for row in rows} == {6}
    assert "no measurable difference" in rows[-1]


def test_one_failing_build_does_not_stop_the_others(fake_build, tiny_model):
    result = bench(
        fake_build("bad", 0), fake_build("a", 10), fake_build("b", 20), "-m", tiny_model, "--json"
    )
    assert (result.returncode, result.ids) == (1, ["step-failed"])
    assert verdicts(result) == [None, None, "faster"]
    assert result.json["findings"][0]["evidence"] == ["main: error: something broke"]


def test_bad_input_is_reported_as_json(fake_build, tiny_model, tmp_path):
    build = fake_build("b", 100)
    for arguments in ([tmp_path, "-m", tiny_model], [build, "-m", tmp_path / "absent.gguf"]):
        result = bench(*arguments, "--json")
        assert (result.returncode, result.ids) == (2, ["bad-input"])


def test_without_a_compiler_only_the_ceiling_is_missing(fake_build, tiny_model):
    result = doctor(
        "bench", fake_build("b", 100), "-m", tiny_model, "--json", env={"PATH": "/none", **NO_GPUS}
    )
    assert (result.returncode, result.ids) == (0, ["not-checked"])
    assert result.json["results"][0]["generation"]["tokens_per_second"] > 99


def test_a_real_build_has_a_ceiling_and_a_command_that_works(lab, model):
    arguments = ("llama-completion", "-m", model, "--sweep", "fa=off,on", *QUICK, "--json")
    result = lab.doctor("", "bench", *arguments)
    assert (result.returncode, result.ids) == (0, [])
    for row in result.json["results"]:
        assert row["device"] == "CPU"
        speed = row["generation"]["tokens_per_second"]
        assert row["ceiling_share"] == pytest.approx(speed / row["ceiling_tokens_per_second"])
    assert lab.run("", "sh", "-c", f"{result.json['command']} --version").returncode == 0


def test_no_speed_is_reported_for_a_gpu_with_wrong_results(lab, model):
    arguments = ("llama-bench", "-m", model, "--sweep", "device=ROCm0,none", "--no-ceiling")
    result = lab.doctor("gfx1030", "bench", *arguments, *QUICK, "--json")
    assert (result.returncode, result.ids) == (1, ["wrong-results"])
    gpu, cpu = result.json["results"]
    assert (gpu["prompt"], gpu["generation"]) == (None, None)
    assert cpu["generation"]["tokens_per_second"] > 0


@pytest.mark.slow
def test_the_kernel_library_finds_wrong_results_if_the_build_has_no_tool_to_verify(
    lab, model, tmp_path
):
    lab.run("", "cp", "/usr/bin/llama-bench", tmp_path)
    result = lab.doctor("gfx1030", "bench", tmp_path, "-m", model, *QUICK, "--json")
    assert result.ids == ["wrong-results", "not-checked"]
    assert result.json["results"][0]["generation"] is None


def test_an_unsafe_override_is_not_run(lab, model):
    sweep = ("--sweep", "HSA_OVERRIDE_GFX_VERSION=11.0.0")
    result = lab.doctor("gfx1030", "bench", "llama-bench", "-m", model, *sweep, "--json")
    assert (result.ids[0], result.json["best"]) == ("override-wrong", None)


def test_a_token_reads_only_its_own_experts(tmp_path):
    dense = read_model(write_model(tmp_path / "d.gguf", Shape(feed_forward=1024)))
    mixed = read_model(write_model(tmp_path / "m.gguf", Shape(experts=8, experts_used=2)))
    assert bytes_per_token(dense) == dense.weights_bytes - dense.tensors[0].size
    assert bytes_per_token(mixed) == pytest.approx(bytes_per_token(dense), rel=0.01)
