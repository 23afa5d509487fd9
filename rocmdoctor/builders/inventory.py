"""Remembers which files in a work folder a build wrote. Users put their own files there too."""

import contextlib
import json
from collections.abc import Callable, Iterator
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
    is_foreign = _foreign_test(folder)
    return [path for path in _files(folder) if not is_foreign(path)]


def foreign_files(folder: Path) -> list[Path]:
    return list(filter(_foreign_test(folder), _files(folder)))


def _foreign_test(folder: Path) -> Callable[[Path], bool]:
    try:
        ((kind, names),) = json.loads((folder / NAME).read_bytes()).items()
    except (OSError, ValueError, AttributeError):  # The first release kept no inventory.
        kind, names = "foreign", []
    listed = {folder / name for name in names}
    if kind == "foreign":
        return lambda path: path in listed or is_users_model(path)
    return lambda path: path not in listed or is_users_model(path)


def is_users_model(path: Path) -> bool:
    """A build writes no model, but it copies the vocabularies that llama.cpp's sources hold."""
    is_model = path.suffix == ".gguf" and not path.name.startswith("ggml-vocab-")
    return is_model and not path.is_symlink()


def _files(folder: Path) -> list[Path]:
    return [path for path in files_below(folder) if path != folder / NAME]


def _write(folder: Path, kind: str, files: list[Path]) -> None:
    with outputs.writing(folder / NAME) as stream:
        stream.write(json.dumps({kind: [str(path.relative_to(folder)) for path in files]}).encode())
