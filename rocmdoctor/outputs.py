"""Writes a file whole or not at all."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import IO


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A file to write, which takes the place of `path` only once the block has succeeded."""
    if path.exists() and not path.is_file():  # /dev/stdout or a pipe must not be replaced.
        with path.open("wb") as stream:
            yield stream
        return
    path = path.resolve()
    partial = path.with_name(f".{path.name}.{os.urandom(4).hex()}.partial")
    folder = os.open(path.parent, os.O_PATH | os.O_DIRECTORY)
    try:
        unnamed = _unnamed_file(folder)
        with open(partial if unnamed is None else unnamed, "w+b") as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
            if unnamed is not None:
                os.link(f"/proc/self/fd/{unnamed}", partial.name, dst_dir_fd=folder)
        partial.replace(path)
    finally:
        os.close(folder)
        with contextlib.suppress(OSError):
            partial.unlink()


def _unnamed_file(folder: int) -> int | None:
    """One that even SIGKILL cannot leave behind. NFS, for one, has no such files."""
    try:
        return os.open(".", os.O_TMPFILE | os.O_RDWR, 0o666, dir_fd=folder)
    except OSError:
        return None
