"""From programs and the machines that they are for, to an archive."""

import filecmp
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from rocmdoctor import outputs
from rocmdoctor.binaries.blob import open_blob
from rocmdoctor.builders.package import archive, layout, notes, refusals
from rocmdoctor.builders.package.coverage import Selection, amd_table, as_packed, served_gpus
from rocmdoctor.builders.package.kernel_files import kernel_members
from rocmdoctor.builders.package.launcher import launcher_script
from rocmdoctor.builders.package.libraries import Closure, Member, glibc_needed, read_closure
from rocmdoctor.builders.package.licences import Origin, find_origins
from rocmdoctor.builders.package.manifest import Packed, containerfile, manifest_json
from rocmdoctor.builders.package.relocation import relocate
from rocmdoctor.builders.package.thinning import thin
from rocmdoctor.builders.progress import Progress
from rocmdoctor.errors import InputError
from rocmdoctor.facts.machine import Machine
from rocmdoctor.runtime.hip_rules import HipRules
from rocmdoctor.targets import target_order
from rocmdoctor.text import listing
from rocmdoctor.versions import version_text

SUFFIXES = (".tar.zst", ".tzst")


@dataclass(frozen=True)
class Licence:
    path: str  # In the bundle.
    source: str


@dataclass(frozen=True)
class Report:
    artifact: Path
    folder: str
    programs: tuple[str, ...]
    targets: tuple[str, ...]
    glibc: str | None
    apparent_bytes: int  # With the holes counted.
    unpacked_bytes: int  # On disk, where holes take no room.
    archive_bytes: int
    licences: tuple[Licence, ...]


@dataclass(frozen=True)
class _Contents:
    programs: list[Packed]
    members: list[Member]
    selection: Selection
    targets: tuple[str, ...]


def package(
    paths: Sequence[Path],
    machines: Sequence[tuple[str, Machine]],
    output: Path,
    env: Mapping[str, str],
    progress: Progress,
    *,
    for_others: bool = False,
    allow_risky: bool = False,
) -> Report:
    """`machines` are labelled, for the messages. `for_others` says that this one is not meant."""
    if not output.name.endswith(SUFFIXES) and not outputs.is_stream(output):
        raise InputError(
            f"The name of the archive must end in .tar.zst, and {output} does not.",
            fix="Choose another name. To write to a pipe, use /dev/stdout.",
        )
    closures = [read_closure(os.fspath(path), env) for path in dict.fromkeys(paths)]
    contents = _choose(closures, machines, progress, allow_risky)
    for closure in closures:
        progress.note(refusals.check_cpu_tuning(closure, for_others))
    sources = [member.source for member in contents.members if not member.is_link]
    if os.path.realpath(output) in map(os.path.realpath, sources):
        raise InputError(f"{output} is one of the files to pack.", fix="Choose another name.")
    outputs.refuse_foreign_file(output, "an archive", archive.is_bundle)
    origins = find_origins([member.source for member in contents.members if member.is_elf])
    progress.note(notes.about_licences(contents.members, origins))
    licences = list(_licence_members(origins.values()))
    names = tuple(packed.closure.name for packed in contents.programs)
    # Not the archive's name: the same input gives the same bytes, wherever they are written.
    folder = re.sub(r"[^\w.+-]|^[.-]", "_", names[0][:64], flags=re.ASCII) + "-bundle"
    progress.step(f"Packing {listing(names)} for {listing(contents.targets or ['the CPU'])}")
    with outputs.writing(output, sources) as stream, archive.writing(stream, folder) as bundle:
        glibc = _write(bundle, contents, origins, licences, progress)
    return Report(
        output.absolute(),
        folder,
        names,
        contents.targets,
        glibc,
        apparent_bytes=sum(file.bytes for file in bundle.files),
        unpacked_bytes=sum(file.stored_bytes for file in bundle.files),
        archive_bytes=bundle.compressed_bytes,
        licences=tuple(Licence(member.path, member.source) for member in licences),
    )


