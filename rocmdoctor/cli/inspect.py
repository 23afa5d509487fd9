"""rocmdoctor inspect: the GPU code in files."""

import os
import re
import sys
from typing import TYPE_CHECKING, Annotated

import typer

from rocmdoctor.cli import output
from rocmdoctor.cli.options import Json
from rocmdoctor.errors import InputError
from rocmdoctor.finding import Finding

if TYPE_CHECKING:
    from rocmdoctor.facts.program import CodeFile

EXAMPLES = (
    "rocmdoctor inspect llama-server",
    "rocmdoctor inspect build/bin",
    "rocmdoctor inspect llama_cpp_python-*.whl --json",
)


def command(
    paths: Annotated[
        list[str], typer.Argument(metavar="PATH...", help="Programs, libraries, folders or wheels.")
    ],
    as_json: Json = False,
) -> None:
    """List the GPU targets in a file, and in all that a program loads."""
    from rocmdoctor.binaries.scan import scan
    from rocmdoctor.cli.code_view import file_json, show_code

    failures: list[InputError] = []
    notes: list[Finding] = []
    found: dict[str, CodeFile] = {}
    for path in map(_located, paths):
        if re.search(r"\.(a|tar|tgz|gz|xz|bz2|zst|7z|deb|rpm|conda)$", path) and os.path.isfile(
            path
        ):
            failures.append(
                InputError(
                    f"{path} is an archive, and of those only wheels and zips are read.",
                    fix="Unpack it, and inspect the folder.",
                )
            )
        for file in scan([path, *_loaded_by(path, notes)], failures.append):
            found.setdefault(os.path.realpath(file.path), file)
    findings = [*(failure.finding for failure in failures), *notes]
    findings += [
        Finding(
            "not-checked",
            "warning",
            f"{file.path} keeps its code in .kpack files that were not found.",
        )
        for file in found.values()
        if not file.target_counts
    ]
    if not found and any(os.path.isdir(p) or p.endswith((".whl", ".zip", ".o")) for p in paths):
        message = "Static archives, and objects for LTO or the new offload driver, are not read."
        findings.append(Finding("not-checked", "info", message))
    if as_json:
        output.write_json({"files": list(map(file_json, found.values())), "findings": findings})
    else:
        if found or not failures:
            show_code(list(found.values()))
        output.show_findings(findings, stderr=True)
    raise typer.Exit(InputError.status if failures else 0)


def _located(name: str) -> str:
    if os.path.lexists(name):
        return name
    from rocmdoctor.launch.resolve import find_program

    return os.fspath(find_program(name, os.environ))


def _loaded_by(path: str, notes: list[Finding]) -> list[str]:
    """An executable's libraries and plugins. A library is listed alone."""
    from rocmdoctor.binaries.loader import read_dynamic

    try:
        dynamic = read_dynamic(path) if sys.platform == "linux" and os.path.isfile(path) else None
        if not dynamic or not dynamic.interpreter:
            return []
        from rocmdoctor.binaries.program import load_program

        program = load_program(path, os.environ)
    except InputError:  # The scan meets the same fault, and reports it.
        return []
    notes += [
        Finding(
            "library-not-found",
            "warning",
            f"{each.needed_by} needs {each.name}, which was not found.",
        )
        for each in program.missing
    ]
    skipped = (each.needed_by for each in program.missing)
    return list(dict.fromkeys([*program.libraries, *skipped]))
