"""Finds the file that a program's name means."""

import os
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path

from rocmdoctor.errors import ProgramNotFoundError

# `main` was llama-cli from June 2024, and has been llama-completion since December 2025.
_TODAYS_NAMES = {
    "main": ("llama-completion", "llama-cli"),
    "server": ("llama-server",),
    "perplexity": ("llama-perplexity",),
}
_LOCAL_FOLDERS = (".", "build/bin")


def find_program(name: str, env: Mapping[str, str]) -> Path:
    """A path stands for itself. A name is sought on PATH; llama.cpp's, in a few more places."""
    if "/" in name:
        try:
            os.stat(name)
        except (FileNotFoundError, NotADirectoryError) as error:
            raise ProgramNotFoundError(f"{name}: no such file.") from error
        return Path(name).absolute()
    on_path = env.get("PATH", os.defpath)
    if found := next(filter(None, _candidates(name, on_path)), None):
        return Path(found).absolute()
    for folder in on_path.split(os.pathsep):  # There, but not executable.
        if name and os.path.isfile(path := os.path.join(folder, name)):
            return Path(path).absolute()
    if _is_llamas(name):
        raise ProgramNotFoundError(
            f"{name} is not on PATH, in this folder, in build/bin or among rocmdoctor's builds.",
            fix="Give its path, or build llama.cpp with: rocmdoctor build --source DIR",
        )
    hint = f"To mean the file in this folder, write ./{name}" if os.path.isfile(name) else ""
    raise ProgramNotFoundError(f"{name} is not on PATH.", fix=hint)


def _is_llamas(name: str) -> bool:
    return name in _TODAYS_NAMES or name == "llama" or name.startswith("llama-")


def _candidates(name: str, on_path: str) -> Iterator[str | Path | None]:
    yield shutil.which(name, path=on_path)
    if not _is_llamas(name):
        return
    from rocmdoctor.builders.store import newest_program

    yield shutil.which(name, path=os.pathsep.join(_LOCAL_FOLDERS))
    renamed = _TODAYS_NAMES.get(name, ())
    # Whoever made a build did so because the installed one would not do.
    yield from map(newest_program, (name, *renamed))
    for folders in (on_path, *_LOCAL_FOLDERS):
        yield from (shutil.which(today, path=folders) for today in renamed)
