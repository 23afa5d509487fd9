"""Whose a library is, and where one that the loader will not find may be."""

import glob
import os
import re
from dataclasses import replace

from rocmdoctor.binaries.loader import Process, Unresolved, read_dynamic
from rocmdoctor.errors import InputError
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


def missing_library(unresolved: Unresolved, process: Process, opened: str | None) -> MissingLibrary:
    """`opened` is the plugin that is lost for it; without one, the program cannot start."""
    name, needer = unresolved.name, unresolved.needed_by
    nearby = [needer.origin, process.main.origin, os.path.join(process.main.origin, "../lib")]
    for pattern in ("/opt/rocm*/lib", "/opt/rocm/core*/lib", "/usr/local/cuda*/lib64"):
        nearby += sorted(glob.glob(pattern))
    vendor = vendor_of(os.path.basename(opened or ""), needer.name, name)
    missing = MissingLibrary(name, needer.path, fatal=opened is None, vendor=vendor)
    paths = (os.path.normpath(os.path.join(folder, name)) for folder in nearby)
    found = [] if "/" in name else list(filter(os.path.isfile, paths))
    if whole := next(filter(_is_library, found), None):
        return replace(missing, found_in=os.path.dirname(whole))
    return replace(missing, name=found[0]) if found else missing


def _is_library(path: str) -> bool:
    try:
        return read_dynamic(path) is not None
    except (InputError, OSError):
        return False
