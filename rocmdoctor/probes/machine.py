"""Asks each source in turn. One that cannot answer says why, and the others go on."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from rocmdoctor.errors import InputError
from rocmdoctor.facts.machine import Gpu, Machine, Reading
from rocmdoctor.probes.host import read_host
from rocmdoctor.probes.installs import find_installs, tool_folders
from rocmdoctor.probes.kfd import read_kfd
from rocmdoctor.probes.memory import read_memory
from rocmdoctor.probes.nvidia import read_nvidia
from rocmdoctor.probes.pci import read_pci

# The variables that the predictor reads. No other reaches a snapshot.
STEERING = re.compile(
    r"HSA_OVERRIDE_GFX_VERSION(_[0-9]+)?|(ROCR|HIP|CUDA)_VISIBLE_DEVICES|GPU_DEVICE_ORDINAL"
    r"|HSA_(XNACK|ENABLE_SRAMECC|ENABLE_DXG_DETECTION)"
    r"|HIP_(ENABLE_DEFERRED_LOADING|USE_RUNTIME_UNBUNDLER)"
    r"|CUDA_(DEVICE_ORDER|FORCE_PTX_JIT|DISABLE_PTX_JIT)"
    r"|(ROCBLAS|HIPBLASLT)_TENSILE_LIBPATH|ROCBLAS_USE_HIPBLASLT|GGML_CUDA_ENABLE_UNIFIED_MEMORY"
)


def probe(
    root: Path | None = None, env: Mapping[str, str] | None = None, *, thorough: bool = False
) -> Machine:
    """Read this machine, or the tree under `root`, for which none of this host's tools are run.

    Sysfs answers first. AMD's tools are run only where it is silent, or when `thorough`.
    """
    env = os.environ if env is None else env
    if root is not None and not any(os.path.isdir(root / name) for name in ("sys", "dev", "proc")):
        raise InputError(f"{root} is not a folder with sys/, dev/ or proc/ in it.")
    live, root = root is None, root or Path("/")
    host = read_host(root, env)
    installs = find_installs(env)
    gpus, kfd_reading = read_kfd(root)
    cards, pci_reading = read_pci(root)
    readings = [kfd_reading, pci_reading]
    # With no topology and no card, a tool is the only way to a GPU that is there all the same.
    sysfs_is_silent = not host.has_topology or bool(kfd_reading.problem and not gpus)
    if live and (thorough or sysfs_is_silent):
        folders = [folder for install in installs for folder in tool_folders(install.path)]
        reported = _ask_amd_tools(env, folders, readings, thorough)
        gpus = reported if sysfs_is_silent else gpus
    nvidia_gpus, nvidia, nvidia_reading = read_nvidia(root, env if live else None)
    return Machine(
        gpus=(*gpus, *nvidia_gpus),
        env={name: env[name] for name in sorted(env) if STEERING.fullmatch(name)},
        host=host,
        cards=tuple(cards),
        installs=installs,
        nvidia=nvidia,
        memory=read_memory(root),
        readings=(*readings, nvidia_reading),
    )


def _ask_amd_tools(
    env: Mapping[str, str], folders: list[str], readings: list[Reading], thorough: bool
) -> list[Gpu]:
    from rocmdoctor.probes.offload_arch import read_offload_arch
    from rocmdoctor.probes.rocminfo import read_rocminfo

    gpus: list[Gpu] = []
    for read in (read_rocminfo, read_offload_arch):
        if thorough or not gpus:
            found, reading = read(env, folders)
            readings.append(reading)
            gpus = gpus or found
    return gpus
