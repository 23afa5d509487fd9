"""The names of the folders and files in a package."""

import os
from collections.abc import Mapping

from rocmdoctor.facts.changes import without_variables
from rocmdoctor.facts.variables import names_with

LAUNCHERS = "bin"
PROGRAMS = "libexec"  # Also holds the plugins, because ggml looks for them next to the executable.
LIBRARIES = "lib"
LICENCES = "licenses"
MANIFEST = "manifest.json"
CONTAINERFILE = "Containerfile"

# The dynamic loader expands $ORIGIN separately for each executable. So a special character in the
# package's path cannot split this entry. Also, other programs that the packaged program starts do
# not get the package's libraries.
LIBRARY_PATH = f"$ORIGIN/../{LIBRARIES}"


def packaged_program_and_env(
    path: str, env: Mapping[str, str]
) -> tuple[str, dict[str, str]] | None:
    """Returns the real executable of a packaged program, and the environment that it gets.

    Returns None if the path is not a program in an unpacked package.
    """
    folder, name = os.path.split(os.path.realpath(path))
    root, subfolder = os.path.split(folder)
    program = os.path.join(root, PROGRAMS, name)
    required_files = (program, os.path.join(root, MANIFEST), os.path.join(root, CONTAINERFILE))
    if subfolder not in (LAUNCHERS, PROGRAMS) or not all(map(os.path.isfile, required_files)):
        return None
    search = ":".join(filter(None, (LIBRARY_PATH, env.get("LD_LIBRARY_PATH"))))
    kept = without_variables(env, *names_with("outside-files"))
    return program, {**kept, "LD_LIBRARY_PATH": search}
