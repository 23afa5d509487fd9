"""Adds finished builds to the store, describes them, and removes them."""

import contextlib
import json
import os
import shutil
import time
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from rocmdoctor.builders.folders import cache_folder, digest, emptied, file_digest, locked
from rocmdoctor.builders.store import RECORD, builds_folder, named_build, stored_builds
from rocmdoctor.errors import InputError
from rocmdoctor.finding import command


@dataclass(frozen=True)
class Record:
    """A build's build.json."""

    backend: str
    targets: tuple[str, ...]
    source: str  # The tree's path, or pip's requirement.
    compiler: str
    defines: dict[str, str]
    artifact: str  # Inside the build's folder: bin, or the wheel's name.
    version: Literal[1] = 1


@dataclass(frozen=True)
class StoredBuild:
    id: str
    path: Path
    finished: datetime
    size_bytes: int
    record: Record | None  # None where it is damaged, or of a later rocmdoctor.


@contextlib.contextmanager
def _staging() -> Iterator[Path]:
    """An empty folder from which a build enters the store by one rename. Holds the store."""
    folder = builds_folder() / ".partial"
    with locked(folder, "XDG_DATA_HOME"):
        try:
            yield emptied(folder)
        finally:
            shutil.rmtree(folder, ignore_errors=True)


def check_store() -> None:
    """Fails now if a finished build could not be stored."""
    with _staging():
        pass


def publish(artifact: Path, record: Record, papers: Iterable[Path]) -> Path:
    """Move a bin folder or a wheel into the store as the newest build; returns its new path.

    `papers`, such as the log, are copied beside it.
    """
    contents = _contents(artifact)
    name = digest(record, contents)[:8]
    # Named by its content, so no build is ever replaced by a different one.
    folder = builds_folder() / f"{record.backend}{'-wheel' * artifact.is_file()}-{name}"
    with _staging() as staging:
        if not (folder / RECORD).exists() or _contents(folder / record.artifact) != contents:
            _move(artifact, staging / record.artifact)
            for paper in filter(Path.is_file, papers):
                shutil.copyfile(paper, staging / paper.name)
            (staging / RECORD).write_text(json.dumps(asdict(record), indent=2))
            shutil.rmtree(folder, ignore_errors=True)  # Only a damaged copy of this very build.
            staging.rename(folder)
        os.utime(folder / RECORD, ns=(time.time_ns(),) * 2)
    return folder / record.artifact


def _move(source: Path, target: Path) -> None:
    """File by file, since shutil would hide a full disk in a list of errors."""
    if source.is_dir() and not source.is_symlink():
        target.mkdir()
        for path in list(source.iterdir()):
            _move(path, target / path.name)
    else:
        shutil.move(source, target)


def _contents(artifact: Path) -> list[tuple[str, str]]:
    files = sorted(path for path in [artifact, *artifact.rglob("*")] if path.is_file())
    return [(path.name, file_digest(path)) for path in files]


def read_record(path: Path) -> Record | None:
    from pydantic import TypeAdapter

    try:
        return TypeAdapter(Record).validate_python(json.loads(path.read_bytes()))
    except (ValueError, RecursionError):
        return None


def list_builds() -> list[StoredBuild]:
    builds = []
    for folder in stored_builds():
        with contextlib.suppress(FileNotFoundError):  # Removed meanwhile.
            finished = datetime.fromtimestamp((folder / RECORD).stat().st_mtime, UTC)
            record = read_record(folder / RECORD)
            builds.append(StoredBuild(folder.name, folder, finished, _size(folder), record))
    return builds


def remove_builds(names: list[str]) -> list[str]:
    """By id, or all of them for 'all'. Nothing is removed unless every name is known."""
    known = {folder.name: folder for folder in stored_builds()}
    for name in names:
        if name != "all" and name not in known:
            newest = named_build(name)
            fix = f"rocmdoctor builds --remove {newest.name}" if newest else "rocmdoctor builds"
            raise InputError(f"No build has the id {name}.", fix=command(fix))
    chosen = list(known) if "all" in names else list(dict.fromkeys(names))
    for name in chosen:
        with _staging() as staging, contextlib.suppress(FileNotFoundError):
            known[name].rename(staging / name)
    return chosen


def _work_folders() -> list[Path]:
    return [path for kind in ("work", "kernels") for path in cache_folder().glob(f"{kind}/[!.]*")]


def work_bytes() -> int:
    return sum(map(_size, _work_folders()))


def clean_work() -> None:
    """Remove objects, copied sources and kernel libraries, except those of a running build."""

    def leave() -> None:
        raise BlockingIOError

    for folder in _work_folders():
        with contextlib.suppress(BlockingIOError), locked(folder, "XDG_CACHE_HOME", leave):
            shutil.rmtree(folder)


def _size(path: Path) -> int:
    files = [Path(folder, name) for folder, _, names in os.walk(path) for name in names]
    total = 0
    for file in [path] if path.is_file() else files:
        with contextlib.suppress(FileNotFoundError):
            total += file.lstat().st_size
    return total
