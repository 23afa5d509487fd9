"""Builds the programs of a llama.cpp tree with CMake."""

import json
import os
import re
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from rocmdoctor.binaries.scan import scan
from rocmdoctor.builders.llama import prerequisites
from rocmdoctor.builders.llama.job import Job
from rocmdoctor.builders.llama.mirror import mirror
from rocmdoctor.builders.llama.options import ignored_options, unused_options
from rocmdoctor.builders.llama.tree import Tree
from rocmdoctor.builders.readback import confirm_targets, confirm_vulkan
from rocmdoctor.errors import DoctorError
from rocmdoctor.finding import steps
from rocmdoctor.text import listing

_CONFIGURE_SECONDS = 600


@dataclass(frozen=True)
class SourceBuild:
    job: Job
    tree: Tree
    configure_only: bool

    def check(self) -> None:
        """Fail now for what the build would lack."""
        job = self.job
        job.progress.note(ignored_options(self.tree, job.defines))
        prerequisites.check_cmake(self.tree, job.selection.backend, job.machine.host, job.environ)
        job.check_libraries(self.tree)

    def commands(self) -> list[str]:
        """To paste. They build from the tree itself, into a folder under the current one."""
        build = Path(f"build-{self.job.selection.backend}").absolute()
        argvs = [self._configure_command(self.tree.folder, build), self._build_command(build)]
        return list(map(self.job.command_line, argvs))

    def run(self, smoke_results: Mapping[str, bool]) -> Path:
        """Returns the stored bin folder, or with `configure_only` CMake's folder."""
        job = self.job
        source, build = job.work / "source", job.build_folder
        with job.working():
            job.progress.note(mirror(self.tree.folder, source))
            # A library left by an earlier state of the tree must not pass for this one's.
            shutil.rmtree(build / "bin", ignore_errors=True)
            self._configure(source, build)
            if self.configure_only:
                return build
            _remove_empty_objects(build)
            job.run("Compiling llama.cpp", self._build_command(build), advice=job.advice)
            self._confirm(build / "bin")
            # A package of the programs must carry them. A link may lead to anything.
            licences = [
                p for p in source.glob("LICENSE*") if p.resolve().is_relative_to(source.resolve())
            ]
            return job.store(build / "bin", smoke_results, licences)

    def _configure_command(self, source: Path, build: Path) -> list[str]:
        own = {
            "CMAKE_BUILD_TYPE": "Release",
            # Programs and libraries in one folder, which still works once it is moved.
            "CMAKE_RUNTIME_OUTPUT_DIRECTORY": str(build / "bin"),
            "CMAKE_LIBRARY_OUTPUT_DIRECTORY": str(build / "bin"),
            "CMAKE_BUILD_RPATH_USE_ORIGIN": "ON",
        }
        # The server's web page would be downloaded during the build.
        off = ["LLAMA_BUILD_TESTS", "LLAMA_USE_PREBUILT_UI", "LLAMA_USE_PREBUILT_WEBUI"]
        if self.tree.declared("LLAMA_BUILD_TOOLS"):  # Before that, the programs were examples.
            off.append("LLAMA_BUILD_EXAMPLES")
        if not prerequisites.has_curl(self.job.environ):
            off.append("LLAMA_CURL")
        own |= dict.fromkeys(self.tree.declared(*off), "OFF")
        arguments = self.job.cmake_arguments(self.tree, own)
        generator = "Ninja" if self.job.has_ninja else "Unix Makefiles"
        return ["cmake", "-S", str(source), "-B", str(build), "-G", generator, *arguments]

    def _build_command(self, build: Path) -> list[str]:
        return ["cmake", "--build", str(build), "--parallel", str(self.job.jobs)]

    def _configure(self, source: Path, build: Path) -> None:
        job = self.job
        # A failed or killed run may have cached a wrong answer. The objects are kept all the same.
        (build / "CMakeCache.txt").unlink(missing_ok=True)
        argv = self._configure_command(source, build)
        done = job.run("Configuring llama.cpp", argv, timeout=_CONFIGURE_SECONDS, advice=job.advice)
        job.progress.note(unused_options(self.tree, job.defines, done.output))
        if job.selection.backend == "hip":
            self._confirm_flags(build / "compile_commands.json")

    def _confirm_flags(self, compile_commands: Path) -> None:
        """Where CMake drives the HIP compiler, wrong targets show before anything is compiled."""
        entries = json.loads(compile_commands.read_bytes()) if compile_commands.exists() else []
        text = " ".join(entry["command"] for entry in entries)
        given = re.findall(r"--offload-arch=([\w:+-]+)", text)
        lacking = [target for target in self.job.selection.targets if target not in given]
        if given and lacking:
            raise DoctorError(
                f"This tree would build for {listing(given)}, not for {listing(lacking)}.",
                id="binary-missing-arch",
                fix=self.job.readback_fix,
            )

    def _confirm(self, folder: Path) -> None:
        job = self.job
        if not any(path.is_file() and os.access(path, os.X_OK) for path in folder.glob("*")):
            message = "The build ended without error, but made no program."
            raise DoctorError(message, id="build-failed", fix=steps(f"The log is {job.log}"))
        confirm_targets(scan([folder]), job.selection, job.readback_fix)
        if job.selection.backend == "vulkan":
            confirm_vulkan(folder, job.readback_fix)


def _remove_empty_objects(build: Path) -> None:
    """A killed compiler leaves one, which Make would take for finished."""
    for path in build.rglob("*.o"):
        if not path.stat().st_size:
            path.unlink()
