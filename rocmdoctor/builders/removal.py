"""Removes stored builds and work files. It deletes only what rocmdoctor wrote."""

import contextlib
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from rocmdoctor.binaries import elf
from rocmdoctor.binaries.provenance import RECORD
from rocmdoctor.builders import inventory
from rocmdoctor.builders.folders import cache_folder, files_below, locked, size_of
from rocmdoctor.builders.records import fingerprint, holding_store, read_record
from rocmdoctor.builders.store import named_builds, stored_builds
from rocmdoctor.errors import InputError
from rocmdoctor.finding import Finding, command, has_error

_WORK_FOLDER = re.compile(r"(hip|cuda|vulkan|cpu)-[0-9a-f]{12}")
_LISTED_FILES = 5


def remove_builds(names: Sequence[str]) -> tuple[list[str], list[Finding]]:
    """By id, or all of them for 'all'. Nothing is removed unless every name is known.

    Returns the ids of the builds that are gone, and findings about what is left.
    """
    known = {folder.name: folder for folder in stored_builds()}
    for name in names:
        if name != "all" and name not in known:
            newest = next(iter(named_builds(name)), None)
            fix = f"rocmdoctor builds --remove {newest.name}" if newest else "rocmdoctor builds"
            raise InputError(f"No build has the id {name}.", fix=command(fix))
    removed, findings = [], []
    for name in known if "all" in names else dict.fromkeys(names):
        with holding_store():
            left = _remove(known[name], _own_files_of_build(known[name]), known[name] / RECORD)
        findings += left
        if not has_error(left):
            removed.append(name)
    return removed, findings


def _own_files_of_build(folder: Path) -> list[Path]:
    if folder.is_symlink():  # The user has moved the build elsewhere. Its files are still ours.
        folder = folder.resolve()
    record, files = read_record(folder / RECORD), files_below(folder)
    if record and record.files:
        written = {folder / name: value for name, value in record.files.items()}
        return [path for path in files if path in written and fingerprint(path) == written[path]]
    return [path for path in files if _is_from_unlisted_build(path, folder)]


def _is_from_unlisted_build(path: Path, folder: Path) -> bool:
    """The first release listed no files, and a damaged record lists none.

    Such a build wrote its programs, libraries, wheel, log and licences before its record.
    """
    with contextlib.suppress(OSError):
        is_older = path.lstat().st_ctime_ns <= (folder / RECORD).stat().st_ctime_ns
        if path.parent == folder:
            is_like_ours = path.name.startswith("LICENSE") or path.suffix == ".whl"
            return path.name == "build.log" or (is_older and is_like_ours)
        if path.parent == folder / "bin" and path.is_file():
            with path.open("rb") as file:
                is_binary = file.read(len(elf.MAGIC)) == elf.MAGIC
            return is_binary and is_older
    return False


def work_folders() -> list[Path]:
    found = (path for kind in ("work", "kernels") for path in cache_folder().glob(f"{kind}/*"))
    return [path for path in found if _WORK_FOLDER.fullmatch(path.name) and path.is_dir()]


def work_bytes() -> int:
    """What --clean would free."""
    return sum(size_of(path) for folder in work_folders() for path in inventory.own_files(folder))


def clean_work() -> list[Finding]:
    """Remove objects, copied sources and kernel libraries, except those of a running build."""

    def leave() -> None:
        raise BlockingIOError

    folders, findings = work_folders(), []
    for folder in folders:
        try:
            with locked(folder, "XDG_CACHE_HOME", leave):
                findings += _remove(folder, inventory.own_files(folder), None)
        except BlockingIOError:
            message = f"{folder} was not removed, because a build is using it."
            findings.append(Finding("step-failed", "warning", message))
    for kind in ("work", "kernels"):
        strays = sorted({*cache_folder().glob(f"{kind}/[!.]*")} - {*folders})
        findings += [_kept(cache_folder() / kind, strays)] if strays else []
    return findings


def _remove(folder: Path, own: Iterable[Path], record: Path | None) -> list[Finding]:
    """The record, or the inventory, goes last, so that a removal that failed can be repeated."""
    failures = _unlink(own)
    last = record or folder / inventory.NAME
    real_last = last.resolve()
    others = [path for path in files_below(folder.resolve()) if path != real_last]
    # An inventory must stay for as long as there are files that it does not list.
    if not failures and (record or not others):
        failures = _unlink([last])
    for inner, _, _ in os.walk(folder.resolve(), topdown=False, onerror=failures.append):
        with contextlib.suppress(OSError):
            os.rmdir(inner)
    if failures:
        return [
            Finding(
                "step-failed",
                "error",
                f"{folder} could not be removed.",
                tuple(f"{error.filename}: {error.strerror}" for error in failures[:_LISTED_FILES]),
                "Correct the owner or the permissions of these files, and run the command again.",
            )
        ]
    return [_kept(folder, others)] if others else []


def _unlink(files: Iterable[Path]) -> list[OSError]:
    failures = []
    for path in files:
        try:
            path.unlink(missing_ok=True)
        except OSError as error:
            failures.append(error)
    return failures


def _kept(folder: Path, files: Sequence[Path]) -> Finding:
    count = "One file was" if len(files) == 1 else f"{len(files)} files were"
    return Finding(
        "step-failed",
        "warning",
        f"{count} left in {folder}, because rocmdoctor deletes only files that it wrote.",
        tuple(map(str, files[:_LISTED_FILES])),
        "Move or delete what is left yourself.",
    )
