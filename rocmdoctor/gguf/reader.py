"""Reads a model from its file, or from all the shards of a split model."""

import array
import errno
import os
import re
import stat
from collections.abc import Sequence
from pathlib import Path

from rocmdoctor.binaries.blob import Blob
from rocmdoctor.facts.errors import DoctorError, InputError
from rocmdoctor.facts.fix import Command, Fix, Step
from rocmdoctor.facts.model import Model
from rocmdoctor.gguf.download import find_damage
from rocmdoctor.gguf.header import (
    MAGIC,
    MAX_TENSORS,
    Header,
    HeaderError,
    OtherProgramError,
    UnsupportedError,
    Value,
    parse_header,
)
from rocmdoctor.gguf.lookalikes import DOWNLOAD_AGAIN, HEAD_BYTES, identify
from rocmdoctor.gguf.settings import settings_problems
from rocmdoctor.runtime.fit.cache import architectures
from rocmdoctor.text.shells import shell_line, shell_word
from rocmdoctor.text.wording import file_name, size_text

MAX_LAYERS = 4096
MAX_SHARDS = 9999

_USE_THE_MODEL_FILE = "Give the path of the language model's .gguf file."


class InvalidModelError(DoctorError):
    """The file can be read, but llama.cpp cannot load it."""

    default_id = "model-invalid"

    def __init__(self, path: str, problem: str, fix: Fix | Step | str = DOWNLOAD_AGAIN) -> None:
        super().__init__(f"{file_name(path)} {problem}.", fix=fix)


class OtherProgramsModelError(InvalidModelError):
    """llama.cpp cannot load the file, but another program, such as Ollama, may load it."""

    def __init__(self, path: str, problem: str) -> None:
        fix = (
            "Download a GGUF file of the model that was made for llama.cpp, or convert the model "
            "with llama.cpp's convert_hf_to_gguf.py. Or use the program that the file was made for."
        )
        super().__init__(path, problem, fix)


def read_model(path: str | Path) -> Model:
    """Raises InvalidModelError, or InputError if there is no file to read."""
    model, damage = read_model_and_damage(path)
    if damage:
        raise damage[0]
    return model


def read_model_and_damage(path: str | Path) -> tuple[Model, list[InvalidModelError]]:
    """Returns damage to the weights instead of raising it, so the memory fit can still be shown."""
    path = os.fspath(path)
    damage: list[InvalidModelError] = []
    first = read_header(path, damage)
    files = _shard_paths(path, first)
    tensors, unknown_types = list(first.tensors), set(first.unknown_types)
    for number, shard_path in enumerate(files[1:], start=1):
        shard = read_header(shard_path, damage)
        tensors += shard.tensors
        unknown_types |= shard.unknown_types
        if _integer(shard, "split.no") != number or len(tensors) > MAX_TENSORS:
            raise InvalidModelError(shard_path, f"is not shard {number + 1} of this model")
    if len({tensor.name for tensor in tensors}) < len(tensors):
        raise InvalidModelError(path, "is damaged: two of its tensors have the same name")
    if files[1:] and _integer(first, "split.tensors.count") not in (None, len(tensors)):
        raise InvalidModelError(
            path,
            "and the other shards in its folder do not belong to the same model",
            "Download all the shards again, from the same release.",
        )

    architecture = _architecture(path, first)
    prefix = f"{architecture}."
    tokens = first.metadata.get("tokenizer.ggml.tokens")
    types = _integers(first.metadata.get("tokenizer.ggml.token_type")) or ()
    eos = _integer(first, "tokenizer.ggml.eos_token_id")
    model = Model(
        files=files,
        architecture=architecture,
        name=_text(first, "general.name"),
        tensors=tuple(tensors),
        settings={
            key.removeprefix(prefix): setting
            for key, value in first.metadata.items()
            if key.startswith(prefix)
            and (setting := value if isinstance(value, int) else _integers(value)) is not None
        },
        tokenizer=_text(first, "tokenizer.ggml.model"),
        vocabulary=len(tokens) if isinstance(tokens, range) else 0,
        eos_token=eos,
        eos_type=types[eos] if eos is not None and 0 <= eos < len(types) else None,
        unknown_types=tuple(sorted(unknown_types)),
    )
    if model.layers > MAX_LAYERS:
        raise InvalidModelError(
            path, f"is damaged: its header lists too many layers ({model.layers:,})"
        )
    # The rules are those of llama.cpp's models. GGUF files of other programs have other settings.
    is_llama_model = tensors and architecture in architectures()
    if is_llama_model and (problem := next(settings_problems(first, model), None)):
        raise OtherProgramsModelError(path, problem)
    return model, damage


