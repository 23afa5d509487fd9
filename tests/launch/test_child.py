"""A program that `run` starts must behave exactly as if it had been started directly."""

import os
import pty
import signal
import subprocess
import sys
import time

import psutil
import pytest

from tests.machines import write_files
from tests.support import doctor, execute, is_gone, wait_until

RUN = [sys.executable, "-m", "rocmdoctor", "run"]
COUNTS_SIGNALS = """
import os, signal, sys, time
seen = []
for number in (signal.SIGINT, signal.SIGTERM):
    signal.signal(number, lambda number, _: seen.append(number))
print("ready", os.getpid(), os.isatty(0), os.isatty(1), os.isatty(2), flush=True)
while not seen:
    time.sleep(0.02)
time.sleep(1)
print("seen", seen, flush=True)
sys.exit(7)
"""


@pytest.mark.parametrize("mode", [[], ["--exec"]])
def test_arguments_streams_descriptors_and_status_are_passed_unchanged(mode):
    words = ["--json", "-- ", "", "a b", "$x\n", b"\xff", "--", "--help"]
    reader, writer = os.pipe()
    script = (
        f"printf '%s|' \"$@\"; cat; printf '\\377\\r\\n\\0' >&2; echo fd >/dev/fd/{writer}; exit 42"
    )
    command = [*RUN, *mode, "--", "sh", "-c", script, "sh", *words]
    done = subprocess.run(command, input=b"\0in", capture_output=True, pass_fds=[writer])
    assert done.returncode == 42
    assert done.stdout == b"".join(os.fsencode(word) + b"|" for word in words) + b"\0in"
    assert done.stderr.partition(b"\n")[2] == b"\xff\r\n\0"
    assert os.read(reader, 9) == b"fd\n"


@pytest.mark.parametrize("mode", [[], ["--exec"]])
def test_environment_and_signal_state_are_inherited_from_the_caller(mode):
    command = ["/bin/grep", "-ahE", "^Sig(Ign|Blk)|PATH", "/proc/self/status", "/proc/self/environ"]
    direct, through_run = (
        subprocess.run([*prefix, *command], env={"PATH": "/bin"}, capture_output=True).stdout
        for prefix in ([], [*RUN, *mode, "--"])
    )
    # glibc's posix_spawn leaves its own two signals, 32 and 33, ignored.
    assert through_run.replace(b"SigIgn:\t000000018", b"SigIgn:\t000000000") == direct


def test_exit_statuses_for_start_failures_crashes_and_bad_usage(tmp_path):
    write_files(tmp_path, {"plain": "x"})
    write_files(tmp_path, {"no-shebang": "exit 9", "orphan": "#!/nowhere", "junk": "\0\1"}, 0o755)
    expected = {"absent": 127, "plain": 126, ".": 126, "no-shebang": 9, "orphan": 127, "junk": 126}
    assert {
        name: doctor("run", "--", f"{tmp_path}/{name}").returncode for name in expected
    } == expected
    assert doctor("run", "--", "sh", "-c", "kill -SEGV $$").returncode == 128 + signal.SIGSEGV
    assert doctor("run").returncode == 2


def start_signal_counter():
    command = [*RUN, "--", sys.executable, "-c", COUNTS_SIGNALS]
    parent = subprocess.Popen(command, stdout=subprocess.PIPE, text=True, start_new_session=True)
    return parent, int(parent.stdout.readline().split()[1])


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_a_signal_arrives_once(send, number):
    parent, _ = start_signal_counter()
    send(parent.pid, number)
    assert parent.communicate(timeout=60)[0] == f"seen [{number.value}]\n"
    assert parent.returncode == 7


def test_a_terminal_stays_a_terminal_and_ctrl_c_arrives_once():
    master, terminal = pty.openpty()
    command = ["setsid", "--ctty", "--wait", *RUN, "--", sys.executable, "-c", COUNTS_SIGNALS]
    parent = subprocess.Popen(command, stdin=terminal, stdout=terminal, stderr=terminal)

    def read_until(text):
        screen = b""
        while text not in screen:
            screen += os.read(master, 4096)
        return screen

    assert b"True True True" in read_until(b"True\r\n")
    os.write(master, b"\x03")
    assert b"seen [2]" in read_until(b"]\r\n")
    assert parent.wait(60) == 7


def test_the_program_does_not_outlive_a_killed_run():
    parent, pid = start_signal_counter()
    program = psutil.Process(pid)
    # The helper shell that kills the program starts just after the program, so wait for both.
    while len(psutil.Process(parent.pid).children()) < 2:
        time.sleep(0.02)
    parent.kill()
    assert parent.communicate(timeout=60)[0] == ""
    wait_until(lambda: is_gone(program))


def test_a_background_child_can_write_to_stderr_after_the_program_ends(tmp_path):
    os.mkfifo(tmp_path / "go")
    command = [*RUN, "--", "sh", "-c", f"(read _ <{tmp_path}/go; echo late >&2) & exit 3"]
    parent = subprocess.Popen(command, stderr=subprocess.PIPE)
    assert parent.wait(60) == 3
    (tmp_path / "go").write_text("\n")
    assert parent.stderr.read().endswith(b"late\n")


@pytest.mark.parametrize("redirection", ["2>&-", "2>/dev/full"])
def test_a_closed_or_full_stderr_does_not_stop_the_launch(redirection):
    done = execute(["sh", "-c", f'"$@" {redirection}', "sh", *RUN, "sh", "-c", "echo a; exit 3"])
    assert (done.returncode, done.stdout) == (3, "a\n")


def test_a_failure_is_diagnosed_from_the_end_of_stderr():
    script = "seq 200000 >&2; echo 'gguf_init_from_file: invalid magic number 73726576' >&2; exit 1"
    result = doctor("run", "--", "sh", "-c", script)
    assert (result.returncode, "model-invalid" in result.stderr) == (1, True)
