"""Adds finished builds to the store, and describes them."""

import contextlib
import itertools
import json
import os
import shutil
import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from rocmdoctor import outputs
from rocmdoctor.binaries.provenance import RECORD
from rocmdoctor.builders.folders import digest, file_digest, files_below, locked, size_of
from rocmdoctor.builders.inventory import is_users_model
from rocmdoctor.builders.store import builds_folder, stored_builds


@dataclass(frozen=True)
class Record:
    """A build's build.json. The first release did not write the fields after `version`."""

    backend: str
    targets: tuple[str, ...]
    source: str  # The tree's path, or pip's requirement.
    compiler: str
    defines: dict[str, str]
    artifact: str  # Inside the build's folder: bin, or the wheel's name.
    version: Literal[1] = 1
    is_native: bool | None = None  # Whether it is tuned for the CPU that built it.
    wrong_results_on: tuple[str, ...] = ()  # The chips on which the smoke test gave wrong numbers.
    files: dict[str, str] = field(default_factory=dict)  # The fingerprint of each file written.


@dataclass(frozen=True)
class StoredBuild:
    id: str
    path: Path
    finished: datetime
    size_bytes: int
    record: Record | None  # None where it is damaged, or of a later rocmdoctor.


@contextlib.contextmanager
def holding_store() -> Iterator[Path]:
    """Locks the store, and gives a folder in which a build is put together."""
    staging = builds_folder() / ".staging"
    with locked(staging, "XDG_DATA_HOME"):
        try:
            yield Path(tempfile.mkdtemp(dir=staging))
        finally:
            shutil.rmtree(staging, ignore_errors=True)


def check_store() -> None:
    """Fails now if a finished build could not be stored."""
    with holding_store():
        pass


def publish(
    artifact: Path, record: Record, companions: Iterable[Path], passed_on: Iterable[str] = ()
) -> Path:
    """Move a bin folder or a wheel into the store as the newest build; returns its new path.

    `companions`, such as the log, are copied beside it. `passed_on` are the chips on which the
    smoke test gave right numbers this time.
    """
    contents = _fingerprints(
        artifact.parent, itertools.filterfalse(is_users_model, files_below(artifact))
    )
    with holding_store() as staging:
        folder = next(f for f in _folders_for(record, contents) if _can_hold(f, contents))
        if earlier := read_record(folder / RECORD):
            # The files stay as they are. What an earlier smoke test found stays until one passes.
            wrong = {*earlier.wrong_results_on} - {*passed_on} | {*record.wrong_results_on}
            record = replace(record, wrong_results_on=tuple(sorted(wrong)), files=earlier.files)
            _write_record(folder, record)
        else:
            (staged := staging / "build").mkdir()
            _move(artifact, staged / record.artifact)
            for companion in filter(Path.is_file, companions):
                shutil.copy(companion, staged / companion.name)
            copies = [path for path in staged.iterdir() if path.name != record.artifact]
            _write_record(staged, replace(record, files=contents | _fingerprints(staged, copies)))
            staged.rename(folder)
    return folder / record.artifact


def _folders_for(record: Record, contents: Mapping[str, str]) -> Iterator[Path]:
    """A build is named by its contents. It gets a further name if its folder has been changed."""
    kind = record.backend if record.artifact == "bin" else f"{record.backend}-wheel"
    for attempt in itertools.count():
        name = digest(replace(record, wrong_results_on=()), contents, attempt)[:8]
        yield builds_folder() / f"{kind}-{name}"


def _can_hold(folder: Path, contents: Mapping[str, str]) -> bool:
    """Whether the name is free, or is this very build's. Files that the user added do no harm."""
    if not os.path.lexists(folder):
        return True
    is_whole = all(fingerprint(folder / name) == value for name, value in contents.items())
    return is_whole and read_record(folder / RECORD) is not None


def _write_record(folder: Path, record: Record) -> None:
    with outputs.writing(folder / RECORD) as stream:
        stream.write(json.dumps(asdict(record), indent=2).encode())
    os.utime(folder / RECORD, ns=(time.time_ns(),) * 2)  # The kernel's own clock is coarser.


def _move(source: Path, target: Path) -> None:
    """File by file, since shutil would hide a full disk in a list of errors."""
    if source.is_dir() and not source.is_symlink():
        target.mkdir()
        for path in list(source.iterdir()):
            _move(path, target / path.name)
    elif not is_users_model(source):
        shutil.move(source, target)


def fingerprint(path: Path) -> str | None:
    """A file's SHA-256, or where a link points. None if it cannot be read."""
    with contextlib.suppress(OSError):
        if path.is_symlink():
            return f"link to {path.readlink()}"
        if path.is_file():
            return file_digest(path)
    return None


def _fingerprints(folder: Path, files: Iterable[Path]) -> dict[str, str]:
    return {str(path.relative_to(folder)): fingerprint(path) or "" for path in files}


def read_record(path: Path) -> Record | None:
    from pydantic import TypeAdapter

    try:
        return TypeAdapter(Record).validate_python(json.loads(path.read_bytes()))
    except (OSError, ValueError, RecursionError):
        return None


def list_builds() -> list[StoredBuild]:
    builds = []
    for folder in stored_builds():
        with contextlib.suppress(FileNotFoundError):  # Removed meanwhile.
            finished = datetime.fromtimestamp((folder / RECORD).stat().st_mtime, UTC)
            record = read_record(folder / RECORD)
            builds.append(StoredBuild(folder.name, folder, finished, size_of(folder), record))
    return builds
