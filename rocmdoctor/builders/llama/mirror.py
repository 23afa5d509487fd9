"""Keeps a copy of a source tree to build from: older llama.cpp writes into its own sources."""

import filecmp
import os
import shutil
from pathlib import Path

from rocmdoctor.builders.inventory import is_users_model
from rocmdoctor.builders.llama.tree import is_foreign
from rocmdoctor.finding import Finding
from rocmdoctor.text import MIB

_LARGEST_COPIED = 16 * MIB  # People keep models in the tree.
_LISTED = 5


def mirror(source: Path, copy: Path) -> list[Finding]:
    """Make `copy` equal `source`. Unchanged files keep their times, so a build can resume."""
    unreadable: list[Path] = []
    _mirror_folder(source, copy, source, copy.resolve(), unreadable)
    if (source / ".git").is_dir():  # For the commit that --version shows.
        (copy / ".git").symlink_to(source / ".git")
    if not unreadable:
        return []
    message = f"Some files in {source} cannot be read, so the build goes without them."
    return [Finding("not-checked", "info", message, tuple(map(str, unreadable[:_LISTED])))]


def _mirror_folder(
    source: Path, copy: Path, top: Path, top_copy: Path, unreadable: list[Path]
) -> None:
    if copy.is_symlink() or copy.is_file():
        copy.unlink()
    copy.mkdir(parents=True, exist_ok=True)
    # The copy may itself lie inside the tree, under XDG_CACHE_HOME.
    wanted = [p for p in source.iterdir() if not is_foreign(p) and not top_copy.is_relative_to(p)]
    kept = list(filter(_is_readable, wanted))
    unreadable += sorted({*wanted} - {*kept})
    for name in set(os.listdir(copy)) - {path.name for path in kept}:
        _remove(copy / name)
    for path in kept:
        target = copy / path.name
        if path.is_symlink():
            real = Path(os.path.realpath(path))
            _link(top_copy / real.relative_to(top) if real.is_relative_to(top) else real, target)
        elif path.is_dir():
            _mirror_folder(path, target, top, top_copy, unreadable)
        elif not path.is_file() or is_users_model(path) or path.stat().st_size > _LARGEST_COPIED:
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
