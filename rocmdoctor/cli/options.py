"""Options that several commands share, and the guard for those that need Linux."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from rocmdoctor.errors import InputError

ProgramName = Annotated[
    str | None,
    typer.Argument(
        metavar="PROGRAM",
        help="A program, a library or a Python package's folder. Default: the installed rocBLAS.",
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object and nothing else.")]
Markdown = Annotated[bool, typer.Option("--markdown", help="Print Markdown, for a bug report.")]
AllowRisky = Annotated[
    bool, typer.Option("--allow-risky", help="Also use overrides that may give wrong results.")
]
Snapshots = Annotated[
    list[Path] | None,
    typer.Option(
        "--from", metavar="SNAPSHOT", help="A snapshot, or a folder of them. May be repeated."
    ),
]


def require_linux(what: str) -> None:
    if not sys.platform.startswith("linux"):
        raise InputError(
            f"{what} works only on Linux and WSL.",
            fix="Here you can use inspect, explain and check --from SNAPSHOT.",
        )
