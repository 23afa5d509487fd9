"""Finds the file that a program's name means."""

import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from rocmdoctor.errors import InputError, ProgramNotFoundError
from rocmdoctor.facts.machine import Machine

# `main` was llama-cli from June 2024, and has been llama-completion since December 2025.
# Many other programs have these old names too.
TODAYS_NAMES = {
    "main": ("llama-completion", "llama-cli"),
    "server": ("llama-server",),
    "perplexity": ("llama-perplexity",),
}
_LOCAL_FOLDERS = (".", "build/bin")


def find_program(name: str, env: Mapping[str, str], machines: Sequence[Machine] = ()) -> Path:
    """A path stands for itself. A name is sought on PATH; llama.cpp's, in a few more places.

    Among stored builds, one is chosen that suits `machines`, or by default this machine.
    """
    if "/" in name:
        try:
            os.stat(name)
        except (FileNotFoundError, NotADirectoryError) as error:
            raise ProgramNotFoundError(f"{name}: no such file.") from error
        return Path(name).absolute()
    on_path = env.get("PATH", os.defpath)
    found = shutil.which(name, path=on_path)
    if not found and _is_llamas(name):
        found = _find_llama_program(name, env, machines)
    if found:
        return Path(found).absolute()
    for folder in on_path.split(os.pathsep):  # There, but not executable.
        if name and os.path.isfile(path := os.path.join(folder, name)):
            return Path(path).absolute()
    hint = f"To mean the file in this folder, write ./{name}" if os.path.isfile(name) else ""
    if _is_llamas(name):
        advice = "Give its path, or build llama.cpp with: rocmdoctor build --source DIR"
        raise ProgramNotFoundError(
            f"llama.cpp's {name} is not on PATH, in this folder, in build/bin or among "
            "rocmdoctor's builds.",
            fix=f"{advice}\n{hint}".strip(),
        )
    raise ProgramNotFoundError(f"{name} is not on PATH.", fix=hint)


def _is_llamas(name: str) -> bool:
    return name in TODAYS_NAMES or name == "llama" or name.startswith("llama-")


def _find_llama_program(
    name: str, env: Mapping[str, str], machines: Sequence[Machine]
) -> str | None:
    from rocmdoctor.binaries.llama import is_llama_cpp
    from rocmdoctor.builders.store import stored_programs

    for path in _executables([name], _LOCAL_FOLDERS):
        if name not in TODAYS_NAMES or is_llama_cpp(path):
            return path
    renamed = TODAYS_NAMES.get(name, ())
    installed = _executables(renamed, (env.get("PATH", os.defpath), *_LOCAL_FOLDERS))
    # Whoever made a build did so because the installed one would not do.
    if stored := stored_programs(name, *renamed):
        return best_suited([*map(str, stored), *installed], env, machines)
    return next(installed, None)


def _executables(names: Sequence[str], searches: Sequence[str]) -> Iterator[str]:
    return filter(None, (shutil.which(name, path=search) for search in searches for name in names))


def best_suited(
    paths: Sequence[str], env: Mapping[str, str], machines: Sequence[Machine] = ()
) -> str:
    """The first that can use the GPU; else the first that runs on the CPU; else the first."""
    if len(paths) == 1:
        return paths[0]
    from rocmdoctor.binaries.program import load_program
    from rocmdoctor.probes.machine import probe
    from rocmdoctor.runtime.suitability import Suitability, suitability

    machines = machines or [probe(env=env)]
    ranks = {}
    for path in paths:
        try:
            program = load_program(path, env)
        except (InputError, OSError):
            ranks[path] = Suitability.FAILS
            continue
        ranks[path] = max(suitability(machine, program) for machine in machines)
        if ranks[path] == Suitability.SUITS:
            if program.wrong_results_on and Suitability.LEAVES_GPU_IDLE in ranks.values():
                del ranks[path]  # The newer build for the CPU was made to replace this one.
            break
    return min(ranks, key=ranks.__getitem__)
