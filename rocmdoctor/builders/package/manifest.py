"""Writes a package's manifest.json and its Containerfile."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass

from rocmdoctor import __version__
from rocmdoctor.builders.package.archive import StoredFile
from rocmdoctor.builders.package.coverage import ChipRow
from rocmdoctor.builders.package.libraries import Closure
from rocmdoctor.builders.package.licences import Origin
from rocmdoctor.store import package_layout
from rocmdoctor.text.versions import Version, version_text

FORMAT = 1
# Each row has a glibc version and the oldest image that provides that version.
_BASE_IMAGES = (((2, 36), "debian:12-slim"), ((2, 41), "debian:13-slim"))
_NEWEST_BASE_IMAGE = "debian:testing-slim"


@dataclass(frozen=True)
class PackedProgram:
    """One program in the package, and the AMD chips that its launcher supports."""

    closure: Closure
    table: tuple[ChipRow, ...]


def manifest_json(
    programs: Sequence[PackedProgram],
    targets: Sequence[str],
    glibc: Version,
    origins: Mapping[str, Origin],
    files: Sequence[StoredFile],
) -> bytes:
    """The manifest contains no time, and no host name or path from the machine that made it."""
    fields = {
        "schema": FORMAT,
        "rocmdoctor": __version__,
        "targets": targets,
        "glibc": version_text(glibc) or None,
        "processor": os.uname().machine,
        "programs": [_program_json(packed) for packed in programs],
        "versions": {o.name: o.version for _, o in sorted(origins.items()) if o.version},
        "files": [asdict(file) for file in files],
    }
    return json.dumps(fields, indent=1).encode() + b"\n"


def _program_json(packed: PackedProgram) -> dict[str, object]:
    program = packed.closure.program
    return {
        "name": packed.closure.name,
        "hip": program.hip.version if program.hip else None,
        "cuda": program.cuda_version,
        "driver_libraries": packed.closure.driver_libraries,
        "amd_gpus": [asdict(row) for row in packed.table],
    }


def containerfile(program_name: str, glibc: Version) -> bytes:
    base = next(
        (image for image_glibc, image in _BASE_IMAGES if glibc[:2] <= image_glibc),
        _NEWEST_BASE_IMAGE,
    )
    # With the JSON form of ENTRYPOINT, no shell runs and no variable in the name is expanded.
    entry = json.dumps([f"/opt/bundle/{package_layout.LAUNCHERS}/{program_name}"])
    lines = (
        "# To build an image, run this command in this folder: podman build -t my-package .",
        "# To use AMD GPUs, run the image with: --device /dev/kfd --device /dev/dri",
        f"# You can use any base image that has glibc {version_text(glibc) or 2} or later.",
        f"ARG BASE={base}",
        "FROM ${BASE}",
        "COPY . /opt/bundle",
        f"ENV PATH=/opt/bundle/{package_layout.LAUNCHERS}:${{PATH}}",
        f"ENTRYPOINT {entry}",
    )
    return "".join(f"{line}\n" for line in lines).encode()
