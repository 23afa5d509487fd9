"""What a build of llama.cpp can do, told from the strings in its files."""

import contextlib

from rocmdoctor.binaries import elf
from rocmdoctor.binaries.blob import open_blob
from rocmdoctor.binaries.loader import read_dynamic
from rocmdoctor.errors import InputError
from rocmdoctor.facts.program import Program
from rocmdoctor.text import file_name

# A program's own strings come before its GPU code, which can run to gigabytes.
_SEARCHED_BYTES = 64 << 20
_PIECE_BYTES = 1 << 20
# With these in sight, the table of architectures is. Old builds compile its names into code.
_MARKS_OF_THE_TABLE = (b"unknown model architecture", b"falcon\0", b"gptneox\0", b"gemma\0")


def has_fit_option(program: Program) -> bool:
    if program.name == "llama-bench":  # It fits only when asked to.
        return False
    # This library is younger than the option, and its name is known from a snapshot too.
    if any(file_name(path).startswith("libllama-common.") for path in program.libraries):
        return True
    return _holds_string(program.path, b"LLAMA_ARG_FIT")


def is_llama_cpp(path: str) -> bool:
    """Whether the program links llama.cpp's library, or has it built in.

    ggml alone is not enough, because whisper.cpp has a `main` and a `server` too.
    """
    try:
        dynamic = read_dynamic(path)
    except (InputError, OSError):
        return False
    if dynamic is None:
        return False
    is_linked = any(file_name(name).startswith("libllama") for name in dynamic.needed)
    return is_linked or _holds_string(path, b"llama_model_load")  # Its log lines begin with this.


def _holds_string(path: str, text: bytes) -> bool:
    with contextlib.suppress(InputError, OSError), open_blob(path) as blob:
        starts = range(0, min(blob.size, _SEARCHED_BYTES), _PIECE_BYTES)
        return any(text in blob.after(start).head(_PIECE_BYTES + len(text)) for start in starts)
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
