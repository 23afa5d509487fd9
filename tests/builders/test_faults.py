"""After a build fails or is killed, the last good build remains and the next build works."""

import json
import os
import signal
import subprocess
from pathlib import Path

import pytest

from rocmdoctor.store import records
from rocmdoctor.store.builds import builds_folder, stored_builds
from tests.builders.toys import newest_build_output, start_doctor, write_tool, write_tree
from tests.support import doctor, is_gone, wait_until

QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}


def test_killed_at_each_step(cmake, tmp_path):
    # The compiler hangs if its arguments contain the text in the file `stall`.
    script = f"""
cd {tmp_path}; echo "$*" >> calls
case "$*" in *"$(cat stall)"*) touch stalled; exec sleep 600 ;; esac
cd - > /dev/null; exec c++ "$@"
"""
    write_tool(tmp_path, "compiler", script)
    env = {"CXX": str(tmp_path / "compiler")}
    tree = write_tree(tmp_path / "tree")
    arguments = ("build", "--source", tree, "--backend", "cpu", "--no-smoke", "--jobs", 1)

    def kill_at(text, number=signal.SIGKILL):
        (tmp_path / "stall").write_text(text)
        process = start_doctor(*arguments, env=env, **QUIET)
        wait_until((tmp_path / "stalled").exists)
        children = process.children(recursive=True)
        process.send_signal(number)
        process.wait()
        wait_until(lambda: all(map(is_gone, children)), seconds=20)
        (tmp_path / "stalled").unlink()
        (tmp_path / "stall").write_text("never")

    for step in ("--version", "llama_kernels.cpp", "CMakeCXXCompilerABI"):
        kill_at(step)
        assert stored_builds() == []
    assert doctor(*arguments, env=env).returncode == 0

    write_tree(tree, answer=43)
    (tmp_path / "calls").write_text("")
    kill_at("source/ggml/ggml.cpp", signal.SIGTERM)
    kill_at("-o bin/llama-completion")
    assert newest_build_output() == "42"
    assert doctor(*arguments, env=env).returncode == 0
    assert newest_build_output() == "43"
    calls = (tmp_path / "calls").read_text()
    assert (calls.count("source/ggml/ggml.cpp"), calls.count("source/main.cpp")) == (2, 0)


def test_stopped_while_storing(tmp_path, monkeypatch):
    def publish(text):
        write_tool(tmp_path / "bin", "llama-completion", f"echo {text}")
        record = records.Record("cpu", (), "tree", "c++", {}, "bin")
        records.publish(tmp_path / "bin", record, [])

    def interrupt(*_):
        raise KeyboardInterrupt

    publish("old")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "rename", interrupt)
        publish("new")
    # SIGKILL would have left these files behind.
    (builds_folder() / ".staging/tmp/build/bin").mkdir(parents=True)
    (builds_folder() / ".staging/tmp/build/build.json").touch()
    assert newest_build_output() == "old"
    publish("new")
    publish("old")
    assert (newest_build_output(), len(stored_builds())) == ("old", 2)


def test_two_builds_at_the_same_time(cmake, warm_kernels, tmp_path):
    arguments = ("build", "--source", write_tree(tmp_path), "--backend", "cpu", "--no-smoke")
    both = [start_doctor(*arguments, **QUIET) for _ in range(2)]
    assert [process.wait() for process in both] == [0, 0]
    assert (newest_build_output(), len(stored_builds())) == ("42", 1)


@pytest.mark.parametrize(
    ("variable", "size"),
    [("XDG_CACHE_HOME", "300k"), ("XDG_DATA_HOME", "8k")],
)
def test_a_full_disk(lab, warm_kernels, tmp_path, variable, size):
    arguments = ("build", "--source", write_tree(tmp_path / "tree"), "--backend", "cpu")
    (small := tmp_path / "small").mkdir()
    mount = f"mount -t tmpfs -o size={size} none {small}"
    result = lab.doctor("", *arguments, "--no-smoke", "--json", env={variable: small}, before=mount)
    assert (result.returncode, result.ids) == (1, ["disk-full"])
    finding = result.json["findings"][0]
    assert variable == "TMPDIR" or str(small) in finding["message"] + finding["fix"]


def test_a_read_only_home(lab, tmp_path):
    env = {"HOME": tmp_path, "XDG_CACHE_HOME": "", "XDG_DATA_HOME": ""}
    read_only = f"mount --bind -o ro {tmp_path} {tmp_path}"
    arguments = ("build", "--target", "cpu", "--json")
    refused = lab.doctor("", *arguments, env=env, before=read_only)
    assert refused.returncode == 1
    assert "XDG_CACHE_HOME" in refused.json["findings"][0]["fix"]
    assert lab.doctor("", *arguments, "--no-smoke", env=env).returncode == 0
    assert lab.doctor("", *arguments, env=env, before=read_only).json["smoke"]["status"] == "passed"
    assert os.listdir(tmp_path) == [".cache"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_build_still_prints_json(tmp_path, number):
    write_tool(tmp_path, "c++", f"touch {tmp_path}/asked; exec sleep 60")
    arguments = ("build", "--target", "cpu", "--json")
    run = start_doctor(
        *arguments,
        env={"CXX": str(tmp_path / "c++")},
        stdout=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),
    )
    wait_until((tmp_path / "asked").exists)
    run.send_signal(number)
    assert json.loads(run.communicate(timeout=60)[0])["findings"][0]["id"] == "step-failed"
    assert run.returncode == 128 + number
