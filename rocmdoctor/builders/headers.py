"""Detects that a header which a build used has changed.

Make and Ninja compare file dates. But a package manager installs a header with its original date,
so a new header can look old. This module therefore compares the contents.
"""

import contextlib
import json
import os
import re
import struct
from collections.abc import Iterable, Iterator
from pathlib import Path

from rocmdoctor.store.folders import digest, file_digest
from rocmdoctor.system.small_files import names_in

_DIGESTS = "headers.json"
_HEADER_ENDINGS = (".h", ".hpp", ".cuh")
_NINJA_HEADER_BYTES = 16
_NINJA_DEPENDENCY_FLAG = 1 << 31


def headers_changed(folder: Path, headers: Iterable[Path] = ()) -> bool:
    """Whether a header has changed since the last build in this folder.

    A build that was killed did not record the contents of its headers. Pass those as `headers`, and
    they are checked by the time of their last change.
    """
    try:
        digests = json.loads((folder / _DIGESTS).read_bytes())
        started = (folder / _DIGESTS).stat().st_mtime_ns
        return any(_digest(Path(name)) != digests[name] for name in digests) or any(
            _changed_since(path, started) for path in headers if str(path) not in digests
        )
    except (OSError, ValueError, TypeError):
        return True


def remember_headers(folder: Path, headers: Iterable[Path], started: int | None = None) -> int:
    """Records the contents of the headers, and returns the current time.

    Call it before the compiler runs. Call it again afterwards, with that time as `started`.
    """
    digests = {}
    for path in set(headers):
        with contextlib.suppress(OSError):
            # If a header changed during the build, the compiler may have read either version.
            digests[str(path)] = "" if started and _changed_since(path, started) else _digest(path)
    (folder / _DIGESTS).write_text(json.dumps(digests))
    return (folder / _DIGESTS).stat().st_mtime_ns


def _digest(path: Path) -> str:
    return include_folder_digest(path) if path.is_dir() else file_digest(path)


def include_folder_digest(folder: str | Path) -> str:
    """Returns a digest of the folder's real path and of the names of its headers.

    It changes if a link points to another folder, or if a new header may hide another header.
    """
    headers = [name for name in names_in(folder) if name.endswith(_HEADER_ENDINGS)]
    return digest(os.path.realpath(folder), headers)


def _changed_since(path: Path, time_ns: int) -> bool:
    # Programs can set the mtime of a file to an earlier time, but not the ctime.
    return path.is_file() and path.stat().st_ctime_ns > time_ns


def headers_used(build: Path, excluded: Path) -> set[Path]:
    """Returns the headers and include folders that `build` used, except those in `excluded`."""
    names = {name for file in build.rglob("*.d") for name in _names_in_rule(file)}
    names.update(_names_in_ninja_log(build / ".ninja_deps"))
    names.update(_include_folders(build / "compile_commands.json"))
    paths = (build / name for name in names)
    excluded = excluded.resolve()
    return {path for path in paths if path.exists() and not path.resolve().is_relative_to(excluded)}


def _include_folders(compile_commands: Path) -> Iterator[str]:
    with contextlib.suppress(OSError, ValueError):
        for entry in json.loads(compile_commands.read_bytes()):
            for folder in re.findall(r' (?:-I|-isystem[ =])("[^"]+"|\S+)', entry["command"]):
                yield folder.strip('"')


def _names_in_rule(file: Path) -> Iterator[str]:
    """Yields the prerequisites of a Make rule. Compilers list the headers in this format."""
    if file.is_file():
        rule = os.fsdecode(file.read_bytes()).replace("\\\n", " ").partition(": ")[2]
        for word in re.findall(r"(?:\\[ #]|\S)+", rule):
            yield re.sub(r"\\([ #])", r"\1", word).replace("$$", "$")


def _names_in_ninja_log(file: Path) -> Iterator[str]:
    """Yields the paths in .ninja_deps, the file in which Ninja collects the compilers' rules.

    Each record in that file is either a path or a list of dependencies.
    """
    data, offset = file.read_bytes() if file.exists() else b"", _NINJA_HEADER_BYTES
    while offset + 4 <= len(data):
        (word,) = struct.unpack_from("<I", data, offset)
        end = offset + 4 + (word & ~_NINJA_DEPENDENCY_FLAG)
        if not word & _NINJA_DEPENDENCY_FLAG:
            # The last 4 bytes of the record are a checksum.
            yield os.fsdecode(data[offset + 4 : end - 4].rstrip(b"\0"))
        offset = end
