"""Finds the vendor of a library, and searches likely folders for a library that is missing."""

import glob
import os
import re
from dataclasses import replace

from rocmdoctor.binaries.glibc_linker import Process, Unresolved, read_dynamic
from rocmdoctor.facts.errors import InputError
from rocmdoctor.facts.machine import Vendor
from rocmdoctor.facts.program import MissingLibrary

_AMD_LIBRARY = re.compile(
    r"lib(amdhip64|amd_comgr|hsa-[\w-]+|hsakmt|rccl|MIOpen|magma|aotriton\w*|ggml-hip"
    r"|(hip|roc)(blas|sparse)(lt)?|(hip|roc)(solver|fft|rand)|hiprtc|roctx64|roctracer64)\.so"
)
NVIDIA_LIBRARY = re.compile(
    r"lib(cuda|cudart|cu(blas|sparse)(Lt)?|cudnn\w*|cufft|curand|cusolver|nccl|nvrtc|nvJitLink"
    r"|nvidia-[\w-]+|ggml-cuda)\.so"
)


def vendor_of(*names: str) -> Vendor | None:
    if any(map(_AMD_LIBRARY.match, names)):
        return "amd"
    return "nvidia" if any(map(NVIDIA_LIBRARY.match, names)) else None


def missing_library(unresolved: Unresolved, process: Process, plugin: str | None) -> MissingLibrary:
    """`plugin` needs the library and will be skipped. If it is None, the program cannot start."""
    name, needed_by = unresolved.name, unresolved.needed_by
    likely_folders = [
        needed_by.origin,
        process.main.origin,
        os.path.join(process.main.origin, "../lib"),
    ]
    for pattern in ("/opt/rocm*/lib", "/opt/rocm/core*/lib", "/usr/local/cuda*/lib64"):
        likely_folders += sorted(glob.glob(pattern))
    vendor = vendor_of(os.path.basename(plugin or ""), needed_by.name, name)
    missing = MissingLibrary(name, needed_by.path, fatal=plugin is None, vendor=vendor)
    paths = (os.path.normpath(os.path.join(folder, name)) for folder in likely_folders)
    found = [] if "/" in name else list(filter(os.path.isfile, paths))
    if usable := next(filter(_is_library, found), None):
        return replace(missing, found_in=os.path.dirname(usable))
    return replace(missing, name=found[0]) if found else missing


def _is_library(path: str) -> bool:
    try:
        return read_dynamic(path) is not None
    except (InputError, OSError):
        return False
