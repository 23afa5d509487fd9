"""Keeps a copy of the sources to build from, because older llama.cpp writes into its sources."""

import filecmp
import os
import shutil
from pathlib import Path

from rocmdoctor.builders.llama.tree import is_non_source_folder
from rocmdoctor.facts.finding import Finding
from rocmdoctor.store.inventory import is_users_model
from rocmdoctor.text.wording import MIB

_MAX_COPIED_BYTES = 16 * MIB  # Larger files are linked, because users keep models in the tree.
_MAX_LISTED_FILES = 5


def mirror(source: Path, copy: Path) -> list[Finding]:
    """Makes `copy` equal to `source`. Unchanged files keep their times, so a build can resume."""
    unreadable: list[Path] = []
    _mirror_folder(source, copy, source, copy.resolve(), unreadable)
    if (source / ".git").is_dir():  # The build reads from .git the commit that --version shows.
        (copy / ".git").symlink_to(source / ".git")
    if not unreadable:
        return []
    message = f"Some files in {source} cannot be read. The build continues without those files."
    return [
        Finding("not-checked", "info", message, tuple(map(str, unreadable[:_MAX_LISTED_FILES])))
    ]


def _mirror_folder(
    source: Path, copy: Path, top: Path, top_copy: Path, unreadable: list[Path]
) -> None:
    if copy.is_symlink() or copy.is_file():
        copy.unlink()
    copy.mkdir(parents=True, exist_ok=True)
    # Skip the copy itself. It is inside the tree if XDG_CACHE_HOME is inside the tree.
    wanted = [
        p
        for p in source.iterdir()
        if not is_non_source_folder(p) and not top_copy.is_relative_to(p)
    ]
    readable = list(filter(_is_readable, wanted))
    unreadable += sorted({*wanted} - {*readable})
    for name in set(os.listdir(copy)) - {path.name for path in readable}:
        _remove(copy / name)
    for path in readable:
        target = copy / path.name
        if path.is_symlink():
            real = Path(os.path.realpath(path))
            _link(top_copy / real.relative_to(top) if real.is_relative_to(top) else real, target)
        elif path.is_dir():
            _mirror_folder(path, target, top, top_copy, unreadable)
        elif not path.is_file() or is_users_model(path) or path.stat().st_size > _MAX_COPIED_BYTES:
            _link(path, target)
        elif not _is_same(path, target):
            _remove(target)
            shutil.copyfile(path, target)
        if not target.is_symlink() and target.is_file():
            target.chmod(path.stat().st_mode | 0o200)


def _is_readable(path: Path) -> bool:
    return path.is_symlink() or os.access(path, os.R_OK | os.X_OK if path.is_dir() else os.R_OK)


def _is_same(path: Path, target: Path) -> bool:
    return not target.is_symlink() and target.is_file() and filecmp.cmp(path, target, shallow=False)


def _link(to: Path, link: Path) -> None:
    _remove(link)
    link.symlink_to(to)


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
