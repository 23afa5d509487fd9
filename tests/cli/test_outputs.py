"""Writing an output never destroys existing data, and a failed write is reported."""

import json
import os
import shutil
import socket
import subprocess
import sys

import pytest

from tests.builders.package.helpers import unpack
from tests.support import REPO, doctor, doctor_in_shell

COMMANDS = {"snapshot": ["snapshot"], "package": ["package", "true"]}


@pytest.mark.parametrize("name", ["/dev/stdout", "/dev/fd/1", "/proc/$$/fd/1", "link"])
def test_output_to_stdout_is_appended_to_a_redirected_log(tmp_path, name):
    (tmp_path / "job.log").write_text("before\n")
    (tmp_path / "link").symlink_to("/dev/stdout")
    script = f'exec >>job.log; "$@" -o {name}; echo after'
    doctor_in_shell(script, "snapshot", cwd=tmp_path)
    before, *snapshot, after = (tmp_path / "job.log").read_text().splitlines()
    assert (before, json.loads("".join(snapshot))["schema"], after) == ("before", 1, "after")


def test_a_log_that_was_not_opened_for_appending_keeps_its_order(tmp_path):
    script = '{ echo before; "$@" -o /dev/stderr; echo after; } >job.log 2>&1'
    doctor_in_shell(script, "snapshot", cwd=tmp_path)
    before, *snapshot, after = (tmp_path / "job.log").read_text().splitlines()
    assert (before, json.loads("".join(snapshot))["schema"], after) == ("before", 1, "after")


def test_standard_output_may_be_a_socket_as_it_is_in_a_service():
    ours, theirs = socket.socketpair()
    with ours, theirs:
        argv = [sys.executable, "-m", "rocmdoctor", "snapshot", "-o", "/dev/stdout"]
        assert subprocess.run(argv, stdout=theirs, cwd=REPO).returncode == 0
        assert json.loads(ours.recv(1 << 20))["schema"] == 1


def test_a_package_can_be_written_to_a_pipe(tmp_path):
    script = '"$@" -o /dev/stdout | cat >piped.tar.zst'
    result = doctor_in_shell(script, "package", "true", cwd=tmp_path)
    assert "tar --zstd -xf ARCHIVE.tar.zst" in result.stderr
    assert (unpack(tmp_path / "piped.tar.zst", tmp_path / "out") / "bin/true").exists()
    assert doctor("package", "true", "-o", "/dev/stdout", "--json").ids == ["bad-input"]


def test_the_program_is_not_overwritten_by_its_snapshot(tmp_path):
    program = shutil.copy(shutil.which("true"), tmp_path / "prog")
    before = program.read_bytes()
    os.link(program, tmp_path / "same")
    for name in ("prog", "same"):
        assert doctor("snapshot", "./prog", "-o", name, cwd=tmp_path).returncode == 2
        assert (tmp_path / name).read_bytes() == before


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize("kind", ["notes", "backup", "log", "extended"])
def test_a_file_that_the_user_made_or_changed_is_not_replaced(tmp_path, command, kind):
    path = tmp_path / "mine.tar.zst"
    if kind == "backup":
        subprocess.run(["tar", "--zstd", "-cf", path, "-C", REPO, "docs"], check=True)
    elif kind == "extended":
        doctor("package", "true", "-o", path)
        script = (
            f"zstd -d {path} -o e.tar; tar -rf e.tar -C {REPO} LICENSE; zstd -f e.tar -o {path}"
        )
        subprocess.run(["sh", "-ec", script], check=True, cwd=tmp_path)
    else:
        path.write_text('{"schema": 1}' if kind == "notes" else doctor("snapshot").stdout + "more")
    before = path.read_bytes()
    result = doctor(*COMMANDS[command], "-o", path)
    assert (result.returncode, path.read_bytes()) == (2, before)
    assert "bad-input" in result.text and path.name in result.text and "not replaced" in result.text


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_a_replaced_file_keeps_its_mode_and_owner(tmp_path, command, mode):
    path = tmp_path / "out.tar.zst"
    path.touch()
    path.chmod(mode)
    if os.geteuid() == 0:
        os.chown(path, 1234, 5678)
    before = path.stat()
    for _ in ("an empty file", "an earlier output"):
        assert doctor(*COMMANDS[command], "-o", path).returncode == 0
        after = path.stat()
        assert (after.st_mode, after.st_uid, after.st_gid) == (
            before.st_mode,
            before.st_uid,
            before.st_gid,
        )
        assert after.st_size


@pytest.mark.parametrize(
    "arguments",
    [
        "check --json",
        "check --json /absent",
        "check --markdown",
        "snapshot",
        "builds --json",
        "check --help",
    ],
)
def test_a_full_disk_on_stdout_gives_one_clear_error(arguments):
    result = doctor_in_shell('"$@" >/dev/full', *arguments.split(), env={"PYTHONUNBUFFERED": ""})
    assert result.returncode in (1, 2)
    assert result.stderr.startswith("error")
    assert "Exception" not in result.stderr
