"""Decides which program to plan for.

It is the command's own program, or a Python package that the command imports. If neither can be
identified, the installed rocBLAS is used as a guess.
"""

import os
import shutil
from collections.abc import Mapping, Sequence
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
from rocmdoctor.launch.wrappers import starts_other_programs
from rocmdoctor.store.package_layout import packaged_program_and_env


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
    # gather has already changed to the command's folder.
    program = _identify_program(command._replace(folder="."), launch, reader)
    return program and replace(program, called=(command.script or command).name)


def _identify_program(command: CommandLine, launch: Launch, reader: Reader) -> Program | None:
    path, env = command.path, launch.env
    if os.path.isdir(path):
        return reader.program(_library_folder(path, env), launch)
    if packaged := packaged_program_and_env(path, env):
        executable, launcher_env = packaged
        program = reader.program(executable, launch._replace(env=launcher_env))
        return replace(program, has_launcher=not os.path.samefile(path, executable))
    with open_blob(path) as blob:
        head = blob.head(256)
    is_script = head.startswith(b"#!") or (os.access(path, os.X_OK) and b"\0" not in head)
    is_known_wrapper = head.startswith(elf.MAGIC) and starts_other_programs(path)
    if not is_script and not (is_known_wrapper and not read_code(path)):
        program = reader.program(path, launch)
        # A program that has no GPU code and is started by a wrapper may be another wrapper.
        may_be_wrapper = command.position > 0 or _names_llama_program(command.arguments, env)
        if not (program.may_load_more and may_be_wrapper):
            return program
    if package := _read_python_package(command, launch, reader):
        return replace(package, started_by=path)
    installed = read_installed_program(launch, reader)
    return installed and replace(installed, guessed_for=path, started_by=path)


def _names_llama_program(arguments: Sequence[str], env: Mapping[str, str]) -> bool:
    named = (word for word in arguments if PROGRAM_NAME.fullmatch(os.path.basename(word)))
    return any(shutil.which(word, path=env.get("PATH")) for word in named)


def _library_folder(package: str, env: Mapping[str, str]) -> str:
    """llama-cpp-python loads its library from LLAMA_CPP_LIB_PATH, if that is set."""
    is_llama_cpp = os.path.basename(os.path.abspath(package)) == "llama_cpp"
    if is_llama_cpp and "LLAMA_CPP_LIB_PATH" in env:
        return os.path.abspath(env["LLAMA_CPP_LIB_PATH"])
    return package


def _read_python_package(command: CommandLine, launch: Launch, reader: Reader) -> Program | None:
    """Reads llama_cpp or torch, if the command imports it. One with GPU code is preferred.

    If the user names only an interpreter or a script, and no command line, a package that is
    merely installed counts too.
    """
    from rocmdoctor.launch import python_imports

    chooses_library = command.script and "LLAMA_CPP_LIB_PATH" in command.script.variables
    if chooses_library or not python_imports.python_arguments(command):
        return None
    imported, folders = (
        python_imports.imported_packages(command),
        python_imports.import_folders(command),
    )
    names = imported or (python_imports.PACKAGES if launch.program else ())
    found = []
    for name in names:
        if folder := next(filter(os.path.isdir, (f"{top}/{name}" for top in folders)), None):
            try:
                library_folder = _library_folder(os.path.abspath(folder), launch.env)
                found.append(reader.program(library_folder, launch))
            except (InputError, OSError):  # The folder has the right name, but has no library.
                continue
    for_gpus = [program for program in found if program.compiled_backends or program.missing]
    if len(for_gpus) > 1 and not launch.program:
        return None  # A plan for one of the packages could break the other.
    return next(iter(for_gpus or found), None)
