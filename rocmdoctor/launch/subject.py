"""Decides which program to plan for.

It is the command's own program, or a Python package that the command imports. If neither can be
identified, the installed rocBLAS is used as a guess.
"""

import glob
import os
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from rocmdoctor.apps.llama_cpp.names import CURRENT_NAMES, PROGRAM_NAME
from rocmdoctor.binaries import elf
from rocmdoctor.binaries.blob import open_blob
from rocmdoctor.binaries.code import read_code
from rocmdoctor.binaries.program import installed_program
from rocmdoctor.facts.errors import InputError, ProgramNotFoundError
from rocmdoctor.facts.launch import CommandLine, Launch
from rocmdoctor.facts.program import Program
from rocmdoctor.launch.reader import Reader
from rocmdoctor.launch.resolve import find_program
from rocmdoctor.launch.wrappers import is_wrapper
from rocmdoctor.store.package_layout import packaged_program_and_env

_PYTHON = re.compile(r"(?:python|pypy)([0-9.]*)t?")
_PYTHON_PACKAGES = ("llama_cpp", "torch")


def read_named_program(name: str, launch: Launch, reader: Reader) -> Program | None:
    """Reads a PROGRAM argument. It may also name a library or the folder of a Python package."""
    try:
        path = os.fspath(find_program(name, launch, reader))
    except ProgramNotFoundError:
        if name in CURRENT_NAMES or not os.path.exists(name):
            raise
        path = name = os.path.abspath(name)
    return read_command_program(CommandLine((name,), path, launch.env), launch, reader)


def read_installed_program(launch: Launch, reader: Reader) -> Program | None:
    """Returns None if neither rocBLAS nor the HIP runtime is installed."""
    return installed_program(launch, reader.machines(launch)[0].installs)


def read_command_program(command: CommandLine, launch: Launch, reader: Reader) -> Program | None:
    """Returns None if the program cannot be identified and rocBLAS is not installed."""
    program = _identify_program(command, launch, reader)
    return program and replace(program, called=command.name)


def _identify_program(command: CommandLine, launch: Launch, reader: Reader) -> Program | None:
    path, env = command.path, launch.env
    if os.path.isdir(path):
        return reader.program(path, launch)
    if packaged := packaged_program_and_env(path, env):
        executable, launcher_env = packaged
        program = reader.program(executable, launch._replace(env=launcher_env))
        return replace(program, has_launcher=not os.path.samefile(path, executable))
    with open_blob(path) as blob:
        head = blob.head(256)
    name = os.path.basename(path)
    is_script = head.startswith(b"#!") or (os.access(path, os.X_OK) and b"\0" not in head)
    if is_script:
        interpreter = _interpreter_of(head, env)
    elif head.startswith(elf.MAGIC) and _starts_other_programs(name) and not read_code(path):
        interpreter = path
    else:
        program = reader.program(path, launch)
        # A program that has no GPU code and is started by a wrapper may be another wrapper.
        may_be_wrapper = command.position > 0 or _names_llama_program(command.arguments, env)
        if not (program.may_load_more and may_be_wrapper):
            return program
        interpreter = path
    if package := _read_python_package(interpreter, command.arguments, launch, reader):
        return replace(package, started_by=path)
    installed = read_installed_program(launch, reader)
    return installed and replace(installed, guessed_for=path, started_by=path)


def _starts_other_programs(name: str) -> bool:
    return is_wrapper(name) or bool(_PYTHON.fullmatch(name))


def _names_llama_program(arguments: Sequence[str], env: Mapping[str, str]) -> bool:
    named = (word for word in arguments if PROGRAM_NAME.fullmatch(os.path.basename(word)))
    return any(shutil.which(word, path=env.get("PATH")) for word in named)


def _interpreter_of(head: bytes, env: Mapping[str, str]) -> str:
    words = os.fsdecode(head.partition(b"\n")[0].replace(b"\0", b"")).removeprefix("#!").split()
    if words and os.path.basename(words[0]) == "env":
        command = next((word for word in words[1:] if word[0] != "-" and "=" not in word), "")
        return shutil.which(command, path=env.get("PATH")) or ""
    return words[0] if words else ""


def _read_python_package(
    python: str, arguments: Sequence[str], launch: Launch, reader: Reader
) -> Program | None:
    """Finds llama_cpp or torch among the interpreter's Python packages.

    If the arguments name one of them, only that one is used. Otherwise one with GPU code is
    preferred.
    """
    if not _PYTHON.fullmatch(os.path.basename(python)):
        return None
    folders, found = list(_import_folders(python, launch.env)), []
    named = [name for name in _PYTHON_PACKAGES if any(name in argument for argument in arguments)]
    for name in named or _PYTHON_PACKAGES:
        if folder := next(filter(os.path.isdir, (f"{top}/{name}" for top in folders)), None):
            try:
                found.append(reader.program(folder, launch))
            except InputError:  # The folder has the right name, but contains no library.
                continue
            if found[-1].compiled_backends or found[-1].missing:
                return found[-1]
    return found[0] if found else None


def _import_folders(python: str, env: Mapping[str, str]) -> Iterator[str]:
    """Yields the interpreter's import folders. They follow from its path, so it is not run."""
    yield from filter(None, env.get("PYTHONPATH", "").split(os.pathsep))
    real = os.path.realpath(python)
    named = _PYTHON.fullmatch(os.path.basename(real))
    version = named[1] if named and "." in named[1] else "3*"
    venv, base = (os.path.dirname(os.path.dirname(path)) for path in (python, real))
    prefixes = [os.path.join(env.get("HOME", ""), ".local"), f"{base}/local", base]
    if os.path.isfile(settings := os.path.join(venv, "pyvenv.cfg")):
        with open(settings, errors="replace") as file:
            uses_system_packages = re.search(
                r"include-system-site-packages *= *true", file.read(4096)
            )
        yield from sorted(glob.glob(f"{glob.escape(venv)}/lib/python3*/site-packages"))
        prefixes = prefixes if uses_system_packages else []
    for prefix in prefixes:
        for pattern in (f"lib*/python{version}/*-packages", "lib/python3/dist-packages"):
            yield from sorted(glob.glob(os.path.join(glob.escape(prefix), pattern)))