def read_header(path: str, damage: list[InvalidModelError]) -> Header:
    try:
        # Opening a pipe would block, and reading it would take data away from the program.
        if not stat.S_ISREG(os.stat(path).st_mode):
            raise InputError(f"{path} is not a file.", fix=_USE_THE_MODEL_FILE)
        with open(path, "rb", buffering=0) as file:
            if not (head := file.read(HEAD_BYTES)).startswith(MAGIC):
                raise InvalidModelError(path, *identify(path, head))
            blob = Blob(file, 0, size := os.fstat(file.fileno()).st_size)
            header = parse_header(blob)
            if size >= header.file_bytes and (found := find_damage(path, blob, header)):
                damage.append(InvalidModelError(path, *found))
    except OSError as error:
        fix = "Check the path of the model." if error.errno == errno.ENOENT else ""
        raise InputError(f"Could not read {path}: {error.strerror}.", fix=fix) from error
    except OtherProgramError as error:
        raise OtherProgramsModelError(path, str(error)) from error
    except UnsupportedError as error:
        fix = "Download a current GGUF file of the model, or convert and quantize it again."
        raise InvalidModelError(path, str(error), fix) from error
    except HeaderError as error:
        raise InvalidModelError(path, str(error)) from error
    if size < header.file_bytes:
        raise InvalidModelError(
            path,
            f"is truncated: it has only {size:,} bytes ({size_text(size)}), but its header"
            f" describes {header.file_bytes:,} bytes",
            _fix_for_truncation(path),
        )
    return header


def _fix_for_truncation(path: str) -> Fix | str:
    if piece := re.fullmatch(r"(.+\.gguf)(\.part|-split-)(1of[0-9]+|a)", path, re.DOTALL):
        whole, infix = shell_word(piece[1]), piece[2]
        return Fix.of(
            "Join the pieces of the model, because this file is only the first piece:",
            Command(f"cat {whole}{infix}* > {whole}"),
        )
    return (
        "Resume the download (curl -C -, wget -c), or download the file again. "
        "Also check that the disk is not full."
    )


def _shard_paths(path: str, first: Header) -> tuple[str, ...]:
    count = _integer(first, "split.count") or 1
    if count <= 1:
        return (path,)
    if count > MAX_SHARDS:
        raise InvalidModelError(path, f"is damaged: its header lists too many shards ({count:,})")
    number = (_integer(first, "split.no") or 0) + 1
    expected_ending = f"-{number:05}-of-{count:05}.gguf"
    if not path.endswith(expected_ending):
        raise InvalidModelError(
            path,
            f"is shard {number} of {count}, but its file name does not follow the shard pattern",
            f"Restore the original names of the shards, and use NAME-00001-of-{count:05}.gguf.",
        )
    stem = path.removesuffix(expected_ending)
    paths = tuple(f"{stem}-{shard + 1:05}-of-{count:05}.gguf" for shard in range(count))
    if number != 1:
        raise InvalidModelError(
            path,
            f"is shard {number} of {count}, but llama.cpp needs the path of the first shard",
            f"Use {shell_line(paths[:1])} instead.",
        )
    if missing := [shard for shard in paths if not os.path.exists(shard)]:
        raise InvalidModelError(
            path,
            f"is split into {count} shards, and {file_name(missing[0])} is missing"
            + (f". In total, {len(missing)} shards are missing" if missing[1:] else ""),
            f"Download all {count} shards into the same folder.",
        )
    return paths


def _architecture(path: str, header: Header) -> str:
    architecture = _text(header, "general.architecture")
    if _text(header, "general.type") == "adapter":
        raise InvalidModelError(
            path,
            "is a LoRA adapter, not a model",
            f"{_USE_THE_MODEL_FILE} Pass the adapter with --lora.",
        )
    if architecture == "clip":
        raise InvalidModelError(
            path,
            "is a multimodal projector, not a model",
            f"{_USE_THE_MODEL_FILE} Pass the projector with --mmproj.",
        )
    if not architecture:
        raise InvalidModelError(
            path, "is not a model, because its header names no architecture", _USE_THE_MODEL_FILE
        )
    return architecture


def _text(header: Header, key: str) -> str:
    return value if isinstance(value := header.metadata.get(key), str) else ""


def _integer(header: Header, key: str) -> int | None:
    return value if isinstance(value := header.metadata.get(key), int) else None


def _integers(value: Value | None) -> Sequence[int] | None:
    return value if isinstance(value, array.array) and value.typecode not in "fd" else None
