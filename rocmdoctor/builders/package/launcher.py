"""Writes bin/NAME: the planner's tables as shell, then the code that reads them."""

import os
import shlex
from collections.abc import Iterator, Sequence
from importlib import resources

from rocmdoctor.builders.package import layout
from rocmdoctor.builders.package.coverage import Row, refused_nvidia_gpus
from rocmdoctor.builders.package.kernel_files import rocblas_place
from rocmdoctor.facts.program import Program
from rocmdoctor.runtime.hip_rules import HipRules
from rocmdoctor.targets import chips, override_value
from rocmdoctor.text import listing, printable
from rocmdoctor.versions import Version, version_text


def launcher_script(program: Program, table: Sequence[Row], glibc: Version) -> bytes:
    rules = HipRules.of(program.hip)
    refused = refused_nvidia_gpus(program) if "nvidia" in program.vendors else []
    name = os.path.basename(program.path)
    facts = {
        "name": printable(name),
        "vendors": " ".join(program.vendors),
        "has_other_backend": _flag(bool(program.other_backends)),
        "glibc": version_text(glibc[:2]),
        "made_for": listing((row.target for row in table), "or"),
        "per_node_overrides": _flag(rules.has_per_node_override),
        "integrated": " ".join(_integrated()),
        "unknown_to_runtime": " ".join(c for c in chips() if not rules.hsa_knows(c, is_real=True)),
        # Empty where the runtime may know chips that are newer than rocmdoctor.
        "all_chips": "" if rules.hsa_knows("", is_real=True) else " ".join(chips()),
        "refused_nvidia": " ".join(f"{sm // 10}.{sm % 10}" for sm in refused),
    }
    lines = [
        "#!/bin/sh",
        "# Written by rocmdoctor package. It needs nothing but the shell.",
        "",
        f"rocmdoctor_program={shlex.quote(f'{layout.PROGRAMS}/{name}')}",
        f"rocmdoctor_libraries={shlex.quote(layout.LIBRARY_PATH)}",
        f"rocmdoctor_tensile={shlex.quote(rocblas_place(program) or '')}",
        f"unset {' '.join(layout.OUTSIDE_VARIABLES)}",
        "",
        "bundle_facts() {",
        *(f"    {key}={shlex.quote(value)}" for key, value in facts.items()),
        "}",
        "",
        "# For TARGET:SRAMECC: the target to claim, its override, how sound that is, HSA_XNACK.",
        "look_up() {",
        "    case $1 in",
        *_cases(table),
        "    *) return 1 ;;",
        "    esac",
        "}",
        "",
    ]
    folder = resources.files("rocmdoctor.builders.package")
    parts = [folder.joinpath(f"{part}.sh").read_text() for part in (*program.vendors, "launcher")]
    return "\n".join([*lines, *parts]).encode(errors="surrogateescape")


def _flag(value: bool) -> str:
    return "yes" if value else ""


def _integrated() -> Iterator[str]:
    """Targets, and for a target of both kinds its APUs' PCI ids as KFD prints them."""
    for chip in chips().values():
        if chip.integrated:
            yield chip.name
        for span in chip.integrated_pci.split():
            ids = range(int(span[:4], 16), int(span[-4:], 16) + 1)
            yield from (f"{chip.name}/{device_id}" for device_id in ids)


def _cases(table: Sequence[Row]) -> Iterator[str]:
    keys_by_answer: dict[str, list[str]] = {}
    for row in table:
        values = {
            "claim": row.claim,
            "override": override_value(row.claim),
            "soundness": row.soundness,
            "xnack": row.xnack,
        }
        answer = " ".join(f"{name}={shlex.quote(value)}" for name, value in values.items())
        keys_by_answer.setdefault(answer, []).append(shlex.quote(f"{row.target}:{row.sramecc:d}"))
    for answer, keys in keys_by_answer.items():
        yield f"    {' | '.join(keys)})\n        {answer} ;;"
