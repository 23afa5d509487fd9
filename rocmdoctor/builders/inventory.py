"""Remembers which files in a work folder a build wrote. Users put their own files there too."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path

from rocmdoctor import outputs
from rocmdoctor.builders.folders import files_below

NAME = ".inventory.json"


@contextlib.contextmanager
def recording(folder: Path) -> Iterator[None]:
    """Everything that appears in the folder during the block counts as the build's own."""
    foreign = foreign_files(folder)
    _write(folder, "foreign", foreign)  # This is what remains if the build is killed.
    try:
        yield
    finally:
        with contextlib.suppress(OSError):  # A full disk has already stopped the build.
            _write(folder, "own", sorted({*_files(folder)} - {*foreign}))


def own_files(folder: Path) -> list[Path]:
    return sorted({*_files(folder)} - {*foreign_files(folder)})


def foreign_files(folder: Path) -> list[Path]:
    files = _files(folder)
    try:
        ((kind, names),) = json.loads((folder / NAME).read_bytes()).items()
    except (OSError, ValueError, AttributeError):  # The first release kept no inventory.
        kind, names = "foreign", []
    listed = {folder / name for name in names}
    is_listed_foreign = kind == "foreign"
    return [path for path in files if (path in listed) == is_listed_foreign or is_users_model(path)]


def is_users_model(path: Path) -> bool:
    """A build writes no model, but it copies the vocabularies that llama.cpp's sources hold."""
    is_model = path.suffix == ".gguf" and not path.name.startswith("ggml-vocab-")
    return is_model and not path.is_symlink()


def _files(folder: Path) -> list[Path]:
    return [path for path in files_below(folder) if path != folder / NAME]


def _write(folder: Path, kind: str, files: list[Path]) -> None:
    with outputs.writing(folder / NAME) as stream:
        stream.write(json.dumps({kind: [str(path.relative_to(folder)) for path in files]}).encode())
