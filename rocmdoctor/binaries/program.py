"""Everything that a program will load, and the GPU code in it."""

import glob
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from rocmdoctor.binaries import elf, plugins
from rocmdoctor.binaries.blob import open_blob
from rocmdoctor.binaries.code import read_code
from rocmdoctor.binaries.loader import Loaded, Process, cached_libraries, read_dynamic
from rocmdoctor.binaries.missing import NVIDIA_LIBRARY, missing_library, vendor_of
from rocmdoctor.binaries.opening import open_plugins
from rocmdoctor.binaries.provenance import wrong_results_on
from rocmdoctor.binaries.runtimes import file_version, hip_runtime, refuses_spirv, tensile_place
from rocmdoctor.errors import InputError
from rocmdoctor.facts.machine import RocmInstall
from rocmdoctor.facts.program import CodeFile, HipRuntime, Program
from rocmdoctor.probes.installs import library_folders
from rocmdoctor.probes.tensile import hipblaslt_folder, rocblas_folder
from rocmdoctor.targets import SPIRV
from rocmdoctor.versions import version_text

# Past this, a file holds NVIDIA's static libraries, whose containers are each for a few GPUs.
_MOST_OWN_CONTAINERS = 500
_OTHER_BACKEND_LIBRARIES = {"libvulkan.": "vulkan", "libsycl.": "sycl", "libOpenCL.": "opencl"}
# What a Python package opens first, best first.
_PACKAGE_ENTRIES = (
    *("libllama.so*", "libtorch.so", "libtorch_hip.so", "libtorch_cuda.so"),
    *("libggml.so*", "libggml-hip.so*", "libggml-cuda.so*"),
)


def load_program(
    path: str | os.PathLike[str], env: Mapping[str, str], *, in_current_folder: bool = True
) -> Program:
    """For an executable, a library, or the folder of a Python package.

    `in_current_folder` says that the program starts here, where ggml also looks for plugins.
    """
    path = os.fspath(path)
    is_package = os.path.isdir(path)
    entry = _package_entry(path) if is_package else path
    dynamic = read_dynamic(entry)
    if dynamic is None:
        raise InputError(
            f"{entry} is not a 64-bit Linux program or library.",
            fix="To list the GPU code in any other file, use: rocmdoctor inspect",
        )
    if is_package:
        # Wheels load their sibling wheels' libraries by hand before their own.
        search = [env.get("LD_LIBRARY_PATH", ""), *_sibling_wheel_folders(path)]
        env = {**env, "LD_LIBRARY_PATH": ":".join(filter(None, search))}
    program = _describe(Process(entry, dynamic, env), env, in_current_folder)
    program = replace(program, wrong_results_on=wrong_results_on(path))
    if is_package:
        return replace(program, path=path.rstrip("/") or path, kind="package")
    is_library = not dynamic.interpreter and (dynamic.soname or ".so" in os.path.basename(path))
    return replace(program, kind="library") if is_library else program


def installed_program(env: Mapping[str, str], installs: Sequence[RocmInstall]) -> Program | None:
    """The installed rocBLAS, or failing that the HIP runtime, as if it were the program."""
    folders = [folder for folder in env.get("LD_LIBRARY_PATH", "").split(":") if folder]
    folders += [folder for install in installs for folder in library_folders(install.path)]
    for stem in ("librocblas.so", "libamdhip64.so"):
        found = [path for folder in folders for path in _matches(folder, f"{stem}*")]
        for path in filter(os.path.isfile, found + cached_libraries(stem)):
            # A program built against this install gets the rest of it too.
            search = filter(None, (env.get("LD_LIBRARY_PATH"), os.path.dirname(path)))
            try:
                program = load_program(path, {**env, "LD_LIBRARY_PATH": ":".join(search)})
            except (InputError, OSError) as error:
                return Program(path, "installed", unread=(str(error),))
            return replace(program, kind="installed")
    return None


def _matches(folder: str, pattern: str) -> list[str]:
    """A name with the major version, as DT_NEEDED has it, comes first; of two, the newer."""

    def rank(path: str) -> tuple[int, str]:
        major = re.search(r"\.so\.([0-9]{1,9})$", path)
        return -int(major[1]) if major else 1, path

    return sorted(glob.glob(os.path.join(glob.escape(folder), pattern)), key=rank)


def _package_entry(folder: str) -> str:
    for name in _PACKAGE_ENTRIES:
        for place in ("lib", ".", "bin", "lib64"):
            if found := _matches(os.path.normpath(os.path.join(folder, place)), name):
                return found[0]
    raise InputError(
        f"{folder} is a folder, and holds neither llama.cpp's library nor PyTorch's.",
        fix="Name the program or library in it, or list its GPU code with: rocmdoctor inspect",
    )


def _sibling_wheel_folders(package: str) -> list[str]:
    site = os.path.dirname(os.path.abspath(package))
    is_torch = os.path.basename(os.path.abspath(package)) == "torch"
    patterns = ("_rocm_sdk_*/lib", "nvidia/*/lib") if is_torch else ()
    return [folder for pattern in patterns for folder in _matches(site, pattern)]


