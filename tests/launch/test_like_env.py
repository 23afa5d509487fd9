"""One table of behaviours. Each test runs with env(1) and with `rocmdoctor run`, on a terminal and
through pipes. The rows for env(1) show that the expected values are right.
"""

import contextlib
import ctypes
import fcntl
import os
import re
import resource
import select
import shutil
import signal
import subprocess
import sys

import pytest

from tests.launch.jobs import PATIENCE_SECONDS, RUN, STREAMS, Job
from tests.machines import write_files

PYTHON = [sys.executable, "-I", "-S", "-u", "-c"]
WAITS = ["sh", "-c", "echo ready; read _"]
PLAIN_ENV = {"PATH": os.defpath, "TERM": "dumb"}
CATCHABLE = sorted(map(int, signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}))


@pytest.fixture(params=[["/usr/bin/env"], RUN], ids=["env", "run"])
def launcher(request):
    return request.param


@pytest.fixture(params=STREAMS)
def streams(request):
    return request.param


@pytest.fixture
def start(launcher, streams, tmp_path):
    """start(*ARGV, caller=WORDS): the words of `caller` stand before the launcher."""
    with contextlib.ExitStack() as jobs:

        def start_job(*argv, caller=(), **options):
            job = Job([*caller, *launcher, *argv], streams, **{"cwd": tmp_path, **options})
            jobs.callback(job.close)
            return job

        yield start_job


def output_of(job):
    assert job.finish() == 0, (job.stdout, job.stderr)
    return job.stdout


def shell(script, name="sh"):
    return [name, "-c", script, name]


def signals_in(status, field):
    mask = int(re.search(rf"{field}:\t(\w+)", status.decode())[1], 16)
    return {number for number in CATCHABLE if mask >> (number - 1) & 1}


def test_arguments_input_and_status(start):
    words = ["--json", "-- ", "", "a b", "$x\n", b"\xff", "--", "--help"]
    job = start(*shell("printf '%s|' \"$@\"; cat; exit 42"), *words, stdin=subprocess.PIPE)
    job.process.stdin.write(b"\0in")
    job.process.stdin.close()
    assert job.finish() == 42
    assert job.stdout == b"".join(os.fsencode(word) + b"|" for word in words) + b"\0in"


def test_the_program_gets_its_name_as_typed(start, tmp_path):
    assert output_of(start("cat", "/proc/self/cmdline")) == b"cat\0/proc/self/cmdline\0"
    write_files(tmp_path, {"script": "echo $0 $1"}, 0o755)
    assert output_of(start("./script", "a")) == b"./script a\n"


def test_the_process_keeps_its_id_and_its_parent_and_has_no_children(start):
    script = "read children </proc/$$/task/$$/children; echo $$ $LISTEN_PID $WATCHDOG_PID $PPID"
    caller = shell('LISTEN_PID=$$ WATCHDOG_PID=$$ exec "$@"')
    job = start(*shell(f"{script} $children"), caller=caller)
    assert [*map(int, output_of(job).split())] == [job.pid] * 3 + [os.getpid()]


def test_a_subreaper_has_no_children_either(start):
    def become_subreaper():
        assert ctypes.CDLL(None).prctl(36, 1, 0, 0, 0) == 0

    script = "read children </proc/$$/task/$$/children; echo [$children] >&2"
    job = start(*shell(script), prepare=become_subreaper)
    assert output_of(job) + job.stderr == b"[]\n"


def test_a_crash_is_reported_to_the_caller_with_its_core_flag(start, streams, tmp_path):
    def allow_cores():
        resource.setrlimit(resource.RLIMIT_CORE, (resource.getrlimit(resource.RLIMIT_CORE)[1],) * 2)

    def ending(job):
        info = os.waitid(os.P_PID, job.pid, os.WEXITED | os.WNOWAIT)
        return info.si_code, info.si_status

    crash = shell("kill -ABRT $$")
    with contextlib.closing(Job(crash, streams, prepare=allow_cores, cwd=tmp_path)) as direct:
        assert ending(start(*crash, prepare=allow_cores)) == ending(direct)
        assert direct.wait() == -signal.SIGABRT


def test_ctrl_c_ends_a_shell_loop(start):
    job = start(*WAITS, caller=shell('for i in 1 2; do "$@"; echo next; done', "bash"))
    job.expect(b"ready\n")
    job.type(b"\x03")
    assert (job.finish(), job.stdout, job.stderr) == (-signal.SIGINT, b"ready\n", b"")


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_every_signal_arrives_once_and_from_its_sender(start, send):
    program = f"""
import signal
signal.pthread_sigmask(signal.SIG_BLOCK, {CATCHABLE})
print("ready")
for _ in {CATCHABLE}:
    info = signal.sigwaitinfo({CATCHABLE})
    print("got", info.si_signo, "from", info.si_pid)
print(*signal.sigpending(), end="")
"""
    job, expected = start(*PYTHON, program), b"ready\n"
    for number in CATCHABLE:
        job.expect(expected)
        send(job.pid, number)
        expected += f"got {number} from {os.getpid()}\n".encode()
    assert output_of(job) == expected


