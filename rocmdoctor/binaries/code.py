"""Reads the GPU code in one file of any supported format."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace

from rocmdoctor.binaries import amdgpu, bundles, elf, fatbin, kpack, pe
from rocmdoctor.binaries.blob import Blob, open_blob
from rocmdoctor.facts.program import Bundle, CodeFile, Image

_BUNDLE_MAGICS = (bundles.PLAIN_MAGIC, bundles.COMPRESSED_MAGIC)
MAGICS = (elf.MAGIC, pe.MAGIC, fatbin.MAGIC, kpack.MAGIC, *_BUNDLE_MAGICS)

# Each section name of ELF is followed by the shorter name that Windows uses.
HIP_SECTIONS = (".hip_fatbin", ".hip_fat")
_KPACK_SECTIONS = (".rocm_kpack_ref", ".kpackrf")
_CUDA_SECTIONS = (".nv_fatbin", ".nv_fatb", "__nv_relfatbin", "__nv_rel")
_UNLINKED_PREFIX = bundles.PLAIN_MAGIC.decode()


def read_code(
    path: str | os.PathLike[str], env: Mapping[str, str] | None = None, shown_as: str | None = None
) -> CodeFile | None:
    """Returns None if the file has no GPU code. Raises InputError if the file is corrupt."""
    with open_blob(path, shown_as) as blob:
        counts = Counter(_bundles(blob, os.fspath(path), env or {}))
    distinct = tuple(
        replace(bundle, count=count)
        for bundle, count in counts.items()
        if bundle.images or bundle.format == "kpack"
    )
    if not distinct:
        return None
    targets = [image.target for bundle in distinct for image in bundle.images]
    is_cuda = bool(targets) and targets[0].startswith(("sm_", "compute_"))
    return CodeFile(shown_as or os.fspath(path), "nvidia" if is_cuda else "amd", distinct)


def _bundles(blob: Blob, path: str, env: Mapping[str, str]) -> Iterable[Bundle]:
    magic = blob.head(len(bundles.PLAIN_MAGIC))
    if magic.startswith(_BUNDLE_MAGICS):
        return (bundle.summary() for bundle in bundles.walk(blob))
    if magic.startswith(fatbin.MAGIC):
        return fatbin.walk(blob)
    if magic.startswith(kpack.MAGIC):
        return kpack.bundles_of(kpack.archive_contents(blob))
    if magic.startswith(pe.MAGIC):
        return _bundles_in_sections(pe.read_sections(blob), path, env)
    header = elf.read_header(blob)
    if header is None:
        return ()
    sections = elf.read_sections(blob, header)
    if header.machine == amdgpu.MACHINE:
        return [Bundle("bare", (amdgpu.image_of(header),))]
    if header.machine == fatbin.CUBIN_MACHINE:
        return [Bundle("bare", (fatbin.cubin_image(header, sections.get(".note.nv.tkinfo")),))]
    if not any(sections):
        from rocmdoctor.binaries import sectionless

        return sectionless.search(blob)
    return _bundles_in_sections(sections, path, env)


def _bundles_in_sections(
    sections: Mapping[str, Blob], path: str, env: Mapping[str, str]
) -> Iterable[Bundle]:
    def first_section(names: Iterable[str]) -> Blob | None:
        return next((sections[name] for name in names if name in sections), None)

    if marker := first_section(_KPACK_SECTIONS):
        return kpack.referenced_bundles(marker, path, env)
    if section := first_section(HIP_SECTIONS):
        return (bundle.summary() for bundle in bundles.walk(section))
    if section := first_section(_CUDA_SECTIONS):
        return fatbin.walk(section)
    # An object built with -fgpu-rdc has a section for each entry.
    ids = (n.removeprefix(_UNLINKED_PREFIX) for n in sections if n.startswith(_UNLINKED_PREFIX))
    targets = filter(None, map(bundles.target_of_entry, ids))
    return [Bundle("plain", tuple(map(Image, targets)))]
