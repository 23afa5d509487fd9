"""Finds libraries as glibc's dynamic loader does, without running anything."""

import functools
import os
import re
import struct
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from rocmdoctor.binaries import elf
from rocmdoctor.binaries.blob import c_string, open_blob
from rocmdoctor.errors import InputError

MAX_LIBRARIES = 10_000
_CACHE_MAGIC = b"glibc-ld.so.cache1.1"


@dataclass(frozen=True)
class Loaded:
    path: str  # As the loader would name it: links are not resolved.
    dynamic: elf.Dynamic
    origin: str
    loaded_by: "Loaded | None" = None

    @property
    def name(self) -> str:
        return self.dynamic.soname or os.path.basename(self.path)


@dataclass(frozen=True)
class Unresolved:
    name: str
    needed_by: Loaded


@functools.cache
def _cache(path: str = "/etc/ld.so.cache") -> dict[str, list[str]]:
    try:
        with open(path, "rb") as file:
            data = file.read()
        data = data[data.index(_CACHE_MAGIC) :]
        (count,) = struct.unpack_from("<I", data, len(_CACHE_MAGIC))
        rows = list(struct.iter_unpack("<4xII4xQ", data[48 : 48 + 24 * count]))
    except (OSError, ValueError, struct.error):
        return {}  # The loader, too, goes on without it.
    paths: dict[str, list[str]] = {}
    for name_at, path_at, needs_cpu_features in rows:
        if not needs_cpu_features:
            paths.setdefault(c_string(data, name_at), []).append(c_string(data, path_at))
    return paths


@functools.cache
def _cpu_levels() -> list[str]:
    """The subfolders of glibc-hwcaps that this CPU may use, best first."""
    with open("/proc/cpuinfo", errors="replace") as file:
        flags = next((line.split() for line in file if line.startswith("flags")), [])
    marks = {"x86-64-v4": "avx512vl", "x86-64-v3": "avx2", "x86-64-v2": "sse4_2"}
    return [level for level, flag in marks.items() if flag in flags]


def system_folders() -> list[str]:
    multiarch = f"{os.uname().machine}-linux-gnu"
    return [f"{top}/{lib}" for lib in (f"lib/{multiarch}", "lib64", "lib") for top in ("/usr", "")]


def cached_libraries(prefix: str) -> list[str]:
    return [path for name, paths in _cache().items() if name.startswith(prefix) for path in paths]


def read_dynamic(path: str) -> elf.Dynamic | None:
    with open_blob(path) as blob:
        header = elf.read_header(blob)
        return elf.read_dynamic(blob, header) if header else None


class Process:
    """The libraries of one process, in load order."""

    def __init__(self, path: str, dynamic: elf.Dynamic, env: Mapping[str, str]) -> None:
        # $ORIGIN follows links for an executable, and not for a library.
        real = os.path.realpath(path) if dynamic.interpreter else os.path.abspath(path)
        self.main = Loaded(path, dynamic, os.path.dirname(real))
        self.loaded = [self.main]
        self.unread: list[str] = []
        self._by_name = {self.main.name: self.main, os.path.realpath(path): self.main}
        self.library_path = self._folders(env.get("LD_LIBRARY_PATH"), self.main, "[:;]")
        for name in filter(None, re.split(r"[: ]", env.get("LD_PRELOAD", ""))):
            self._load(name, self.main)  # The loader only warns of a missing one.
        self.unresolved = self._load_needs(self.loaded)

    def dlopen(self, name: str, caller: Loaded) -> tuple[list[Loaded], list[Unresolved]]:
        """What that adds, or what stops it; a failed dlopen leaves nothing loaded."""
        count, known = len(self.loaded), dict(self._by_name)
        if not self._load(name, caller):
            return [], [Unresolved(name, caller)]
        unresolved = self._load_needs(self.loaded[count:])
        added = self.loaded[count:]
        if unresolved:
            self.loaded, self._by_name = self.loaded[:count], known
        return added, unresolved

    def find(self, pattern: str) -> Loaded | None:
        return next((file for file in self.loaded if re.match(pattern, file.name)), None)

    def _load_needs(self, start: Sequence[Loaded]) -> list[Unresolved]:
        unresolved: dict[str, Unresolved] = {}
        waiting = deque(start)
        while waiting:
            needer, count = waiting.popleft(), len(self.loaded)
            for name in needer.dynamic.needed:
                if name not in unresolved and not self._load(name, needer):
                    unresolved[name] = Unresolved(name, needer)
            waiting += self.loaded[count:]
            if len(self.loaded) + len(unresolved) > MAX_LIBRARIES:
                raise InputError(f"{self.main.path} needs more than {MAX_LIBRARIES:,} libraries.")
        return list(unresolved.values())

    def _load(self, name: str, needer: Loaded) -> bool:
        if name in self._by_name:
            return True
        for path in filter(os.path.isfile, self._candidates(name, needer)):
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
                file = Loaded(path, dynamic, os.path.dirname(os.path.abspath(path)), needer)
                self.loaded.append(file)
                self._by_name[real] = file
                self._by_name.setdefault(dynamic.soname or real, file)
            self._by_name[name] = self._by_name[real]
            return True
        return False

    def _candidates(self, name: str, needer: Loaded) -> Iterator[str]:
        if "/" in name:
            yield _expand(name, needer)
            return
        folders: list[str] = []
        # RPATH is inherited from whatever led to this library; RUNPATH is not, and turns it off.
        ancestor = needer if needer.dynamic.runpath is None else None
        while ancestor:
            if ancestor.dynamic.runpath is None:
                folders += self._folders(ancestor.dynamic.rpath, ancestor)
            ancestor = ancestor.loaded_by
        folders += self.library_path + self._folders(needer.dynamic.runpath, needer)
        for folder in folders:
            if os.path.isdir(variants := os.path.join(folder, "glibc-hwcaps")):
                yield from (os.path.join(variants, level, name) for level in _cpu_levels())
            yield os.path.join(folder, name)
        yield from _cache().get(name, ())
        interpreter = self.main.dynamic.interpreter
        own = [os.path.dirname(os.path.realpath(interpreter))] if interpreter else []
        yield from (os.path.join(folder, name) for folder in own + system_folders())

    @staticmethod
    def _folders(paths: str | None, owner: Loaded, separator: str = ":") -> list[str]:
        return [_expand(path, owner) or "." for path in re.split(separator, paths)] if paths else []


def _expand(path: str, owner: Loaded) -> str:
    machine = os.uname().machine
    multiarch = f"lib/{machine}-linux-gnu"
    tokens = {
        "ORIGIN": owner.origin,
        "PLATFORM": machine,
        "LIB": multiarch if os.path.isdir(f"/usr/{multiarch}") else "lib64",
    }
    pattern = r"\$(?:(ORIGIN|LIB|PLATFORM)\b|\{(ORIGIN|LIB|PLATFORM)\})"
    return re.sub(pattern, lambda token: tokens[token[1] or token[2]], path)
