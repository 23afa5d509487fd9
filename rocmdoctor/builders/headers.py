"""Notices when a header that a build used has changed.

Make and Ninja compare dates, but a package installs a header with the date on which it was made.
So this compares contents.
"""

import contextlib
import json
import os
import re
import struct
from collections.abc import Iterable, Iterator
from pathlib import Path

from rocmdoctor.builders.folders import digest, file_digest
from rocmdoctor.probes.files import names_in

_DIGESTS = "headers.json"
_HEADER_ENDINGS = (".h", ".hpp", ".cuh")
_NINJA_HEADER_BYTES = 16
_NINJA_DEPENDENCY_FLAG = 1 << 31


def headers_changed(folder: Path, headers: Iterable[Path] = ()) -> bool:
    """Whether a header differs from what the folder's last build saw.

    `headers` adds those that a killed build used. It had no time to remember their contents.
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
    """Returns the time to pass as `started` once the compiler has run."""
    digests = {}
    for path in set(headers):
        with contextlib.suppress(OSError):
            # If it changed during the build, the compiler may have seen either version.
            digests[str(path)] = "" if started and _changed_since(path, started) else _digest(path)
    (folder / _DIGESTS).write_text(json.dumps(digests))
    return (folder / _DIGESTS).stat().st_mtime_ns


def _digest(path: Path) -> str:
    return include_folder_digest(path) if path.is_dir() else file_digest(path)


def include_folder_digest(folder: str | Path) -> str:
    """Changes if a link to the folder is turned elsewhere, or a new header hides another one."""
    headers = [name for name in names_in(folder) if name.endswith(_HEADER_ENDINGS)]
    return digest(os.path.realpath(folder), headers)


def _changed_since(path: Path, time_ns: int) -> bool:
    return path.is_file() and path.stat().st_ctime_ns > time_ns  # No program can set this back.


def headers_used(build: Path, copied: Path) -> set[Path]:
    """The headers and include folders of the objects in `build`, but for those inside `copied`."""
    names = {name for file in build.rglob("*.d") for name in _names_in_rule(file)}
    names.update(_names_in_ninja_log(build / ".ninja_deps"))
    names.update(_include_folders(build / "compile_commands.json"))
    paths = (build / name for name in names)
    copied = copied.resolve()
    return {path for path in paths if path.exists() and not path.resolve().is_relative_to(copied)}


def _include_folders(compile_commands: Path) -> Iterator[str]:
    with contextlib.suppress(OSError, ValueError):
        for entry in json.loads(compile_commands.read_bytes()):
            for folder in re.findall(r' (?:-I|-isystem[ =])("[^"]+"|\S+)', entry["command"]):
                yield folder.strip('"')


def _names_in_rule(file: Path) -> Iterator[str]:
    """The prerequisites in a rule for Make, which is how compilers list them."""
    if file.is_file():
        rule = os.fsdecode(file.read_bytes()).replace("\\\n", " ").partition(": ")[2]
        for word in re.findall(r"(?:\\[ #]|\S)+", rule):
            yield re.sub(r"\\([ #])", r"\1", word).replace("$$", "$")


def _names_in_ninja_log(file: Path) -> Iterator[str]:
    """Ninja moves the rules into one file. A record there is a path, or a list of dependencies."""
    data, at = file.read_bytes() if file.exists() else b"", _NINJA_HEADER_BYTES
    while at + 4 <= len(data):
        (word,) = struct.unpack_from("<I", data, at)
        end = at + 4 + (word & ~_NINJA_DEPENDENCY_FLAG)
        if not word & _NINJA_DEPENDENCY_FLAG:
            yield os.fsdecode(data[at + 4 : end - 4].rstrip(b"\0"))  # A checksum ends it.
        at = end
