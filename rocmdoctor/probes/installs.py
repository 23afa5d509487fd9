"""Every ROCm install, and its version."""

import glob
import os
import re
import sys
from collections.abc import Iterator, Mapping
from typing import Literal

from rocmdoctor.facts.machine import RocmInstall
from rocmdoctor.probes.files import names_in, read_text
from rocmdoctor.versions import parse_version, version_text


def library_folders(prefix: str) -> list[str]:
    names = (f"lib/{os.uname().machine}-linux-gnu", "lib64", "lib")
    return [folder for name in names if os.path.isdir(folder := os.path.join(prefix, name))]


def tool_folders(prefix: str) -> list[str]:
    return [os.path.join(prefix, name) for name in ("bin", "llvm/bin", "lib/llvm/bin")]


def find_installs(env: Mapping[str, str]) -> tuple[RocmInstall, ...]:
    """In the order that builds look: $ROCM_PATH, /opt/rocm, /usr, then the rest."""
    found: dict[str, RocmInstall] = {}
    for prefix, kind in _places(env):
        if (real := os.path.realpath(prefix)) not in found and (install := _read(prefix, kind)):
            found[real] = install
    return tuple(found.values())


def _places(
    env: Mapping[str, str],
) -> Iterator[tuple[str, Literal["amd", "distribution", "wheel"]]]:
    named = (env.get(name) for name in ("ROCM_PATH", "HIP_PATH"))
    for prefix in (*filter(None, named), "/opt/rocm", "/opt/rocm/core"):
        yield prefix.rstrip("/") or "/", "distribution" if prefix.rstrip("/") == "/usr" else "amd"
    yield "/usr", "distribution"
    versioned = glob.glob("/opt/rocm?*") + glob.glob("/opt/rocm/core-*")
    for prefix in sorted(versioned, key=parse_version, reverse=True):
        yield prefix, "amd"
    environments = filter(None, (env.get("VIRTUAL_ENV"), env.get("CONDA_PREFIX"), sys.prefix))
    for environment in dict.fromkeys(environments):
        yield environment, "distribution"
        for package in ("_rocm_sdk_core", "_rocm_sdk_libraries*", "torch"):
            pattern = f"{glob.escape(environment)}/lib/python3*/site-packages/{package}"
            yield from ((prefix, "wheel") for prefix in sorted(glob.glob(pattern)))


def _read(prefix: str, kind: Literal["amd", "distribution", "wheel"]) -> RocmInstall | None:
    stems = ("libamdhip64.so", "librocblas.so", "libhsa-runtime64.so")
    names = [
        n for folder in library_folders(prefix) for n in names_in(folder) if n.startswith(stems)
    ]
    stated = parse_version(read_text(os.path.join(prefix, ".info/version")))
    if not names and not stated:
        return None
    of_hip = (parse_version(n.removeprefix(stems[0])) for n in names if n.startswith(stems[0]))
    # HIP's third number is a build count, not ROCm's.
    hip = max(of_hip, default=())[:2]
    version = stated[:3] or (_wheel_version(prefix) if kind == "wheel" else ()) or hip
    return RocmInstall(prefix, version_text(version) or None, kind)


def _wheel_version(package: str) -> tuple[int, ...]:
    site, name = os.path.split(package)
    pattern = r"torch-.*\+rocm([0-9.]+)" if name == "torch" else r"rocm_sdk_core-([0-9.]+)"
    found = (re.match(pattern, entry) for entry in names_in(site))
    return next((parse_version(match[1]) for match in found if match), ())
