"""Starts a command with a controlling terminal. Its output goes to that terminal or to pipes."""

import contextlib
import fcntl
import os
import pty
import re
import select
import signal
import subprocess
import sys
import termios

RUN = [sys.executable, "-m", "rocmdoctor", "run", "--"]
STREAMS = ("terminal", "separate pipes", "merged pipes")
PATIENCE_SECONDS = 120


def without_status_lines(output):
    return re.sub(rb"(?m)^rocmdoctor: .*: changes nothing\n", b"", output)


class Job:
    """`prepare` runs in the new process just before the command. `stderr` replaces that stream."""

    def __init__(self, argv, streams, *, prepare=None, stderr=None, **options):
        self.keyboard, terminal = pty.openpty()
        modes = termios.tcgetattr(terminal)
        modes[1] &= ~termios.OPOST
        modes[3] = modes[3] & ~termios.ECHO | termios.NOFLSH
        termios.tcsetattr(terminal, termios.TCSANOW, modes)
        termios.tcsetwinsize(terminal, (24, 80))

        def take_terminal():
            fcntl.ioctl(terminal, termios.TIOCSCTTY, 0)
            for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
                signal.signal(number, signal.SIG_DFL)
            if prepare:
                prepare()

        out, error = {
            "terminal": (terminal, terminal),
            "separate pipes": (subprocess.PIPE, subprocess.PIPE),
            "merged pipes": (subprocess.PIPE, subprocess.STDOUT),
        }[streams]
        self.process = subprocess.Popen(
            argv,
            **{"stdin": terminal, "env": {"PATH": os.defpath, "TERM": "dumb"}, **options},
            stdout=out,
            stderr=error if stderr is None else stderr,
            start_new_session=True,
            preexec_fn=take_terminal,
        )
        os.close(terminal)
        self.pid = self.process.pid
        self._out = self.process.stdout.fileno() if self.process.stdout else self.keyboard
        self._error = self.process.stderr and self.process.stderr.fileno()
        self._read = {stream: b"" for stream in (self._out, self._error) if stream}
        self._open = set(self._read)

    @property
    def stdout(self):
        """This includes stderr if both go to the same place."""
        return without_status_lines(self._read[self._out])

    @property
    def stderr(self):
        return without_status_lines(self._read.get(self._error, b""))

    def type(self, keys):
        os.write(self.keyboard, keys)

    def expect(self, text):
        while text not in self.stdout:
            assert self._out in self._open, (self.stdout, self.stderr)
            self._read_more()

    def expect_end_of_stdout(self):
        while self._out in self._open:
            self._read_more()

    def wait(self):
        return self.process.wait(PATIENCE_SECONDS)

    def finish(self):
        """Reads both streams to their end, and returns the status."""
        while self._open:
            self._read_more()
        return self.wait()

    def close(self):
        if self.process.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGKILL)
        os.close(self.keyboard)
        self.process.__exit__(None, None, None)

    def _read_more(self):
        ready, _, _ = select.select(self._open, [], [], PATIENCE_SECONDS)
        assert ready, (self.stdout, self.stderr)
        for stream in ready:
            try:
                chunk = os.read(stream, 1 << 16)
            except OSError:  # A terminal reports its end as an error.
                chunk = b""
            self._read[stream] += chunk
            if not chunk:
                self._open.remove(stream)
