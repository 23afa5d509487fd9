"""Options that several commands share, and the check for commands that need Linux."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from rocmdoctor.facts.errors import InputError

ProgramName = Annotated[
    str | None,
    typer.Argument(
        metavar="PROGRAM",
        help="Give a program, a library or the folder of a Python package. If you give none,"
        " rocmdoctor uses the installed rocBLAS.",
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object and nothing else.")]
Markdown = Annotated[bool, typer.Option("--markdown", help="Print Markdown for a bug report.")]
AllowRisky = Annotated[
    bool,
    typer.Option(
        "--allow-risky",
        help="Also use values of HSA_OVERRIDE_GFX_VERSION that may give wrong results.",
    ),
]
Gpus = Annotated[
    list[str] | None,
    typer.Option(
        "--gpu",
        metavar="GPU",
        help="Use only this GPU. Give its number in rocmdoctor check, its PCI address, its UUID,"
        " its target or a part of its name. You can repeat this option.",
    ),
]
Root = Annotated[
    Path | None,
    typer.Option("--root", metavar="DIR", help="Read sys/, dev/ and proc/ from DIR instead of /."),
]
Snapshots = Annotated[
    list[Path] | None,
    typer.Option(
        "--from",
        metavar="SNAPSHOT",
        help="Use the machine in this snapshot instead of this machine. You can give a folder of"
        " snapshots, and you can repeat this option.",
    ),
]


def require_one_format(as_json: bool, markdown: bool) -> None:
    if as_json and markdown:
        raise InputError("--json and --markdown cannot be used together.")


def require_linux(feature: str) -> None:
    if not sys.platform.startswith("linux"):
        raise InputError(
            f"{feature} works only on Linux and WSL.",
            fix="Use a command that works on this system: 'rocmdoctor inspect',"
            " 'rocmdoctor explain' or 'rocmdoctor check --from SNAPSHOT'.",
        )
