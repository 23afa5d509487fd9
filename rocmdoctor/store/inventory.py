"""Records which files in a work folder a build wrote, because users also put files there."""

import contextlib
import json
from collections.abc import Callable, Iterator
from pathlib import Path

from rocmdoctor.store.folders import files_below
from rocmdoctor.system import outputs

INVENTORY_FILE = ".inventory.json"


@contextlib.contextmanager
def recording(folder: Path) -> Iterator[None]:
    """Records every file that appears in the folder during the block as written by the build."""
    existing = users_files(folder)
    # If the build is killed, this list still protects the user's files.
    _write(folder, "foreign", existing)
    try:
        yield
    finally:
        with contextlib.suppress(OSError):  # If the disk is full, the build has already failed.
            _write(folder, "own", sorted({*_files(folder)} - {*existing}))


def files_written_by_build(folder: Path) -> list[Path]:
    is_users_file = _users_file_predicate(folder)
    return [path for path in _files(folder) if not is_users_file(path)]


def users_files(folder: Path) -> list[Path]:
    return list(filter(_users_file_predicate(folder), _files(folder)))


def _users_file_predicate(folder: Path) -> Callable[[Path], bool]:
    try:
        ((kind, names),) = json.loads((folder / INVENTORY_FILE).read_bytes()).items()
    # The first release of rocmdoctor wrote no inventory.
    except (OSError, ValueError, AttributeError):
        kind, names = "foreign", []
    listed = {folder / name for name in names}
    if kind == "foreign":
        return lambda path: path in listed or is_users_model(path)
    return lambda path: path not in listed or is_users_model(path)


def is_users_model(path: Path) -> bool:
    """Whether the file is a model that belongs to the user.

    A build writes no models. The only GGUF files that it copies are the vocabularies in the
    llama.cpp sources.
    """
    is_model = path.suffix == ".gguf" and not path.name.startswith("ggml-vocab-")
    return is_model and not path.is_symlink()


def _files(folder: Path) -> list[Path]:
    return [path for path in files_below(folder) if path != folder / INVENTORY_FILE]


def _write(folder: Path, kind: str, files: list[Path]) -> None:
    with outputs.open_output(folder / INVENTORY_FILE) as stream:
        stream.write(json.dumps({kind: [str(path.relative_to(folder)) for path in files]}).encode())
