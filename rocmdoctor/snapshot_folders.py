"""Reads snapshots from the files and folders that --from names. No file is passed over silently."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from rocmdoctor.errors import InputError
from rocmdoctor.finding import Finding
from rocmdoctor.snapshot import Snapshot, read_snapshot

_HEAD_BYTES = 256
# A snapshot has the first of these near its start, or the second if its keys have been sorted.
_FIRST_KEYS = (b'"rocmdoctor":', b'"installed":')


def read_snapshots(paths: Iterable[Path]) -> tuple[list[Snapshot], list[Finding]]:
    """The snapshots, and a warning for each other file. Raises if a snapshot cannot be used."""
    snapshots, unread = read_usable_snapshots(paths)
    _raise_first_error(unread.values())
    return snapshots, list(unread.values())


def read_usable_snapshots(paths: Iterable[Path]) -> tuple[list[Snapshot], dict[str, Finding]]:
    """At least one snapshot, and for each file that was not read, a finding that says why."""
    files: list[Path] = []
    unread: dict[str, Finding] = {}
    for path in paths:
        inside = sorted(_snapshots_below(path, unread)) if path.is_dir() else [path]
        if not inside:
            _raise_first_error(unread.values())
            raise InputError(f"{path} holds no snapshot.")
        files += inside
    snapshots = []
    for file in dict.fromkeys(files):
        try:
            snapshots.append(read_snapshot(file))
        except InputError as error:
            unread[str(file)] = error.finding
        except OSError as error:
            unread[str(file)] = _unreadable(file, error)
    if not snapshots:
        _raise_first_error(unread.values())
    return snapshots, unread


def _snapshots_below(top: Path, unread: dict[str, Finding]) -> Iterator[Path]:
    def report(error: OSError) -> None:
        unread[str(error.filename)] = _unreadable(error.filename, error)

    seen: set[str] = set()
    for folder, folders, names in os.walk(top, onerror=report, followlinks=True):
        if (real := os.path.realpath(folder)) in seen:  # A link may lead in a circle.
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if name != ".git")
        for file in (Path(folder, name) for name in sorted(names)):
            try:
                if _is_meant_as_snapshot(file):
                    yield file
                else:
                    message = f"{file} is not a snapshot, so it was left out."
                    unread[str(file)] = Finding("not-checked", "warning", message)
            except OSError as error:
                report(error)


def _is_meant_as_snapshot(file: Path) -> bool:
    """Its name or its first bytes say so. In UTF-16, a zero byte stands beside each letter."""
    if file.exists() and not file.is_file():
        return False
    with file.open("rb") as stream:
        head = stream.read(_HEAD_BYTES).replace(b"\0", b"")
    return ".json" in file.name.lower() or any(key in head for key in _FIRST_KEYS)


def _unreadable(path: Path | str, error: OSError) -> Finding:
    return InputError(f"{path}: {error.strerror}").finding


def _raise_first_error(findings: Iterable[Finding]) -> None:
    for finding in findings:
        if finding.severity == "error":
            raise InputError(finding.message, fix=finding.fix)
