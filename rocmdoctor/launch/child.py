"""Starts the user's program as if rocmdoctor were not there, but for a copy of its stderr."""

import contextlib
import os
import select
import signal
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NoReturn

KEPT_STDERR_BYTES = 256 << 10
_FORWARDED = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2")
_STDERR = 2


@dataclass(frozen=True)
class Ending:
    status: int  # 128+N after signal N.
    signal_number: int | None
    stderr_end: str
    was_interrupted: bool


def own_environment() -> dict[str, str]:
    """As this process was given it: Python sets LC_CTYPE for itself under the C locale."""
    env = dict(os.environ)
    with contextlib.suppress(OSError), open("/proc/self/environ", "rb") as file:
        if not any(entry.startswith(b"LC_CTYPE=") for entry in file.read().split(b"\0")):
            env.pop("LC_CTYPE", None)
    return env


def replace_process(argv: Sequence[str], env: Mapping[str, str]) -> NoReturn:
    for number in (
        signal.SIGPIPE,
        signal.SIGXFSZ,
    ):  # Python ignores these, and exec would keep that.
        signal.signal(number, signal.SIG_DFL)
    os.execve(argv[0], list(argv), env)


class _Signals:
    """Passes on a signal that was sent to this process alone.

    The program shares our process group, so Ctrl-C and a signal to the group reach it by
    themselves, and llama.cpp takes a second one as an order to quit at once. A witness in the
    same group tells the two cases apart by dying. It also ends the program if we are killed.
    """

    def __init__(self) -> None:
        self.waiting: list[int] = []
        self.any_came = False
        self._witness: subprocess.Popen[bytes] | None = None
        for number in (getattr(signal, name) for name in _FORWARDED):
            if (
                signal.getsignal(number) != signal.SIG_IGN
            ):  # As under nohup; the program inherits it.
                signal.signal(number, lambda number, _: self.waiting.append(number))

    def watch(self, child: "subprocess.Popen[bytes]") -> None:
        self.dismiss()
        self._witness = subprocess.Popen(
            ["/bin/sh", "-c", f"ulimit -c 0; read _; kill -s KILL {child.pid}"],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env={},
        )

    def forward(self, child: "subprocess.Popen[bytes]") -> None:
        while self.waiting and self._witness:
            number, self.any_came = self.waiting.pop(0), True
            try:
                self._witness.wait(0.1)
            except subprocess.TimeoutExpired:
                child.send_signal(number)
            else:
                self.waiting.clear()  # timeout(1) signals this process, and then its group.
                self.watch(child)

    def dismiss(self) -> None:
        if self._witness:
            self._witness.kill()
            self._witness.communicate()


@contextlib.contextmanager
def _stderr_channel() -> Iterator[tuple[int, int]]:
    """Our end, and the program's, which the caller closes. A terminal gets a terminal."""
    if os.isatty(_STDERR):
        import termios

        ours, theirs = os.openpty()
        modes = termios.tcgetattr(theirs)
        modes[1] &= ~termios.OPOST  # The real terminal will do the translating.
        termios.tcsetattr(theirs, termios.TCSANOW, modes)

        def copy_size(*_: object) -> None:
            with contextlib.suppress(termios.error):
                termios.tcsetwinsize(ours, termios.tcgetwinsize(_STDERR))

        copy_size()
        signal.signal(signal.SIGWINCH, copy_size)
    else:
        ours, theirs = os.pipe()
    try:
        yield ours, theirs
    finally:
        signal.signal(signal.SIGWINCH, signal.SIG_DFL)
        os.close(ours)


def _relay(source: int, kept: bytearray) -> bool:
    """Passes on what is waiting. False once every writer has gone."""
    try:
        chunk = unsent = os.read(source, 1 << 16)
    except OSError:  # A pty's way to say so.
        return False
    kept += chunk
    del kept[:-KEPT_STDERR_BYTES]
    with contextlib.suppress(OSError):  # A closed stderr is no reason to stop the program.
        while unsent:
            select.select([], [_STDERR], [])  # Another process may have made it non-blocking.
            with contextlib.suppress(BlockingIOError):
                unsent = unsent[os.write(_STDERR, unsent) :]
    return bool(chunk)


def supervise(argv: Sequence[str], env: Mapping[str, str]) -> Ending:
    """Run it to its end. Raises OSError where it cannot be started."""
    signals, kept = _Signals(), bytearray()
    woken, waker = os.pipe()
    os.set_blocking(waker, False)
    signal.set_wakeup_fd(waker)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    with _stderr_channel() as (ours, theirs):
        try:
            child = subprocess.Popen(argv, env=env, stderr=theirs, close_fds=False)
        finally:
            os.close(theirs)
        signals.watch(child)
        sources = [ours, woken]
        reads_left = 64  # After its end: all that the channel can hold, and no more from a daemon.
        while reads_left:
            has_ended = child.poll() is not None
            ready, _, _ = select.select(sources, [], [], 0 if has_ended else None)
            if woken in ready:
                os.read(woken, 4096)
            if ours in ready and not _relay(ours, kept):
                sources.remove(ours)
            if has_ended:
                reads_left = reads_left - 1 if ours in ready else 0
            else:
                signals.forward(child)
        signals.dismiss()
        if ours in sources:  # Something that it left running would die at its next log line.
            subprocess.Popen(
                ["/bin/sh", "-c", "trap '' INT HUP; exec cat"],
                stdin=ours,
                stdout=_STDERR,
                stderr=subprocess.DEVNULL,
            )
    number = -child.returncode if child.returncode < 0 else None
    status = 128 + number if number else child.returncode
    return Ending(
        status, number, kept.decode(errors="replace"), signals.any_came or bool(signals.waiting)
    )
