"""Where things stand in a bundle."""

import os
from collections.abc import Mapping

LAUNCHERS = "bin"
PROGRAMS = "libexec"  # With ggml's plugins, which it looks for beside the executable.
LIBRARIES = "lib"
LICENCES = "licenses"
MANIFEST = "manifest.json"
CONTAINERFILE = "Containerfile"

# The dynamic loader expands this for each executable. So no character in the bundle's path can
# split it, and other programs that this one starts do not get the bundle's libraries.
LIBRARY_PATH = f"$ORIGIN/../{LIBRARIES}"

# They would lead the bundled runtime to files outside the bundle.
OUTSIDE_VARIABLES = (
    *("ROCBLAS_TENSILE_LIBPATH", "HIPBLASLT_TENSILE_LIBPATH"),
    *("ROCM_KPACK_PATH", "ROCM_KPACK_PATH_PREFIX", "ROCM_KPACK_DISABLE"),
)


def behind_launcher(path: str, env: Mapping[str, str]) -> tuple[str, dict[str, str]] | None:
    """For a program of an unpacked bundle: its executable, and the environment that it loads in."""
    folder, name = os.path.split(os.path.realpath(path))
    root, place = os.path.split(folder)
    program = os.path.join(root, PROGRAMS, name)
    marks = (program, os.path.join(root, MANIFEST), os.path.join(root, CONTAINERFILE))
    if place not in (LAUNCHERS, PROGRAMS) or not all(map(os.path.isfile, marks)):
        return None
    search = ":".join(filter(None, (LIBRARY_PATH, env.get("LD_LIBRARY_PATH"))))
    kept = {name: value for name, value in env.items() if name not in OUTSIDE_VARIABLES}
    return program, {**kept, "LD_LIBRARY_PATH": search}
