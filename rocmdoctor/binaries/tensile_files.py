"""Finds the Tensile files of one target that are missing or damaged.

A target has an index, which names one table and one code file for each kind of matrix product.
rocBLAS opens those only when it first computes such a product.
"""

import os
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rocmdoctor.binaries import elf
from rocmdoctor.binaries.blob import open_blob
from rocmdoctor.facts.errors import InputError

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


def check_target(folder: str, names: Sequence[str], index: str, target: str) -> TargetFiles:
    code = [name for name in names if target in name and name.endswith(_CODE_ENDINGS)]
    contents = _sound_table(os.path.join(folder, index))
    if not code or contents is None:  # Some forums advise copying the index of another target.
        return TargetFiles([index if code else f"the kernels for {target}"], True)
    # rocBLAS loads its helper kernels when it starts, and goes on if there are none.
    helpers = [name for name in code if name.startswith("Kernels.so")]
    if damaged := [name for name in helpers if not _is_sound_code(os.path.join(folder, name))]:
        return TargetFiles(damaged, True)
    products = list(dict.fromkeys(name.decode() for name in _MODEL_PRODUCT.findall(contents)))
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
    folder: str, names: Sequence[str], code: list[str], product: str, *, looks_inside: bool
) -> Iterator[str]:
    table = f"{product}.dat"
    if table in names:
        if looks_inside and _sound_table(os.path.join(folder, table)) is None:
            yield table
    elif not any(f"{product}{ending}" in names for ending in (".dat.zlib", ".yaml")):
        yield table
    own_code = [name for name in code if name.startswith(product)]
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


def _is_sound_code(path: str) -> bool:
    """A code object ends with its section table, so that table shows whether it is whole."""
    try:
        with open_blob(path) as blob:
            if not (header := elf.read_header(blob)):
                return any(blob.head(8))  # Newer releases put the code into an offload bundle.
            return header.sections_at + 64 * header.section_count <= blob.size
    except (InputError, OSError):
        return False
