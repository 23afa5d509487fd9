"""Writes an output that the user named, without losing anything that was there before."""

import contextlib
import os
import re
import stat
from collections.abc import Callable, Container, Iterator
from pathlib import Path
from typing import IO

from rocmdoctor.errors import InputError

_MOST_LINKS = 40  # The kernel follows no more than this.


def is_stream(path: Path) -> bool:
    """Whether the path is a device, a pipe, or a file that is already open, as /dev/stdout is."""
    return _descriptor_link(path) is not None or (path.exists() and not path.is_file())


def is_standard_output(path: Path) -> bool:
    with contextlib.suppress(OSError):
        return os.path.samestat(path.stat(), os.fstat(1))
    return False


def refuse_foreign_file(path: Path, kind: str, is_own: Callable[[Path], bool]) -> None:
    """An output may replace only an empty file, or an earlier output of the same kind."""
    try:
        size = path.stat().st_size
    except FileNotFoundError:
        return
    if size and not is_stream(path) and not is_own(path):
        raise InputError(
            f"{path} already exists and is not {kind} that rocmdoctor wrote, so it was not "
            "replaced.",
            fix="Choose another name, or remove that file yourself.",
        )


@contextlib.contextmanager
def writing(path: Path, inputs: Container[str] = ()) -> Iterator[IO[bytes]]:
    """A stream is written to directly. A file is replaced only once the block has succeeded.

    An OSError is made to name `path`, unless it is about one of `inputs`, which the block reads.
    """
    try:
        with _open_stream(path) if is_stream(path) else _replacing(path.resolve()) as stream:
            yield stream
    except OSError as error:
        if error.filename not in inputs:  # It would name a temporary file, or none.
            error.filename = os.fspath(path)
        raise


def _descriptor_link(path: Path) -> re.Match[str] | None:
    """The entry of /proc/PID/fd that the path leads through, with the PID and the number."""
    for _ in range(_MOST_LINKS):
        path = Path(os.path.realpath(path.parent), path.name)
        if found := re.fullmatch(r"/proc/([0-9]+)(?:/task/[0-9]+)?/fd/([0-9]+)", str(path)):
            return found
        if not path.is_symlink():
            break
        path = path.parent / path.readlink()
    return None


def _open_stream(path: Path) -> IO[bytes]:
    link = _descriptor_link(path)
    if link and path.exists() and link[1] == os.readlink("/proc/self"):
        # Opening it again would lose the position in a log, and is not possible for a socket.
        return open(int(link[2]), "wb", closefd=False)
    return path.open("ab" if link else "wb")


@contextlib.contextmanager
def _replacing(path: Path) -> Iterator[IO[bytes]]:
    partial = path.with_name(f".{path.name[:64]}.{os.urandom(4).hex()}.partial")
    folder = os.open(path.parent, os.O_PATH | os.O_DIRECTORY)
    try:
        unnamed = _unnamed_file(folder)
        with open(partial if unnamed is None else unnamed, "w+b") as stream:
            if path.exists():
                _copy_permissions(path.stat(), stream.fileno())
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


def _copy_permissions(old: os.stat_result, descriptor: int) -> None:
    # Only root can give a file away, but any user can keep a group that they are in.
    for owner in (-1, old.st_uid):
        with contextlib.suppress(OSError):
            os.fchown(descriptor, owner, old.st_gid)
    if os.fstat(descriptor).st_mode != old.st_mode:
        os.fchmod(descriptor, stat.S_IMODE(old.st_mode))


def _unnamed_file(folder: int) -> int | None:
    """A file that even SIGKILL cannot leave behind. Some file systems, such as NFS, have none."""
    try:
        return os.open(".", os.O_TMPFILE | os.O_RDWR, 0o666, dir_fd=folder)
    except OSError:
        return None
