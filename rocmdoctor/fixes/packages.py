"""Says how to install something, with the package names of the user's Linux distribution."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

from rocmdoctor.data import load_rows
from rocmdoctor.facts.fix import Command, Note, Step
from rocmdoctor.facts.machine import Host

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


class Distribution(NamedTuple):
    ids: Sequence[str]
    install: str
    source: str
    packages: dict[str, str]


@functools.cache
def distributions() -> list[Distribution]:
    return load_rows("packages", "distribution", Distribution)


def install_hint(host: Host, need: str) -> Step:
    """Returns a command if the name of the system package is known, and a note otherwise."""
    if need == "nvidia-driver" and "ubuntu" in host.distribution:
        # Ubuntu's package names contain the driver version, so Ubuntu's tool must choose one.
        return Command("sudo ubuntu-drivers install")
    for name in host.distribution:
        for known in distributions():
            if name in known.ids and need in known.packages:
                return Command(f"{known.install} {known.packages[need]}")
    return Note(f"Install {NEEDS[need]}.")
