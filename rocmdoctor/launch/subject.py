"""What to plan for: the program itself, an interpreter's package, or a guess."""

import glob
import os
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from rocmdoctor.binaries import elf
from rocmdoctor.binaries.blob import open_blob
from rocmdoctor.binaries.code import read_code
from rocmdoctor.binaries.program import installed_program, load_program
from rocmdoctor.builders.package.layout import behind_launcher
from rocmdoctor.errors import InputError, ProgramNotFoundError
from rocmdoctor.facts.llama_args import LLAMA_PROGRAM
from rocmdoctor.facts.machine import Machine
from rocmdoctor.facts.program import Program
from rocmdoctor.launch.resolve import TODAYS_NAMES, find_program

_PYTHON = re.compile(r"(?:python|pypy)([0-9.]*)t?")
# Programs that start another one, or that run whatever they are given.
_WRAPPERS = """
    sh bash dash zsh ksh fish csh tcsh busybox node perl ruby java julia bun deno dotnet
    srun salloc sbatch mpirun mpiexec orterun prterun numactl taskset chrt nice ionice nohup
    env time timeout stdbuf setsid setpriv prlimit flock xargs watch sudo doas runuser su
    uv uvx pixi conda mamba micromamba make just go cargo tmux screen systemd-run unshare
    gdb rocgdb lldb strace ltrace valgrind perf hyperfine apptainer singularity llama-swap
    setarch chroot nsenter bwrap firejail distrobox-enter toolbox gamemoderun
""".split()  # noqa: SIM905 (a list would take a line a word)
_PACKAGES = ("llama_cpp", "torch")


def named_subject(name: str | None, machine: Machine, env: Mapping[str, str]) -> Program | None:
    """For a PROGRAM argument, which may also be a library or a package's folder."""
    if name is None:
        return installed_program(env, machine.installs)
    try:
        path = os.fspath(find_program(name, env, [machine]))
    except ProgramNotFoundError:
        if name in TODAYS_NAMES or not os.path.exists(name):
            raise
        path = name = os.path.abspath(name)
    program = subject_of(path, (), machine, env)
    return program and replace(program, called=name)


def subject_of(
    path: str,
    arguments: Sequence[str],
    machine: Machine,
    env: Mapping[str, str],
    *,
    is_wrapped: bool = False,
) -> Program | None:
    """None where it takes a guess, and no rocBLAS is installed to go by.

    `is_wrapped` says that a wrapper starts it, so that it may well be one more launcher.
    """
    if os.path.isdir(path):
        return load_program(path, env)
    if bundled := behind_launcher(path, env):
        return replace(load_program(*bundled), has_launcher=not os.path.samefile(path, bundled[0]))
    with open_blob(path) as blob:
        start = blob.head(256)
    name = os.path.basename(path)
    is_script = start.startswith(b"#!") or (os.access(path, os.X_OK) and b"\0" not in start)
    if is_script:
        interpreter = _interpreter_of(start, env)
    elif start.startswith(elf.MAGIC) and _is_wrapper_name(name) and not read_code(path):
        interpreter = path
    else:
        program = load_program(path, env)
        if not (program.may_load_more and (is_wrapped or _names_llama_program(arguments, env))):
            return program
        interpreter = path
    if package := _gpu_package(interpreter, arguments, env):
        return replace(package, started_by=path)
    installed = installed_program(env, machine.installs)
    return installed and replace(installed, guessed_for=path, started_by=path)


def _is_wrapper_name(name: str) -> bool:
    is_listed = name.rstrip("0123456789.") in _WRAPPERS
    return is_listed or "ld-linux" in name or bool(_PYTHON.fullmatch(name))


def _names_llama_program(arguments: Sequence[str], env: Mapping[str, str]) -> bool:
    named = (word for word in arguments if LLAMA_PROGRAM.fullmatch(os.path.basename(word)))
    return any(shutil.which(word, path=env.get("PATH")) for word in named)


def _interpreter_of(start: bytes, env: Mapping[str, str]) -> str:
    words = os.fsdecode(start.partition(b"\n")[0].replace(b"\0", b"")).removeprefix("#!").split()
    if words and os.path.basename(words[0]) == "env":
        command = next((word for word in words[1:] if word[0] != "-" and "=" not in word), "")
        return shutil.which(command, path=env.get("PATH")) or ""
    return words[0] if words else ""


def _gpu_package(python: str, arguments: Sequence[str], env: Mapping[str, str]) -> Program | None:
    """The interpreter's own llama_cpp or torch: one that is named, or that has GPU code."""
    if not _PYTHON.fullmatch(os.path.basename(python)):
        return None
    folders, found = list(_import_folders(python, env)), []
    named = [name for name in _PACKAGES if any(name in argument for argument in arguments)]
    for name in named or _PACKAGES:
        if folder := next(filter(os.path.isdir, (f"{place}/{name}" for place in folders)), None):
            try:
                found.append(load_program(folder, env))
            except InputError:  # A folder of that name which holds no library.
                continue
            if found[-1].vendors or found[-1].missing:
                return found[-1]
    return found[0] if found else None


def _import_folders(python: str, env: Mapping[str, str]) -> Iterator[str]:
    """Where that interpreter imports from, judged by its place: asking it would run it."""
    yield from filter(None, env.get("PYTHONPATH", "").split(os.pathsep))
    real = os.path.realpath(python)
    named = _PYTHON.fullmatch(os.path.basename(real))
    version = named[1] if named and "." in named[1] else "3*"
    own, base = (os.path.dirname(os.path.dirname(path)) for path in (python, real))
    prefixes = [os.path.join(env.get("HOME", ""), ".local"), f"{base}/local", base]
    if os.path.isfile(settings := os.path.join(own, "pyvenv.cfg")):
        with open(settings, errors="replace") as file:
            sees_system = re.search(r"include-system-site-packages *= *true", file.read(4096))
        yield from sorted(glob.glob(f"{glob.escape(own)}/lib/python3*/site-packages"))
        prefixes = prefixes if sees_system else []
    for prefix in prefixes:
        for place in (f"lib*/python{version}/*-packages", "lib/python3/dist-packages"):
            yield from sorted(glob.glob(os.path.join(glob.escape(prefix), place)))
