import dataclasses
import json
import os
import re
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rocmdoctor.runtime.predict import predict
from rocmdoctor.snapshots.files import Snapshot, parse_snapshot, snapshot_text
from tests.machines import llama, machine, write_files
from tests.support import REPO, doctor, execute

SAMPLE = REPO / "tests/samples/snapshot-v1.json"
PLAN = {"HSA_OVERRIDE_GFX_VERSION": "10.3.0"}


def test_every_field_of_a_version_1_snapshot_is_read():
    stored = json.loads(SAMPLE.read_text())
    opened = json.loads(json.dumps(dataclasses.asdict(parse_snapshot(SAMPLE.read_bytes(), "x"))))

    def contains(new, old):
        if isinstance(old, dict):
            return all(contains(new[key], value) for key, value in old.items())
        if isinstance(old, list):
            return all(contains(*pair) for pair in zip(new, old, strict=True))
        return new == old

    assert all(contains(opened[key], stored[key]) for key in ("machine", "program", "installed"))
    result = doctor("check", "--from", SAMPLE, "--json", env={"HIP_VISIBLE_DEVICES": ""})
    assert (result.returncode, result.ids, result.json["plan"]["set"]) == (
        1,
        ["binary-missing-arch"],
        PLAN,
    )


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_snapshot_saved_on_windows_is_read(encoding):
    saved = SAMPLE.read_text().replace("\n", "\r\n").encode(encoding)
    assert parse_snapshot(saved, "x") == parse_snapshot(SAMPLE.read_bytes(), "x")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", "empty"),
        ("[" * 99999, "JSON"),
        ("[]", "'schema'"),
        ("```json\n{}\n```", "Markdown"),
        ('{"schema": 2, "machine": 1}', "version 2"),
        ('{"schema": 1, "machine": {"gpus": [{}]}}', "gpus.0.vendor"),
    ],
    ids=["empty", "deep", "list", "fence", "newer", "field"],
)
def test_an_invalid_snapshot_is_refused_with_the_reason(tmp_path, text, expected):
    (tmp_path / "a.json").write_text(text)
    result = doctor("check", "--from", tmp_path / "a.json", "--json")
    assert (result.returncode, result.ids) == (2, ["bad-input"])
    assert expected in result.json["findings"][0]["message"].replace(str(tmp_path), "")


def test_a_snapshot_gives_the_same_verdict_and_contains_nothing_private(lab, tmp_path):
    home = tmp_path / "zoltan"
    home.mkdir()
    env = {
        "HOME": home,
        "USER": "zoltan",
        "TOKEN": "hunter2",
        "ROCR_VISIBLE_DEVICES": "GPU-5eC,GPU-5ea1",
    }
    gpus, program = "gfx1031:uuid=5ea1000012345678 gfx1100:uuid=5ec0ffee87654321", home / "main"
    prepare = {"env": env, "before": f"cp /usr/bin/llama-completion {program}"}
    lab.doctor(gpus, "snapshot", program, "-o", tmp_path / "a.json", **prepare)
    on_machine = lab.doctor(gpus, "check", program, "--json", **prepare).json
    from_snapshot = doctor("check", "--from", tmp_path / "a.json", "--json").json
    assert all(from_snapshot[key] == on_machine[key] for key in ("gpus", "prediction", "plan"))
    assert [device["gpu"] for device in from_snapshot["prediction"]["devices"]] == [1, 0]
    private = rf"zoltan|hunter2|12345678|87654321|\b{re.escape(os.uname().nodename)}\b"
    assert not re.search(private, (tmp_path / "a.json").read_text())


@given(
    variable=st.sampled_from(["ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"]),
    entries=st.lists(
        st.from_regex(r"(GPU|gpu)-[aA][0-3]?0{0,3}|GPU-XX|1", fullmatch=True), max_size=3
    ),
)
def test_replaced_serial_numbers_select_the_same_gpus(variable, entries):
    original = machine("gfx1030 gfx1100 gfx1101", **{variable: ",".join(entries)})
    stored = parse_snapshot(snapshot_text(Snapshot("", original, llama()), {}).encode(), "x")
    assert predict(stored.machine, stored.program).devices == predict(original, llama()).devices


