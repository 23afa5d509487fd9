"""Finds a compiler that works and knows the targets, by asking each candidate."""

import contextlib
import os
import re
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from rocmdoctor.builders.folders import digest, file_digest
from rocmdoctor.builders.selection import Backend
from rocmdoctor.checks.packages import install_hint
from rocmdoctor.errors import DoctorError
from rocmdoctor.facts.machine import Machine
from rocmdoctor.finding import Finding, command, steps
from rocmdoctor.process import Argv, Completed, run_tool
from rocmdoctor.targets import chips, generics, processor
from rocmdoctor.text import file_name, listing
from rocmdoctor.versions import Version, parse_version

ANSWER_SECONDS = 15

_ROCM_FOLDERS = ("ROCM_PATH", "HIP_PATH", "HIP_CLANG_PATH", "HIP_DEVICE_LIB_PATH")
_LAUNCHERS = ("ccache", "sccache", "distcc")
_PATH_IN_COMMAND = r'"(/[^"\n]+)"|(?<!\S)(/\S+)'


@dataclass(frozen=True)
class _Kind:
    name: str
    variable: str  # Names the compiler, as it does for CMake.
    need: str
    banner: str  # Matches the version in the answer to --version.
    rehearsal: tuple[str, ...]  # With these options it prints its commands and runs none.


_KINDS: dict[Backend, _Kind] = {
    "hip": _Kind(
        "hipcc",
        "HIPCXX",
        "hip-compiler",
        r"clang version ([0-9][0-9.]*)",
        ("-###", "-v", "-x", "hip"),
    ),
    "cuda": _Kind(
        "nvcc", "CUDACXX", "cuda-toolkit", r"release ([0-9]+\.[0-9]+)", ("--dryrun", "-x", "cu")
    ),
    "cpu": _Kind(
        "C++ compiler", "CXX", "c++", r"\b([0-9]+\.[0-9]+\.[0-9]+)", ("-###", "-x", "c++")
    ),
}


@dataclass(frozen=True)
class Toolchain:
    backend: Backend
    compiler: Path
    version: str
    identity: str  # Changes with the contents of the compiler and of the tools that it starts.
    root: Path | None = None  # Of ROCm or the CUDA toolkit.
    hip_version: Version = ()
    llvm_bin: Path = Path()  # Holds the clang behind hipcc.
    notes: tuple[Finding, ...] = ()

    @property
    def variables(self) -> dict[str, str]:
        """With nvcc installed, hipcc and HIP's CMake package would hand the job to it."""
        return {"HIP_PLATFORM": "amd"} if self.backend == "hip" else {}

    def __str__(self) -> str:
        if self.hip_version:
            major, minor, *_ = (*self.hip_version, 0)
            return f"{self.compiler} (HIP {major}.{minor}, clang {self.version})"
        return f"{self.compiler} ({self.version})"


def target_flags(backend: Backend, targets: Sequence[str]) -> list[str]:
    """No PTX is added to an SM's code, so that what was built is exactly what was named."""
    if backend == "hip":
        return [f"--offload-arch={target}" for target in targets]
    pairs = [f"arch=compute_{target.partition('_')[2]},code={target}" for target in targets]
    return [word for pair in pairs for word in ("-gencode", pair)]


def ask(argv: Argv, env: Mapping[str, str]) -> Completed:
    """Put a question to a tool, which must answer quickly."""
    answer = run_tool(argv, timeout=ANSWER_SECONDS, env=env)
    if answer.timed_out:
        raise DoctorError(
            f"{os.fspath(argv[0])} did not answer within {ANSWER_SECONDS} s.",
            id="toolchain-incomplete",
            fix=steps("Repair or remove it. This should end at once:", command(answer.command)),
        )
    return answer


def version_of(tool: Path, banner: str, env: Mapping[str, str]) -> tuple[str, str]:
    """The version that the pattern finds in the answer to --version, and that whole answer."""
    answer = ask([tool, "--version"], env)
    found = re.search(banner, answer.stdout)
    if not (answer.ok and found):
        raise DoctorError(
            f"{tool} does not work: it did not tell its version.",
            id="toolchain-incomplete",
            evidence=_first_lines(answer.output),
            fix=steps("Repair or remove it. This should print a version:", command(answer.command)),
        )
    return found[1], answer.stdout