def _uses_ggml(process: Process) -> bool:
    if process.find(r"lib(ggml|llama)"):
        return True
    # A static build names no such library.
    with open_blob(process.main.path) as blob:
        return b"GGML_ASSERT" in elf.read_constants(blob)


def _is_called(library: Loaded, process: Process) -> bool:
    """Whether a file that links the library takes any symbol from it."""
    needers = [file for file in process.loaded if library.name in file.dynamic.needed]
    with open_blob(library.path) as blob:
        defined, _ = elf.read_symbols(blob)
    for needer in needers:
        with open_blob(needer.path) as blob:
            if defined & elf.read_symbols(blob)[1]:
                return True
    return not needers


def _with_role(code: CodeFile, file: Loaded, process: Process) -> CodeFile:
    if file.name.startswith("librocblas"):
        return replace(code, role="blas")
    is_vast = code.vendor == "nvidia" and code.bundle_count > _MOST_OWN_CONTAINERS
    if file.name.startswith("libtorch") or (is_vast and not NVIDIA_LIBRARY.match(file.name)):
        return replace(code, role="framework")
    if file is process.main or file.name.startswith(("libggml", "libllama")):
        return code
    is_own = not vendor_of(file.name) and _is_called(file, process)
    return code if is_own else replace(code, role="library")


def _gpu_code(process: Process, env: Mapping[str, str]) -> list[CodeFile]:
    found: list[CodeFile] = []
    for file in process.loaded:
        # NVIDIA's libraries cover all that their toolkit can build for, and are slow to read.
        is_toolkits = NVIDIA_LIBRARY.match(file.name) and not file.name.startswith("libggml")
        if is_toolkits and any(code.vendor == "nvidia" for code in found):
            continue
        try:
            if code := read_code(file.path, env):
                found.append(_with_role(code, file, process))
        except InputError as error:
            if file is process.main:
                raise
            process.unread.append(str(error))
    return found


def _other_backends(process: Process) -> tuple[str, ...]:
    found = [plugins.backend_of(file.name) for file in process.loaded]
    for prefix, backend in _OTHER_BACKEND_LIBRARIES.items():
        found += [backend for file in process.loaded if file.name.startswith(prefix)]
    return tuple(backend for backend in plugins.OTHER_GPU_BACKENDS if backend in found)


def _opens_or_starts_others(process: Process) -> bool:
    with open_blob(process.main.path) as blob:
        _, imported = elf.read_symbols(blob)
    return any(re.fullmatch(r"dlm?open|exec[lv]p?e?|posix_spawnp?", name) for name in imported)


def _skips_igpus(ggml: Loaded | None) -> bool | None:
    """ggml began to in May 2026, after release 0.9; it is confirmed for 0.27."""
    if ggml is None:
        return None
    version = file_version(ggml)
    if version >= (0, 27):
        return True
    return None if version == (0,) or version >= (0, 10) else False


def _hip_of(hip: Loaded, process: Process, code: list[CodeFile]) -> HipRuntime:
    runtime = hip_runtime(hip, process.find("libhsa-runtime64"))
    comgr = process.find("libamd_comgr")
    if comgr and any(SPIRV in file.target_counts for file in code):
        return replace(runtime, refuses_spirv=refuses_spirv(comgr))
    return runtime


def _describe(process: Process, env: Mapping[str, str], in_current_folder: bool) -> Program:
    uses_ggml = bool(plugins.ollama_folder(process)) or _uses_ggml(process)
    opened, skipped = open_plugins(process, env, uses_ggml, in_current_folder)
    hip, cuda = process.find("libamdhip64"), process.find("libcudart")
    rocblas, hipblaslt = process.find("librocblas"), process.find("libhipblaslt")
    code = _gpu_code(process, env)
    return Program(
        process.main.path,
        code=tuple(code),
        libraries=tuple(file.path for file in process.loaded[1:]),
        plugins=tuple(opened),
        missing=(*(missing_library(each, process, None) for each in process.unresolved), *skipped),
        hip=_hip_of(hip, process, code) if hip else None,
        rocblas=rocblas_folder(rocblas.origin, tensile_place(rocblas), env) if rocblas else None,
        hipblaslt=hipblaslt_folder(hipblaslt.origin, env) if hipblaslt else None,
        cuda_version=version_text(file_version(cuda)[:2]) or None if cuda else None,
        other_backends=_other_backends(process),
        uses_ggml=uses_ggml,
        may_load_more=not uses_ggml and not code and not hip and _opens_or_starts_others(process),
        skips_igpus=uses_ggml and _skips_igpus(process.find("libggml-base")),
        unread=tuple(dict.fromkeys(process.unread)),
        rocm_files=tuple(_rocm_files(process)),
    )


def _rocm_files(process: Process) -> Iterable[str]:
    """The real files of the core libraries, which must come from one release."""
    core = r"lib(amdhip64|hsa-runtime64|amd_comgr|rocblas|hipblas)\."
    return (os.path.realpath(file.path) for file in process.loaded if re.match(core, file.name))
