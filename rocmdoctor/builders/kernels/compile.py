"""Compiles the kernel library, once for each set of sources, headers, flags and compiler."""

import contextlib
import os
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from rocmdoctor.binaries import elf
from rocmdoctor.binaries.code import read_code
from rocmdoctor.builders.failure import step_failure
from rocmdoctor.builders.headers import (
    headers_changed,
    headers_used,
    include_folder_digest,
    remember_headers,
)
from rocmdoctor.builders.kernels.sources import SOURCES
from rocmdoctor.builders.progress import Progress
from rocmdoctor.builders.readback import confirm_targets
from rocmdoctor.builders.selection import Selection
from rocmdoctor.builders.toolchain import Toolchain, target_flags
from rocmdoctor.facts.errors import DoctorError
from rocmdoctor.facts.fix import Fix
from rocmdoctor.facts.variables import names_with
from rocmdoctor.store.folders import cache_folder, digest, file_digest, locked, make_empty_folder
from rocmdoctor.store.inventory import recording
from rocmdoctor.system import processes

LIBRARY = "libllama_kernels.so"

_BASE_SECONDS = 60
_SECONDS_PER_TARGET = 20


@dataclass(frozen=True)
class KernelLibrary:
    path: Path
    cached: bool


def flags_from_environment(env: Mapping[str, str]) -> list[object]:
    """Returns the compiler flags in the environment, and digests of the folders that they name."""
    values = [env.get(name, "") for name in names_with("compiler-flags")]
    folders = (word for value in values for word in value.split(os.pathsep) if os.path.isdir(word))
    return [*values, *map(include_folder_digest, folders)]


def compile_command(toolchain: Toolchain, selection: Selection) -> list[str]:
    """Returns the command that compiles the library into the current folder.

    The output has no path, because hipcc passes the value of -o to a shell without escaping it.
    """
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
    key = digest(sources, argv, toolchain.identity, flags_from_environment(env))
    library = cache_folder() / "kernels" / f"{toolchain.backend}-{key}" / LIBRARY
    if _is_current(library):  # Check before locking, so that a read-only cache still works.
        return KernelLibrary(library, cached=True)
    with locked(library.parent, "XDG_CACHE_HOME", progress.waiting), recording(library.parent):
        if _is_current(library):
            return KernelLibrary(library, cached=True)
        progress.step(f"Compiling the kernel library with {toolchain}")
        scratch = make_empty_folder(library.parent / "partial")
        try:
            limit = _BASE_SECONDS + _SECONDS_PER_TARGET * len(selection.targets)
            _checksum_file(library).unlink(missing_ok=True)
            started = remember_headers(library.parent, ())
            argv += ["-MD", "-MF", "headers.d"]
            done = processes.run_tool(
                argv, timeout=limit, env={**env, **toolchain.variables}, cwd=scratch
            )
            if not done.ok:
                raise step_failure("Compiling the kernel library", done, scratch)
            _confirm_library(scratch / LIBRARY, toolchain, selection)
            remember_headers(library.parent, headers_used(scratch, scratch), started)
            _checksum_file(library).write_text(file_digest(scratch / LIBRARY))
            (scratch / LIBRARY).replace(library)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
    return KernelLibrary(library, cached=False)


def _checksum_file(library: Path) -> Path:
    return library.with_suffix(".sha256")


def _is_current(library: Path) -> bool:
    with contextlib.suppress(OSError):
        is_unchanged = _checksum_file(library).read_bytes() == file_digest(library).encode()
        return is_unchanged and not headers_changed(library.parent)
    return False


def _confirm_library(library: Path, toolchain: Toolchain, selection: Selection) -> None:
    fix = (
        f"Check that {toolchain.compiler} is the real compiler, and that nothing adds extra flags "
        "to it."
    )
    if not (library.is_file() and library.read_bytes().startswith(elf.MAGIC)):
        message = f"{toolchain.compiler} reported success, but it produced no library."
        raise DoctorError(message, id="build-failed", fix=fix)
    code = read_code(library)
    confirm_targets([code] if code else [], selection, Fix.of(fix))
