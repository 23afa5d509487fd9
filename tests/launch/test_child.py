"""What `run` adds to env(1): its own exit statuses, and the explanation of a failure."""

import contextlib
import os
import signal
import subprocess
import sys

import psutil
import pytest

from tests.launch.jobs import PATIENCE_SECONDS, RUN, Job
from tests.machines import write_files
from tests.support import doctor, execute, is_gone, wait_until

BAD_MODEL = "echo 'gguf_init_from_file: invalid magic number 73726576' >&2"


def watchers_of(job):
    """The other processes that write to the job's stderr."""
    pipe, found = os.fstat(job.process.stderr.fileno()), []
    for process in psutil.process_iter():
        with contextlib.suppress(OSError):
            if process.pid != job.pid and os.path.samestat(
                pipe, os.stat(f"/proc/{process.pid}/fd/2")
            ):
                found.append(process)
    return found


def test_exit_statuses_for_start_failures_and_bad_usage(tmp_path):
    write_files(tmp_path, {"plain": "x"})
    write_files(tmp_path, {"no-shebang": "exit 9", "orphan": "#!/nowhere", "junk": "\0\1"}, 0o755)
    expected = {"absent": 127, "plain": 126, ".": 126, "no-shebang": 9, "orphan": 127, "junk": 126}
    results = {name: doctor("run", "--", f"{tmp_path}/{name}") for name in expected}
    assert {name: result.returncode for name, result in results.items()} == expected
    assert "bad-input" in results["junk"].stderr
    assert doctor("run").returncode == 2


@pytest.mark.parametrize("redirection", ["2>&-", "2>/dev/full"])
def test_a_closed_or_full_stderr_does_not_stop_the_launch(redirection):
    done = execute(["sh", "-c", f'"$@" {redirection}', "sh", *RUN, "sh", "-c", "echo a; exit 3"])
    assert (done.returncode, done.stdout) == (3, "a\n")


def test_a_failure_is_diagnosed_from_the_end_of_stderr():
    result = doctor("run", "--", "sh", "-c", f"seq 200000 >&2; {BAD_MODEL}; exit 1")
    assert (result.returncode, "model-invalid" in result.stderr) == (1, True)


@pytest.mark.parametrize("ending", ["exit 0", "exit 130", "kill -TERM $$", "kill -KILL $$"])
def test_a_program_that_succeeds_or_is_interrupted_is_not_diagnosed(ending):
    result = doctor("run", "--", "sh", "-c", f"{BAD_MODEL}; {ending}")
    assert result.stderr.endswith("73726576\n")


@pytest.mark.parametrize("has_pidfd", [True, False])
def test_a_failure_is_diagnosed_after_the_caller_has_collected_the_status(has_pidfd):
    setup = "" if has_pidfd else "import os; del os.pidfd_open;"
    command = [sys.executable, "-c", f"{setup}from rocmdoctor.__main__ import main; main()", "run"]
    script = f"{BAD_MODEL}; echo ready; read _; exit 3"
    with contextlib.closing(Job([*command, "sh", "-c", script], "separate pipes")) as job:
        job.expect(b"ready\n")
        (watcher,) = watchers_of(job)
        watcher.suspend()
        job.type(b"\n")
        status = job.wait()
        watcher.resume()
        job.finish()
        assert (status, b"model-invalid" in job.stderr) == (3, True)
        wait_until(lambda: is_gone(watcher))


@pytest.mark.parametrize(("options", "count"), [([], 1), (["--exec"], 0)])
def test_a_signal_to_every_process_leaves_stderr_working(options, count):
    script = "trap 'echo saved >&2; exit 0' TERM; echo ready; while :; do read _; done"
    command = [*RUN[:-1], *options, "sh", "-c", script]
    with contextlib.closing(Job(command, "separate pipes")) as job:
        job.expect(b"ready\n")
        watchers = watchers_of(job)
        for pid in [*(watcher.pid for watcher in watchers), job.pid]:
            os.kill(pid, signal.SIGTERM)
        job.type(b"\n")
        assert (job.finish(), job.stderr, len(watchers)) == (0, b"saved\n", count)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_run_dies_of_a_signal_that_arrives_before_the_program_starts(tmp_path, number):
    os.mkfifo(tmp_path / "paused")
    setup = (
        "import rocmdoctor.launch.gather as g; from rocmdoctor.__main__ import main;"
        f"g.gather = lambda *_: open('{tmp_path}/paused').read(); main()"
    )
    command = [sys.executable, "-c", setup, "run", "true"]
    process = subprocess.Popen(command, stderr=subprocess.PIPE)
    with open(tmp_path / "paused", "w"):
        process.send_signal(number)
        assert process.communicate(timeout=PATIENCE_SECONDS)[1] == b""
    assert process.returncode == -number


