"""Finds the Tensile files of one target that are missing or damaged.

A target has an index, which names one table and one code file for each kind of matrix product.
rocBLAS opens those only when it first computes such a product.
"""

import os
import re
from bisect import bisect_left
from collections.abc import Iterator, Set
from typing import NamedTuple

from rocmdoctor.binaries import amdgpu, bundles, elf
from rocmdoctor.binaries.blob import Blob, open_blob
from rocmdoctor.facts.errors import InputError
from rocmdoctor.facts.targets import chips

# Language models multiply a transposed matrix by a plain one, in half, bfloat or single precision.
_MODEL_PRODUCT = re.compile(
    rb"TensileLibrary_Type_(?:HH|HS|BB|BS|SS)_[A-Z_]*Contraction_l_Alik_Bljk_\w+"
)
# On these chips, llama.cpp asks for 32-bit results from a product of 16-bit numbers.
_WIDE_RESULT_TARGETS = ("gfx908", "gfx90a", "gfx94", "gfx95", "gfx12")
_CODE_ENDINGS = (".co", ".hsaco")
_MAX_PARSED_BYTES = 1 << 20  # Larger tables are not parsed, because that would delay every launch.


class TargetFiles(NamedTuple):
    bad: list[str]  # The names of the files that are missing or damaged.
    breaks_half_products: bool  # A long prompt on a model with 16-bit weights will crash.


def check_target(folder: str, names: Set[str], index: str, target: str) -> TargetFiles:
    code = sorted(name for name in names if target in name and name.endswith(_CODE_ENDINGS))
    contents = _sound_table(os.path.join(folder, index))
    if not code or contents is None:  # Some forums advise copying the index of another target.
        return TargetFiles([index if code else f"the kernels for {target}"], True)
    named = dict.fromkeys(name.decode() for name in _MODEL_PRODUCT.findall(contents))
    # An index that was copied from another target also names that target's files.
    products = [product for product in named if target in product or "gfx" not in product]
    # rocBLAS loads its helper kernels when it starts, and goes on if it cannot use them.
    helpers = [name for name in code if name.startswith("Kernels.so")]
    if damaged := [name for name in helpers if _is_cut_short(os.path.join(folder, name))]:
        return TargetFiles(damaged, True)
    half_type = "_HS_HPA_C" if target.startswith(_WIDE_RESULT_TARGETS) else "_HH_C"
    half = [product for product in products if half_type in product]
    # The files for "fallback" are used only if there are no tuned ones.
    needed = [product for product in half if "fallback" not in product] or half
    bad = {
        product: list(_bad_files_of(folder, names, code, product, looks_inside=product in needed))
        for product in dict.fromkeys([*needed, *products])
    }
    return TargetFiles([n for found in bad.values() for n in found], any(bad[p] for p in needed))


def _bad_files_of(
    folder: str, names: Set[str], code: list[str], product: str, *, looks_inside: bool
) -> Iterator[str]:
    table = f"{product}.dat"
    if table in names:
        if looks_inside and _sound_table(os.path.join(folder, table)) is None:
            yield table
    elif not any(f"{product}{ending}" in names for ending in (".dat.zlib", ".yaml")):
        yield table
    # The list is sorted, so the names that start with the product stand together.
    own_code = code[bisect_left(code, product) : bisect_left(code, f"{product}~")]
    if not own_code:
        yield f"the kernels of {product}"
    elif looks_inside:
        yield from (name for name in own_code if not _is_sound_code(os.path.join(folder, name)))


def _sound_table(path: str) -> bytes | None:
    """The start of a table or an index. None if the file is unreadable or ends too early."""
    import msgpack

    try:
        with open_blob(path) as blob:
            contents = blob.head(_MAX_PARSED_BYTES)
            if path.endswith(".dat") and blob.size <= _MAX_PARSED_BYTES:
                unpacker = msgpack.Unpacker()
                unpacker.feed(contents)
                unpacker.skip()
                if unpacker.tell() != blob.size:
                    return None
    except (InputError, OSError, ValueError, msgpack.UnpackException):
        return None
    return contents or None


def _lacks_its_end(blob: Blob, header: elf.Header) -> bool:
    """A code object ends with its section table, so that table shows whether it is whole."""
    return bool(header.sections_at) and not elf.sound_sections(blob, header)


def _is_cut_short(path: str) -> bool:
    try:
        with open_blob(path) as blob:
            header = elf.read_header(blob)
            return bool(header and _lacks_its_end(blob, header))
    except (InputError, OSError):
        return False  # HIP refuses a file without a header, and does not crash on it.


def _is_sound_code(path: str) -> bool:
    try:
        with open_blob(path) as blob:
            if not (header := elf.read_header(blob)):
                # Newer releases put the code into an offload bundle.
                return blob.head(64).startswith((bundles.PLAIN_MAGIC, bundles.COMPRESSED_MAGIC))
            if _lacks_its_end(blob, header):
                return False
    except (InputError, OSError):
        return False
    # A renamed copy of another target's file still has the code for that other target.
    target = amdgpu.image_of(header).target.partition(":")[0]
    return target not in chips() or target in os.path.basename(path)
