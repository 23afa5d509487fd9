import shlex
import sys

import pytest

from rocmdoctor.gguf.reader import read_model
from rocmdoctor.measure.ceiling import bytes_per_token
from tests.gguf.shapes import Shape, write_model
from tests.support import doctor

NO_GPUS = {"HIP_VISIBLE_DEVICES": "-1", "CUDA_VISIBLE_DEVICES": "-1"}
QUICK = ("--rounds", "3", "--prompt-tokens", "8", "--generated-tokens", "4")

# A llama-bench of known speed: `speed` tokens a second for each thread, with 1% of jitter.
SCRIPTED = """#!{python} -S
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
def tiny(tmp_path):
    return write_model(tmp_path / "tiny model.gguf")


@pytest.fixture
def scripted(tmp_path):
    def make(name, speed):
        tool = tmp_path / name / "bin/llama-bench"
        tool.parent.mkdir(parents=True)
        log = str(tmp_path / "order")
        tool.write_text(SCRIPTED.format(python=sys.executable, log=log, speed=speed))
        tool.chmod(0o755)
        return tmp_path / name

    return make


def bench(*arguments):
    return doctor("bench", "--no-ceiling", *arguments, env={"COLUMNS": 80, **NO_GPUS})


def verdicts(result):
    speeds = [row["generation"] for row in result.json["results"]]
    return [speed and (speed["against_baseline"] or {}).get("verdict") for speed in speeds]


def test_builds_take_turns_and_are_compared_with_the_first(scripted, tiny, tmp_path):
    usual, slow = scripted("usual", 100), scripted("slow", 50)
    result = bench(usual, usual, slow, "--model", tiny, "--json")
    assert verdicts(result) == [None, "no measurable difference", "slower"]
    ratio = result.json["results"][2]["prompt"]["against_baseline"]
    assert ratio["low"] < 0.5 < ratio["high"]
    assert (result.returncode, result.json["best"]) == (0, 1)
    assert (tmp_path / "order").read_text().startswith("100 100 50 50 100 100 100 100 50 ")


def test_a_sweep_ends_in_the_best_command_line(scripted, tiny):
    build = scripted("b", 100)
    result = bench(build, "--model", tiny, "--sweep", "threads=1,2", "--sweep", "TEST_BOOST=,3")
    assert shlex.split(result.stdout.splitlines()[-1]) == [
        *("TEST_BOOST=3", str(build / "bin/llama-bench"), "-m", str(tiny), "-t", "2")
    ]
    bars = [line for line in result.stdout.splitlines() if "#" in line]
    assert len(bars) == 8
    assert max(map(len, bars)) < 80


def test_markdown_keeps_a_name_as_text(scripted, tiny):
    build = scripted("a|b`c", 100)
    result = bench(build, build, "--model", tiny, "--markdown")
    rows = [line for line in result.stdout.splitlines() if line.startswith("|")]
    assert {row.replace("\\|", "").count("|") for row in rows} == {6}
    assert "no measurable difference" in rows[-1]


def test_one_failing_build_does_not_stop_the_others(scripted, tiny):
    result = bench(scripted("bad", 0), scripted("a", 10), scripted("b", 20), "-m", tiny, "--json")
    assert (result.returncode, result.ids) == (1, ["step-failed"])
    assert verdicts(result) == [None, None, "faster"]
    assert result.json["findings"][0]["evidence"] == ["main: error: something broke"]


def test_bad_input_is_json_too(scripted, tiny, tmp_path):
    build = scripted("b", 100)
    for arguments in ([tmp_path, "-m", tiny], [build, "-m", tmp_path / "absent.gguf"]):
        result = bench(*arguments, "--json")
        assert (result.returncode, result.ids) == (2, ["bad-input"])


def test_a_missing_compiler_costs_only_the_ceiling(scripted, tiny):
    result = doctor(
        "bench", scripted("b", 100), "-m", tiny, "--json", env={"PATH": "/none", **NO_GPUS}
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


def test_no_speed_comes_from_a_gpu_that_is_wrong(lab, model):
    arguments = ("llama-bench", "-m", model, "--sweep", "device=ROCm0,none", "--no-ceiling")
    result = lab.doctor("gfx1030", "bench", *arguments, *QUICK, "--json")
    assert (result.returncode, result.ids) == (1, ["wrong-results"])
    gpu, cpu = result.json["results"]
    assert (gpu["prompt"], gpu["generation"]) == (None, None)
    assert cpu["generation"]["tokens_per_second"] > 0


@pytest.mark.slow
def test_the_kernels_catch_a_wrong_gpu_where_the_build_cannot(lab, model, tmp_path):
    lab.run("", "cp", "/usr/bin/llama-bench", tmp_path)
    result = lab.doctor("gfx1030", "bench", tmp_path, "-m", model, *QUICK, "--json")
    assert result.ids == ["wrong-results", "not-checked"]
    assert result.json["results"][0]["generation"] is None


def test_an_unsound_override_is_not_run(lab, model):
    sweep = ("--sweep", "HSA_OVERRIDE_GFX_VERSION=11.0.0")
    result = lab.doctor("gfx1030", "bench", "llama-bench", "-m", model, *sweep, "--json")
    assert (result.ids[0], result.json["best"]) == ("override-wrong", None)


def test_a_token_reads_only_its_own_experts(tmp_path):
    dense = read_model(write_model(tmp_path / "d.gguf", Shape(feed_forward=1024)))
    mixed = read_model(write_model(tmp_path / "m.gguf", Shape(experts=8, experts_used=2)))
    assert bytes_per_token(dense) == dense.weights_bytes - dense.tensors[0].size
    assert bytes_per_token(mixed) == pytest.approx(bytes_per_token(dense), rel=0.01)
