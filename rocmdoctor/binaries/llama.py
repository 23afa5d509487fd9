"""What a build of llama.cpp can do, told from the strings in its files."""

import contextlib
import mmap

from rocmdoctor.binaries import elf
from rocmdoctor.binaries.blob import open_blob
from rocmdoctor.errors import InputError
from rocmdoctor.facts.program import Program
from rocmdoctor.text import file_name

# A program's own strings come before its GPU code, which can run to gigabytes.
_SEARCHED_BYTES = 64 << 20
# With these in sight, the table of architectures is. Old builds compile its names into code.
_MARKS_OF_THE_TABLE = (b"unknown model architecture", b"falcon\0", b"gptneox\0", b"gemma\0")


def has_fit_option(program: Program) -> bool:
    if program.name == "llama-bench":  # It fits only when asked to.
        return False
    # This library is younger than the option, and its name is known from a snapshot too.
    if any(file_name(path).startswith("libllama-common.") for path in program.libraries):
        return True
    with (
        contextlib.suppress(OSError, ValueError),
        open(program.path, "rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data,
    ):
        return data.find(b"LLAMA_ARG_FIT", 0, _SEARCHED_BYTES) >= 0
    return False


def lacks_architecture(program: Program, architecture: str) -> bool:
    """False also where that cannot be told. Ollama has a second engine, which knows others."""
    if program.name.startswith("ollama"):
        return False
    own = (path for path in program.libraries if file_name(path).startswith("libllama.so"))
    try:
        with open_blob(next(own, program.path)) as blob:
            constants = elf.read_constants(blob)
    except (InputError, OSError):
        return False
    # A linker may keep a name only as the end of a longer one.
    name = architecture.encode(errors="replace") + b"\0"
    return all(mark in constants for mark in _MARKS_OF_THE_TABLE) and name not in constants