def test_a_fleet_is_grouped_and_gets_one_list_of_targets(tmp_path):
    installed = llama(kind="installed", code=llama().code[1:])
    for name, gpus in {
        "a": "gfx1100",
        "b": "gfx1100",
        "c": "gfx1031 gfx1036",
        "d": "sm_86",
    }.items():
        (tmp_path / f"{name}.json").write_text(
            snapshot_text(Snapshot("", machine(gpus), None, installed), {})
        )
    result = doctor("check", "--from", tmp_path, "--json")
    assert (result.returncode, result.json["targets"]) == (1, ["gfx1030", "gfx1100", "sm_86"])
    assert [len(group["machines"]) for group in result.json["groups"]] == [2, 1, 1]
    assert result.ids == ["blas-missing-arch", "machine-differs", "machine-differs"]
    (tmp_path / "e.json").touch()
    partial = doctor("check", "--from", tmp_path, "--json")
    assert (partial.returncode, len(partial.json["machines"])) == (2, 4)


@pytest.mark.parametrize("name", ["b.JSON", "c.json.txt", "node4", "rack/linked/n5.snapshot"])
def test_snapshots_in_a_folder_are_found_under_any_name(tmp_path, name):
    folder = write_files(
        tmp_path / "snaps", {"a.json": SAMPLE.read_text(), "rack/x.json": SAMPLE.read_text()}
    )
    (tmp_path / "elsewhere").mkdir()
    (folder / "rack/linked").symlink_to(tmp_path / "elsewhere")
    (folder / "rack/circle").symlink_to(folder)
    (folder / name).write_text(SAMPLE.read_text(), encoding="utf-16")
    machines = doctor("check", "--from", folder, "--json").json["machines"]
    assert sorted(each["source"] for each in machines) == sorted(
        str(folder / each) for each in ("a.json", "rack/x.json", name)
    )


def findings_about(path, result):
    findings = result.json["findings"]
    return [(each["severity"], each["id"]) for each in findings if str(path) in each["message"]]


def test_a_file_that_is_left_out_of_a_fleet_is_named(tmp_path):
    write_files(tmp_path, {"a.json": SAMPLE.read_text(), "README": "Our nodes"})
    os.mkfifo(tmp_path / "pipe.json")
    for command in (["check"], ["build", "--dry-run", "--backend", "cpu"]):
        result = doctor(*command, "--from", tmp_path, "--json")
        assert result.returncode < 2
        for name in ("README", "pipe.json"):
            assert findings_about(tmp_path / name, result) == [("warning", "not-checked")]
    write_files(tmp_path, {"node4": SAMPLE.read_text()[:900]})
    for command in (["check"], ["build", "--dry-run", "--backend", "cpu"]):
        result = doctor(*command, "--from", tmp_path, "--json")
        assert result.returncode == 2
        assert findings_about(tmp_path / "node4", result) == [("error", "bad-input")]


def test_a_snapshot_cannot_inject_markup_or_commands(tmp_path):
    hostile = r"\u001b[2J[red]<img src=x>|```@all\n$ touch pwned"
    (tmp_path / "a.json").write_text(
        SAMPLE.read_text().replace("RX 6700 XT", hostile).replace("llama-completion", hostile)
    )
    shown, markdown = (
        doctor("check", "--from", tmp_path / "a.json", *flag).stdout
        for flag in ([], ["--markdown"])
    )
    assert "[red]" in shown
    assert not re.search(r"\x1b|^\s*(\$ )?touch", shown + markdown, re.M)
    assert not re.search("<img| @all", re.sub(r"(?s)\n(`{3,})\w+\n.*?\n\1", "", markdown))


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        (["check", "--from", SAMPLE], 1),
        (["check", "--from", SAMPLE, "--markdown"], 1),
        (["inspect", sys.executable], 0),
        (["explain", REPO / "LICENSE"], 0),
        *(([name], 2) for name in ("check", "env", "snapshot", "build")),
        (["run", "--", "true"], 2),
    ],
)
def test_which_commands_work_on_systems_other_than_linux(arguments, status):
    """Simulates another system by changing sys.platform and removing what only Linux has."""
    script = (
        "import os, sys, typer.main, zoneinfo; from rocmdoctor.cli.app import main;"
        "sys.platform = 'darwin'; del os.uname;"
        "sys.modules.update(dict.fromkeys(['pyudev', 'grp', 'pwd', 'termios', 'fcntl'])); main()"
    )
    result = execute([sys.executable, "-c", script, *arguments])
    has_crashed = "ROCMDOCTOR_DEBUG" in result.text
    assert (result.returncode, has_crashed) == (status, False)
    assert ("only on Linux" in result.text) == (status == 2)
