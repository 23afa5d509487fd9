"""Finds out which release of ggml and llama.cpp a program is."""

from rocmdoctor.binaries.glibc_linker import Process
from rocmdoctor.binaries.runtimes import file_version
from rocmdoctor.facts.ggml_release import GgmlRelease
from rocmdoctor.text.versions import version_text


def read_ggml_release(process: Process) -> GgmlRelease:
    base = process.find("libggml-base")
    return GgmlRelease(version_text(file_version(base)) or None if base else None)
