"""Reads NVIDIA fat binaries. A section has many in a row, and each holds cubins and PTX."""

import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

from rocmdoctor.binaries.blob import MAX_BUNDLES, Blob, CorruptError
from rocmdoctor.binaries.bundles import zstd_head
from rocmdoctor.binaries.elf import Header
from rocmdoctor.facts.program import Bundle, Image

MAGIC = b"\x50\xed\x55\xba"
CUBIN_MACHINE = 190
MAX_ENTRIES = 4096

_PTX, _CUBIN, _GROUP = 1, 2, 0x100
_LZ4, _ZSTD, _ARCH_SPECIFIC, _FAMILY = 0x2000, 0x8000, 0x100000, 0x200000
_ENTRY = struct.Struct("<H2xIQI4xHHI8xQ8xQ")
_MAX_STUB_BYTES = 16 << 10


class _Entry(NamedTuple):
    kind: int
    header_size: int
    stored_size: int
    compressed_size: int
    minor: int
    major: int
    sm: int
    flags: int
    plain_size: int

    def image(self) -> Image | None:
        suffix = "a" if self.flags & _ARCH_SPECIFIC else "f" if self.flags & _FAMILY else ""
        prefix = {_PTX: "compute", _CUBIN: "sm"}.get(self.kind)
        if not prefix:
            return None
        compression = "zstd" if self.flags & _ZSTD else "lz4" if self.flags & _LZ4 else None
        return Image(f"{prefix}_{self.sm}{suffix}", self.major * 10 + self.minor, compression)


def cubin_image(header: Header, tool_note: Blob | None) -> Image:
    """The suffix of a target such as sm_90a is stored only in the note of compiler options."""
    number = (header.flags >> 8 if header.abi_version >= 8 else header.flags) & 0xFF
    suffix = re.search(rb"-arch sm_%d([af])" % number, tool_note.head(4096) if tool_note else b"")
    return Image(f"sm_{number}{suffix[1].decode() if suffix else ''}")


def walk(section: Blob) -> Iterator[Bundle]:
    """Yields the fat binaries of a section, except those that hold no kernels."""
    offset, count = section.skip_zeros(0), 0
    while offset < section.size:
        count += 1
        if count > MAX_BUNDLES:
            raise CorruptError(f"there are more than {MAX_BUNDLES:,} fat binaries")
        magic, header_size, size = section.unpack("<4s2xHQ", offset, "the header of a fat binary")
        if magic != MAGIC or header_size < 16:
            raise CorruptError(f"a fat binary was expected at byte {section.start + offset}")
        entries = list(_entries(section.part(offset + header_size, size, "a fat binary")))
        if not all(_is_stub(entry, payload) for entry, payload in entries):
            images = (entry.image() for entry, _ in entries)
            yield Bundle("fatbin", tuple(dict.fromkeys(filter(None, images))))
        offset += header_size + size
        if section.after(offset).head(4) != MAGIC:
            offset = section.skip_zeros(offset)


def _entry_at(container: Blob, offset: int) -> _Entry:
    return _Entry(*container.unpack(_ENTRY.format, offset, "an entry of a fat binary"))


def _entries(container: Blob) -> Iterator[tuple[_Entry, Blob | None]]:
    """Yields each entry with its payload. The members of a group share one, so they get None."""
    offset, count = 0, 0
    while offset < container.size:
        entry = _entry_at(container, offset)
        if entry.header_size < _ENTRY.size:
            raise CorruptError("an entry of a fat binary has an invalid header size")
        payload = container.part(offset + entry.header_size, entry.stored_size, "a GPU image")
        members = 0
        if entry.kind == _GROUP:
            (members,) = container.unpack("<I", offset + 0x40, "a group in a fat binary")
        count += 1 + members
        if count > MAX_ENTRIES:
            raise CorruptError(f"a fat binary has more than {MAX_ENTRIES:,} entries")
        if entry.kind != _GROUP:
            yield entry, payload
        header = container.part(offset, entry.header_size, "an entry of a fat binary")
        for member in range(members):
            yield _entry_at(header, 0x48 + member * _ENTRY.size), None
        offset += entry.header_size + entry.stored_size


def _is_stub(entry: _Entry, payload: Blob | None) -> bool:
    """Whether this is the small cubin without code that nvcc adds, for any target, when linking."""
    if not payload or entry.kind != _CUBIN or (entry.plain_size or payload.size) > _MAX_STUB_BYTES:
        return False
    # LZ4 data can be searched directly, because LZ4 stores the first use of a text uncompressed.
    if entry.flags & _ZSTD:
        return b".text." not in zstd_head(payload, _MAX_STUB_BYTES)
    return b".text." not in payload.head(_MAX_STUB_BYTES)
