"""Runs every outside command: with a time limit, in bounded memory, leaving no child behind."""

import contextlib
import os
import selectors
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import IO, Any

from rocmdoctor.errors import DoctorError
from rocmdoctor.text import shell_line

Argv = Sequence[str | os.PathLike[str]]

KEPT_OUTPUT_BYTES = 8 << 20
_POLL_SECONDS = 0.1
_DEATH_SECONDS = 2


@dataclass(frozen=True)
class Completed:
    """`status` is None after a time-out, and -N after signal N. Output is its last 8 MiB."""

    command: str
    status: int | None
    stdout: str
    stderr: str

    @property
    def ok(self) -> bool:
        return self.status == 0

    @property
    def timed_out(self) -> bool:
        return self.status is None

    @property
    def output(self) -> str:
        return self.stdout + self.stderr


@contextlib.contextmanager
def started(argv: Argv, *, grace: int = 0, **options: Any) -> Iterator["subprocess.Popen[bytes]"]:
    """Popen, but the command and its descendants end with the block, or with this process.

    `grace` is the seconds that a build tool gets to end jobs in process groups of their own.
    """
    warn = f"kill -s TERM 0; sleep {grace};" if grace else ""
    # The guard waits on a pipe that only this process holds, so it fires even after SIGKILL.
    with subprocess.Popen(
        ["/bin/sh", "-c", f"trap '' TERM; read _; {warn} kill -s KILL 0"],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env={"PATH": os.environ.get("PATH", "") + os.pathsep + os.defpath},
        process_group=0,
    ) as guard:
        try:
            child = subprocess.Popen(
                argv, **{"stdin": subprocess.DEVNULL, **options}, process_group=guard.pid
            )
        except OSError as error:
            raise DoctorError(f"Could not start {os.fspath(argv[0])}: {error.strerror}.") from error
        try:
            yield child
        finally:
            guard.communicate()
            child.kill()  # It may have left the group.
            for pipe in filter(None, (child.stdout, child.stderr)):
                pipe.close()
            # A process stuck in a GPU driver cannot be killed; do not hang with it.
            with contextlib.suppress(subprocess.TimeoutExpired):
                child.wait(_DEATH_SECONDS)


def run_tool(
    argv: Argv,
    *,
    timeout: float | None,
    env: Mapping[str, str] | None = None,
    cwd: str | os.PathLike[str] | None = None,
    on_output: Callable[[bytes], None] | None = None,
    grace: int = 0,
) -> Completed:
    """Run a command to its end. With `on_output`, stderr joins stdout and is passed on live."""
    deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
    stderr = subprocess.STDOUT if on_output else subprocess.PIPE
    with started(
        argv, grace=grace, env=env, cwd=cwd, stdout=subprocess.PIPE, stderr=stderr
    ) as child:
        kept = {pipe: bytearray() for pipe in (child.stdout, child.stderr) if pipe}
        for pipe, chunk in _chunks(child, list(kept), deadline):
            kept[pipe] += chunk
            del kept[pipe][:-KEPT_OUTPUT_BYTES]
            if on_output:
                on_output(chunk)
        with contextlib.suppress(subprocess.TimeoutExpired):
            child.wait(None if timeout is None else max(deadline - time.monotonic(), 0))
        status = child.returncode
    out, err, *_ = [*(data.decode(errors="replace") for data in kept.values()), ""]
    return Completed(shell_line(argv), status, out, err)


def _chunks(
    child: "subprocess.Popen[bytes]", pipes: list[IO[bytes]], deadline: float
) -> Iterator[tuple[IO[bytes], bytes]]:
    with selectors.DefaultSelector() as selector:
        for pipe in pipes:
            selector.register(pipe, selectors.EVENT_READ, pipe)
        while selector.get_map() and time.monotonic() < deadline:
            exited = child.poll() is not None
            ready = selector.select(_POLL_SECONDS)
            if exited and not ready:
                return  # Something that the command left running still holds the pipes.
            for key, _ in ready:
                if chunk := os.read(key.fd, 1 << 16):
                    yield key.data, chunk
                else:
                    selector.unregister(key.fileobj)