def test_sigstop_sigcont_and_sigkill_act_on_the_program(start):
    job = start(*shell("echo $$ ready; read _; echo continued; read _"))
    job.expect(b"ready\n")
    program = int(job.stdout.split()[0])
    os.kill(job.pid, signal.SIGSTOP)
    assert os.waitid(os.P_PID, program, os.WSTOPPED).si_status == signal.SIGSTOP
    os.kill(job.pid, signal.SIGCONT)
    job.type(b"\n")
    job.expect(b"continued\n")
    os.kill(job.pid, signal.SIGKILL)
    assert (job.finish(), job.stderr) == (-signal.SIGKILL, b"")


def test_ctrl_z_stops_the_job_and_fg_continues_it(start):
    caller = ["bash", "--norc", "-ic", '"$@"; echo stopped $?; fg', "bash"]
    job = start(*shell("echo ready; read word; echo got $word; exit 5"), caller=caller)
    job.expect(b"ready\n")
    job.type(b"\x1a")
    job.expect(b"stopped %d\n" % (128 + signal.SIGTSTP))
    job.type(b"more\n")
    assert (job.finish(), b"got more\n" in job.stdout) == (5, True)


def test_an_interactive_shell_has_job_control(start):
    job = start("bash", "--norc", "-ic", "sh -c 'kill -TSTP $$; exit 5'; fg; echo status $?")
    assert b"status 5\n" in output_of(job)


def test_less_quits_on_q(start, streams, require, tmp_path):
    require(shutil.which("less"), "no less on PATH")
    write_files(tmp_path, {"text": "line\n" * 99})
    job = start("less", "-d", "text")
    job.expect(b"line")
    job.type(b"q")
    assert (output_of(job).count(b"line") < 99) == (streams == "terminal")


def test_the_streams_keep_their_kind_their_bytes_and_their_order(start, streams):
    kinds = "for n in 0 1 2; do [ -t $n ] && printf t; [ -p /dev/fd/$n ] && printf p; done"
    lines = "for i in $(seq 3000); do echo o$i; printf 'e%s\\377\\r\\0\\n' $i >&2; done"
    job = start(*shell(f"{kinds}; {lines}"))
    pairs = [(b"o%d\n" % i, b"e%d\xff\r\0\n" % i) for i in range(1, 3001)]
    out, error = map(b"".join, zip(*pairs, strict=True))
    both = b"".join(map(b"".join, pairs))
    assert (output_of(job), job.stderr) == {
        "terminal": (b"ttt" + both, b""),
        "separate pipes": (b"tpp" + out, error),
        "merged pipes": (b"tpp" + both, b""),
    }[streams]


def test_the_next_command_of_a_script_does_not_overtake_the_program(start):
    show = "readlink /proc/$$/fd/2 >&2"
    job = start(*shell(f"echo first >&2; {show}"), caller=shell(f'"$@"; echo second >&2; {show}'))
    first, programs_stderr, second, scripts_stderr = (output_of(job) + job.stderr).split()
    assert (first, second, programs_stderr) == (b"first", b"second", scripts_stderr)


def test_a_background_child_can_write_after_the_program_has_ended(start, tmp_path):
    os.mkfifo(tmp_path / "go")
    job = start(*shell("trap '' HUP; (read _ <go; echo late >&2) & exit 3"))
    assert job.wait() == 3
    (tmp_path / "go").write_text("\n")
    job.finish()
    assert job.stdout + job.stderr == b"late\n"


@pytest.mark.parametrize("is_full_at_start", [False, True])
def test_a_stalled_reader_of_stderr_delays_neither_start_nor_sigterm(start, is_full_at_start):
    reader, writer = os.pipe()
    if is_full_at_start:
        os.write(writer, bytes(fcntl.fcntl(writer, fcntl.F_GETPIPE_SZ)))
    program = """
import os, select
while select.select([], [2], [], 0.2)[1]:
    os.write(2, bytes(4096))
print("full")
os.write(2, bytes(1 << 20))
"""
    with open(reader), open(writer, "w"):
        job = start(*PYTHON, program, stderr=writer)
        job.expect(b"full\n")
        os.kill(job.pid, signal.SIGTERM)
        assert job.wait() == -signal.SIGTERM


def test_the_program_gets_sigpipe_when_the_reader_of_stderr_has_gone(start):
    reader, writer = os.pipe()
    job = start(*shell("echo ready; while :; do echo more >&2; done"), stderr=writer)
    os.close(writer)
    job.expect(b"ready\n")
    os.close(reader)
    assert job.wait() == -signal.SIGPIPE


