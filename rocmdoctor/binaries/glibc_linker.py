"""Finds libraries as glibc's dynamic loader does, without running anything."""

import functools
import os
import re
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from rocmdoctor.binaries import elf
from rocmdoctor.binaries.blob import open_blob
from rocmdoctor.facts.errors import InputError
from rocmdoctor.facts.launch import Launch
from rocmdoctor.system import libraries

MAX_LIBRARIES = 10_000


@dataclass(frozen=True)
class Loaded:
    path: str  # The path that the loader would use. Symbolic links are not resolved.
    dynamic: elf.Dynamic
    origin: str
    loaded_by: "Loaded | None" = None

    @property
    def name(self) -> str:
        return self.dynamic.soname or os.path.basename(self.path)


class Unresolved(NamedTuple):
    name: str
    needed_by: Loaded


@functools.cache
def _cpu_levels() -> list[str]:
    """The subfolders of glibc-hwcaps that this CPU may use, best first."""
    with open("/proc/cpuinfo", errors="replace") as file:
        flags = next((line.split() for line in file if line.startswith("flags")), [])
    required_flags = {"x86-64-v4": "avx512vl", "x86-64-v3": "avx2", "x86-64-v2": "sse4_2"}
    return [level for level, flag in required_flags.items() if flag in flags]


def read_dynamic(path: str) -> elf.Dynamic | None:
    with open_blob(path) as blob:
        header = elf.read_header(blob)
        return elf.read_dynamic(blob, header) if header else None


class Process:
    """The libraries of one process, in load order."""

    def __init__(self, path: str, dynamic: elf.Dynamic, launch: Launch) -> None:
        self.launch, env = launch, launch.env
        # In $ORIGIN, the loader resolves symbolic links for an executable, but not for a library.
        real = os.path.realpath(path) if dynamic.interpreter else os.path.abspath(path)
        self.main = Loaded(path, dynamic, os.path.dirname(real))
        self.loaded = [self.main]
        self.unread: list[str] = []
        self._by_name = {self.main.name: self.main, os.path.realpath(path): self.main}
        self.library_path = self._folders(env.get("LD_LIBRARY_PATH"), self.main, "[:;]")
        for name in filter(None, re.split(r"[: ]", env.get("LD_PRELOAD", ""))):
            self._load(name, self.main)  # If this library is missing, the loader only warns.
        self.unresolved = self._load_dependencies(self.loaded)

    def dlopen(self, name: str, caller: Loaded) -> tuple[list[Loaded], list[Unresolved]]:
        """Returns the new libraries and the missing ones. If any is missing, none stays loaded."""
        count, known = len(self.loaded), dict(self._by_name)
        if not self._load(name, caller):
            return [], [Unresolved(name, caller)]
        unresolved = self._load_dependencies(self.loaded[count:])
        added = self.loaded[count:]
        if unresolved:
            self.loaded, self._by_name = self.loaded[:count], known
        return added, unresolved

    def find(self, pattern: str) -> Loaded | None:
        return next((file for file in self.loaded if re.match(pattern, file.name)), None)

    def _load_dependencies(self, start: Sequence[Loaded]) -> list[Unresolved]:
        unresolved: dict[str, Unresolved] = {}
        waiting = deque(start)
        while waiting:
            needed_by, count = waiting.popleft(), len(self.loaded)
            for name in needed_by.dynamic.needed:
                if name not in unresolved and not self._load(name, needed_by):
                    unresolved[name] = Unresolved(name, needed_by)
            waiting += self.loaded[count:]
            if len(self.loaded) + len(unresolved) > MAX_LIBRARIES:
                raise InputError(f"{self.main.path} needs more than {MAX_LIBRARIES:,} libraries.")
        return list(unresolved.values())

    def _load(self, name: str, needed_by: Loaded) -> bool:
        if name in self._by_name:
            return True
        for path in filter(os.path.isfile, self._candidates(name, needed_by)):
            real = os.path.realpath(path)
            if real not in self._by_name:
                try:
                    dynamic = read_dynamic(path)
                except InputError as error:
                    self.unread.append(str(error))
                    dynamic = elf.Dynamic(self.main.dynamic.machine)
                except OSError:
                    continue
                if not dynamic or dynamic.machine != self.main.dynamic.machine:
                    continue
                file = Loaded(path, dynamic, os.path.dirname(os.path.abspath(path)), needed_by)
                self.loaded.append(file)
                self._by_name[real] = file
                self._by_name.setdefault(dynamic.soname or real, file)
            self._by_name[name] = self._by_name[real]
            return True
        return False

    def _candidates(self, name: str, needed_by: Loaded) -> Iterator[str]:
        if "/" in name:
            yield _expand_tokens(name, needed_by)
            return
        folders: list[str] = []
        # A library inherits RPATH from the files that caused it to be loaded. RUNPATH is not
        # inherited, and it disables RPATH.
        ancestor = needed_by if needed_by.dynamic.runpath is None else None
        while ancestor:
            if ancestor.dynamic.runpath is None:
                folders += self._folders(ancestor.dynamic.rpath, ancestor)
            ancestor = ancestor.loaded_by
        folders += self.library_path + self._folders(needed_by.dynamic.runpath, needed_by)
        for folder in folders:
            if os.path.isdir(variants := os.path.join(folder, "glibc-hwcaps")):
                yield from (os.path.join(variants, level, name) for level in _cpu_levels())
            yield os.path.join(folder, name)
        yield from libraries.linker_cache().get(name, ())
        interpreter = self.main.dynamic.interpreter
        loader_folders = [os.path.dirname(os.path.realpath(interpreter))] if interpreter else []
        yield from (
            os.path.join(folder, name) for folder in loader_folders + libraries.system_folders()
        )

    @staticmethod
    def _folders(paths: str | None, owner: Loaded, separator: str = ":") -> list[str]:
        return (
            [_expand_tokens(path, owner) or "." for path in re.split(separator, paths)]
            if paths
            else []
        )


def _expand_tokens(path: str, owner: Loaded) -> str:
    machine = os.uname().machine
    multiarch = f"lib/{machine}-linux-gnu"
    tokens = {
        "ORIGIN": owner.origin,
        "PLATFORM": machine,
        "LIB": multiarch if os.path.isdir(f"/usr/{multiarch}") else "lib64",
    }
    pattern = r"\$(?:(ORIGIN|LIB|PLATFORM)\b|\{(ORIGIN|LIB|PLATFORM)\})"
    return re.sub(pattern, lambda token: tokens[token[1] or token[2]], path)
