"""The kernel folder that a loaded rocBLAS or hipBLASLt will use, and the targets in it."""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Final

from rocmdoctor.facts.program import TensileFolder
from rocmdoctor.probes.files import names_in
from rocmdoctor.targets import target_order

ROCBLAS_VARIABLE: Final = "ROCBLAS_TENSILE_LIBPATH"
HIPBLASLT_VARIABLE: Final = "HIPBLASLT_TENSILE_LIBPATH"

_INDEX = re.compile(r"TensileLibrary_(?:lazy_)?(gfx[0-9a-f]+)\.(?:dat|yaml)(?:\.zlib)?")
_SHARED_INDEXES = {"TensileLibrary.dat", "TensileLibrary.yaml"}
_SUBFOLDER = re.compile(r"(gfx[0-9a-f]+)(?:-xnack[+-])?")


def indexed_targets(names: Iterable[str]) -> set[str]:
    """A target counts only with an index file; its other files are of no use without one."""
    names = set(names)
    targets = {found[1] for found in map(_INDEX.fullmatch, names) if found}
    if names & _SHARED_INDEXES:  # One index for all: the kernel files tell what it covers.
        targets |= _kernel_targets(names)
    return targets


def _kernel_targets(names: Iterable[str]) -> set[str]:
    kernels = " ".join(name for name in names if name.endswith((".co", ".hsaco")))
    return set(re.findall(r"gfx[0-9a-f]+", kernels))


def _incomplete(path: str, names: list[str]) -> set[str]:
    """Forums advise copying another target's index, which brings none of its kernels."""
    with_kernels, indexes = _kernel_targets(names), filter(None, map(_INDEX.fullmatch, names))
    return {
        index[1]
        for index in indexes
        if index[1] not in with_kernels
        or not os.path.isfile(file := os.path.join(path, index[0]))
        or not os.path.getsize(file)
    }


def _read_folder(path: str, *, subfolders: bool = True) -> TensileFolder:
    names = names_in(path) if path else []
    targets = indexed_targets(names)
    own_folders = [found for found in map(_SUBFOLDER.fullmatch, names) if found and subfolders]
    # Where a target has a folder of its own, only that one is used.
    targets -= {found[1] for found in own_folders}
    incomplete = _incomplete(path, names) & targets
    for found in own_folders:
        own_names = names_in(own := os.path.join(path, found[0]))
        targets |= {found[1]} & indexed_targets(own_names)
        incomplete |= {found[1]} & _incomplete(own, own_names)
    return TensileFolder(
        path,
        tuple(sorted(targets, key=target_order)),
        os.path.isdir(path),
        shared_index=bool(_SHARED_INDEXES & {*names}),
        incomplete=tuple(sorted(incomplete, key=target_order)),
    )


def _first_folder(library_folder: str, places: list[str]) -> str:
    """The first that exists, else the last."""
    paths = [os.path.join(library_folder, place) for place in places]
    found = next(filter(os.path.exists, paths), paths[-1])
    return os.path.realpath(found) if ".." in found else found


def rocblas_folder(library_folder: str, own_place: str, env: Mapping[str, str]) -> TensileFolder:
    places = ["../../Tensile/library", "library", "../rocblas/library", "../Tensile/library"]
    default = _read_folder(_first_folder(library_folder, [*places, own_place]))
    if ROCBLAS_VARIABLE not in env:
        return default
    # Even an empty or wrong value is used, with no fallback.
    return replace(_read_folder(env[ROCBLAS_VARIABLE]), variable=ROCBLAS_VARIABLE, default=default)


def hipblaslt_folder(library_folder: str, env: Mapping[str, str]) -> TensileFolder:
    default = _read_folder(
        _first_folder(library_folder, ["../Tensile/library", "hipblaslt/library"])
    )
    if HIPBLASLT_VARIABLE not in env:
        return default
    chosen = _read_folder(env[HIPBLASLT_VARIABLE], subfolders=False)
    return replace(chosen, variable=HIPBLASLT_VARIABLE, default=default)
