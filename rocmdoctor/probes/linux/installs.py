"""Finds every ROCm installation and its version."""

import glob
import os
import re
import sys
from collections.abc import Iterator, Mapping
from typing import Literal

from rocmdoctor.facts.machine import RocmInstall
from rocmdoctor.system import libraries
from rocmdoctor.system.small_files import names_in, read_text
from rocmdoctor.text.versions import parse_version, version_text


def tool_folders(prefix: str) -> list[str]:
    return [os.path.join(prefix, name) for name in ("bin", "llvm/bin", "lib/llvm/bin")]


def find_installs(env: Mapping[str, str]) -> tuple[RocmInstall, ...]:
    """The order is the one that builds use: $ROCM_PATH, /opt/rocm, /usr, and then the others."""
    found: dict[str, RocmInstall] = {}
    for prefix, kind in _candidate_prefixes(env):
        if (real := os.path.realpath(prefix)) not in found and (
            install := _read_install(prefix, kind)
        ):
            found[real] = install
    return tuple(found.values())


def _candidate_prefixes(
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


def _read_install(prefix: str, kind: Literal["amd", "distribution", "wheel"]) -> RocmInstall | None:
    stems = ("libamdhip64.so", "librocblas.so", "libhsa-runtime64.so")
    names = [
        name
        for folder in libraries.library_folders(prefix)
        for name in names_in(folder)
        if name.startswith(stems)
    ]
    version_in_file = parse_version(read_text(os.path.join(prefix, ".info/version")))
    if not names and not version_in_file:
        return None
    hip_versions = (
        parse_version(name.removeprefix(stems[0])) for name in names if name.startswith(stems[0])
    )
    # The third number of HIP's version is a build number. It is not part of the ROCm version.
    hip = max(hip_versions, default=())[:2]
    version = version_in_file[:3] or (_wheel_version(prefix) if kind == "wheel" else ()) or hip
    return RocmInstall(prefix, version_text(version) or None, kind)


def _wheel_version(package: str) -> tuple[int, ...]:
    site, name = os.path.split(package)
    pattern = r"torch-.*\+rocm([0-9.]+)" if name == "torch" else r"rocm_sdk_core-([0-9.]+)"
    found = (re.match(pattern, entry) for entry in names_in(site))
    return next((parse_version(match[1]) for match in found if match), ())
