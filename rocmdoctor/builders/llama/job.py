"""What a build of llama.cpp works with, and how it runs its long steps."""

import contextlib
import functools
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from rocmdoctor.builders.failure import step_failure
from rocmdoctor.builders.folders import cache_folder, digest, locked
from rocmdoctor.builders.kernels.compile import FLAG_VARIABLES
from rocmdoctor.builders.llama import options, prerequisites
from rocmdoctor.builders.llama.tree import Tree
from rocmdoctor.builders.progress import Progress
from rocmdoctor.builders.records import Record, check_store
from rocmdoctor.builders.selection import Selection
from rocmdoctor.builders.toolchain import Toolchain
from rocmdoctor.facts.machine import Machine
from rocmdoctor.finding import steps
from rocmdoctor.process import Completed, run_tool
from rocmdoctor.text import GIB, shell_line

_BYTES_PER_GPU_JOB = 2 * GIB
_BYTES_PER_CPU_JOB = 1 * GIB
# Those that steer CMake.
_CMAKE_VARIABLES = (
    *("CC", "CXX", "CUDAHOSTCXX", "CMAKE_PREFIX_PATH", "CMAKE_TOOLCHAIN_FILE"),
    *("CFLAGS", "CXXFLAGS", "HIPFLAGS", "CUDAFLAGS", "LDFLAGS"),
)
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

    @functools.cached_property
    def work(self) -> Path:
        """Its own folder. Other flags give another, so that nothing is reused for them."""
        flags = [self.environ.get(name) for name in (*_CMAKE_VARIABLES, *FLAG_VARIABLES)]
        key = digest(
            *(self.origin, self.selection.targets, self.selection.for_others, self.launcher),
            *(self.toolchain.identity, sorted(self.defines.items()), flags),
            self.has_ninja,
        )
        return cache_folder() / "work" / f"{self.selection.backend}-{key}"

    @contextlib.contextmanager
    def working(self) -> Iterator[None]:
        """Hold the work folder, and start a new log."""
        check_store()
        with locked(self.work, "XDG_CACHE_HOME", self.progress.waiting):
            self.log.write_bytes(b"")
            yield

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
        return options.define_arguments({**own, **extra}, self.defines)

    def record(self, artifact: Path) -> Record:
        backend, targets = self.selection.backend, self.selection.targets
        compiler, defines = str(self.toolchain), dict(self.defines)
        return Record(backend, targets, self.origin, compiler, defines, artifact.name)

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
        self.progress.step(what)
        with self.log.open("ab", buffering=0) as log:

            def take(chunk: bytes) -> None:
                log.write(chunk)
                if count := last_count(chunk):
                    self.progress.advance(*count)

            log.write(os.fsencode(f"$ {shell_line(argv, variables)}\n"))
            done = run_tool(argv, timeout=timeout, env=env, on_output=take, grace=1)
        if not done.ok:
            raise step_failure(what, done, self.work, log=self.log, advice=advice)
        return done
