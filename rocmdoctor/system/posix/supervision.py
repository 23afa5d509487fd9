"""Runs the user's program as a shell would, and keeps a copy of its stderr."""

import contextlib
import os
import select
import signal
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from typing import NoReturn

from rocmdoctor.system.results import ProgramExit

KEPT_STDERR_BYTES = 256 << 10
_FORWARDED_SIGNALS = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2")
_STDERR = 2


def original_environment() -> dict[str, str]:
    """Returns the original environment, without the LC_CTYPE that Python adds in the C locale."""
    env = dict(os.environ)
    with contextlib.suppress(OSError), open("/proc/self/environ", "rb") as file:
        if not any(entry.startswith(b"LC_CTYPE=") for entry in file.read().split(b"\0")):
            env.pop("LC_CTYPE", None)
    return env


def replace_process(argv: Sequence[str], env: Mapping[str, str]) -> NoReturn:
    # Python ignores these signals, and the program would inherit that setting through exec.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execve(argv[0], list(argv), env)


class _SignalForwarder:
    """Forwards a signal to the program if the signal was sent only to this process.

    The program is in the same process group, so it already gets Ctrl-C and any signal that is sent
    to the group. Forwarding those would be wrong, because llama.cpp quits at once on a second
    signal. To tell the two cases apart, a "witness" shell runs in the same group. If the witness
    dies, the signal went to the whole group. The witness also kills the program if this process
    is killed.
    """

    def __init__(self) -> None:
        self.pending: list[int] = []
        self.has_received = False
        self._witness: subprocess.Popen[bytes] | None = None
        for number in (getattr(signal, name) for name in _FORWARDED_SIGNALS):
            # A signal that is already ignored, as under nohup, must stay ignored in the program.
            if signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, lambda number, _: self.pending.append(number))

    def start_witness(self, child: "subprocess.Popen[bytes]") -> None:
        self.stop_witness()
        self._witness = subprocess.Popen(
            ["/bin/sh", "-c", f"ulimit -c 0; read _; kill -s KILL {child.pid}"],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env={},
        )

    def forward(self, child: "subprocess.Popen[bytes]") -> None:
        while self.pending and self._witness:
            number, self.has_received = self.pending.pop(0), True
            try:
                self._witness.wait(0.1)
            except subprocess.TimeoutExpired:
                child.send_signal(number)
            else:
                self.pending.clear()  # timeout(1) signals this process, and then its group.
                self.start_witness(child)

    def stop_witness(self) -> None:
        if self._witness:
            self._witness.kill()
            self._witness.communicate()


@contextlib.contextmanager
def _stderr_channel() -> Iterator[tuple[int, int]]:
    """Yields the reading end and the writing end. The caller must close the writing end.

    If stderr is a terminal, the channel is a pseudo-terminal, so the program still sees a terminal.
    """
    if os.isatty(_STDERR):
        import termios

        read_end, write_end = os.openpty()
        modes = termios.tcgetattr(write_end)
        modes[1] &= ~termios.OPOST  # The real terminal already translates newlines.
        termios.tcsetattr(write_end, termios.TCSANOW, modes)

        def copy_size(*_: object) -> None:
            with contextlib.suppress(termios.error):
                termios.tcsetwinsize(read_end, termios.tcgetwinsize(_STDERR))

        copy_size()
        signal.signal(signal.SIGWINCH, copy_size)
    else:
        read_end, write_end = os.pipe()
    try:
        yield read_end, write_end
    finally:
        signal.signal(signal.SIGWINCH, signal.SIG_DFL)
        os.close(read_end)


def _copy_to_stderr(source: int, kept: bytearray) -> bool:
    """Copies the available output to stderr. Returns False when all writers have closed."""
    try:
        chunk = unsent = os.read(source, 1 << 16)
    except OSError:  # A pseudo-terminal raises an error instead of reporting the end of file.
        return False
    kept += chunk
    del kept[:-KEPT_STDERR_BYTES]
    with contextlib.suppress(OSError):  # The program must continue even if stderr is closed.
        while unsent:
            select.select([], [_STDERR], [])  # Another process may have made stderr non-blocking.
            with contextlib.suppress(BlockingIOError):
                unsent = unsent[os.write(_STDERR, unsent) :]
    return bool(chunk)


def supervise(argv: Sequence[str], env: Mapping[str, str]) -> ProgramExit:
    """Runs the program and waits for it. Raises OSError if it cannot be started."""
    signals, kept = _SignalForwarder(), bytearray()
    wakeup_read, wakeup_write = os.pipe()
    os.set_blocking(wakeup_write, False)
    signal.set_wakeup_fd(wakeup_write)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    with _stderr_channel() as (read_end, write_end):
        try:
            child = subprocess.Popen(argv, env=env, stderr=write_end, close_fds=False)
        finally:
            os.close(write_end)
        signals.start_witness(child)
        sources = [read_end, wakeup_read]
        # After the program ends, read only as much as the channel can hold. A daemon that the
        # program started could otherwise keep this loop running.
        reads_left = 64
        while reads_left:
            has_ended = child.poll() is not None
            ready, _, _ = select.select(sources, [], [], 0 if has_ended else None)
            if wakeup_read in ready:
                os.read(wakeup_read, 4096)
            if read_end in ready and not _copy_to_stderr(read_end, kept):
                sources.remove(read_end)
            if has_ended:
                reads_left = reads_left - 1 if read_end in ready else 0
            else:
                signals.forward(child)
        signals.stop_witness()
        if read_end in sources:
            # A child of the program is still running. Without a reader, it would die the next
            # time that it writes to stderr.
            subprocess.Popen(
                ["/bin/sh", "-c", "trap '' INT HUP; exec cat"],
                stdin=read_end,
                stdout=_STDERR,
                stderr=subprocess.DEVNULL,
            )
    number = -child.returncode if child.returncode < 0 else None
    status = 128 + number if number else child.returncode
    return ProgramExit(
        status, number, kept.decode(errors="replace"), signals.has_received or bool(signals.pending)
    )
