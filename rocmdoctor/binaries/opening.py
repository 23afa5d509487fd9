"""Follows the libraries that a process opens at run time, and records which are missing."""

import re
from collections.abc import Iterable
from dataclasses import replace

from rocmdoctor.binaries import elf, plugins
from rocmdoctor.binaries.blob import open_blob
from rocmdoctor.binaries.glibc_linker import Loaded, Process
from rocmdoctor.binaries.missing import missing_library
from rocmdoctor.facts.program import MissingLibrary


def open_plugins(process: Process, uses_ggml: bool) -> tuple[list[str], list[MissingLibrary]]:
    """Opens what ggml, Ollama and HIP would open. Returns the opened paths and what is missing."""
    opened: list[str] = []
    missing: list[MissingLibrary] = []

    def open_first(names: Iterable[str], caller: Loaded) -> None:
        first_failure: list[MissingLibrary] = []
        for name in names:
            ollama_folders = (
                plugins.ollama_library_path(ollama, name) if ollama and "/" in name else []
            )
            process.library_path[:0] = ollama_folders
            added, unresolved = process.dlopen(name, caller)
            if not unresolved:
                opened.extend(file.path for file in added[:1])
                return
            first_failure = first_failure or [
                missing_library(each, process, name) for each in unresolved
            ]
        missing.extend(first_failure)

    ollama = plugins.ollama_folder(process)
    registry = process.find(r"libggml\.so") or process.main
    if ollama:
        groups = plugins.ollama_plugins(ollama)
    else:
        groups = plugins.ggml_plugins(process, registry) if uses_ggml else []
    for group in groups:
        open_first(group, registry)
    if opened and not ollama and process.main.dynamic.interpreter:
        missing[:] = _require_cpu_plugin(missing, process, registry)
    hip = process.find("libamdhip64")
    if hip and not process.find("libamd_comgr") and (name := _comgr_name(hip)):
        open_first([name], hip)
    return opened, missing


def _require_cpu_plugin(
    missing: list[MissingLibrary], process: Process, registry: Loaded
) -> list[MissingLibrary]:
    """Adds a fatal entry if the CPU plugin is missing, because ggml then cannot load a model."""
    if not process.find("libggml-base") or process.find("libggml-cpu"):
        return missing
    for_cpu = [m for m in missing if "cpu" in map(plugins.backend_of, (m.name, m.needed_by))]
    cause = for_cpu[0] if for_cpu else MissingLibrary("libggml-cpu.so", registry.path, fatal=True)
    return [replace(cause, fatal=True), *(each for each in missing if each not in for_cpu)]


def _comgr_name(hip: Loaded) -> str | None:
    """The file name of the compiler library that HIP opens. Without it, HIP finds no device."""
    with open_blob(hip.path) as blob:
        found = re.search(rb"libamd_comgr\.so\.[0-9]+", elf.read_constants(blob))
    return found[0].decode() if found else None
