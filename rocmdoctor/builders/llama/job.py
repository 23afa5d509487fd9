"""What a build of llama.cpp works with, and how it runs its long steps."""

import contextlib
import functools
import itertools
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from rocmdoctor.builders.failure import step_failure
from rocmdoctor.builders.folders import cache_folder, digest, file_digest, locked
from rocmdoctor.builders.headers import headers_changed, headers_used, remember_headers
from rocmdoctor.builders.inventory import foreign_files, recording
from rocmdoctor.builders.kernels.compile import flags_in
from rocmdoctor.builders.llama import options, prerequisites
from rocmdoctor.builders.llama.tree import Tree
from rocmdoctor.builders.progress import Progress
from rocmdoctor.builders.records import Record, check_store, publish
from rocmdoctor.builders.selection import Selection
from rocmdoctor.builders.toolchain import Toolchain
from rocmdoctor.builders.tuning import is_native_cmake_build
from rocmdoctor.facts.machine import Machine
from rocmdoctor.finding import Finding, steps
from rocmdoctor.process import Completed, run_tool
from rocmdoctor.scrubbing.secrets import without_secrets
from rocmdoctor.text import GIB, shell_line

_BYTES_PER_GPU_JOB = 2 * GIB
_BYTES_PER_CPU_JOB = 1 * GIB
# Those that steer CMake.
_CMAKE_VARIABLES = (
    *("CC", "CXX", "CUDAHOSTCXX", "CMAKE_PREFIX_PATH", "CMAKE_TOOLCHAIN_FILE"),
    *("CFLAGS", "CXXFLAGS", "HIPFLAGS", "CUDAFLAGS", "LDFLAGS"),
)
_OTHER_COMPILERS = {"CC": "cc", "CXX": "c++", "CUDAHOSTCXX": "g++"}
# Where this is set, ggml turns off every SIMD instruction, as for a distribution's package.
_REPRODUCIBLE_DATE = "SOURCE_DATE_EPOCH"
# Ninja's [12/345], or Make's [ 12%]. pip indents them.
_COUNTER = re.compile(rb"(?m)^ *\[ *([0-9]{1,9})(?:/([0-9]{1,9})|%)\] ")


