"""Builds a wheel of llama-cpp-python with pip, always from source."""

import importlib.util
import os
import re
import shlex
import shutil
import sys
import tarfile
import urllib.parse
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from rocmdoctor.binaries.scan import scan
from rocmdoctor.builders.folders import emptied
from rocmdoctor.builders.llama.job import Job
from rocmdoctor.builders.llama.mirror import mirror
from rocmdoctor.builders.llama.options import ignored_options, unused_options
from rocmdoctor.builders.llama.tree import SWITCHES, Tree, read_tree
from rocmdoctor.builders.readback import confirm_targets, confirm_vulkan
from rocmdoctor.errors import DoctorError, InputError
from rocmdoctor.finding import Finding

_PACKAGE = "llama-cpp-python"
_DOWNLOAD_SECONDS = 900
_VENV_SECONDS = 120
# Stands for a release that has not been downloaded yet.
_ANY_TREE = Tree(
    Path(os.devnull), frozenset({"GGML_NATIVE", *(names[0] for names in SWITCHES.values())}), ""
)


def pip_origin(spec: str) -> str:
    """A requirement as it is; a path made absolute."""
    if not spec.strip() or spec.startswith("-"):
        raise InputError(f"'{spec}' is not something to build.", fix=f"Use --pip {_PACKAGE}.")
    if spec.endswith(".whl"):
        raise InputError(f"{spec} is built already.", fix="Name a release or its source.")
    if local := re.fullmatch(r"(?:[\w.-]+ *@ *)?(file://.*)", spec):
        spec = urllib.parse.unquote(urllib.parse.urlsplit(local[1]).path)
    # As for pip, a bare name is the package, even beside a folder of that name.
    is_path = "://" not in spec and ("/" in spec or spec.startswith(".") or Path(spec).is_file())
    return str(Path(spec).resolve(strict=True)) if is_path else spec


@dataclass(frozen=True)
class WheelBuild:
    job: Job

    @property
    def _is_local(self) -> bool:
        return Path(self.job.origin).is_absolute()

    def check(self) -> None:
        """Fail now for what any release would lack. pip fetches a CMake where there is none."""
        job = self.job
        job.check_libraries(_ANY_TREE)
        if job.environ.get("CMAKE_ARGS"):
            message = "CMAKE_ARGS has no effect: rocmdoctor sets it."
            fix = "Pass what you need of it as -D NAME=VALUE."
            job.progress.note([Finding("option-ignored", "warning", message, fix=fix)])

    def commands(self) -> list[str]:
        """To paste. A release that is not at hand gets every name of the switch."""
        origin = Path(self.job.origin)
        if self._is_local and origin.is_dir():
            variables = self._variables(read_tree(origin))
        else:
            names = SWITCHES.get(self.job.selection.backend, ())
            # The CUBLAS names are a fatal error to all but the oldest releases.
            variables = self._variables(_ANY_TREE, [n for n in names if "CUBLAS" not in n])
        argv = self._wheel_command([sys.executable, "-m", "pip"], self.job.origin, Path("."))
        return [self.job.command_line(argv, variables)]

    def run(self, smoke_results: Mapping[str, bool]) -> Path:
        """Returns the stored wheel."""
        job = self.job
        source, out = job.work / "source", job.work / "wheel"
        with job.working():
            pip = self._pip()
            tree = self._fetch(pip, source)
            variables = self._variables(tree)
            job.check_libraries(tree)
            job.progress.note(ignored_options(tree, job.defines))
            # A lasting build folder lets an interrupted build resume.
            variables["SKBUILD_BUILD_DIR"] = str(job.build_folder)
            argv = self._wheel_command(pip, str(source), emptied(out))
            done = job.run(f"Compiling {_PACKAGE}", argv, variables=variables, advice=job.advice)
            job.progress.note(unused_options(tree, job.defines, done.output))
            if not (wheel := next(out.glob("*.whl"), None)):
                raise DoctorError("pip reported success but made no wheel.", id="build-failed")
            self._confirm(wheel)
            return job.store(wheel, smoke_results)

    def _pip(self) -> list[str]:
        if importlib.util.find_spec("pip"):
            return [sys.executable, "-m", "pip"]
        # pipx and uv install rocmdoctor without one.
        venv = self.job.work / "venv"
        argv = [sys.executable, "-m", "venv", "--clear", str(venv)]
        advice = "Install Python's venv module (python3-venv on Debian and Ubuntu)."
        self.job.run("Setting pip up", argv, timeout=_VENV_SECONDS, advice=advice)
        return [str(venv / "bin/python"), "-m", "pip"]

    def _from_source_only(self) -> list[str]:
        name = re.match(r"[A-Za-z0-9][\w.-]*(?![\w.+-]*:)", self.job.origin)
        # Not ":all:", which would build pip's build tools from source too.
        return ["--no-deps", "--no-binary", name[0] if name else _PACKAGE]

    def _wheel_command(self, pip: list[str], source: str, out: Path) -> list[str]:
        # pip's cache knows nothing of CMake's flags, and would hand back any earlier wheel.
        flags = ["--verbose", "--no-cache-dir", *self._from_source_only()]
        return [*pip, "wheel", *flags, "--wheel-dir", str(out), source]

    def _variables(self, tree: Tree, switches: Sequence[str] = ()) -> dict[str, str]:
        arguments = self.job.cmake_arguments(tree, dict.fromkeys(switches, "ON"))
        return {
            "CMAKE_ARGS": shlex.join(arguments),
            "CMAKE_BUILD_PARALLEL_LEVEL": str(self.job.jobs),
        }

    def _fetch(self, pip: list[str], source: Path) -> Tree:
        job, origin = self.job, Path(self.job.origin)
        scratch = emptied(job.work / "download")
        try:
            if not self._is_local:
                argv = [*pip, "download", *self._from_source_only(), "--dest", str(scratch)]
                what, advice = f"Downloading {job.shown_origin}", "Check the name and the network."
                job.run(what, [*argv, job.origin], timeout=_DOWNLOAD_SECONDS, advice=advice)
                origin = next(scratch.iterdir(), scratch)
            folder = origin if origin.is_dir() else _unpack(origin, scratch / "unpacked")
            read_tree(folder, shown_as=job.shown_origin)
            job.progress.note(mirror(folder, source))
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
        return read_tree(source)

    def _confirm(self, wheel: Path) -> None:
        job = self.job
        confirm_targets(scan([wheel]), job.selection, job.readback_fix)
        if job.selection.backend == "vulkan":
            with zipfile.ZipFile(wheel) as archive:
                archive.extractall(unpacked := wheel.with_name("unpacked"))
            confirm_vulkan(unpacked, job.readback_fix)


def _unpack(archive: Path, folder: Path) -> Path:
    try:
        if zipfile.is_zipfile(archive):  # What pip makes of a git URL.
            shutil.unpack_archive(archive, folder, "zip")
        else:
            with tarfile.open(archive) as tar:
                tar.extractall(folder, filter="data")
    except (tarfile.TarError, zipfile.BadZipFile, EOFError) as error:
        message = f"{archive.name} is not a whole source archive."
        raise InputError(message, fix="Download it again.") from error
    inside = list(folder.glob("*"))
    return inside[0] if len(inside) == 1 else folder
