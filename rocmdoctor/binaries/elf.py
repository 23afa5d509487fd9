"""The few parts of 64-bit little-endian ELF that are needed.

pyelftools would do, but importing it takes as long as the rest of a launch.
"""

import struct
from typing import NamedTuple

from rocmdoctor.binaries.blob import Blob, CorruptError, c_string

MAGIC = b"\x7fELF"
_MAGIC_64_LITTLE = MAGIC + b"\x02\x01"
_PT_LOAD, _PT_DYNAMIC, _PT_INTERP = 1, 2, 3
_SHT_NOBITS = 8
_DT_NEEDED, _DT_STRTAB, _DT_STRSZ, _DT_SONAME, _DT_RPATH, _DT_RUNPATH = 1, 5, 10, 14, 15, 29
_MAX_DYNAMIC_ENTRIES = 4096
_MAX_SECTIONS = 500_000
_LONGEST_NAME = 256
_MOST_CONSTANT_BYTES = 8 << 20


class Header(NamedTuple):
    abi_version: int
    machine: int
    flags: int
    segments_at: int
    segment_count: int
    sections_at: int
    section_count: int
    names_section: int


class Dynamic(NamedTuple):
    """What the dynamic loader reads."""

    machine: int
    needed: tuple[str, ...] = ()
    soname: str | None = None
    rpath: str | None = None
    runpath: str | None = None
    interpreter: str | None = None


def read_header(blob: Blob) -> Header | None:
    """None for anything but the kind of ELF that GPU programs are."""
    if blob.head(6) != _MAGIC_64_LITTLE:
        return None
    abi, machine, segments_at, sections_at, flags, segments, sections, names = blob.unpack(
        "<8xB9xH12xQQI4xH2xHH", 0, "the ELF header"
    )
    return Header(abi, machine, flags, segments_at, segments, sections_at, sections, names)


def read_sections(blob: Blob, header: Header) -> dict[str, Blob]:
    """By name; one that takes no room in the file is empty."""
    if not header.sections_at:
        return {}
    layout, what = "<II16xQQI20x", "the section table"
    # Past 65,279 sections, the real numbers stand in the first entry.
    *_, large_count, large_names = blob.unpack(layout, header.sections_at, what)
    count = header.section_count or large_count
    names_at = large_names if header.names_section == 0xFFFF else header.names_section
    if not names_at < count <= _MAX_SECTIONS:
        raise CorruptError("the section count is impossible")
    rows = list(struct.iter_unpack(layout, blob.read(header.sections_at, count * 64, what)))
    _, _, offset, size, _ = rows[names_at]
    names = blob.read(offset, size, "the section names")
    sections = {}
    for name_at, kind, offset, size, _ in rows[1:]:
        name = c_string(names, name_at, _LONGEST_NAME)
        is_stored = kind != _SHT_NOBITS
        sections[name] = blob.part(offset * is_stored, size * is_stored, f"section {name}")
    return sections


def read_dynamic(blob: Blob, header: Header) -> Dynamic:
    table = blob.read(header.segments_at, header.segment_count * 56, "the program headers")
    segments = list(struct.iter_unpack("<I4xQQ8xQ16x", table))
    by_kind = {kind: (offset, size) for kind, offset, _, size in segments}
    if _PT_DYNAMIC not in by_kind:
        return Dynamic(header.machine)
    offset, size = by_kind[_PT_DYNAMIC]
    size = min(size // 16, _MAX_DYNAMIC_ENTRIES) * 16
    entries = []
    for tag, value in struct.iter_unpack("<qQ", blob.read(offset, size, "the dynamic section")):
        if not tag:
            break
        entries.append((tag, value))
    tags = dict(entries)
    strings = Blob.of(b"")
    for kind, offset, address, size in segments:
        if kind == _PT_LOAD and address <= tags.get(_DT_STRTAB, -1) < address + size:
            start = offset + tags[_DT_STRTAB] - address
            strings = blob.part(start, tags.get(_DT_STRSZ, 0), "the dynamic strings")

    def texts(wanted: int) -> list[str]:
        places = (value for tag, value in entries if tag == wanted)
        return [c_string(strings.after(place).head(4096), 0) for place in places]

    def text(wanted: int) -> str | None:
        return c_string(strings.after(tags[wanted]).head(1 << 16), 0) if wanted in tags else None

    interpreter = None
    if _PT_INTERP in by_kind:
        interpreter = c_string(blob.part(*by_kind[_PT_INTERP], "the interpreter").head(4096), 0)
    return Dynamic(
        header.machine,
        tuple(texts(_DT_NEEDED)),
        text(_DT_SONAME),
        text(_DT_RPATH),
        text(_DT_RUNPATH),
        interpreter,
    )


def read_section(blob: Blob, name: str) -> bytes:
    """The whole of a small section; empty where the file has none."""
    header = read_header(blob)
    section = read_sections(blob, header).get(name) if header else None
    return section.read(0, section.size, f"section {name}") if section else b""


def read_constants(blob: Blob) -> bytes:
    """The start of .rodata, where compilers put the names and paths that a file has built in."""
    header = read_header(blob)
    section = read_sections(blob, header).get(".rodata") if header else None
    return section.head(_MOST_CONSTANT_BYTES) if section else b""


def read_symbols(blob: Blob) -> tuple[set[str], set[str]]:
    """The dynamic symbols that the file defines, and those that it takes from others."""
    names, table = read_section(blob, ".dynstr"), read_section(blob, ".dynsym")
    defined: set[str] = set()
    imported: set[str] = set()
    for name_at, section in struct.iter_unpack("<I2xH16x", table[24 : len(table) // 24 * 24]):
        (defined if section else imported).add(c_string(names, name_at, _LONGEST_NAME))
    return defined, imported
