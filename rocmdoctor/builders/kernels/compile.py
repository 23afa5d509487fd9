"""Compiles the kernel library, once for each set of sources, headers, flags and compiler."""

import contextlib
import os
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from rocmdoctor.binaries.code import read_code
from rocmdoctor.builders.failure import step_failure
from rocmdoctor.builders.folders import cache_folder, digest, emptied, file_digest, locked
from rocmdoctor.builders.headers import (
    headers_changed,
    headers_used,
    include_folder_digest,
    remember_headers,
)
from rocmdoctor.builders.inventory import recording
from rocmdoctor.builders.kernels.sources import SOURCES
from rocmdoctor.builders.progress import Progress
from rocmdoctor.builders.readback import confirm_targets
from rocmdoctor.builders.selection import Selection
from rocmdoctor.builders.toolchain import Toolchain, target_flags
from rocmdoctor.errors import DoctorError
from rocmdoctor.process import run_tool

LIBRARY = "libllama_kernels.so"

_SECONDS = 60
_SECONDS_PER_TARGET = 20
# Variables through which the compilers take further flags.
_FLAG_VARIABLES = (
    *("HIPCC_COMPILE_FLAGS_APPEND", "HIPCC_LINK_FLAGS_APPEND", "HIP_DEVICE_LIB_PATH"),
    *("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "NVCC_CCBIN"),
    *("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH", "LIBRARY_PATH"),
)


@dataclass(frozen=True)
class KernelLibrary:
    path: Path
    cached: bool


def flags_in(env: Mapping[str, str]) -> list[object]:
    """What the environment adds to a compiler's options, and the folders that it names."""
    values = [env.get(name, "") for name in _FLAG_VARIABLES]
    folders = (word for value in values for word in value.split(os.pathsep) if os.path.isdir(word))
    return [*values, *map(include_folder_digest, folders)]


def compile_command(toolchain: Toolchain, selection: Selection) -> list[str]:
    """Writes the library into the current folder: hipcc hands its -o to a shell unescaped."""
    flags = target_flags(toolchain.backend, selection.targets)
    if toolchain.backend == "hip":
        if toolchain.root and toolchain.root != Path("/usr"):
            flags.append(f"-Wl,-rpath,{toolchain.root}/lib")
        flags += ["-fPIC", "--hip-link", "-x", "hip"]
    elif toolchain.backend == "cuda":
        flags += ["-Xcompiler", "-fPIC", "-x", "cu"]
    else:
        flags += ["-fPIC", "-pthread"]
    source = str(SOURCES / "llama_kernels.cpp")
    return [str(toolchain.compiler), "-std=c++17", "-O3", "-shared", *flags, source, "-o", LIBRARY]


def build_kernels(
    toolchain: Toolchain, selection: Selection, env: Mapping[str, str], progress: Progress
) -> KernelLibrary:
    argv = compile_command(toolchain, selection)
    sources = [file_digest(path) for path in sorted(SOURCES.iterdir()) if path.is_file()]
    key = digest(sources, argv, toolchain.identity, flags_in(env))
    library = cache_folder() / "kernels" / f"{toolchain.backend}-{key}" / LIBRARY
    if _is_current(library):  # Takes no lock, so that a read-only cache still serves.
        return KernelLibrary(library, cached=True)
    with locked(library.parent, "XDG_CACHE_HOME", progress.waiting), recording(library.parent):
        if _is_current(library):
            return KernelLibrary(library, cached=True)
        progress.step(f"Compiling the kernel library with {toolchain}")
        scratch = emptied(library.parent / "partial")
        try:
            limit = _SECONDS + _SECONDS_PER_TARGET * len(selection.targets)
            _checksum_of(library).unlink(missing_ok=True)
            started = remember_headers(library.parent, ())
            argv += ["-MD", "-MF", "headers.d"]
            done = run_tool(argv, timeout=limit, env={**env, **toolchain.variables}, cwd=scratch)
            if not done.ok:
                raise step_failure("Compiling the kernel library", done, scratch)
            _confirm(scratch / LIBRARY, toolchain, selection)
            remember_headers(library.parent, headers_used(scratch, scratch), started)
            _checksum_of(library).write_text(file_digest(scratch / LIBRARY))
            (scratch / LIBRARY).replace(library)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
    return KernelLibrary(library, cached=False)


def _checksum_of(library: Path) -> Path:
    return library.with_suffix(".sha256")


def _is_current(library: Path) -> bool:
    with contextlib.suppress(OSError):
        is_whole = _checksum_of(library).read_bytes() == file_digest(library).encode()
        return is_whole and not headers_changed(library.parent)
    return False


def _confirm(library: Path, toolchain: Toolchain, selection: Selection) -> None:
    fix = f"See that {toolchain.compiler} is the real compiler and is given no further flags."
    if not (library.is_file() and library.read_bytes().startswith(b"\x7fELF")):
        message = f"{toolchain.compiler} reported success but made no library."
        raise DoctorError(message, id="build-failed", fix=fix)
    code = read_code(library)
    confirm_targets([code] if code else [], selection, fix)
