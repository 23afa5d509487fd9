"""The sections of a Windows executable or DLL."""

import re
import struct

from rocmdoctor.binaries.blob import Blob, CorruptError, c_string

MAGIC = b"MZ"
_SYMBOL_BYTES = 18
_MAX_NAME_BYTES = 256


def read_sections(blob: Blob) -> dict[str, Blob]:
    """The sections by name. Empty if this is not a PE file."""
    if blob.size < 64:
        return {}
    (header_at,) = blob.unpack("<I", 0x3C, "the DOS header")
    if header_at >= blob.size or blob.after(header_at).head(4) != b"PE\0\0":
        return {}
    count, symbols_at, symbol_count, optional_size = blob.unpack(
        "<6xH4xIIH", header_at, "the PE header"
    )
    table = blob.read(header_at + 24 + optional_size, count * 40, "the section table")
    sections = {}
    for raw_name, used, stored, offset in struct.iter_unpack("<8sI4xII16x", table):
        name = c_string(raw_name, 0)
        # A name of more than eight characters is stored after the symbols. "/4" is its offset.
        if re.fullmatch(r"/[0-9]+", name):
            name_at = symbols_at + symbol_count * _SYMBOL_BYTES + int(name[1:])
            if not symbols_at or name_at >= blob.size:
                raise CorruptError("the name of a section is missing")
            name = c_string(blob.after(name_at).head(_MAX_NAME_BYTES), 0)
        sections[name] = blob.part(offset, min(used or stored, stored), f"section {name}")
    return sections