def job_count(cores: int, available_bytes: int | None, *, for_gpu: bool) -> int:
    per_job = _BYTES_PER_GPU_JOB if for_gpu else _BYTES_PER_CPU_JOB
    return cores if available_bytes is None else max(1, min(cores, available_bytes // per_job))


def last_count(output: bytes) -> tuple[int, int] | None:
    """The steps done, and their total, by the last line that tells."""
    counts = [(int(done), int(total or 100)) for done, total in _COUNTER.findall(output)]
    return counts[-1] if counts and counts[-1][0] <= counts[-1][1] > 0 else None


@dataclass(frozen=True)
class Job:
    origin: str  # The tree's path, or pip's requirement.
    selection: Selection
    toolchain: Toolchain
    machine: Machine
    environ: Mapping[str, str]
    defines: Mapping[str, str] = field(default_factory=dict)
    asked_jobs: int | None = None
    progress: Progress = field(default_factory=Progress)

    @functools.cached_property
    def jobs(self) -> int:
        cores = len(psutil.Process().cpu_affinity() or [0])
        available = self.machine.memory.available_bytes
        return self.asked_jobs or job_count(cores, available, for_gpu=bool(self.selection.targets))

    @property
    def shown_origin(self) -> str:
        """For messages, the log and the record. The URL of a private repository holds a token."""
        return without_secrets(self.origin) if re.search("https?://", self.origin) else self.origin

    @functools.cached_property
    def compilers(self) -> str:
        """Changes with the toolchain, and with the other compilers that CMake may pick."""
        named = [self.environ.get(name) or usual for name, usual in _OTHER_COMPILERS.items()]
        named += [value for name, value in self.defines.items() if "_COMPILER" in name]
        words = [*named, *(word for value in named for word in value.split())]
        found = filter(None, (prerequisites.on_path(self.environ, word) for word in words))
        return digest(
            self.toolchain.identity, [file_digest(Path(path)) for path in dict.fromkeys(found)]
        )

    @functools.cached_property
    def work(self) -> Path:
        """Its own folder. Other flags give another, so that nothing is reused for them."""
        flags = [*map(self.environ.get, _CMAKE_VARIABLES), *flags_in(self.environ)]
        key = digest(
            *(self.origin, self.selection.targets, self.selection.for_others, self.launcher),
            *(self.compilers, sorted(self.defines.items()), flags),
            self.has_ninja,
        )
        passed_over: list[Path] = []
        for attempt in itertools.count():
            folder = cache_folder() / "work" / f"{self.selection.backend}-{digest(key, attempt)}"
            # A build deletes and replaces files, so it leaves a folder with the user's alone.
            if not (foreign := foreign_files(folder)):
                break
            passed_over.append(foreign[0])
        if passed_over and not folder.exists():
            message = (
                f"rocmdoctor did not write {passed_over[-1]}. To keep it safe, this build starts "
                "again in a new work folder."
            )
            self.progress.note([Finding("not-checked", "info", message)])
        return folder

    @property
    def build_folder(self) -> Path:
        return self.work / "build"

    @contextlib.contextmanager
    def working(self) -> Iterator[None]:
        """Hold the work folder, start a new log, and drop objects whose headers have changed."""
        check_store()
        with locked(self.work, "XDG_CACHE_HOME", self.progress.waiting), recording(self.work):
            self.log.write_bytes(b"")
            headers = headers_used(self.build_folder, self.work)
            if self.build_folder.exists() and headers_changed(self.work, headers):
                shutil.rmtree(self.build_folder)
                headers.clear()
            started = remember_headers(self.work, headers)
            try:
                yield
            finally:
                with contextlib.suppress(OSError):  # A full disk has already stopped the build.
                    remember_headers(self.work, headers_used(self.build_folder, self.work), started)

    @property
    def log(self) -> Path:
        return self.work / "build.log"

    @property
    def has_ninja(self) -> bool:
        return bool(prerequisites.on_path(self.environ, *prerequisites.NINJA))

    @property
    def launcher(self) -> str | None:
        return prerequisites.on_path(self.environ, "ccache", "sccache")

    @property
    def variables(self) -> dict[str, str]:
        """The environment that steers CMake to the toolchain's own ROCm."""
        variables, root = self.toolchain.variables, self.toolchain.root
        if self.selection.backend == "hip" and root and root != Path("/usr"):
            prefixes = filter(None, [str(root), self.environ.get("CMAKE_PREFIX_PATH")])
            variables |= {"ROCM_PATH": str(root), "CMAKE_PREFIX_PATH": os.pathsep.join(prefixes)}
        return variables

    @property
    def advice(self) -> str:
        """For a failure whose cause is not recognised."""
        return (
            f"If the sources are unchanged, this llama.cpp may be too old or too new for "
            f"{self.toolchain}: try a release of about the same age."
        )

    @property
    def readback_fix(self) -> str:
        """For a build that does not hold the code asked for."""
        return steps(
            "See whether a -D option or a change to the tree's CMake files overrides the back "
            "end or the targets.",
            f"The full log is {self.log}",
        )

    def check_libraries(self, tree: Tree) -> None:
        prefixes = [self.defines.get("CMAKE_PREFIX_PATH", "").replace(";", os.pathsep)]
        prefixes.append(self.environ.get("CMAKE_PREFIX_PATH", ""))
        env = {**self.environ, "CMAKE_PREFIX_PATH": os.pathsep.join(prefixes)}
        backend, host = self.selection.backend, self.machine.host
        prerequisites.check_libraries(tree, backend, self.toolchain, host, env)

    def cmake_arguments(self, tree: Tree, extra: Mapping[str, str]) -> list[str]:
        own = options.cmake_variables(tree, self.selection, self.toolchain, self.launcher)
        # The targets, the include folders and the CPU's flags are read back from this file.
        own["CMAKE_EXPORT_COMPILE_COMMANDS"] = "ON"
        return options.define_arguments({**own, **extra}, self.defines)

    def store(
        self, artifact: Path, results: Mapping[str, bool], licences: Iterable[Path] = ()
    ) -> Path:
        """`results` says for each chip that was tested whether its numbers were right."""
        record = Record(
            self.selection.backend,
            self.selection.targets,
            self.shown_origin,
            str(self.toolchain),
            dict(self.defines),
            artifact.name,
            is_native=is_native_cmake_build(self.build_folder),
            wrong_results_on=tuple(chip for chip, is_right in results.items() if not is_right),
        )
        passed_on = [chip for chip, is_right in results.items() if is_right]
        return publish(artifact, record, [self.log, *licences], passed_on)

    def command_line(self, argv: Sequence[str], variables: Mapping[str, str] | None = None) -> str:
        """A step, to paste into the user's shell."""
        unset = f"env -u {_REPRODUCIBLE_DATE} " if _REPRODUCIBLE_DATE in self.environ else ""
        return unset + shell_line(argv, {**self.variables, **(variables or {})})

    def run(
        self,
        what: str,
        argv: Sequence[str],
        *,
        timeout: float | None = None,
        variables: Mapping[str, str] | None = None,
        advice: str = "",
    ) -> Completed:
        """Run a step with its output going to the log and its counter to the progress bar."""
        variables = {**self.variables, **(variables or {})}
        # Ninja's counter must be the usual one, and git must not refresh the user's index.
        env = {**self.environ, **variables, "NINJA_STATUS": "[%f/%t] ", "GIT_OPTIONAL_LOCKS": "0"}
        env.pop(_REPRODUCIBLE_DATE, None)
        # By default, ccache knows a compiler only by its size and date.
        env["CCACHE_COMPILERCHECK"] = f"string:{self.compilers}"
        shown_argv = [self.shown_origin if word == self.origin else word for word in argv]
        self.progress.step(what)
        with self.log.open("ab", buffering=0) as log:

            def take(chunk: bytes) -> None:
                log.write(chunk)
                if count := last_count(chunk):
                    self.progress.advance(*count)

            log.write(os.fsencode(f"$ {shell_line(shown_argv, variables)}\n"))
            done = run_tool(argv, timeout=timeout, env=env, on_output=take, grace=1)
        if not done.ok:
            raise step_failure(what, done, self.work, log=self.log, advice=advice)
        return done
