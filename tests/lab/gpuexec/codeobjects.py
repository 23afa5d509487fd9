#!/usr/bin/env python3
"""Read AMDGPU code objects, which are the ELF files that hold GPU kernels.

Usage: codeobjects.py FILE TARGET FOLDER
This writes each code object for TARGET into FOLDER. Compressed offload bundles are not read.
"""

import mmap
import re
import struct
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

BUNDLE_MAGIC = b"__CLANG_OFFLOAD_BUNDLE__"
SHT_SYMTAB, SHT_NOTE, SHT_DYNSYM = 2, 7, 11
STT_OBJECT, STT_FUNC = 1, 2

# The notes are MessagePack with sorted keys, so a kernel's limit comes before its symbol.
_BLOCK_LIMIT = re.compile(
    rb"\.max_flat_workgroup_size(\xcd..|\xcc.|[\0-\x7f])"
    rb".*?\xa7\.symbol(?:\xda..|\xd9.|.)(.*?\.kd)",
    re.DOTALL,
)


class Section(NamedTuple):
    name: int
    kind: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int


class Symbol(NamedTuple):
    kind: int
    content: bytes


def code_objects(path: Path, target: str) -> Iterator[bytes]:
    """Yield the code objects for one target, from a library or from a folder of Tensile files."""
    if path.is_dir():
        files = sorted(path.glob(f"*{target}.*"))
        return (file.read_bytes() for file in files if file.suffix in (".co", ".hsaco"))
    return _bundled_code_objects(path, target)


def _bundled_code_objects(path: Path, target: str) -> Iterator[bytes]:
    with path.open("rb") as file:
        data = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
    start = 0
    while (start := data.find(BUNDLE_MAGIC, start)) >= 0:
        end = start + len(BUNDLE_MAGIC)
        (count,) = struct.unpack_from("<Q", data, end)
        entry = end + 8
        # A large count means that the magic word is only a string here, and starts no bundle.
        for _ in range(count if count < 100 else 0):
            offset, size, name_length = struct.unpack_from("<QQQ", data, entry)
            name = data[entry + 24 : entry + 24 + name_length].decode()
            entry += 24 + name_length
            end = max(end, start + offset + size)
            if size and name.split("--")[-1].split(":")[0] == target:
                yield data[start + offset : start + offset + size]
        start = end


def sections(elf: bytes) -> list[Section]:
    (table,) = struct.unpack_from("<Q", elf, 40)
    (count,) = struct.unpack_from("<H", elf, 60)
    return [Section(*struct.unpack_from("<IIQQQQII", elf, table + 64 * n)) for n in range(count)]


def symbols(elf: bytes) -> dict[str, Symbol]:
    """Return the functions and data objects by name."""
    all_sections = sections(elf)
    found = {}
    for table in all_sections:
        if table.kind not in (SHT_SYMTAB, SHT_DYNSYM):
            continue
        entries = struct.iter_unpack("<IBBHQQ", elf[table.offset : table.offset + table.size])
        for name_offset, info, _, index, address, size in entries:
            kind = info & 15
            if 0 < index < len(all_sections) and kind in (STT_OBJECT, STT_FUNC):
                start = address - all_sections[index].address + all_sections[index].offset
                name_start = all_sections[table.link].offset + name_offset
                name = elf[name_start : elf.index(0, name_start)].decode()
                found[name] = Symbol(kind, elf[start : start + size])
    return found


def block_limits(elf: bytes) -> dict[str, int]:
    """Return the largest block, in threads, that each kernel declares."""
    notes = b"".join(elf[s.offset : s.offset + s.size] for s in sections(elf) if s.kind == SHT_NOTE)
    return {
        name.decode(): int.from_bytes(number[1:] or number, "big")
        for number, name in _BLOCK_LIMIT.findall(notes)
    }


def extract(path: Path, target: str, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for number, elf in enumerate(code_objects(path, target)):
        (folder / f"{number:03}.co").write_bytes(elf)


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    extract(Path(sys.argv[1]), sys.argv[2], Path(sys.argv[3]))
