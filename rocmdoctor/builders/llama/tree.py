"""Learns from a llama.cpp tree's CMake files which options it reads and what it needs."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from rocmdoctor.builders.selection import BACKEND_NAMES, Backend
from rocmdoctor.errors import InputError
from rocmdoctor.versions import Version, parse_version

# Newest first: a tree that declares two has kept the older only to warn of it.
SWITCHES: dict[Backend, tuple[str, ...]] = {
    "hip": ("GGML_HIP", "GGML_HIPBLAS", "LLAMA_HIPBLAS"),
    "cuda": ("GGML_CUDA", "LLAMA_CUDA", "GGML_CUBLAS", "LLAMA_CUBLAS"),
    "vulkan": ("GGML_VULKAN", "LLAMA_VULKAN"),
}
_DECLARING_FILES = ("CMakeLists.txt", "ggml/CMakeLists.txt")
_VENDORED = "vendor/llama.cpp"  # Where llama-cpp-python keeps it.
_LARGEST_CMAKE_FILE = 4 << 20

# Quoted text is matched too, so that a # inside it starts no comment.
_TEXT_OR_COMMENT = re.compile(r'(?s)("(?:[^"\\]|\\.)*+")|#\[(=*)\[.*?(?:\]\2\]|\Z)|#[^\n]*')
_OPTION = re.compile(r'(?i)\b(?:cmake_dependent_)?option\s*\(\s*"?(\w+)')
_OWN_OPTION = re.compile(r"GGML_|LLAMA_(?!BUILD$)")  # LLAMA_BUILD is llama-cpp-python's.
_MINIMUM_HIP = re.compile(
    r'(?i)\bhip_VERSION\}?"?\s+VERSION_LESS\s+"?([0-9][0-9.]*)"?\s*\)\s*message\s*\(\s*FATAL'
)


@dataclass(frozen=True)
class Tree:
    folder: Path
    options: frozenset[str]  # Those that it declares.
    cmake: str  # The text of all its CMake files, without comments.

    def mentions(self, name: str) -> bool:
        return bool(re.search(rf"(?<!\w){re.escape(name)}(?!\w)", self.cmake))

    def declared(self, *names: str) -> list[str]:
        return [name for name in names if name in self.options]

    def switch(self, backend: Backend) -> str:
        """The option that turns the back end on."""
        if found := self.declared(*SWITCHES[backend]):
            return found[0]
        raise InputError(
            f"This llama.cpp has no {BACKEND_NAMES[backend]} back end: it declares none of "
            f"{', '.join(SWITCHES[backend])}.",
            fix="Use a newer llama.cpp, or another --backend.",
        )

    @property
    def minimum_hip(self) -> Version:
        return max(map(parse_version, _MINIMUM_HIP.findall(self.cmake)), default=())


def read_tree(folder: Path, *, shown_as: str = "") -> Tree:
    """The folder may also be llama-cpp-python's, which has llama.cpp inside."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder.", fix="Name a checkout of llama.cpp.")
    for candidate in (folder / _VENDORED, folder):
        options = declared_options("\n".join(_read(candidate / n) for n in _DECLARING_FILES))
        if any(map(_OWN_OPTION.match, options)) and (candidate / "CMakeLists.txt").is_file():
            cmake = "\n".join(
                _read(file) for file in _cmake_files(candidate) if os.access(file, os.R_OK)
            )
            return Tree(candidate.resolve(), options, cmake)
    fix = "Name the top folder of a llama.cpp checkout, which holds CMakeLists.txt."
    if (folder / _VENDORED).is_dir():
        fix = f"{_VENDORED} is empty. Run 'git submodule update --init' in that folder."
    raise InputError(
        f"{shown_as or folder} is not llama.cpp: no CMakeLists.txt there declares its options.",
        fix=fix,
    )


def declared_options(cmake: str) -> frozenset[str]:
    return frozenset(_OPTION.findall(cmake))


def without_comments(cmake: str) -> str:
    return _TEXT_OR_COMMENT.sub(lambda found: found[1] or "", cmake)


def is_foreign(folder: Path) -> bool:
    """Whether a folder inside a tree is no source: a repository's own, a build or a venv."""
    is_made = any(os.path.exists(folder / name) for name in ("CMakeCache.txt", "pyvenv.cfg"))
    return folder.name == ".git" or (is_made and not os.path.exists(folder / "CMakeLists.txt"))


def _cmake_files(tree: Path) -> Iterator[Path]:
    for folder, folders, files in os.walk(tree):
        folders[:] = [name for name in folders if not is_foreign(Path(folder, name))]
        yield from (Path(folder, n) for n in files if n == "CMakeLists.txt" or n.endswith(".cmake"))


def _read(path: Path) -> str:
    if not os.path.isfile(path):
        return ""
    if path.stat().st_size > _LARGEST_CMAKE_FILE:
        raise InputError(f"{path} is larger than the 4 MiB allowed for a CMake file.")
    return without_comments(path.read_text(encoding="utf-8-sig", errors="replace"))
