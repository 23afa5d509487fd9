"""The sections of a Windows executable or DLL."""

import struct

from rocmdoctor.binaries.blob import Blob, c_string

MAGIC = b"MZ"


def read_sections(blob: Blob) -> dict[str, Blob]:
    """The sections by name, which has at most eight characters. Empty if this is not a PE file."""
    if blob.size < 64:
        return {}
    (header_at,) = blob.unpack("<I", 0x3C, "the DOS header")
    if header_at >= blob.size or blob.after(header_at).head(4) != b"PE\0\0":
        return {}
    count, optional_size = blob.unpack("<6xH12xH", header_at, "the PE header")
    table = blob.read(header_at + 24 + optional_size, count * 40, "the section table")
    sections = {}
    for raw_name, used, stored, offset in struct.iter_unpack("<8sI4xII16x", table):
        name = c_string(raw_name, 0)
        sections[name] = blob.part(offset, min(used or stored, stored), f"section {name}")
    return sections
