"""Which files llama.cpp takes from a Hugging Face repository that -hf names."""

import posixpath
import re
from collections.abc import Sequence

_DEFAULT_TAGS = ("Q4_K_M", "Q8_0")
_COMPANION = re.compile(r"imatrix|mmproj|mtp-|dflash-|eagle3-|dspark-")
_PART = re.compile(r"-([0-9]{5})-of-[0-9]{5}\.gguf$")


def choose_model(files: Sequence[str], tag: str) -> str:
    """Returns the file for a tag such as Q4_K_M, or "" if there is none."""
    models = [
        path
        for path in files
        if path.endswith(".gguf")
        and not _COMPANION.search(posixpath.basename(path))
        and (not (part := _PART.search(path)) or int(part[1]) == 1)
    ]
    for wanted in [tag] if tag else _DEFAULT_TAGS:
        whole_word = re.compile(rf"(?<![^-./]){re.escape(wanted)}[-.]", re.IGNORECASE)
        if found := next(filter(whole_word.search, models), ""):
            return found
    return models[0] if models and not tag else ""


def choose_projector(files: Sequence[str], model: str) -> str:
    """Returns the projector in the nearest folder, with the most similar number of bits."""
    candidates = (
        path
        for path in files
        if path.endswith(".gguf") and "mmproj" in path and model.startswith(_folder(path))
    )
    return min(
        candidates,
        key=lambda path: (-len(_folder(path)), abs(_bits(path) - _bits(model))),
        default="",
    )


def _folder(path: str) -> str:
    return path[: path.rfind("/") + 1]


def _bits(path: str) -> int:
    """The first number in the file's tag: 4 for model-Q4_K_M.gguf, and 16 for model-F16.gguf."""
    stem = _PART.sub("", path).removesuffix(".gguf")
    number = re.search(r"[-.][A-Za-z_]*([0-9]+)\w*$", stem, re.ASCII)
    return int(number[1]) if number else 0
