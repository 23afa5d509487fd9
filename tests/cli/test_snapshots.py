import dataclasses
import json
import os
import re
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rocmdoctor.runtime.predict import predict
from rocmdoctor.snapshot import Snapshot, parse_snapshot, snapshot_text
from tests.machines import llama, machine, write_files
from tests.support import REPO, doctor, execute

SAMPLE = REPO / "tests/samples/snapshot-v1.json"
PLAN = {"HSA_OVERRIDE_GFX_VERSION": "10.3.0"}


def test_version_1_opens_whole():
    stored = json.loads(SAMPLE.read_text())
    opened = json.loads(json.dumps(dataclasses.asdict(parse_snapshot(SAMPLE.read_bytes(), "x"))))

    def holds(new, old):
        if isinstance(old, dict):
            return all(holds(new[key], value) for key, value in old.items())
        if isinstance(old, list):
            return all(holds(*pair) for pair in zip(new, old, strict=True))
        return new == old

    assert all(holds(opened[key], stored[key]) for key in ("machine", "program", "installed"))
    result = doctor("check", "--from", SAMPLE, "--json", env={"HIP_VISIBLE_DEVICES": ""})
    assert (result.returncode, result.ids, result.json["plan"]["set"]) == (
        1,
        ["binary-missing-arch"],
        PLAN,
    )


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_as_windows_saves_it(encoding):
    saved = SAMPLE.read_text().replace("\n", "\r\n").encode(encoding)
    assert parse_snapshot(saved, "x") == parse_snapshot(SAMPLE.read_bytes(), "x")


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("", "empty"),
        ("[" * 99999, "not whole JSON"),
        ("[]", "lacks"),
        ("```json\n{}\n```", "code fence"),
        ('{"schema": 2, "machine": 1}', "version 2"),
        ('{"schema": 1, "machine": {"gpus": [{}]}}', "gpus.0.vendor"),
    ],
    ids=["empty", "deep", "list", "fence", "newer", "field"],
)
def test_what_is_no_snapshot(tmp_path, text, says):
    (tmp_path / "a.json").write_text(text)
    result = doctor("check", "--from", tmp_path / "a.json", "--json")
    assert (result.returncode, result.ids) == (2, ["bad-input"])
    assert says in result.json["findings"][0]["message"]


def test_the_same_verdict_elsewhere_and_nothing_private(lab, tmp_path):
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
    there = lab.doctor(gpus, "check", program, "--json", **prepare).json
    here = doctor("check", "--from", tmp_path / "a.json", "--json").json
    assert all(here[key] == there[key] for key in ("gpus", "prediction", "plan"))
    assert [device["gpu"] for device in here["prediction"]["devices"]] == [1, 0]
    private = rf"zoltan|hunter2|12345678|87654321|\b{re.escape(os.uname().nodename)}\b"
    assert not re.search(private, (tmp_path / "a.json").read_text())


@given(
    variable=st.sampled_from(["ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"]),
    entries=st.lists(
        st.from_regex(r"(GPU|gpu)-[aA][0-3]?0{0,3}|GPU-XX|1", fullmatch=True), max_size=3
    ),
)
def test_stand_in_serials_select_the_same_gpus(variable, entries):
    here = machine("gfx1030 gfx1100 gfx1101", **{variable: ",".join(entries)})
    stored = parse_snapshot(snapshot_text(Snapshot("", here, llama()), {}).encode(), "x")
    assert predict(stored.machine, stored.program).devices == predict(here, llama()).devices


def test_a_fleet(tmp_path):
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
def test_a_folder_gives_every_snapshot_whatever_its_name(tmp_path, name):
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


def test_a_file_that_is_left_out_of_a_fleet_is_named(tmp_path):
    write_files(tmp_path, {"a.json": SAMPLE.read_text(), "README": "Our nodes"})
    os.mkfifo(tmp_path / "pipe.json")
    for command in (["check"], ["build", "--dry-run", "--backend", "cpu"]):
        result = doctor(*command, "--from", tmp_path)
        assert result.returncode < 2
        assert "README is not a snapshot" in result.text
        assert "pipe.json is not a snapshot" in result.text
    write_files(tmp_path, {"node4": SAMPLE.read_text()[:900]})
    for command in (["check"], ["build", "--dry-run", "--backend", "cpu"]):
        result = doctor(*command, "--from", tmp_path)
        assert (result.returncode, "node4 is not a rocmdoctor snapshot" in result.text) == (2, True)


def test_text_in_a_snapshot_stays_text(tmp_path):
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
def test_off_linux(arguments, status):
    """Simulated: the platform's name, and the loss of what only Linux has."""
    script = (
        "import os, sys, typer.main, zoneinfo; from rocmdoctor.cli.app import main;"
        "sys.platform = 'darwin'; del os.uname;"
        "sys.modules.update(dict.fromkeys(['pyudev', 'grp', 'pwd', 'termios', 'fcntl'])); main()"
    )
    result = execute([sys.executable, "-c", script, *arguments])
    assert (result.returncode, "could not finish" in result.text) == (status, False)
    assert ("only on Linux" in result.text) == (status == 2)
