"""Reads the draft model, the projector and the adapters that a launch names."""

import csv
import os
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from rocmdoctor.apps.llama_cpp import options
from rocmdoctor.apps.llama_cpp.arguments import LlamaArgs
from rocmdoctor.facts.errors import InputError
from rocmdoctor.facts.finding import Finding
from rocmdoctor.facts.fix import Fix
from rocmdoctor.facts.model import Companion, Role
from rocmdoctor.facts.program import Program

if TYPE_CHECKING:
    from rocmdoctor.launch.model_cache import Download

MAX_ADAPTERS = 64


def read_companions(
    args: LlamaArgs, program: Program | None, own_projector: str | None = None
) -> tuple[Companion, ...]:
    """`own_projector` is the one that llama.cpp finds beside the model by itself."""
    companions = []
    draft, projector = _value(args, options.DRAFT_MODEL), _value(args, options.PROJECTOR)
    draft_download = projector_download = None
    if _value(args, options.DRAFT_HF_REPO) or _value(args, options.PROJECTOR_URL):
        from rocmdoctor.launch.model_cache import cached_download, cached_projector

        draft_download = cached_download(args, program, draft=True)
        projector_download = cached_projector(args)
    if draft_download or draft:
        companions.append(_read_or_download("draft", draft_download, draft))
    if projector_download or projector or own_projector:
        path = projector or own_projector or ""
        companions.append(_read_or_download("projector", projector_download, path))
    adapters = list(_adapter_paths(args))
    companions += [_read("adapter", path) for path in adapters[:MAX_ADAPTERS]]
    if adapters[MAX_ADAPTERS:]:
        message = f"rocmdoctor checked only the first {MAX_ADAPTERS} LoRA adapters."
        companions.append(Companion("adapter", None, Finding("not-checked", "info", message)))
    return tuple(companions)


def not_downloaded(name: str) -> Finding:
    return Finding(
        "not-checked",
        "info",
        f"rocmdoctor did not find {name} in llama.cpp's cache, so it did not check this file or "
        "whether it fits in memory.",
        cure=Fix.of("Run this check again after llama.cpp has downloaded the file."),
    )


def _value(args: LlamaArgs, option: options.Option) -> str:
    return args.value(*option.names) or ""


def _read_or_download(role: Role, download: "Download | None", path: str) -> Companion:
    if download and not download.path:
        return Companion(role, None, not_downloaded(download.name))
    return _read(role, download.path if download and download.path else path)


def _read(role: Role, path: str) -> Companion:
    from rocmdoctor.gguf.companions import read_companion
    from rocmdoctor.gguf.reader import InvalidModelError, read_model_and_damage

    try:
        model, damage = (
            read_model_and_damage(path) if role == "draft" else read_companion(path, role)
        )
    except (InvalidModelError, InputError) as error:
        return Companion(role, None, replace(error.finding, id="model-invalid"))
    return Companion(role, model, damage[0].finding if damage else None)


def _adapter_paths(args: LlamaArgs) -> Iterator[str]:
    """Older builds take one path for each option, and the scale as a word of its own."""
    for name in ("--lora", "--lora-scaled"):
        for value in args.values(name):
            for item in [value] if os.path.exists(value) else _comma_separated(value):
                has_scale = name == "--lora-scaled" and ":" in item and not os.path.exists(item)
                yield item.rpartition(":")[0] if has_scale else item


def _comma_separated(value: str) -> list[str]:
    try:
        return next(csv.reader([value]), [])
    except csv.Error:
        return [value]
