"""Finds every library that a program will load, and the GPU code in those files."""

import glob
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

from rocmdoctor.binaries import elf, plugins
from rocmdoctor.binaries.blob import open_blob
from rocmdoctor.binaries.code import read_code
from rocmdoctor.binaries.ggml_release import read_ggml_release
from rocmdoctor.binaries.glibc_linker import Loaded, Process, read_dynamic
from rocmdoctor.binaries.missing import NVIDIA_LIBRARY, missing_library, vendor_of
from rocmdoctor.binaries.opening import open_plugins
from rocmdoctor.binaries.runtimes import file_version, hip_runtime, refuses_spirv, tensile_subfolder
from rocmdoctor.binaries.tensile import hipblaslt_folder, rocblas_folder
from rocmdoctor.facts.errors import InputError
from rocmdoctor.facts.fix import Command, Fix
from rocmdoctor.facts.launch import Launch
from rocmdoctor.facts.machine import RocmInstall
from rocmdoctor.facts.program import CodeFile, HipRuntime, Program
from rocmdoctor.facts.targets import SPIRV
from rocmdoctor.system import libraries
from rocmdoctor.text.shells import shell_line
from rocmdoctor.text.versions import version_text

# A file with more fat binaries than this includes NVIDIA's static libraries. Each fat binary of
# those libraries covers only a few GPUs.
_MAX_OWN_FAT_BINARIES = 500
_OTHER_BACKEND_LIBRARIES = {"libvulkan.": "vulkan", "libsycl.": "sycl", "libOpenCL.": "opencl"}
# The libraries that a Python package may open first, in order of preference.
_PACKAGE_ENTRIES = (
    *("libllama.so*", "libtorch.so", "libtorch_hip.so", "libtorch_cuda.so"),
    *("libggml.so*", "libggml-hip.so*", "libggml-cuda.so*"),
)


def load_program(path: str | os.PathLike[str], launch: Launch) -> Program:
    """Reads an executable, a library, or the folder of a Python package."""
    path = os.fspath(path)
    is_package = os.path.isdir(path)
    entry = _package_entry(path) if is_package else path
    dynamic = read_dynamic(entry)
    if dynamic is None:
        raise InputError(
            f"{entry} is not a 64-bit Linux program or library.",
            fix=Fix.of("To list the GPU code in another kind of file:", _inspect_command(entry)),
        )
    if is_package:
        # A wheel explicitly loads the libraries of related wheels before it loads its own.
        launch = with_library_folders(launch, _sibling_wheel_folders(path))
    program = _program_of(Process(entry, dynamic, launch))
    if is_package:
        return replace(program, path=path.rstrip("/") or path, kind="package")
    is_library = not dynamic.interpreter and (dynamic.soname or ".so" in os.path.basename(path))
    return replace(program, kind="library") if is_library else program


def with_library_folders(launch: Launch, folders: Iterable[str]) -> Launch:
    """The launch with these folders at the end of its LD_LIBRARY_PATH."""
    search = filter(None, (launch.env.get("LD_LIBRARY_PATH"), *folders))
    return launch._replace(env={**launch.env, "LD_LIBRARY_PATH": ":".join(search)})


def installed_program(launch: Launch, installs: Sequence[RocmInstall]) -> Program | None:
    """Reads the installed rocBLAS as if it were the program. Without rocBLAS, reads HIP."""
    folders = [folder for folder in launch.env.get("LD_LIBRARY_PATH", "").split(":") if folder]
    folders += [
        folder for install in installs for folder in libraries.library_folders(install.path)
    ]
    for stem in ("librocblas.so", "libamdhip64.so"):
        found = [path for folder in folders for path in _matching_paths(folder, f"{stem}*")]
        for path in filter(os.path.isfile, found + libraries.cached_libraries(stem)):
            # A program that is built for this installation also finds its other libraries.
            try:
                program = load_program(path, with_library_folders(launch, [os.path.dirname(path)]))
            except (InputError, OSError) as error:
                return Program(path, "installed", unread=(str(error),))
            return replace(program, kind="installed")
    return None


def _matching_paths(folder: str, pattern: str) -> list[str]:
    """The matching paths. Names such as libx.so.6, as in DT_NEEDED, come first, newest first."""

    def rank(path: str) -> tuple[int, str]:
        major = re.search(r"\.so\.([0-9]{1,9})$", path)
        return -int(major[1]) if major else 1, path

    return sorted(glob.glob(os.path.join(glob.escape(folder), pattern)), key=rank)


def _package_entry(folder: str) -> str:
    for name in _PACKAGE_ENTRIES:
        for place in ("lib", ".", "bin", "lib64"):
            if found := _matching_paths(os.path.normpath(os.path.join(folder, place)), name):
                return found[0]
    raise InputError(
        f"{folder} is a folder that does not contain the library of llama.cpp or PyTorch.",
        fix=Fix.of(
            "Give the path of a program or a library in the folder. To list the GPU code in it:",
            _inspect_command(folder),
        ),
    )


def _inspect_command(path: str) -> Command:
    return Command(shell_line(["rocmdoctor", "inspect", path]))


