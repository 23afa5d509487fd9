"""The folders that builds are made in, each used by one process at a time."""

import contextlib
import errno
import hashlib
import os
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

import platformdirs

from rocmdoctor.errors import DoctorError, from_os_error

_FULL = (errno.ENOSPC, errno.EDQUOT)


def cache_folder() -> Path:
    return platformdirs.user_cache_path("rocmdoctor")


def digest(*parts: object) -> str:
    """A short name that changes with any of the parts."""
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:12]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def files_below(path: Path) -> list[Path]:
    """The files and links in a folder and its subfolders. For a file, that file."""
    if path.is_file():
        return [path]
    found = []
    for folder, folders, names in os.walk(path):
        links = [name for name in folders if os.path.islink(os.path.join(folder, name))]
        found += [Path(folder, name) for name in (*names, *links)]
    return sorted(found)


def size_of(path: Path) -> int:
    total = 0
    for file in [path] if path.is_symlink() else files_below(path):
        with contextlib.suppress(OSError):
            total += file.lstat().st_size
    return total


def emptied(folder: Path) -> Path:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    return folder


@contextlib.contextmanager
def locked(
    folder: Path, variable: str, on_wait: Callable[[], None] = lambda: None
) -> Iterator[None]:
    """Make the folder and hold it. `variable` is the one with which a user can move it."""
    from filelock import FileLock, Timeout

    # Beside the folder, so that the lock outlives the folder's removal.
    lock = FileLock(folder.with_name(f".{folder.name}.lock"))
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        held = lock.acquire(blocking=False)
    except Timeout:
        on_wait()
        held = lock.acquire()
    except OSError as error:
        if error.errno in _FULL:
            raise _full(error, folder) from error
        raise DoctorError(
            f"Cannot write to {folder.parent}: {error.strerror}.",
            fix=f"Set {variable} to a folder that you can write to.",
        ) from error
    with held:
        try:
            folder.mkdir(exist_ok=True)
            yield
        except OSError as error:
            if error.errno in _FULL:
                raise _full(error, folder) from error
            raise


def _full(error: OSError, folder: Path) -> DoctorError:
    """A failed write names no file, or the one being copied."""
    return from_os_error(OSError(error.errno, error.strerror, str(folder.parent)))
