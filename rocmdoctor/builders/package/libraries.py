"""The files that a program loads, and the place of each in the bundle."""

import glob
import os
import posixpath
import re
import struct
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from rocmdoctor.binaries import elf, plugins
from rocmdoctor.binaries.blob import open_blob
from rocmdoctor.binaries.loader import Loaded, Process, read_dynamic
from rocmdoctor.binaries.program import load_program
from rocmdoctor.builders.package import layout
from rocmdoctor.errors import InputError
from rocmdoctor.facts.program import Program
from rocmdoctor.finding import command
from rocmdoctor.text import shell_line
from rocmdoctor.versions import Version, parse_version

_GLIBC = re.compile(
    r"ld-(linux|musl)|ld64\.so|libnss_|libnsl\.so\.1$"
    r"|lib(c|m|mvec|dl|rt|pthread|resolv|util|anl|thread_db|BrokenLocale)\.so"
)
# They must match the kernel's driver, or find the installed ones.
_DRIVER = re.compile(r"libnvidia-|lib(cuda|nvcuvid|dxcore|rocdxg|vulkan|OpenCL|ze_loader)\.so")
# These change what is loaded, but are the user's and not the program's.
_NOT_THE_PROGRAMS = ("LD_PRELOAD", "GGML_BACKEND_PATH", *layout.OUTSIDE_VARIABLES[2:])


@dataclass(frozen=True)
class Member:
    """A copy of the file `source`, or with `is_link` a link to that relative path."""

    path: str
    source: str
    is_link: bool = False
    is_elf: bool = False


@dataclass(frozen=True)
class Closure:
    program: Program
    members: tuple[Member, ...]
    from_driver: tuple[str, ...]  # The libraries that the machine must have, glibc's aside.
    interpreter: str | None

    @property
    def name(self) -> str:
        return os.path.basename(self.program.path)


def read_closure(path: str, env: Mapping[str, str]) -> Closure:
    env = {name: value for name, value in env.items() if name not in _NOT_THE_PROGRAMS}
    path, env = layout.behind_launcher(path, env) or (path, env)
    program = load_program(path, env, in_current_folder=False)
    if program.kind != "executable":
        raise InputError(f"{path} is a {program.kind}, and only programs can be packaged.")
    absent = {library.name for library in program.missing if _DRIVER.match(library.name)}
    if not absent:
        return _closure(program, env)
    # A build machine has no GPU driver, yet what links to one belongs in the bundle.
    with tempfile.TemporaryDirectory() as stand_ins:
        for name in map(os.path.basename, absent):
            Path(stand_ins, name).write_bytes(_empty_library(path))
        env["LD_LIBRARY_PATH"] = ":".join(filter(None, (env.get("LD_LIBRARY_PATH"), stand_ins)))
        return _closure(load_program(path, env, in_current_folder=False), env)


def _empty_library(like: str) -> bytes:
    """An ELF header for the same processor, with no segments and no sections."""
    with open_blob(like) as blob:
        return struct.pack("64s", blob.head(24))


def _closure(program: Program, env: Mapping[str, str]) -> Closure:
    _refuse_incomplete(program)
    process = Process(program.path, read_dynamic(program.path) or elf.Dynamic(0), env)
    if plugins.ollama_folder(process):
        raise InputError("Ollama comes with its own libraries, and cannot be packaged.")
    backends = [
        variant
        for plugin in program.plugins
        if plugins.backend_of(plugin)
        for variant in _variants(plugin)
    ]
    for name in (*program.plugins, *backends):
        process.dlopen(name, process.main)
    for caller in (process.main, process.find("libhiprtc"), process.find("libnvrtc")):
        for name in _names_opened_by(caller) if caller else ():
            process.dlopen(name, caller or process.main)
    needed = {name for file in process.loaded for name in file.dynamic.needed}
    # A library can be needed under more names than the one by which it was found.
    aliases = needed - {os.path.basename(file.path) for file in process.loaded}
    members = [
        Member(f"{layout.PROGRAMS}/{os.path.basename(program.path)}", program.path, is_elf=True)
    ]
    for file in process.loaded[1:]:
        if not _GLIBC.match(file.name) and not _DRIVER.match(file.name):
            names = aliases | needed & {os.path.basename(file.path)}
            members += _places(file, names, is_backend=file.path in backends)
    from_driver = (file.name for file in process.loaded[1:] if _DRIVER.match(file.name))
    return Closure(program, tuple(members), tuple(from_driver), process.main.dynamic.interpreter)


def _refuse_incomplete(program: Program) -> None:
    if program.unread:
        raise InputError(program.unread[0])
    if lost := next((library for library in program.missing if library.fatal), None):
        raise InputError(
            f"{program.name} needs {lost.name}, which was not found, so it cannot be bundled.",
            id="library-not-found",
            fix=command(shell_line(["rocmdoctor", "check", program.path])),
        )


def _variants(plugin: str) -> list[str]:
    """ggml picks among its variants by the CPU that it finds, so a bundle needs them all."""
    stem = os.path.join(os.path.dirname(plugin), f"libggml-{plugins.backend_of(plugin)}")
    found = (path for end in ("-*.so", ".so") for path in glob.glob(glob.escape(stem) + end))
    return sorted(found)


def _names_opened_by(file: Loaded) -> Iterator[str]:
    """The libraries that a file names in its constants, if it calls dlopen."""
    with open_blob(file.path) as blob:
        if "dlopen" not in elf.read_symbols(blob)[1]:
            return
        constants = elf.read_constants(blob)
    names = re.findall(rb"(?<![\w./-])lib[\w+-]{1,99}\.so[.0-9]*(?=\0)", constants)
    yield from map(os.fsdecode, dict.fromkeys(names))


def _places(file: Loaded, needed: Iterable[str], *, is_backend: bool) -> Iterator[Member]:
    """A library keeps its real name, which tells its version, and gets links for the others."""
    real = os.path.realpath(file.path)
    names = {os.path.basename(name) for name in needed if _resolves_to(real, file.origin, name)}
    if is_backend:
        path = f"{layout.PROGRAMS}/{os.path.basename(file.path)}"
    else:
        path = f"{layout.LIBRARIES}/{os.path.basename(real)}"
        names.add(os.path.basename(file.path))
    yield Member(path, real, is_elf=True)
    for link in sorted({f"{layout.LIBRARIES}/{name}" for name in names} - {path}):
        yield Member(link, posixpath.relpath(f"/{path}", f"/{layout.LIBRARIES}"), is_link=True)


def _resolves_to(real: str, folder: str, name: str) -> bool:
    return os.path.realpath(os.path.join(folder, name)) == real


def glibc_needed(members: Sequence[Member]) -> Version:
    needed: list[Version] = []
    for member in (member for member in members if member.is_elf):
        with open_blob(member.source) as blob:
            strings = elf.read_section(blob, ".dynstr")
        needed += (parse_version(v.decode()) for v in re.findall(rb"\0GLIBC_([0-9.]+)", strings))
        needed += [(2, 36)] if b"GLIBC_ABI_DT_RELR" in strings else []
    return max(needed, default=())
