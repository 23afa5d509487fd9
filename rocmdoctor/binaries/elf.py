"""Reads the few parts of a 64-bit little-endian ELF file that rocmdoctor needs.

pyelftools could do this, but importing it takes as long as everything else in a launch.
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
_MAX_NAME_BYTES = 256
_MAX_CONSTANT_BYTES = 8 << 20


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
    """The fields that the dynamic loader uses to find a file's libraries."""

    machine: int
    needed: tuple[str, ...] = ()
    soname: str | None = None
    rpath: str | None = None
    runpath: str | None = None
    interpreter: str | None = None


def read_header(blob: Blob) -> Header | None:
    """Returns None unless the file is 64-bit little-endian ELF, as GPU programs are."""
    if blob.head(6) != _MAGIC_64_LITTLE:
        return None
    abi, machine, segments_at, sections_at, flags, segments, sections, names = blob.unpack(
        "<8xB9xH12xQQI4xH2xHH", 0, "the ELF header"
    )
    return Header(abi, machine, flags, segments_at, segments, sections_at, sections, names)


def read_sections(blob: Blob, header: Header) -> dict[str, Blob]:
    """The sections by name. A section that has no data in the file, such as .bss, is empty."""
    if not header.sections_at:
        return {}
    layout, what = "<II16xQQI20x", "the section table"
    # If there are more than 65,279 sections, the first entry holds the real count and index.
    *_, large_count, large_names = blob.unpack(layout, header.sections_at, what)
    count = header.section_count or large_count
    names_at = large_names if header.names_section == 0xFFFF else header.names_section
    if not names_at < count <= _MAX_SECTIONS:
        raise CorruptError("the number of sections is invalid")
    rows = list(struct.iter_unpack(layout, blob.read(header.sections_at, count * 64, what)))
    _, _, offset, size, _ = rows[names_at]
    names = blob.read(offset, size, "the list of section names")
    sections = {}
    for name_at, kind, offset, size, _ in rows[1:]:
        name = c_string(names, name_at, _MAX_NAME_BYTES)
        if kind == _SHT_NOBITS:
            offset = size = 0
        sections[name] = blob.part(offset, size, f"section {name}")
    return sections


def read_dynamic(blob: Blob, header: Header) -> Dynamic:
    table = blob.read(header.segments_at, header.segment_count * 56, "the program header table")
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
            strings = blob.part(start, tags.get(_DT_STRSZ, 0), "the dynamic string table")

    def all_strings(wanted_tag: int) -> list[str]:
        offsets = (value for tag, value in entries if tag == wanted_tag)
        return [c_string(strings.after(start_at).head(4096), 0) for start_at in offsets]

    def last_string(wanted_tag: int) -> str | None:
        return (
            c_string(strings.after(tags[wanted_tag]).head(1 << 16), 0)
            if wanted_tag in tags
            else None
        )

    interpreter = None
    if _PT_INTERP in by_kind:
        interpreter = c_string(blob.part(*by_kind[_PT_INTERP], "the loader's path").head(4096), 0)
    return Dynamic(
        header.machine,
        tuple(all_strings(_DT_NEEDED)),
        last_string(_DT_SONAME),
        last_string(_DT_RPATH),
        last_string(_DT_RUNPATH),
        interpreter,
    )


def read_section(blob: Blob, name: str) -> bytes:
    """The contents of a small section, or no bytes if the file does not have that section."""
    header = read_header(blob)
    section = read_sections(blob, header).get(name) if header else None
    return section.read(0, section.size, f"section {name}") if section else b""


def read_constants(blob: Blob) -> bytes:
    """The start of .rodata, which is where compilers put constant strings such as paths."""
    header = read_header(blob)
    section = read_sections(blob, header).get(".rodata") if header else None
    return section.head(_MAX_CONSTANT_BYTES) if section else b""


def read_symbols(blob: Blob) -> tuple[set[str], set[str]]:
    """The dynamic symbols that the file defines, and those that it imports."""
    names, table = read_section(blob, ".dynstr"), read_section(blob, ".dynsym")
    defined: set[str] = set()
    imported: set[str] = set()
    for name_at, section in struct.iter_unpack("<I2xH16x", table[24 : len(table) // 24 * 24]):
        (defined if section else imported).add(c_string(names, name_at, _MAX_NAME_BYTES))
    return defined, imported
