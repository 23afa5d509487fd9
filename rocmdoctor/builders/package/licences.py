"""Finds the licence files of the packaged files, and the system package that each came from."""

import os
import re
import shutil
import stat
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from rocmdoctor.builders.tuning import CMAKE_CACHE, cmake_folder_of
from rocmdoctor.store.provenance import RECORD
from rocmdoctor.system import processes
from rocmdoctor.system.small_files import names_in, read_text

# The name pattern matches LICENSE, COPYING.LIB, LICENSE-curl and NOTICE.md. It does not match
# LICENSE.key or "Notice to quit.txt".
_TEXT_ENDING = r"(?:\.(?:txt|md|rst))?"
_LICENCE_NAME = re.compile(
    r"(?:(?:LICEN[CS]E|COPYING)(?:[-_](?!(?i:.*key))\w[\w+-]*(?:\.[0-9])?|\.[A-Z0-9]+(?<!KEY)|[0-9])?"
    rf"|COPYRIGHT|NOTICES?|EULA){_TEXT_ENDING}"
)
# People also use lower-case names for private documents. Such a name therefore counts only in a
# project's root folder, or in the project's folder under share/.
_LOWER_CASE_NAME = re.compile(rf"(?i)(?:licen[cs]e|copying|copyright|notice|eula){_TEXT_ENDING}")
# Folders with these names lie between a project's root folder and its programs and libraries.
_INNER_FOLDER = re.compile(
    r"s?bin|lib(32|64|exec)?|build([-_].*)?|Release|Debug|targets|\w+-linux(-gnu)?"
)
_PROJECT_ROOT_MARKERS = ("CMakeLists.txt", ".git", RECORD)
_TOOL_SECONDS = 30


@dataclass(frozen=True)
class Origin:
    name: str  # The name of the system package or of the project.
    version: str | None
    licences: tuple[str, ...]


def find_origins(files: Sequence[str]) -> dict[str, Origin]:
    """The origin of each file. Files of unknown origin are not in the result."""
    origins = _from_dpkg(files)
    for file in files:
        if origin := origins.get(file) or _from_rpm(file) or _from_project_tree(file):
            origins[file] = origin
    return origins


def _output_lines(tool: str, *arguments: str) -> list[str]:
    if not shutil.which(tool):
        return []
    env = {**os.environ, "LC_ALL": "C"}
    return processes.run_tool(
        [tool, *arguments], timeout=_TOOL_SECONDS, env=env
    ).stdout.splitlines()


def _from_dpkg(files: Sequence[str]) -> dict[str, Origin]:
    # Older Debian packages list the files of /usr/lib under /lib.
    spellings = {name: file for file in files for name in (file, file.removeprefix("/usr"))}
    patterns = (re.sub(r"[\\*?\[]", r"\\\g<0>", name) for name in spellings)
    owners = (
        line.partition(": ") for line in _output_lines("dpkg-query", "--search", "--", *patterns)
    )
    packages = {
        spellings[n]: owner for owner, _, n in owners if n in spellings and " " not in owner
    }
    layout = "--showformat=${binary:Package} ${Version}\n"
    version_lines = (
        _output_lines("dpkg-query", "--show", layout, *set(packages.values())) if packages else []
    )
    versions = dict(line.partition(" ")[::2] for line in version_lines)
    origins = {}
    for file, package in packages.items():
        name = package.partition(":")[0]
        notice = f"/usr/share/doc/{name}/copyright"
        cited = re.findall(r"/usr/share/common-licenses/[\w.+-]*\w", read_text(notice) or "")
        licences = tuple(filter(os.path.isfile, (notice, *sorted(set(cited)))))
        # AMD's Debian packages keep their licence files under /opt/rocm.
        nearby = None if licences else _from_project_tree(file)
        origins[file] = Origin(name, versions.get(package), nearby.licences if nearby else licences)
    return origins


def _from_rpm(file: str) -> Origin | None:
    layout = "%{NAME} %{VERSION}-%{RELEASE}\n[%{FILEFLAGS:fflags}:%{FILENAMES}\n]"
    package, *listed = _output_lines("rpm", "--query", "--queryformat", layout, "--file", file) or [
        ""
    ]
    rows = (line.partition(":") for line in listed)
    licences = tuple(path for flags, _, path in rows if "l" in flags and os.path.isfile(path))
    name, _, version = package.partition(" ")
    return Origin(name, version, licences) if licences else None


def _from_project_tree(file: str) -> Origin | None:
    """Looks for licences in the file's source or install tree, and in that tree's share/ folder."""
    stem = _letters_only(os.path.basename(file).removeprefix("lib").partition(".so")[0])
    for top in _project_folders(Path(file).resolve()):
        shared = [f for kind in ("licenses", "doc") for f in sorted(top.glob(f"share/{kind}/*"))]
        similar = [f for f in shared if len(name := _letters_only(f.name)) > 2 and name in stem]
        similar.sort(key=lambda folder: -len(folder.name))
        for folder in similar if _holds_many_programs(top) else [*similar, top]:
            if licences := tuple(
                _licences_in(folder, file, folder in similar or _is_project_root(folder))
            ):
                return Origin(folder.name, None, licences)
    return None


def _project_folders(file: Path) -> Iterator[Path]:
    """The build's source folder, or the folders from the file up to its project's root folder."""
    build = cmake_folder_of(str(file))
    cache = read_text(build / CMAKE_CACHE) if build else None
    if source := re.search(r"(?m)^CMAKE_HOME_DIRECTORY:INTERNAL=(/.*)$", cache or ""):
        yield Path(source[1])
        # If the source folder is gone, it was moved together with the build folder inside it.
        if os.path.isdir(source[1]):
            return
    for folder in file.parents:
        yield folder
        if _is_project_root(folder) or not _INNER_FOLDER.fullmatch(folder.name):
            return


def _is_project_root(folder: Path) -> bool:
    return any(os.path.exists(folder / mark) for mark in _PROJECT_ROOT_MARKERS)


def _holds_many_programs(folder: Path) -> bool:
    """Whether programs share the folder, so that a licence in it may belong to any of them."""
    home = Path(os.path.expanduser("~")).resolve()
    shared = (home, home / "bin", home / ".local", home / "Downloads", Path("/usr/local"))
    return len(folder.parents) < 2 or folder in shared


def _letters_only(name: str) -> str:
    return re.sub(r"[^a-z]", "", name.lower())


def _licences_in(folder: Path, program: str, accept_lower_case: bool) -> Iterator[str]:
    world_readable = os.stat(program).st_mode & stat.S_IROTH
    for path in (folder / name for name in names_in(folder)):
        if not (
            _LICENCE_NAME.fullmatch(path.name)
            or (accept_lower_case and _LOWER_CASE_NAME.fullmatch(path.name))
        ):
            continue
        # Private files must not be shipped. A link can point to any file, and a file with stricter
        # permissions than the program may be a product key.
        is_inside = path.is_file() and path.resolve().is_relative_to(folder.resolve())
        if (
            is_inside
            and path.stat().st_mode & world_readable == world_readable
            and os.access(path, os.R_OK)
        ):
            yield str(path)