@pytest.mark.parametrize("init", [[], ["sh", "-c", '"$@" 2>&1 >&3 | cat >&2', "sh"]])
def test_the_main_program_of_a_container_is_not_watched(require, init):
    container = ["unshare", "--pid", "--fork", "--mount-proc"]
    require(execute([*container, "true"]).returncode == 0, "PID namespaces are not allowed")
    count = "echo $(grep -ls 'rocm[d]octor' /proc/[0-9]*/cmdline | grep -vc ^/proc/1/)"
    command = ["sh", "-c", '"$@" 3>&1', "sh", *container, *init, *RUN, "sh", "-c", count]
    assert execute(command).stdout == "0\n"


def test_a_variable_in_place_of_the_program_gets_a_fix():
    done = doctor("run", "--", "HIP_VISIBLE_DEVICES=1", "true")
    assert (done.returncode, "env in front" in done.text) == (127, True)


def test_run_works_without_a_shell(lab):
    no_shell = "mount --bind /dev/null $(readlink -f /bin/sh)"
    result = lab.doctor("gfx1031", "run", "--", "llama-bench", "--list-devices", before=no_shell)
    assert (result.returncode, "RX 6700 XT" in result.stdout) == (0, True)


def test_run_works_in_a_deleted_folder(tmp_path):
    script = 'mkdir gone; cd gone; rmdir ../gone; exec "$@"'
    done = execute(["sh", "-c", script, "sh", *RUN, "echo", "started"], cwd=tmp_path)
    assert (done.returncode, done.stdout) == (0, "started\n")


def test_a_bug_in_rocmdoctor_does_not_stop_the_launch_unless_gpus_were_chosen():
    setup = "import rocmdoctor.launch.gather as g, rocmdoctor.__main__ as m; g.gather = 0; m.main()"
    started = execute([sys.executable, "-c", setup, "run", "echo", "started"])
    assert (started.stdout, "not-checked" in started.stderr) == ("started\n", True)
    chosen = execute([sys.executable, "-c", setup, "run", "--gpu", "0", "echo", "started"])
    assert (chosen.returncode, chosen.stdout) == (1, "")


def test_a_prompt_on_a_pipe_is_left_for_the_program(lab, model):
    llama = ["llama-completion", "-m", model, "-f", "/dev/stdin", "-n", "1", "-no-cnv", "-c", "256"]
    assert "Good morning" in lab.doctor("", "run", "--", *llama, input="Good morning").stdout


def test_a_gpu_program_in_a_script_is_diagnosed(lab, model):
    llama = ["llama-completion", "-m", model, "-p", "Hi", "-n", "1", "-no-cnv", "-c", "256"]
    script = ["sh", "-c", '"$@"; echo $?', "sh", lab.python, *RUN[1:-1], "--force", *llama]
    result = lab.run("gfx1201", *script)
    assert result.stdout.endswith("134\n")
    assert "binary-missing-arch" in result.stderr.partition("status 134")[2]


def test_on_a_terminal_run_says_how_to_get_an_explanation(lab):
    line = " ".join([lab.python, *RUN[1:], "llama-completion", "-m", "absent.gguf"])
    command = ["sh", "-c", f"tests/lab/lab run gfx1030 {line}"]
    with contextlib.closing(Job(command, "terminal", env=dict(os.environ))) as job:
        assert (job.finish(), b"rocmdoctor explain" in job.stdout) == (1, True)
