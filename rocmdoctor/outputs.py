"""Writes a file whole or not at all."""

import contextlib
import os
import shutil
import tempfile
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
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    path.parent.stat()  # Names the folder, not a temporary file, where it is missing.
    # The slow part goes to a file without a name, which even SIGKILL cannot leave behind.
    with tempfile.TemporaryFile(dir=path.parent) as unnamed:
        yield unnamed
        unnamed.seek(0)
        try:
            with partial.open("wb") as stream:
                shutil.copyfileobj(unnamed, stream, 1 << 20)
                stream.flush()
                os.fsync(stream.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
