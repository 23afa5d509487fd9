"""Install hints in this distribution's own package names."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

from rocmdoctor.data import load_rows
from rocmdoctor.facts.machine import Host
from rocmdoctor.finding import command

NEEDS = {
    "hip-compiler": "ROCm's HIP compiler (hipcc)",
    "hip-runtime": "ROCm's HIP runtime",
    "rocblas": "rocBLAS",
    "hipblas-dev": "hipBLAS and rocBLAS with their development files",
    "device-libs": "ROCm's device libraries",
    "cmake": "CMake",
    "c++": "a C++ compiler",
    "cuda-toolkit": "the CUDA toolkit",
    "nvidia-driver": "NVIDIA's driver",
    "vulkan-dev": "the Vulkan headers, SPIRV-Headers and glslc",
    "rocminfo": "rocminfo",
}


@dataclass(frozen=True)
class Distribution:
    ids: Sequence[str]
    install: str
    source: str
    packages: dict[str, str]


@functools.cache
def distributions() -> list[Distribution]:
    return load_rows("packages", "distribution", Distribution)


def install_hint(host: Host, need: str) -> str:
    """One line of a fix: a command where the package's name is known."""
    if need == "nvidia-driver" and "ubuntu" in host.distribution:
        return command("sudo ubuntu-drivers install")  # Its packages are named by branch.
    for name in host.distribution:
        for known in distributions():
            if name in known.ids and need in known.packages:
                return command(f"{known.install} {known.packages[need]}")
    return f"Install {NEEDS[need]}."
