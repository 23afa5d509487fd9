"""Writes a Windows DLL and a folder of Tensile files, from their specifications."""

import struct

import msgpack

from rocmdoctor.facts.targets import chips
from tests import formats


def pe_with(name, data):
    """A name of more than eight characters goes into the string table."""
    data_at, is_long = 64 + 24 + 40, len(name) > 8
    header = b"PE\0\0" + struct.pack("<HHIIIHH", 0x8664, 1, 0, data_at + len(data), 0, 0, 0)
    row = struct.pack("<8sI4xII16x", b"/4" if is_long else name.encode(), *[len(data)] * 2, data_at)
    strings = struct.pack("<I", 5 + len(name)) + name.encode() + b"\0"
    return b"MZ".ljust(60, b"\0") + struct.pack("<I", 64) + header + row + data + strings


def write_tensile_files(folder, target):
    part = f"TensileLibrary_Type_HH_Contraction_l_Alik_Bljk_Cijk_Dijk_{target}"
    index = {"library": {"type": "Placeholder", "value": part}}
    (folder / f"TensileLibrary_lazy_{target}.dat").write_bytes(msgpack.packb(index))
    (folder / f"{part}.dat").write_bytes(msgpack.packb({"solutions": []}))
    for name in (f"{part}.co", f"Kernels.so-000-{target}.hsaco"):
        (folder / name).write_bytes(formats.code_object(chips()[target].elf))
