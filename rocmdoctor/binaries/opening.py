"""Loads what a process opens at run time, and notes what it would go without."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace

from rocmdoctor.binaries import elf, plugins
from rocmdoctor.binaries.blob import open_blob
from rocmdoctor.binaries.loader import Loaded, Process
from rocmdoctor.binaries.missing import missing_library
from rocmdoctor.facts.program import MissingLibrary


def open_plugins(
    process: Process, env: Mapping[str, str], uses_ggml: bool, in_current_folder: bool
) -> tuple[list[str], list[MissingLibrary]]:
    """Opens what ggml, Ollama and the HIP runtime open by themselves."""
    opened: list[str] = []
    missing: list[MissingLibrary] = []

    def open_first(names: Iterable[str], caller: Loaded) -> None:
        lacking: list[MissingLibrary] = []
        for name in names:
            own_path = plugins.ollama_library_path(ollama, name) if ollama and "/" in name else []
            process.library_path[:0] = own_path
            added, unresolved = process.dlopen(name, caller)
            if not unresolved:
                opened.extend(file.path for file in added[:1])
                return
            lacking = lacking or [missing_library(each, process, name) for each in unresolved]
        missing.extend(lacking)

    ollama = plugins.ollama_folder(process)
    registry = process.find(r"libggml\.so") or process.main
    if ollama:
        groups = plugins.ollama_plugins(ollama)
    else:
        groups = (
            plugins.ggml_plugins(process, registry, env, in_current_folder) if uses_ggml else []
        )
    for group in groups:
        open_first(group, registry)
    if opened and not ollama and process.main.dynamic.interpreter:
        missing[:] = _with_cpu_plugin(missing, process, registry)
    hip = process.find("libamdhip64")
    if hip and not process.find("libamd_comgr") and (name := _comgr_name(hip)):
        open_first([name], hip)
    return opened, missing


def _with_cpu_plugin(
    missing: list[MissingLibrary], process: Process, registry: Loaded
) -> list[MissingLibrary]:
    """A ggml that takes its back ends as plugins loads no model without the CPU's."""
    if not process.find("libggml-base") or process.find("libggml-cpu"):
        return missing
    own = [m for m in missing if "cpu" in map(plugins.backend_of, (m.name, m.needed_by))]
    cause = own[0] if own else MissingLibrary("libggml-cpu.so", registry.path, fatal=True)
    return [replace(cause, fatal=True), *(each for each in missing if each not in own)]


def _comgr_name(hip: Loaded) -> str | None:
    """HIP finds no device without the compiler library that it opens by name."""
    with open_blob(hip.path) as blob:
        found = re.search(rb"libamd_comgr\.so\.[0-9]+", elf.read_constants(blob))
    return found[0].decode() if found else None
