#!/usr/bin/env python3
"""Look for reasons why code for a CLAIMED chip cannot run on a REAL chip. It knows only RDNA.

    soundness.py descriptors FILE CLAIMED REAL   List the kernels that need too many registers.
    soundness.py same FILE CLAIMED REAL          Count the functions that are equal for both chips.
    soundness.py opcodes FILE CLAIMED REAL...    List the instructions that a REAL chip lacks.

FILE is a library with offload bundles, or a folder of Tensile code objects. For "same" it must
hold code for both chips. "opcodes" needs llvm-objdump-21, libLLVM-21 and mawk.
"""

import ctypes
import math
import re
import struct
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from codeobjects import STT_FUNC, block_limits, code_objects, extract, symbols

LARGE_REGISTER_FILE = {"gfx1100", "gfx1101", "gfx1151", "gfx1200", "gfx1201"}

# The listing has millions of lines, so awk shortens it. It prints F at the start of a function,
# E for each new encoding, M for each mnemonic that is new in its function, and N with the total.
SHORTEN_LISTING = r"""
/^[0-9a-f]+ </ { print "F"; split("", in_function) }
/^\t[a-z]/ {
    total++
    encoding = substr($0, index($0, "// ") + 17)
    if (label = index(encoding, "<")) encoding = substr(encoding, 1, label - 1)
    if (!(encoding in seen)) { seen[encoding]; print "E", encoding }
    if (!($1 in in_function)) { in_function[$1]; print "M", $1 }
}
END { print "N", total }
"""


def largest_block(target: str, vgprs: int, lanes: int, simds: int) -> int:
    """Return the number of threads in the largest block whose registers fit in the chip."""
    if target in LARGE_REGISTER_FILE:
        registers, step = 1536, 24
    else:
        registers, step = 1024, 8 if target < "gfx1030" else 16
    registers, step = registers * 32 // lanes, step * 32 // lanes
    return registers // (math.ceil(vgprs / step) * step) * simds * lanes


def compare_descriptors(path: Path, claimed: str, real: str) -> None:
    counts, too_big = Counter(), []
    for elf in code_objects(path, claimed):
        limits = block_limits(elf)
        for name, symbol in symbols(elf).items():
            if not name.endswith(".kd"):
                continue
            lds, rsrc1, properties = struct.unpack_from("<I44xI4xH", symbol.content)
            lanes = 32 if properties >> 10 & 1 else 64
            simds = 4 if rsrc1 >> 29 & 1 else 2
            vgprs = ((rsrc1 & 63) + 1) * (8 if lanes == 32 else 4)
            threads = limits[name]
            counts.update({"kernels": 1, f"wave{lanes}": 1, "LDS over 64 KiB": lds > 65536})
            # This count must be 0. Otherwise largest_block is wrong.
            if threads > largest_block(claimed, vgprs, lanes, simds):
                counts["too big for the claimed chip"] += 1
            if threads > (most := largest_block(real, vgprs, lanes, simds)):
                too_big.append(
                    f"  {vgprs} VGPRs, declares {threads} threads, {most} fit: {name[:100]}"
                )
    print(dict(counts), f"too big for {real}: {len(too_big)}", *too_big, sep="\n")


def compare_functions(path: Path, claimed: str, real: str) -> None:
    counts = Counter()
    pairs = zip(code_objects(path, claimed), code_objects(path, real), strict=True)
    for claimed_elf, real_elf in pairs:
        real_symbols = symbols(real_elf)
        for name, symbol in symbols(claimed_elf).items():
            if symbol.kind == STT_FUNC:
                counts["identical" if real_symbols.get(name) == symbol else "different"] += 1
    print(dict(counts))


def make_decoder(target: str) -> Callable[[bytes], str | None]:
    """Return a function that gives an instruction's text, or None if the chip lacks it."""
    llvm = ctypes.CDLL("libLLVM-21.so")
    for part in ("TargetInfo", "TargetMC", "Disassembler"):
        getattr(llvm, f"LLVMInitializeAMDGPU{part}")()
    features = b"+wavefrontsize32"
    if target >= "gfx1100":  # LLVM turns this on by default for only some of these chips.
        features += b",+real-true16"
    create = llvm.LLVMCreateDisasmCPUFeatures
    create.restype = ctypes.c_void_p
    context = ctypes.c_void_p(
        create(b"amdgcn-amd-amdhsa", target.encode(), features, None, 0, None, None)
    )
    text = ctypes.create_string_buffer(256)

    def decode(code: bytes) -> str | None:
        size = llvm.LLVMDisasmInstruction(context, code, len(code), 0, text, len(text))
        return text.value.decode() if size == len(code) else None

    return decode


def mnemonic(instruction: str) -> str:
    return re.sub("_e32|_e64", "", instruction.split()[0])


def disassemble(path: Path, target: str) -> tuple[int, list[bytes], list[set[str]]]:
    """Return the number of instructions, the distinct encodings, and each function's mnemonics."""
    total, encodings, functions = 0, [], []
    with tempfile.TemporaryDirectory() as folder:
        extract(path, target, Path(folder))
        command = ["llvm-objdump-21", "-d", *Path(folder).iterdir()]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as listing:
            short = subprocess.check_output(["mawk", SHORTEN_LISTING], stdin=listing.stdout)
    for line in short.decode().splitlines():
        kind, _, value = line.partition(" ")
        if kind == "E":
            words = value.split(";")[0].split()
            encodings.append(b"".join(bytes.fromhex(word)[::-1] for word in words))
        elif kind == "F":
            functions.append(set())
        elif kind == "M":
            functions[-1].add(mnemonic(value))
        else:
            total = int(value or 0)
    return total, encodings, functions


def compare_opcodes(path: Path, claimed: str, *reals: str) -> None:
    total, encodings, functions = disassemble(path, claimed)
    print(f"{total} instructions, {len(encodings)} encodings, {len(functions)} functions")
    intended = list(map(make_decoder(claimed), encodings))
    for real in reals:
        differences = Counter()
        for meant, decoded in zip(intended, map(make_decoder(real), encodings), strict=True):
            if meant != decoded:
                differences[mnemonic(meant), decoded and decoded.split()[0]] += 1
        names = {name for name, _ in differences}
        affected = sum(bool(used & names) for used in functions)
        print(f"{real}: encodings that differ {dict(differences)}; in {affected} functions")


COMMANDS = {
    "descriptors": compare_descriptors,
    "same": compare_functions,
    "opcodes": compare_opcodes,
}

if __name__ == "__main__":
    if len(sys.argv) < 5 or sys.argv[1] not in COMMANDS:
        sys.exit(__doc__)
    COMMANDS[sys.argv[1]](Path(sys.argv[2]), *sys.argv[3:])
