"""GPU code that is kept outside the libraries: Tensile folders and kpack archives."""

import glob
import os
import posixpath
import re
from collections.abc import Iterator

import msgpack

from rocmdoctor.binaries import elf, kpack
from rocmdoctor.binaries.blob import open_blob
from rocmdoctor.builders.package import layout
from rocmdoctor.builders.package.coverage import Selection, folder_to_pack
from rocmdoctor.builders.package.libraries import Member
from rocmdoctor.errors import InputError
from rocmdoctor.facts.program import Program, TensileFolder

_TARGET_IN_NAME = re.compile(r"gfx[0-9]+(?:-[0-9]+)?-generic|gfx[0-9a-f]+")


def rocblas_place(program: Program) -> str | None:
    """Where this rocBLAS looks by itself: Debian's has its version in the path."""
    if not program.rocblas:
        return None
    default = (program.rocblas.default or program.rocblas).path
    versioned = re.search(r"/(rocblas/[0-9][0-9.]*/library)$", default)
    return f"{layout.LIBRARIES}/{versioned[1] if versioned else 'rocblas/library'}"


def kernel_members(program: Program, selection: Selection) -> Iterator[Member]:
    folders = (
        (program.rocblas, rocblas_place(program)),
        (program.hipblaslt, f"{layout.LIBRARIES}/hipblaslt/library"),
    )
    for folder, place in folders:
        if folder and place:
            yield from _tensile_files(folder_to_pack(folder), place, selection)
    for file in program.code:
        if any(bundle.format == "kpack" for bundle in file.bundles):
            yield from _kpack_archives(file.path, selection)


def _tensile_files(folder: TensileFolder, place: str, selection: Selection) -> Iterator[Member]:
    """A file that names no target serves them all."""
    if not any(map(selection.serves, folder.targets)) and not folder.shared_index:
        return
    top = glob.escape(folder.path)
    for path in filter(os.path.isfile, glob.glob(f"{top}/*") + glob.glob(f"{top}/gfx*/*")):
        name = os.path.relpath(path, folder.path)
        targets = _TARGET_IN_NAME.findall(name)
        if not targets or any(map(selection.serves, targets)):
            yield Member(f"{place}/{name}", os.path.realpath(path))


def _kpack_archives(library: str, selection: Selection) -> Iterator[Member]:
    """Whole archives, at the place that the library names. Each is usually for one target."""
    with open_blob(library) as blob:
        unpacker = msgpack.Unpacker()
        unpacker.feed(elf.read_section(blob, ".rocm_kpack_ref"))
    folder = os.path.dirname(os.path.realpath(library))
    for written in map(str, unpacker.unpack()["kpack_search_paths"]):
        pattern = glob.escape(written).replace("@GFXARCH@", "gfx*")
        for name in glob.glob(pattern, root_dir=folder):
            source = os.path.realpath(os.path.join(folder, name))
            with open_blob(source) as archive:
                contents = kpack.archive_contents(archive)
            if not any(selection.serves(t) for targets in contents.values() for t in targets):
                continue
            place = posixpath.normpath(posixpath.join(layout.LIBRARIES, name))
            if place.startswith(("/", "../")):
                raise InputError(
                    f"{library} looks for its GPU code in {written}, which lies outside any bundle."
                )
            yield Member(place, source)