def _choose(
    closures: Sequence[Closure],
    machines: Sequence[tuple[str, Machine]],
    progress: Progress,
    allow_risky: bool,
) -> _Contents:
    closures = list({closure.members[0]: closure for closure in closures}.values())
    programs = [as_packed(closure.program) for closure in closures]
    claims: set[tuple[str, str]] = set()  # What each kind of GPU is, and what it will claim.
    for program in programs:
        served = [served_gpus(machine, program, allow_risky) for _, machine in machines]
        refusals.require_working_gpus(program, machines, served, allow_risky)
        progress.note(notes.about_machines(program, machines, served))
        for (_, machine), gpus in zip(machines, served, strict=True):
            claims |= {(machine.gpus[gpu].target, claim) for gpu, claim in gpus.items()}
    on_amd = {real: claim for real, claim in claims if claim.startswith("gfx")}
    hip = next((program.hip for program in programs if program.hip), None)
    selection = Selection(
        frozenset(claim for real, claim in claims if real in on_amd), HipRules.of(hip)
    )
    packed, members = [], []
    for closure, program in zip(closures, programs, strict=True):
        table = (
            amd_table(program, selection, on_amd, allow_risky) if "amd" in program.vendors else ()
        )
        packed.append(Packed(closure, tuple(table)))
        members += [*closure.members, *kernel_members(closure.program, selection)]
        progress.note(notes.about_program(closure, packed[-1].table))
    cuda = (t for p in programs for f in p.code if f.vendor == "nvidia" for t in f.targets)
    targets = tuple(sorted({*selection.claims, *cuda}, key=target_order))
    return _Contents(packed, _merged(members), selection, targets)


def _merged(members: Iterable[Member]) -> list[Member]:
    by_path: dict[str, Member] = {}
    for member in members:
        first = by_path.setdefault(member.path, member)
        are_files = not first.is_link and not member.is_link
        if first != member and not (are_files and filecmp.cmp(first.source, member.source, False)):
            raise InputError(
                f"{first.source} and {member.source} differ, but would both be {member.path}.",
                fix="Make a bundle for each program.",
            )
    return [by_path[path] for path in sorted(by_path)]


def _write(
    bundle: archive.Archive,
    contents: _Contents,
    origins: Mapping[str, Origin],
    licences: Sequence[Member],
    progress: Progress,
) -> str | None:
    """Returns the glibc that the bundle needs."""
    glibc = glibc_needed(contents.members)
    for packed in contents.programs:
        script = launcher_script(packed.closure.program, packed.table, glibc)
        bundle.add_bytes(f"{layout.LAUNCHERS}/{packed.closure.name}", script, executable=True)
    members = [*contents.members, *licences]
    sizes = [0 if member.is_link else os.path.getsize(member.source) for member in members]
    done, total = 0, sum(sizes)
    for member, size in zip(members, sizes, strict=True):
        progress.advance(done >> 20, (total >> 20) + 1)
        _add(bundle, member, contents.selection, progress)
        done += size
    first_name = contents.programs[0].closure.name
    bundle.add_bytes(layout.CONTAINERFILE, containerfile(first_name, glibc))
    manifest = manifest_json(contents.programs, contents.targets, glibc, origins, bundle.files)
    bundle.add_bytes(layout.MANIFEST, manifest)
    return version_text(glibc) or None


def _add(bundle: archive.Archive, member: Member, selection: Selection, progress: Progress) -> None:
    if member.is_link:
        bundle.add_link(member.path, member.source)
        return
    with open_blob(member.source) as file:
        edits: list[archive.Edit] = []
        if member.is_elf:
            edits, left_whole = thin(file, selection.choose)
            edits += relocate(file, os.path.basename(member.path))
            progress.note(notes.about_thinning(member, left_whole))
        bundle.add_file(member.path, file, edits, executable=member.is_elf)


def _licence_members(origins: Iterable[Origin]) -> Iterator[Member]:
    taken: set[str] = set()
    for name, source in sorted({(o.name, path) for o in origins for path in o.licences}):
        path = f"{layout.LICENCES}/{name}/{os.path.basename(source)}"
        while path in taken:  # Two projects' folders may have one name.
            path += "_"
        taken.add(path)
        yield Member(path, source)