def without_stale_paths(env: Mapping[str, str]) -> tuple[dict[str, str], list[Finding]]:
    """hipcc obeys these even where they name nothing, as after ROCm is moved or removed."""
    stale = [name for name in _ROCM_FOLDERS if env.get(name) and not os.path.isdir(env[name])]
    notes = [
        Finding(
            "option-ignored",
            "warning",
            f"{name} names {env[name]}, which is not a folder, so this build goes without it.",
            fix=command(f"unset {name}"),
        )
        for name in stale
    ]
    return {name: value for name, value in env.items() if name not in stale}, notes


def find_toolchain(
    backend: Backend, targets: Sequence[str], machine: Machine, env: Mapping[str, str]
) -> Toolchain:
    """The first candidate that works. Vulkan needs only the CPU's compiler."""
    backend = backend if backend in _KINDS else "cpu"
    refusals: list[DoctorError] = []
    for compiler in _candidates(backend, machine, env):
        try:
            toolchain = _examine(backend, compiler, targets, machine, env)
        except DoctorError as refusal:
            refusals.append(refusal)
            continue
        passed_over = [
            replace(f, severity="warning", message=f"{f.message} {compiler} is used instead.")
            for f in (refusal.finding for refusal in refusals)
        ]
        return replace(toolchain, notes=tuple(passed_over))
    if refusals:
        raise refusals[0]
    kind = _KINDS[backend]
    raise DoctorError(
        f"No {kind.name} was found.",
        id="toolchain-incomplete",
        fix=steps(
            install_hint(machine.host, kind.need),
            f"If one is installed, put it on PATH or name it in {kind.variable}.",
        ),
    )


def _candidates(backend: Backend, machine: Machine, env: Mapping[str, str]) -> list[Path]:
    variable, search = _KINDS[backend].variable, env.get("PATH", os.defpath)
    if chosen := env.get(variable, "").strip():
        names = [chosen, *(word for word in chosen.split() if file_name(word) not in _LAUNCHERS)]
        if not (found := next(filter(None, (shutil.which(n, path=search) for n in names)), None)):
            raise DoctorError(
                f"{variable} names {chosen}, which was not found.",
                id="toolchain-incomplete",
                fix=command(f"unset {variable}"),
            )
        return [Path(found).absolute()]
    if backend == "hip":
        names = [f"{env[name]}/bin/hipcc" for name in ("ROCM_PATH", "HIP_PATH") if env.get(name)]
        names += ["hipcc", *(f"{install.path}/bin/hipcc" for install in machine.installs)]
    elif backend == "cuda":
        names = [f"{env[name]}/bin/nvcc" for name in ("CUDA_HOME", "CUDA_PATH") if env.get(name)]
        toolkits = sorted(map(str, Path("/usr/local").glob("cuda-*")), key=parse_version)
        roots = ["/usr/local/cuda", "/opt/cuda", *reversed(toolkits)]
        names += ["nvcc", *(f"{root}/bin/nvcc" for root in roots)]
    else:
        names = ["c++", "g++", "clang++"]
    distinct: dict[Path, Path] = {}
    for found in filter(None, (shutil.which(name, path=search) for name in names)):
        distinct.setdefault(Path(found).resolve(), Path(found).absolute())
    return list(distinct.values())


def _examine(
    backend: Backend,
    compiler: Path,
    targets: Sequence[str],
    machine: Machine,
    env: Mapping[str, str],
) -> Toolchain:
    toolchain = Toolchain(backend, compiler, "", "")
    env = {**env, **toolchain.variables}
    version, banner = _version_of_compiler(compiler, backend, env)
    # Each compiler tells what it would run, and checks the targets, without compiling anything.
    rehearse = _KINDS[backend].rehearsal
    answer = ask([compiler, *target_flags(backend, targets), *rehearse, "-c", os.devnull], env)
    hip = re.search(r"Found HIP installation: .*, version (.*)", answer.output)
    parts = _contents_of_tools(compiler, answer.output, env)
    identity = digest(str(compiler), banner, hip[0] if hip else "", parts)
    toolchain = replace(toolchain, version=version, identity=identity)
    if backend == "cpu":
        return toolchain
    complaints = re.findall(r"(?m)^\S+ ?(?:: error|fatal *): .*", answer.output)
    if complaints or not answer.ok:
        raise _refusal(toolchain, targets, complaints or _first_lines(answer.output), machine)
    if backend == "cuda":
        return replace(toolchain, root=_folder(r"#\$ TOP=(.*)", answer.output))
    return replace(
        toolchain,
        root=_folder(r"Found HIP installation: (.*), version", answer.output),
        hip_version=parse_version(hip[1] if hip else None),
        llvm_bin=_folder(r"InstalledDir: (.*)", banner) or compiler.parent,
    )


