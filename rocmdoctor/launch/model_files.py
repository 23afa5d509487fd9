"""Reads the model and the prompt that a launch names."""

import contextlib
import os
from dataclasses import replace

from rocmdoctor.apps.llama_cpp.arguments import DOWNLOADS_MODEL, LlamaArgs
from rocmdoctor.apps.ollama import OLLAMA
from rocmdoctor.facts.errors import InputError
from rocmdoctor.facts.launch import Prompt
from rocmdoctor.facts.model import ModelFile
from rocmdoctor.facts.program import Program
from rocmdoctor.text.wording import file_name


def read_model_file(path: str, program: Program | None) -> ModelFile:
    """Reads the model. `program` must be on this machine, because its files are also searched."""
    from rocmdoctor.binaries.llama import lacks_architecture, mentions_fit_option
    from rocmdoctor.gguf.reader import InvalidModelError, read_model_and_damage

    try:
        model, damage = read_model_and_damage(path)
    except InvalidModelError as error:
        return ModelFile(None, error.finding)
    file = ModelFile(model, damage[0].finding if damage else None)
    # Ollama has a second engine, which supports other model architectures.
    if not program or OLLAMA.recognises(program):
        return file
    return file._replace(
        program_mentions_fit=program.kind != "installed" and mentions_fit_option(program),
        program_lacks_architecture=lacks_architecture(program, model.architecture),
    )


def model_on_command_line(args: LlamaArgs, program: Program | None) -> ModelFile | None:
    if not (path := _model_path(args, program)):
        return None
    try:
        return read_model_file(path, program)
    except InputError as error:
        return ModelFile(None, replace(error.finding, id="model-invalid"))


def _model_path(args: LlamaArgs, program: Program | None) -> str | None:
    name = args.value("-m", "--model", variable="LLAMA_ARG_MODEL")
    if not name or args.has(*DOWNLOADS_MODEL):
        return None
    if "," in name and not os.path.exists(name):  # llama-bench takes a list of models.
        return None
    # For Python, whisper.cpp and other programs, -m means something else.
    files = (program.path, *program.libraries) if program and not program.guessed_for else ()
    is_llama = any(file_name(path).removeprefix("lib").startswith("llama") for path in files)
    return name if is_llama or name.endswith(".gguf") else None


def prompt_on_command_line(args: LlamaArgs) -> Prompt | None:
    file = args.value("-f", "--file")
    if file is None or not os.path.isfile(file):  # A pipe can be read only once.
        return Prompt(text) if (text := args.value("-p", "--prompt")) else None
    with contextlib.suppress(OSError), open(file, "rb") as stream:
        stream.seek(max(os.path.getsize(file) - 2, 0))
        # llama.cpp drops the last newline of the file.
        return Prompt(stream.read(2).decode("latin-1").removesuffix("\n"), file)
    return None