def test_blocked_ignored_and_pending_signals_are_inherited(start):
    ignored = set(CATCHABLE) - {signal.SIGPIPE, signal.SIGXFSZ, signal.SIGUSR1}
    blocked = {signal.SIGUSR1, signal.SIGRTMIN}

    def prepare():
        for number in ignored:
            signal.signal(number, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_SETMASK, blocked)
        os.kill(os.getpid(), signal.SIGUSR1)

    status = output_of(start("cat", "/proc/self/status", prepare=prepare))
    found = [signals_in(status, field) for field in ("SigIgn", "SigBlk", "ShdPnd")]
    assert found == [ignored, blocked, {signal.SIGUSR1}]


def test_a_blocked_sigchld_and_a_closed_stderr_cause_no_hang(start):
    def block():
        signal.pthread_sigmask(signal.SIG_SETMASK, [signal.SIGCHLD])

    program = "import os; os.close(2); os.execv('/bin/cat', ['cat', '/proc/self/status'])"
    status = output_of(start(*PYTHON, program, prepare=block))
    assert [signals_in(status, name) for name in ("SigBlk", "ShdPnd")] == [{signal.SIGCHLD}, set()]


@pytest.mark.parametrize("names", ["", "PIPE XFSZ"])
def test_sigpipe_and_sigxfsz_are_ignored_only_if_the_shell_ignores_them(start, tmp_path, names):
    write_files(tmp_path, {"caller": f"#!/bin/sh\ntrap '' HUP {names}; \"$@\"; exit"}, 0o755)
    status = output_of(start("cat", "/proc/self/status", caller=["./caller"]))
    expected = {signal.Signals[f"SIG{name}"] for name in ["HUP", *names.split()]}
    assert signals_in(status, "SigIgn") == expected


@pytest.mark.parametrize(
    "entries",
    [
        [b"LC_CTYPE=C", b"LANG=C"],
        [b"A=1", b"no equals", b"=x", b"A=2", b"b-c.d=\xff\n", b"E="],
    ],
)
def test_the_environment_is_passed_byte_for_byte(start, entries):
    program = f"""
import ctypes, os, sys
def array(items):
    return (ctypes.c_char_p * (len(items) + 1))(*items)
argv = [*map(os.fsencode, sys.argv[1:])]
ctypes.CDLL(None).execve(argv[0], array(argv), array({[b"TERM=dumb", *entries]}))
"""
    passed = output_of(start("/bin/cat", "/proc/self/environ", caller=[*PYTHON, program]))
    assert passed.split(b"\0") == [b"TERM=dumb", *entries, b""]


def test_the_programs_python_modules_do_not_affect_the_launcher(start, tmp_path):
    names = ("typing", "typing_extensions", "typer", "signal", "shutil", "dataclasses", "tomllib")
    files = {f"{folder}{name}.py": "raise SystemExit(9)" for name in names for folder in ("", "a/")}
    write_files(tmp_path, files)
    env = {"PYTHONPATH": "a", "PYTHONHOME": sys.base_prefix, "PYTHONWARNINGS": "error"}
    job = start("printenv", *env, env=PLAIN_ENV | env)
    assert (output_of(job).decode().split(), job.stderr) == (list(env.values()), b"")


@pytest.mark.parametrize(
    ("redirections", "expected"), [("", "0 1 2 7"), ("<&- >&-", "2 7"), ("2>&-", "0 1 7")]
)
def test_exactly_the_callers_descriptors_are_open(start, tmp_path, redirections, expected):
    script = "for n in $(seq 0 40); do [ -e /proc/$$/fd/$n ] && open=$open\\ $n; done"
    caller = shell(f'exec "$@" 7>listing {redirections}')
    assert start(*shell(f"{script}; echo $open >&7"), caller=caller).finish() == 0
    assert (tmp_path / "listing").read_text() == f"{expected}\n"


def test_a_descriptor_closes_when_the_program_closes_it(start):
    reader, writer = os.pipe()
    job = start(*PYTHON, f"import os; os.close({writer}); input()", pass_fds=[writer])
    os.close(writer)
    with open(reader) as pipe:
        assert select.select([pipe], [], [], PATIENCE_SECONDS)[0]
        assert pipe.read() == ""
    job.type(b"\n")
    assert job.finish() == 0


def test_umask_limits_priority_and_timers_are_inherited(start):
    def prepare():
        os.umask(0o27)
        os.nice(1)
        signal.alarm(9999)
        for limit, soft in (("NOFILE", 12), ("FSIZE", 0), ("STACK", 1 << 22), ("AS", 1 << 30)):
            resource.setrlimit(getattr(resource, f"RLIMIT_{limit}"), (soft, soft))

    program = """
import os, resource as r, signal
limits = [r.getrlimit(n)[0] for n in (r.RLIMIT_NOFILE, r.RLIMIT_FSIZE, r.RLIMIT_STACK, r.RLIMIT_AS)]
print(os.umask(0), os.nice(0), signal.alarm(0) > 0, *limits)
"""
    expected = f"{0o27} {min(os.nice(0) + 1, 19)} True 12 0 {1 << 22} {1 << 30}\n"
    assert output_of(start(*PYTHON, program, prepare=prepare)).decode() == expected
