"""Finds the licence files of what is bundled, and the system package that each file came from."""

import glob
import os
import re
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from rocmdoctor.probes.files import read_text
from rocmdoctor.process import run_tool

_LICENCE_NAME = re.compile(r"(licen[cs]e|copying|copyright|notice|eula)", re.IGNORECASE)
_LEVELS_UP = 4
_TOOL_SECONDS = 30


@dataclass(frozen=True)
class Origin:
    name: str  # Of the package or project.
    version: str | None
    licences: tuple[str, ...]


def find_origins(files: Sequence[str]) -> dict[str, Origin]:
    """For each file whose origin can be told."""
    origins = _from_dpkg(files)
    for file in files:
        if origin := origins.get(file) or _from_rpm(file) or _from_folders_above(file):
            origins[file] = origin
    return origins


def _ask(tool: str, *arguments: str) -> list[str]:
    if not shutil.which(tool):
        return []
    env = {**os.environ, "LC_ALL": "C"}
    return run_tool([tool, *arguments], timeout=_TOOL_SECONDS, env=env).stdout.splitlines()


def _from_dpkg(files: Sequence[str]) -> dict[str, Origin]:
    # Older packages list /usr/lib's files under /lib.
    spellings = {name: file for file in files for name in (file, file.removeprefix("/usr"))}
    patterns = (re.sub(r"[\\*?\[]", r"\\\g<0>", name) for name in spellings)
    owners = (line.partition(": ") for line in _ask("dpkg-query", "--search", "--", *patterns))
    packages = {
        spellings[n]: owner for owner, _, n in owners if n in spellings and " " not in owner
    }
    layout = "--showformat=${binary:Package} ${Version}\n"
    shown = _ask("dpkg-query", "--show", layout, *set(packages.values())) if packages else []
    versions = dict(line.partition(" ")[::2] for line in shown)
    origins = {}
    for file, package in packages.items():
        name = package.partition(":")[0]
        notice = f"/usr/share/doc/{name}/copyright"
        cited = re.findall(r"/usr/share/common-licenses/[\w.+-]*\w", read_text(notice) or "")
        licences = tuple(filter(os.path.isfile, (notice, *sorted(set(cited)))))
        # AMD's packages keep theirs under /opt/rocm.
        nearby = None if licences else _from_folders_above(file)
        origins[file] = Origin(name, versions.get(package), nearby.licences if nearby else licences)
    return origins


def _from_rpm(file: str) -> Origin | None:
    layout = "%{NAME} %{VERSION}-%{RELEASE}\n[%{FILEFLAGS:fflags}:%{FILENAMES}\n]"
    package, *listed = _ask("rpm", "--query", "--queryformat", layout, "--file", file) or [""]
    rows = (line.partition(":") for line in listed)
    licences = tuple(path for flags, _, path in rows if "l" in flags and os.path.isfile(path))
    name, _, version = package.partition(" ")
    return Origin(name, version, licences) if licences else None


def _from_folders_above(file: str) -> Origin | None:
    """A source tree's or a toolkit's own licence, or its part of an install's share/ folder."""
    stem = _letters(os.path.basename(file).removeprefix("lib").partition(".so")[0])
    for top in Path(file).parents[:_LEVELS_UP]:
        shared = [f for kind in ("licenses", "doc") for f in sorted(top.glob(f"share/{kind}/*"))]
        alike = [f for f in shared if len(name := _letters(f.name)) > 2 and name in stem]
        alike.sort(key=lambda folder: -len(folder.name))
        # A licence that lies in one of these is no particular program's.
        is_common = len(top.parents) < 2 or top == Path(os.path.expanduser("~"))
        for folder in alike + [top] * (not is_common):
            if licences := tuple(_licences_in(folder)):
                return Origin(folder.name, None, licences)
    return None


def _letters(name: str) -> str:
    return re.sub(r"[^a-z]", "", name.lower())


def _licences_in(folder: Path) -> Iterator[str]:
    for path in sorted(glob.glob(os.path.join(glob.escape(os.fspath(folder)), "*"))):
        if _LICENCE_NAME.match(os.path.basename(path)) and os.path.isfile(path):
            yield path
