"""A user's data file is either used, or rejected with its name and the line of the mistake."""

import pytest

from tests.machines import write_files
from tests.support import REPO, doctor

SAMPLE = REPO / "tests/samples/snapshot-v1.json"  # A gfx1031 whose program has gfx1030 code.
BAN = """# Our cards compute wrongly with this.
[[override]]
real = ["gfx1031"]
claimed = ["gfx1030"]
verdict = "unsafe"
reason = "we saw garbage"
source = "our tests"
"""
SIGNATURE = '[[signature]]\nname = "fan"\nsource = "us"\nid = "gpu-hang"\nmessage = ["Hot."]\n'
FAULT = '[[fault]]\ncause = "c"\nfix = "f"\nsource = "s"\n'


def check_with(folder):
    return doctor("check", "--from", SAMPLE, "--json", env={"ROCMDOCTOR_DATA": folder})


def error_for(folder):
    result = check_with(folder)
    assert (result.returncode, result.ids) == (2, ["bad-input"])
    return result.json["findings"][0]


@pytest.mark.parametrize(
    "text",
    [
        BAN.replace("gfx1031", "GFX1031"),
        BAN.replace("gfx1030", "10.3.0"),
        BAN.replace("gfx1031", " 1031, gfx1032"),
        "\ufeff" + BAN.replace("\n", "\r\n").replace("gfx1030", "Gfx1030"),
    ],
)
def test_a_ban_is_applied_however_its_targets_are_written(tmp_path, text):
    others = {"README.md": "", "overrides.toml~": "[", ".overrides.toml.swp": "", "notes": ""}
    result = check_with(write_files(tmp_path, {"overrides.toml": text, **others}))
    assert (result.returncode, result.json["plan"]) == (1, None)


@pytest.mark.parametrize(
    ("name", "text", "line"),
    [
        ("overrides", BAN.replace("[[override]]", "[[overrides]]"), 2),
        ("overrides", BAN.replace("[[override]]", "[override]"), 2),
        ("overrides", BAN.replace("[[override]]\n", ""), 2),
        ("overrides", BAN + BAN.replace("[[override]]", "[[Override]]"), 9),
        ("overrides", BAN + BAN.replace("gfx1031", "gfx1O31"), 10),
        ("overrides", BAN + BAN.replace("verdict", "verdikt"), 12),
        ("overrides", BAN.replace("unsafe", "banned"), 5),
        ("overrides", BAN.replace('["gfx1030"]', "[]"), 4),
        ("overrides", BAN.replace('["gfx1030"]', '"gfx1030"'), 4),
        ("overrides", BAN.replace('["gfx1030"]', "[gfx1030]"), 4),
        ("overrides", BAN.replace('source = "our tests"\n', ""), 2),
        ("overrides", BAN.replace('"unsafe"', '"safe"') + BAN, 12),
        ("signatures_run", SIGNATURE.replace("Hot", "{heat}") + "patterns = ['fan stalled']", 5),
        ("known_faults", FAULT + 'hip = "6.4.1"', 5),
        ("known_faults", FAULT + 'target = "RX 6700"', 5),
        ("signatures_run", SIGNATURE + "patterns = ['fan|pump']", 6),
        ("signatures_run", SIGNATURE + "patterns = ['fan stalled']\nwhen = ['faild']", 7),
        ("tensor_types", '[[type]]\nnumber = 99\nname = "X"\nvalue = 32', 4),
        (
            "packages",
            '[[distribution]]\nids = []\ninstall = ""\nsource = ""\npackages.rocbas = ""',
            1,
        ),
    ],
)
def test_a_mistake_is_refused_with_the_file_and_the_line(tmp_path, name, text, line):
    write_files(tmp_path, {f"{name}.toml": text})
    assert f"{tmp_path}/{name}.toml, line {line}:" in error_for(tmp_path)["message"]


@pytest.mark.parametrize(
    "name", ["override.toml", "Overrides.TOML", "overrides.toml.txt", "overrides", "bans.toml"]
)
def test_a_file_with_a_wrong_name_is_refused(tmp_path, name):
    error = error_for(write_files(tmp_path, {name: BAN}))
    assert f"{tmp_path}/{name}, because no table" in error["message"]
    assert "overrides.toml" in error["fix"]


@pytest.mark.parametrize("name", ["overrides.toml", "absent"])
def test_the_variable_must_name_a_folder(tmp_path, name):
    write_files(tmp_path, {"overrides.toml": BAN})
    message = error_for(tmp_path / name)["message"]
    assert "ROCMDOCTOR_DATA" in message and str(tmp_path / name) in message


def test_a_utf_16_file_is_refused_with_the_required_encoding(tmp_path):
    (tmp_path / "overrides.toml").write_text(BAN, encoding="utf-16")
    assert "UTF-8" in error_for(tmp_path)["message"]


def test_run_starts_nothing_if_a_data_file_is_refused(tmp_path):
    env = {"ROCMDOCTOR_DATA": write_files(tmp_path, {"override.toml": BAN})}
    result = doctor("run", "--", "echo", "started", env=env)
    assert (result.returncode, result.stdout) == (2, "")


def test_a_users_entry_comes_before_the_shipped_one(tmp_path):
    entry = '[[finding]]\nid = "no-gpu"\ntitle = "None"\nmeaning = "Ask for one."\nfix = ""'
    env = {"ROCMDOCTOR_DATA": write_files(tmp_path, {"findings.toml": entry})}
    assert "Ask for one." in doctor("explain", "no-gpu", env=env).text
