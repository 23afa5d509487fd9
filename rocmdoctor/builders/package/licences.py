"""Finds the licence files of what is bundled, and the system package that each file came from."""

import os
import re
import shutil
import stat
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from rocmdoctor.binaries.provenance import RECORD
from rocmdoctor.builders.tuning import CMAKE_CACHE, cmake_folder_of
from rocmdoctor.probes.files import names_in, read_text
from rocmdoctor.process import run_tool

# LICENSE, COPYING.LIB, LICENSE-curl and NOTICE.md, but not LICENSE.key or "Notice to quit.txt".
_TEXT_ENDING = r"(?:\.(?:txt|md|rst))?"
_LICENCE_NAME = re.compile(
    r"(?:(?:LICEN[CS]E|COPYING)(?:[-_](?!(?i:.*key))\w[\w+-]*(?:\.[0-9])?|\.[A-Z0-9]+(?<!KEY)|[0-9])?"
    rf"|COPYRIGHT|NOTICES?|EULA){_TEXT_ENDING}"
)
# People give their own documents such names too, so these count only in a tree that is marked.
_LOWER_CASE_NAME = re.compile(rf"(?i)(?:licen[cs]e|copying|copyright|notice|eula){_TEXT_ENDING}")
# The folders that lie between the top of a tree and the programs and libraries in it.
_INNER_FOLDER = re.compile(
    r"s?bin|lib(32|64|exec)?|build([-_].*)?|Release|Debug|targets|\w+-linux(-gnu)?"
)
_MARKS_OF_A_TOP = ("CMakeLists.txt", ".git", RECORD)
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
        if origin := origins.get(file) or _from_rpm(file) or _from_own_tree(file):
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
        nearby = None if licences else _from_own_tree(file)
        origins[file] = Origin(name, versions.get(package), nearby.licences if nearby else licences)
    return origins


def _from_rpm(file: str) -> Origin | None:
    layout = "%{NAME} %{VERSION}-%{RELEASE}\n[%{FILEFLAGS:fflags}:%{FILENAMES}\n]"
    package, *listed = _ask("rpm", "--query", "--queryformat", layout, "--file", file) or [""]
    rows = (line.partition(":") for line in listed)
    licences = tuple(path for flags, _, path in rows if "l" in flags and os.path.isfile(path))
    name, _, version = package.partition(" ")
    return Origin(name, version, licences) if licences else None


def _from_own_tree(file: str) -> Origin | None:
    """The licence of the file's own source or install tree, or its part of that tree's share/."""
    stem = _letters(os.path.basename(file).removeprefix("lib").partition(".so")[0])
    for top in _own_folders(Path(file).resolve()):
        shared = [f for kind in ("licenses", "doc") for f in sorted(top.glob(f"share/{kind}/*"))]
        alike = [f for f in shared if len(name := _letters(f.name)) > 2 and name in stem]
        alike.sort(key=lambda folder: -len(folder.name))
        for folder in alike if _holds_many_programs(top) else [*alike, top]:
            if licences := tuple(_licences_in(folder, file, folder in alike or _is_top(folder))):
                return Origin(folder.name, None, licences)
    return None


def _own_folders(file: Path) -> Iterator[Path]:
    """From the file's folder up to the top of its tree, and never beyond."""
    build = cmake_folder_of(str(file))
    cache = read_text(build / CMAKE_CACHE) if build else None
    if source := re.search(r"(?m)^CMAKE_HOME_DIRECTORY:INTERNAL=(/.*)$", cache or ""):
        yield Path(source[1])
        if os.path.isdir(source[1]):  # Otherwise the tree has been moved, with the build in it.
            return
    for folder in file.parents:
        yield folder
        if _is_top(folder) or not _INNER_FOLDER.fullmatch(folder.name):
            return


def _is_top(folder: Path) -> bool:
    return any(os.path.exists(folder / mark) for mark in _MARKS_OF_A_TOP)


def _holds_many_programs(folder: Path) -> bool:
    """A licence that lies in such a folder is no particular program's."""
    home = Path(os.path.expanduser("~")).resolve()
    shared = (home, home / "bin", home / ".local", home / "Downloads", Path("/usr/local"))
    return len(folder.parents) < 2 or folder in shared


def _letters(name: str) -> str:
    return re.sub(r"[^a-z]", "", name.lower())


def _licences_in(folder: Path, program: str, is_marked: bool) -> Iterator[str]:
    public = os.stat(program).st_mode & stat.S_IROTH
    for path in (folder / name for name in names_in(folder)):
        if not (
            _LICENCE_NAME.fullmatch(path.name)
            or (is_marked and _LOWER_CASE_NAME.fullmatch(path.name))
        ):
            continue
        # A link may lead to anything, and a file that is more private than the program is a key.
        is_inside = path.is_file() and path.resolve().is_relative_to(folder.resolve())
        if is_inside and path.stat().st_mode & public == public and os.access(path, os.R_OK):
            yield str(path)
