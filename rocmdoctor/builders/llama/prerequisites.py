"""Checks in a moment for what would otherwise stop a build after many minutes."""

import os
import re
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from rocmdoctor.builders.llama.tree import Tree
from rocmdoctor.builders.selection import Backend
from rocmdoctor.builders.toolchain import Toolchain, version_of
from rocmdoctor.checks.packages import install_hint
from rocmdoctor.errors import DoctorError
from rocmdoctor.facts.machine import Host, Machine
from rocmdoctor.facts.program import Program
from rocmdoctor.finding import Finding, steps
from rocmdoctor.runtime import cuda
from rocmdoctor.targets import chips, processor
from rocmdoctor.text import listing
from rocmdoctor.versions import parse_version, version_text

NINJA = ("ninja", "ninja-build")

_CMAKE_FOR_HIP = (3, 21)  # The first to know HIP as a language.
_HIP_WITHOUT_OLD_TYPES = (7,)
# Where llama.cpp, in turn, has mapped cuBLAS's names to hipBLAS's.
_HIPBLAS_NAMES = (
    *("ggml-cuda.cu", "ggml-cuda/common.cuh"),
    *("ggml/src/ggml-cuda/common.cuh", "ggml/src/ggml-cuda/vendors/hip.h"),
)
_CUDA_HEADER_FOLDERS = ("include", "targets/*/include", "../../math_libs/include")
_LIBRARY_FOLDERS = ("lib", "lib64", "lib/*-linux-gnu")
_SYSTEM_PREFIXES = ("/usr", "/usr/local")


def on_path(env: Mapping[str, str], *names: str) -> str | None:
    """The first of these tools that is installed."""
    search = env.get("PATH", os.defpath)
    return next(filter(None, (shutil.which(name, path=search) for name in names)), None)


def _lacking(what: str, need: str, host: Host, *evidence: str) -> DoctorError:
    return DoctorError(
        f"llama.cpp cannot be built without {what}.",
        id="toolchain-incomplete",
        evidence=evidence,
        fix=steps(install_hint(host, need)),
    )


def check_cmake(tree: Tree, backend: Backend, host: Host, env: Mapping[str, str]) -> None:
    if not (cmake := on_path(env, "cmake")):
        raise _lacking("CMake, which is not on PATH", "cmake", host)
    version, _ = version_of(Path(cmake), r"cmake\S* version ([0-9][0-9.]*)", env)
    needs_hip = backend == "hip" and "enable_language(HIP)" in tree.cmake
    if needs_hip and parse_version(version) < _CMAKE_FOR_HIP:
        raise DoctorError(
            f"This llama.cpp needs CMake {version_text(_CMAKE_FOR_HIP)} for HIP, and {cmake} "
            f"is {version}.",
            id="toolchain-too-old",
            fix="Install a newer one, for instance with 'pipx install cmake'.",
        )
    if not on_path(env, *NINJA, "make", "gmake"):
        raise _lacking("Ninja or Make, and neither is on PATH", "cmake", host)


def check_libraries(
    tree: Tree, backend: Backend, toolchain: Toolchain, host: Host, env: Mapping[str, str]
) -> None:
    prefixes = _prefixes(toolchain.root, env)
    if backend == "hip":
        _check_hip_version(tree, toolchain)
        _check_rocm(toolchain, prefixes, host)
    elif backend == "cuda" and tree.mentions("CUDA::cublas"):
        if not _has(prefixes, _CUDA_HEADER_FOLDERS, "cublas_v2.h"):
            raise _lacking("cuBLAS's headers", "cuda-toolkit", host, "cublas_v2.h is missing")
    elif backend == "vulkan":
        prefixes += [Path(env["VULKAN_SDK"])] if env.get("VULKAN_SDK") else []
        if tree.mentions("glslc") and not (
            on_path(env, "glslc") or _has(prefixes, ["bin"], "glslc")
        ):
            raise _lacking("the shader compiler glslc", "vulkan-dev", host)
        if tree.mentions("Vulkan::Vulkan") and not _has(prefixes, ["include"], "vulkan/vulkan.h"):
            raise _lacking("Vulkan's headers", "vulkan-dev", host, "vulkan/vulkan.h is missing")


