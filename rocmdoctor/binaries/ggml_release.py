"""Finds out which release of ggml and llama.cpp a program is."""

import os
import re
import struct

from rocmdoctor.binaries import elf
from rocmdoctor.binaries.blob import Blob, CorruptError, open_blob
from rocmdoctor.binaries.glibc_linker import Process
from rocmdoctor.binaries.loaded import Loaded
from rocmdoctor.binaries.runtimes import file_version
from rocmdoctor.facts.ggml_release import GgmlRelease
from rocmdoctor.system.small_files import read_text
from rocmdoctor.text.versions import Version, parse_version, version_text

# `build` writes this file beside the programs, if the sources have a patch for a known fault.
CORRECTED_TARGETS = "ggml-corrected-targets.txt"

_VERSION_STRING = re.compile(rb"\0(0\.[0-9]{1,4}\.[0-9]{1,6})(?:-dev)?(?=\0)")
_BUILD_NUMBER = b"\0LLAMA_BUILD_NUMBER\0"
_SYMBOL = struct.Struct("<I2xHQQ")  # The name, the section, the address and the size.
_PT_LOAD = 1


def read_ggml_release(process: Process) -> GgmlRelease:
    base = process.find("libggml-base")
    version = _ggml_version(base) if base else ()
    # A project that copies ggml's files without its version, as Ollama does, gets 0.0.0.
    known_version = version_text(version) if any(version) else None
    folder = os.path.dirname(os.path.realpath((base or process.main).path))
    listed = read_text(os.path.join(folder, CORRECTED_TARGETS)) or ""
    corrected = tuple(re.findall(r"\bgfx[0-9a-f-]{3,6}(?:generic)?\b", listed))
    return GgmlRelease(known_version, _build_number(process), corrected)


def _ggml_version(base: Loaded) -> Version:
    if len(version := file_version(base)) == 3:
        return version
    # A wheel or a zip file has no symbolic links, so the file's name gives no version.
    with open_blob(base.path) as blob:
        found = set(_VERSION_STRING.findall(b"\0" + elf.read_constants(blob)))
    return parse_version(found.pop().decode()) if len(found) == 1 else ()


def _build_number(process: Process) -> int | None:
    library = process.find(r"libllama\.")
    # Until llama.cpp had versions of its own, its libraries were named like libllama.so.0.0.9536.
    if library and len(version := file_version(library)) == 3 and version[:2] == (0, 0):
        return version[2] or None
    if not (common := process.find("libllama-common")):
        return None
    with open_blob(common.path) as blob:
        try:
            return _exported_number(blob, _BUILD_NUMBER) or None
        except CorruptError:
            return None


def _exported_number(blob: Blob, name: bytes) -> int | None:
    """The first value of an exported int variable."""
    header, name_at = elf.read_header(blob), elf.read_section(blob, ".dynstr").find(name) + 1
    if not header or not name_at:
        return None
    table = elf.read_section(blob, ".dynsym")
    starts = (found.start() for found in re.finditer(re.escape(struct.pack("<I", name_at)), table))
    start = next((at for at in starts if not at % _SYMBOL.size), len(table))
    _, section, address, size = Blob.of(table).unpack(_SYMBOL.format, start, "a symbol")
    segments = blob.read(header.segments_at, header.segment_count * 56, "the program header table")
    for kind, offset, first, length in struct.iter_unpack("<I4xQQ8xQ16x", segments):
        if section and size == 4 and kind == _PT_LOAD and first <= address < first + length:
            return int(blob.unpack("<i", offset + address - first, "a variable")[0])
    return None