def _sibling_wheel_folders(package: str) -> list[str]:
    site = os.path.dirname(os.path.abspath(package))
    is_torch = os.path.basename(os.path.abspath(package)) == "torch"
    patterns = ("_rocm_sdk_*/lib", "nvidia/*/lib") if is_torch else ()
    return [folder for pattern in patterns for folder in _matching_paths(site, pattern)]


def _uses_ggml(process: Process) -> bool:
    if process.find(r"lib(ggml|llama)"):
        return True
    # A static build does not link these libraries, so look for one of ggml's strings.
    with open_blob(process.main.path) as blob:
        return b"GGML_ASSERT" in elf.read_constants(blob)


def _is_called(library: Loaded, process: Process) -> bool:
    """Whether a file that links the library imports any symbol from it."""
    dependents = [file for file in process.loaded if library.name in file.dynamic.needed]
    with open_blob(library.path) as blob:
        defined, _ = elf.read_symbols(blob)
    for dependent in dependents:
        with open_blob(dependent.path) as blob:
            if defined & elf.read_symbols(blob)[1]:
                return True
    return not dependents


def _with_role(code: CodeFile, file: Loaded, process: Process) -> CodeFile:
    if file.name.startswith("librocblas"):
        return replace(code, role="blas")
    has_static_libraries = code.vendor == "nvidia" and code.bundle_count > _MAX_OWN_FAT_BINARIES
    if file.name.startswith("libtorch") or (
        has_static_libraries and not NVIDIA_LIBRARY.match(file.name)
    ):
        return replace(code, role="framework")
    if file is process.main or file.name.startswith(("libggml", "libllama")):
        return code
    is_program_code = not vendor_of(file.name) and _is_called(file, process)
    return code if is_program_code else replace(code, role="library")


def _gpu_code(process: Process) -> list[CodeFile]:
    found: list[CodeFile] = []
    for file in process.loaded:
        # NVIDIA's libraries are slow to read, and support every GPU that their toolkit supports.
        is_from_toolkit = NVIDIA_LIBRARY.match(file.name) and not file.name.startswith("libggml")
        if is_from_toolkit and any(code.vendor == "nvidia" for code in found):
            continue
        try:
            if code := read_code(file.path, process.launch.env):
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


def _may_open_libraries_or_start_programs(process: Process) -> bool:
    with open_blob(process.main.path) as blob:
        _, imported = elf.read_symbols(blob)
    return any(re.fullmatch(r"dlm?open|exec[lv]p?e?|posix_spawnp?", name) for name in imported)


def _skips_igpus(ggml: Loaded | None) -> bool | None:
    """Whether this ggml skips integrated GPUs, or None if that is unknown.

    ggml began to skip them in May 2026, after release 0.9. This is confirmed for 0.27.
    """
    if ggml is None:
        return None
    version = file_version(ggml)
    if version >= (0, 27):
        return True
    return None if version == (0,) or version >= (0, 10) else False


def _hip_runtime_of(hip: Loaded, process: Process, code: list[CodeFile]) -> HipRuntime:
    runtime = hip_runtime(hip, process.find("libhsa-runtime64"))
    comgr = process.find("libamd_comgr")
    if comgr and any(SPIRV in file.target_counts for file in code):
        return replace(runtime, refuses_spirv=refuses_spirv(comgr))
    return runtime


def _program_of(process: Process) -> Program:
    env = process.launch.env
    uses_ggml = bool(plugins.ollama_folder(process)) or _uses_ggml(process)
    opened, skipped = open_plugins(process, uses_ggml)
    hip, cuda = process.find("libamdhip64"), process.find("libcudart")
    rocblas, hipblaslt = process.find("librocblas"), process.find("libhipblaslt")
    code = _gpu_code(process)
    return Program(
        process.main.path,
        code=tuple(code),
        libraries=tuple(file.path for file in process.loaded[1:]),
        plugins=tuple(opened),
        missing=(*(missing_library(each, process, None) for each in process.unresolved), *skipped),
        hip=_hip_runtime_of(hip, process, code) if hip else None,
        rocblas=rocblas_folder(rocblas.origin, tensile_subfolder(rocblas), env)
        if rocblas
        else None,
        hipblaslt=hipblaslt_folder(hipblaslt.origin, env) if hipblaslt else None,
        cuda_version=version_text(file_version(cuda)[:2]) or None if cuda else None,
        other_backends=_other_backends(process),
        uses_ggml=uses_ggml,
        may_load_more=not uses_ggml
        and not code
        and not hip
        and _may_open_libraries_or_start_programs(process),
        skips_igpus=uses_ggml and _skips_igpus(process.find("libggml-base")),
        unread=tuple(dict.fromkeys(process.unread)),
        rocm_files=tuple(_rocm_files(process)),
        ggml=read_ggml_release(process) if uses_ggml else None,
    )


def _rocm_files(process: Process) -> Iterable[str]:
    """The real files of the core libraries, which must come from one release."""
    core = r"lib(amdhip64|hsa-runtime64|amd_comgr|rocblas|hipblas)\."
    return (os.path.realpath(file.path) for file in process.loaded if re.match(core, file.name))
