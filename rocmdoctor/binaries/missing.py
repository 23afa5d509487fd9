"""Describes a library that cannot be loaded, and searches likely folders for a sound copy."""

import glob
import os
from collections.abc import Iterator

from rocmdoctor.binaries.glibc_linker import Process
from rocmdoctor.binaries.loaded import LoadFault, Unusable, open_library
from rocmdoctor.facts.library_owners import owner_of, vendor_of
from rocmdoctor.facts.program import MissingLibrary
from rocmdoctor.system import libraries
from rocmdoctor.text.versions import parse_version

_PREFIX_VARIABLES = ("ROCM_PATH", "HIP_PATH", "CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX")
_INSTALL_PATTERNS = ("/opt/rocm", "/opt/rocm/core*", "/opt/rocm?*", "/usr/local/cuda*", "/opt/cuda")
_WHEEL_PATTERNS = ("_rocm_sdk_*", "nvidia/*")


def missing_library(fault: LoadFault, process: Process, plugin: str | None) -> MissingLibrary:
    """`plugin` needs the library and will be skipped. If it is None, the program cannot start."""
    folders = folders_with(fault.name, fault.needed_by.path, process)
    return MissingLibrary(
        fault.name,
        fault.needed_by.path,
        fatal=plugin is None or fault.kind == "truncated",
        vendor=vendor_of(os.path.basename(plugin or ""), fault.needed_by.name, fault.name),
        found_in=None if fault.path else next(folders, None),
        kind=fault.kind,
        path=fault.path,
        detail=fault.detail,
        variable=fault.variable,
    )


def folders_with(name: str, needed_by: str, process: Process) -> Iterator[str]:
    """The likely folders that have a sound library of this name, best first."""
    if not name or "/" in name:
        return
    seen = set()
    for folder in map(os.path.normpath, _likely_folders(name, needed_by, process)):
        found = open_library(os.path.join(folder, name), process.main.dynamic.machine)
        if not isinstance(found, Unusable) and (real := os.path.realpath(folder)) not in seen:
            seen.add(real)
            yield folder


def _likely_folders(name: str, needed_by: str, process: Process) -> Iterator[str]:
    origin, env = process.main.origin, process.launch.env
    yield from (os.path.dirname(os.path.abspath(needed_by)), origin)
    # llama.cpp's older builds keep their libraries in build/src and build/ggml/src.
    yield from (
        f"{origin}/{each}" for each in ("lib", "../lib", "../lib64", "../src", "../ggml/src")
    )
    if owner_of(name) == "llama.cpp":
        return  # A copy from any other folder would belong to another build.
    prefixes = [env[each] for each in _PREFIX_VARIABLES if env.get(each, "").startswith("/")]
    for pattern in _INSTALL_PATTERNS:
        prefixes += sorted(glob.glob(pattern), key=parse_version, reverse=True)
    for environment in filter(None, (env.get("VIRTUAL_ENV"), env.get("CONDA_PREFIX"))):
        site = f"{glob.escape(os.path.abspath(environment))}/lib/python3*/site-packages"
        prefixes += sorted(each for name in _WHEEL_PATTERNS for each in glob.glob(f"{site}/{name}"))
    for prefix in (*prefixes, "/usr/local"):
        yield from libraries.library_folders(prefix)
    yield from libraries.system_folders()
