"""The files in which a bundle describes itself."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass

from rocmdoctor import __version__
from rocmdoctor.builders.package import layout
from rocmdoctor.builders.package.archive import Stored
from rocmdoctor.builders.package.coverage import Row
from rocmdoctor.builders.package.libraries import Closure
from rocmdoctor.builders.package.licences import Origin
from rocmdoctor.versions import Version, version_text

FORMAT = 1
# The oldest image that has each glibc.
_BASE_IMAGES = (((2, 36), "debian:12-slim"), ((2, 41), "debian:13-slim"))
_NEWEST_BASE_IMAGE = "debian:testing-slim"


@dataclass(frozen=True)
class Packed:
    """One program of the bundle."""

    closure: Closure
    table: tuple[Row, ...]


def manifest_json(
    programs: Sequence[Packed],
    targets: Sequence[str],
    glibc: Version,
    origins: Mapping[str, Origin],
    files: Sequence[Stored],
) -> bytes:
    """It holds no time, host name or path of the machine that made it."""
    fields = {
        "schema": FORMAT,
        "rocmdoctor": __version__,
        "targets": targets,
        "glibc": version_text(glibc) or None,
        "processor": os.uname().machine,
        "programs": [_program(packed) for packed in programs],
        "versions": {o.name: o.version for _, o in sorted(origins.items()) if o.version},
        "files": [asdict(file) for file in files],
    }
    return json.dumps(fields, indent=1).encode() + b"\n"


def _program(packed: Packed) -> dict[str, object]:
    program = packed.closure.program
    return {
        "name": packed.closure.name,
        "hip": program.hip.version if program.hip else None,
        "cuda": program.cuda_version,
        "driver_libraries": packed.closure.from_driver,
        "amd_gpus": [asdict(row) for row in packed.table],
    }


def containerfile(program_name: str, glibc: Version) -> bytes:
    base = next((image for has, image in _BASE_IMAGES if glibc[:2] <= has), _NEWEST_BASE_IMAGE)
    # In its JSON form, ENTRYPOINT passes through no shell and expands no variable.
    entry = json.dumps([f"/opt/bundle/{layout.LAUNCHERS}/{program_name}"])
    lines = (
        "# In this folder: podman build -t bundle .",
        "# For AMD's GPUs, run it with: --device /dev/kfd --device /dev/dri",
        f"# Any image with glibc {version_text(glibc) or 2} or later will do.",
        f"ARG BASE={base}",
        "FROM ${BASE}",
        "COPY . /opt/bundle",
        f"ENV PATH=/opt/bundle/{layout.LAUNCHERS}:${{PATH}}",
        f"ENTRYPOINT {entry}",
    )
    return "".join(f"{line}\n" for line in lines).encode()
