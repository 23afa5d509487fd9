"""Tells whether a build of llama.cpp is tuned for the CPU of the machine that built it."""

import contextlib
import re
from pathlib import Path

from rocmdoctor.store.provenance import RECORD, stored_build_of
from rocmdoctor.store.records import read_record
from rocmdoctor.system.small_files import read_text

CMAKE_CACHE = "CMakeCache.txt"

_NATIVE_OPTION = re.compile(r"(?mi)^(?:GGML|LLAMA)_NATIVE:\w+=(?:ON|1|TRUE|YES|Y)$")
_NATIVE_FLAG = re.compile(r"-m(?:arch|cpu)=native\b")
_NAMED_CPU = re.compile(r"-m(?:arch|cpu)=(?!x86-64(?:-v[23])?\b(?!-))|-mavx512")
_TURNED_OFF = re.compile(r"(?i)-D(?:GGML|LLAMA)_NATIVE(?::\w+)?=(?:OFF|0|FALSE|NO|N)\b")
_LEVELS_UP = 4


def cmake_folder_of(file: str) -> Path | None:
    """Returns the CMake build folder that contains the file."""
    parents = Path(file).resolve().parents[:_LEVELS_UP]
    return next((folder for folder in parents if (folder / CMAKE_CACHE).is_file()), None)


def is_native_cmake_build(folder: Path) -> bool | None:
    """Whether the build is tuned for the CPU that built it.

    Returns None if the flags name a specific CPU, which may or may not be that CPU.
    """
    cache = read_text(folder / CMAKE_CACHE) or ""
    settings = "\n".join(line for line in cache.splitlines() if not line.startswith("//"))
    with contextlib.suppress(OSError):
        settings += "\n" + (folder / "compile_commands.json").read_text(errors="replace")
    if _NATIVE_OPTION.search(settings) or _NATIVE_FLAG.search(settings):
        return True
    return None if _NAMED_CPU.search(settings) else False


def is_native(file: str) -> bool | None:
    """Whether the file is tuned for the CPU that built it.

    Returns None if neither the build record nor a CMake build folder has the answer.
    """
    if stored := stored_build_of(file):
        record = read_record(Path(stored, RECORD))
        if record and record.files:
            return record.is_native
        # The first release of rocmdoctor did not record this. But its build log begins with the
        # CMake options.
        return not _TURNED_OFF.search(read_text(Path(stored, "build.log")) or "")
    folder = cmake_folder_of(file)
    return is_native_cmake_build(folder) if folder else None
