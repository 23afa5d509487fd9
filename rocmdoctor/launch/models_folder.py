"""Lists the models in the folder of --models-dir, by the rules of llama-server."""

import contextlib
import os
from typing import NamedTuple

_DRAFT_PREFIXES = ("mtp-", "dspark-", "dflash-")


class FolderModel(NamedTuple):
    name: str  # The name that a client, or a section of --models-preset, uses.
    path: str
    projector: str | None = None


def models_in_folder(folder: str) -> list[FolderModel]:
    """A model is a file, or a subfolder with its shards and its projector. Raises OSError."""
    models = []
    for name in sorted(os.listdir(folder)):
        path = os.path.join(folder, name)
        if os.path.isdir(path):
            with contextlib.suppress(OSError):
                models += _model_in_subfolder(name, path)
        elif _is_model(name) and os.path.isfile(path):
            models.append(FolderModel(name.replace(".gguf", ""), path))
    return models


def _model_in_subfolder(name: str, folder: str) -> list[FolderModel]:
    paths = {file: os.path.join(folder, file) for file in sorted(os.listdir(folder))}
    files = [file for file in paths if file.endswith(".gguf") and os.path.isfile(paths[file])]
    models = list(filter(_is_model, files))
    models = [file for file in models if "-00001-of-" in file] or models
    projector = next((paths[file] for file in files if "mmproj" in file), None)
    return [FolderModel(name, paths[file], projector) for file in models[:1]]


def _is_model(name: str) -> bool:
    return name.endswith(".gguf") and "mmproj" not in name and not name.startswith(_DRAFT_PREFIXES)