def _prefixes(root: Path | None, env: Mapping[str, str]) -> list[Path]:
    named = env.get("CMAKE_PREFIX_PATH", "").split(os.pathsep)
    return [Path(part) for part in (root, *named, *_SYSTEM_PREFIXES) if part]


def _has(prefixes: Sequence[Path], folders: Sequence[str], name: str) -> bool:
    found = (path for p in prefixes for folder in folders for path in p.glob(f"{folder}/{name}"))
    return any(path.is_file() and path.stat().st_size for path in found)


def _check_rocm(toolchain: Toolchain, prefixes: Sequence[Path], host: Host) -> None:
    if not (toolchain.llvm_bin / "clang++").exists():
        raise _lacking(f"the clang++ behind {toolchain.compiler}", "hip-compiler", host)
    for title in ("hipBLAS", "rocBLAS"):
        name = title.lower()
        for folders, file in (
            (["include"], f"{name}/{name}.h"),
            (_LIBRARY_FOLDERS, f"lib{name}.so"),
            (_LIBRARY_FOLDERS, f"cmake/{name}/{name}-config.cmake"),
        ):
            if not _has(prefixes, folders, file):
                where = f"{file} is not under {prefixes[0]}"
                raise _lacking(f"{title} and its development files", "hipblas-dev", host, where)


def _check_hip_version(tree: Tree, toolchain: Toolchain) -> None:
    installed = toolchain.hip_version
    if installed and installed < tree.minimum_hip:
        raise DoctorError(
            f"This llama.cpp is too new for the installed ROCm: it needs HIP "
            f"{version_text(tree.minimum_hip)} or later, and {toolchain.root} has "
            f"{version_text(installed[:2])}.",
            id="toolchain-too-old",
            fix="Install a newer ROCm, build an older llama.cpp, or use --backend vulkan.",
        )
    if installed >= _HIP_WITHOUT_OLD_TYPES and _needs_old_hipblas(tree):
        raise DoctorError(
            f"This llama.cpp is too old for the installed ROCm: it uses hipblasDatatype_t, which "
            f"HIP 7 removed, and {toolchain.root} has {version_text(installed[:2])}.",
            id="build-failed",
            fix="Build a newer llama.cpp, or set ROCM_PATH to a ROCm 6.",
        )


def _needs_old_hipblas(tree: Tree) -> bool:
    headers = [tree.folder / name for name in _HIPBLAS_NAMES]
    text = b"".join(path.read_bytes() for path in headers if path.is_file())
    types = set(re.findall(rb"#define cublasComputeType_t +(\w+)", text))
    return types == {b"hipblasDatatype_t"}


def check_drivers(toolchain: Toolchain, machines: Sequence[Machine]) -> list[Finding]:
    """For other machines, where no smoke test can run. It stops where none of them would work."""
    if toolchain.backend != "cuda":
        return []
    needed = cuda.driver_for_release(parse_version(toolchain.version)[0])
    branches = [branch for machine in machines if (branch := cuda.driver_branch(machine))]
    if not (old := [branch for branch in branches if branch < needed]):
        return []
    refusal = DoctorError(
        f"What {toolchain} builds needs NVIDIA driver {needed} or later, and {len(old)} of the "
        f"{len(branches)} machines have {listing(map(str, old))}.",
        id="driver-too-old",
        fix="Name an older toolkit's nvcc in CUDACXX, or update those drivers.",
    )
    if len(old) == len(branches):
        raise refusal
    return [replace(refusal.finding, severity="warning")]


def uncovered_by_rocblas(targets: Sequence[str], installed: Program | None) -> list[Finding]:
    """For a build that no smoke test has tried against rocBLAS."""
    tensile = installed.rocblas if installed else None
    chips_built = [name for name in map(processor, targets) if name in chips()]
    lacking = [name for name in chips_built if tensile and name not in tensile.targets]
    if not (tensile and lacking) or tensile.shared_index:
        return []
    return [
        Finding(
            "blas-missing-arch",
            "warning",
            f"The rocBLAS installed here has no kernels for {listing(lacking)}. With it, this "
            "build will stop at its first long prompt.",
            (f"{tensile.path}: {' '.join(tensile.targets) or 'nothing'}",),
            "Run it with a rocBLAS that has them, or build with --backend vulkan.",
        )
    ]


def has_curl(env: Mapping[str, str]) -> bool:
    return _has(_prefixes(None, env), ["include", "include/*-linux-gnu"], "curl/curl.h")