def _contents_of_tools(compiler: Path, rehearsal: str, env: Mapping[str, str]) -> list[str]:
    """Digests of the compiler, and of the programs and device libraries that it would use."""
    named = [quoted or bare for quoted, bare in re.findall(_PATH_IN_COMMAND, rehearsal)]
    # The assembler, and the tools of nvcc, are started by their names alone.
    folders = [*re.findall(r"#\$ (?:CICC_)?PATH=(.*)", rehearsal), env.get("PATH", os.defpath)]
    bare_names = re.findall(r'(?m)^(?:#\$)? "?(?:\$CICC_PATH/)?([\w+-]+)"? +-', rehearsal)
    named += [shutil.which(name, path=os.pathsep.join(folders)) or "" for name in bare_names]
    digests = []
    for path in sorted(
        {Path(name).resolve() for name in (compiler, *named) if os.path.isfile(name)}
    ):
        if os.access(path, os.X_OK) or path.suffix == ".bc":
            with contextlib.suppress(OSError):  # A program may be executable but not readable.
                digests.append(file_digest(path))
    return digests


def _version_of_compiler(
    compiler: Path, backend: Backend, env: Mapping[str, str]
) -> tuple[str, str]:
    kind = _KINDS[backend]
    try:
        return version_of(compiler, kind.banner, env)
    except DoctorError as error:
        said = error.finding.evidence
        if not env.get(kind.variable) or "Free Software Foundation" not in "".join(said):
            raise
        raise DoctorError(
            f"{kind.variable} names {compiler}, which cannot stand in for {kind.name}.",
            id="wrong-compiler",
            evidence=said[:1],
            fix=command(f"unset {kind.variable}"),
        ) from error


def _folder(pattern: str, text: str) -> Path | None:
    found = re.search(pattern, text)
    return Path(found[1].strip()).resolve() if found else None


def _first_lines(text: str) -> list[str]:
    return [line[:200] for line in text.strip().splitlines()[:3]]


def _refusal(
    toolchain: Toolchain, targets: Sequence[str], complaints: list[str], machine: Machine
) -> DoctorError:
    said = "\n".join(complaints)
    blamed = [t for t in targets if re.search(rf"{re.escape(t.split('_')[-1])}\b", said)]
    if "invalid offload arch combinations" in said:
        message, id = f"{listing(blamed)} cannot be in one build.", "bad-input"
        fix = "Name each processor either with its features or without them."
    elif "cannot find HIP runtime" in said:
        message, id = f"{toolchain} cannot find HIP's headers.", "toolchain-incomplete"
        fix = install_hint(machine.host, "hip-compiler")
    elif "cannot find ROCm device library" in said:
        message = f"{toolchain} has no device libraries for {listing(blamed or targets)}."
        id, fix = "toolchain-incomplete", install_hint(machine.host, "device-libs")
        if blamed:
            fix = "The device libraries are older than this GPU. Install a newer ROCm."
    elif blamed:
        message, id = f"{toolchain} cannot build for {listing(blamed)}.", "toolchain-too-old"
        fix = _fix_for_target(toolchain, blamed[0])
    else:
        message, id = f"{toolchain} does not work.", "toolchain-incomplete"
        fix = install_hint(machine.host, _KINDS[toolchain.backend].need)
    return DoctorError(message, id=id, evidence=complaints[:3], fix=steps(fix))


def _fix_for_target(toolchain: Toolchain, target: str) -> str:
    if toolchain.backend == "cuda":
        # CUDA 12 dropped what is below sm_50, and CUDA 13 what is below sm_75.
        number, major = parse_version(target)[0], parse_version(toolchain.version)[0]
        if last := next((v for v, sm in ((11, 50), (12, 75)) if number < sm and v < major), None):
            return f"CUDA {last} is the last for it. Install that and name its nvcc in CUDACXX."
        return "Install a CUDA toolkit that knows it, and name its nvcc in CUDACXX."
    known = chips().get(processor(target)) or generics().get(processor(target))
    if known and parse_version(toolchain.version) < (known.llvm,):
        return f"Install a ROCm with LLVM {known.llvm} or later, and set ROCM_PATH to it."
    return "Install a ROCm whose compiler knows it, and set ROCM_PATH to it."
