"""The ways to tell `check` what to check: a command line, llama.cpp's options, and a folder."""

import shutil

import pytest

from tests.gguf.shapes import SHAPES, write_model
from tests.support import doctor


def used(result):
    return [(device["name"], device["gpu"]) for device in result.json["prediction"]["used"]]


def sizes(result):
    return [device["kv_bytes"] for device in result.json["model"]["fit"]["devices"]]


def test_a_command_line_gives_the_same_fit_as_the_options_of_check(lab, tmp_path):
    model = write_model(tmp_path / "a.gguf", SHAPES["llama-8b"])
    options = ["-m", model, "-c", "2048", "-fa", "off", "--no-kv-offload"]
    forms = (["--", "llama-server", *options], ["llama-server", *options])
    typed, mixed = (lab.doctor("gfx1100", "check", "--json", *words) for words in forms)
    plain = lab.doctor("gfx1100", "check", "--json", "llama-server", *options[:4])
    assert sizes(typed) == sizes(mixed) != sizes(plain)
    assert (typed.returncode, used(typed)) == (0, [("ROCm0", 0)])


def test_devices_are_named_as_the_program_names_them(lab):
    env = {"ROCR_VISIBLE_DEVICES": "2,1"}
    result = lab.doctor("gfx1100 gfx1030 gfx1101", "check", "llama-server", "--json", env=env)
    assert used(result) == [("ROCm0", 2), ("ROCm1", 1)]
    assert result.json["prediction"]["used"][0]["pci"] == result.json["gpus"][2]["pci"]


def test_a_program_before_the_command_line_is_the_one_that_is_checked():
    result = doctor("check", "false", "--json", "--", "true")
    assert result.json["program"]["path"] == shutil.which("false")


@pytest.mark.parametrize(
    "options", ["-hf a/b -fa on --n-cpu-moe 3", "-mg 1 -cmoe", "--jinja", "-c4096", "-ngl -1"]
)
def test_llama_cpps_options_are_accepted_and_not_ignored_in_silence(options):
    for words in (f"true {options}", f"{options} true"):
        result = doctor("check", *words.split(), "--json")
        assert (result.returncode, result.json["program"]["path"]) == (0, shutil.which("true"))
        assert "not-checked" in result.ids


@pytest.mark.parametrize(
    "words",
    [
        "true --jsno",
        "true --no-such-option",
        "true -hf",
        "true false",
        "--",
        "-- no-such-program",
        "-c 512 -- true",
        "true --timeout 5",
        "true --live --from tests/samples/snapshot-v1.json",
        "true --target gfx9999",
        "true --target gfx1100 --live",
        "true --target gfx1100 -c 512",
    ],
)
def test_a_mistake_gets_status_2(words):
    result = doctor("check", "--json", *words.split())
    assert (result.returncode, result.ids) == (2, ["bad-input"])


@pytest.mark.parametrize("place", [".", "bin", "build/bin"])
def test_a_folder_stands_for_its_llama_program(tmp_path, place):
    (folder := tmp_path / place).mkdir(parents=True, exist_ok=True)
    for name in ("llama-bench", "llama-server", "main"):
        shutil.copy(shutil.which("true"), folder / name)
    assert doctor("check", tmp_path, "--json").json["program"]["path"] == f"{folder}/llama-server"


def test_a_file_that_cannot_be_executed_is_a_finding(tmp_path):
    program = shutil.copyfile(shutil.which("true"), tmp_path / "llama-cli")
    result = doctor("check", "--json", "--", program)
    assert (result.returncode, result.json["prediction"]["outcome"]) == (1, "fails")


@pytest.mark.parametrize(
    ("words", "is_ok"),
    [
        ("llama-server", True),
        ("llama-server -c 512", False),
        ("-- llama-server -dev none", False),
        ("-- llama-server -hf not/cached", False),
    ],
)
def test_ok_is_printed_only_if_everything_was_checked(lab, words, is_ok):
    assert ("\nok " in lab.doctor("gfx1100", "check", *words.split()).stdout) == is_ok
