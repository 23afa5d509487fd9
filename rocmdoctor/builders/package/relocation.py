"""Edits a packaged file so that it prefers the package's libraries to those of the machine."""

import re
import struct
from collections.abc import Iterator

from rocmdoctor.binaries import elf
from rocmdoctor.binaries.blob import Blob, c_string
from rocmdoctor.builders.package.archive import Edit

_DT_NEEDED, _DT_RPATH, _DT_RUNPATH = 1, 15, 29
_ENTRY = struct.Struct("<qQ")
_ABSOLUTE_FOLDER = re.compile(
    rb"(?<![\w.-])/(?!(?:proc|sys|dev)/)([\w.+-]+)/(?![^\0]*\.(?:c|cpp|h)\0)[\w.+-]"
)


def relocate(file: Blob, name: str) -> list[Edit]:
    header = elf.read_header(file)
    sections = elf.read_sections(file, header) if header else {}
    edits: list[Edit] = []
    if table := sections.get(".dynamic"):
        edits += _library_search_edits(table, elf.read_section(file, ".dynstr"))
    if name.startswith("libggml.so") and (constants := sections.get(".rodata")):
        edits += _plugin_folder_edits(constants)
    return edits


def _library_search_edits(table: Blob, strings: bytes) -> Iterator[Edit]:
    """Turns RPATH into RUNPATH, and removes the folder from the names of needed libraries.

    Both an RPATH and a library's full path would take priority over LD_LIBRARY_PATH.
    """
    data = table.read(0, table.size - table.size % _ENTRY.size, "the dynamic section")
    for index, (tag, value) in enumerate(_ENTRY.iter_unpack(data)):
        offset = table.start + index * _ENTRY.size
        if tag == _DT_RPATH:
            yield Edit(offset, _ENTRY.size, _ENTRY.pack(_DT_RUNPATH, value))
        elif tag == _DT_NEEDED and "/" in c_string(strings, value):
            base_name = strings.rfind(b"/", value, strings.find(b"\0", value)) + 1
            yield Edit(offset, _ENTRY.size, _ENTRY.pack(tag, base_name))


def _plugin_folder_edits(constants: Blob) -> Iterator[Edit]:
    """Makes the plugin folder that is compiled into ggml invalid: /usr/lib becomes /___/lib.

    ggml would search that folder before the folder of the executable.
    """
    text = constants.head(1 << 20)
    if b"GGML_BACKEND_PATH" in text:
        for found in _ABSOLUTE_FOLDER.finditer(text):
            yield Edit(constants.start + found.start(1), len(found[1]), b"_" * len(found[1]))
