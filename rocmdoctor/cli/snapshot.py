"""rocmdoctor snapshot: this machine's facts, to be checked elsewhere."""

import os
from pathlib import Path
from typing import Annotated

import typer

from rocmdoctor.cli import output
from rocmdoctor.cli.options import ProgramName, require_linux

EXAMPLES = (
    "rocmdoctor snapshot llama-server -o machine.json",
    "rocmdoctor check --from machine.json",
)


def command(
    program: ProgramName = None,
    file: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="Default: standard output."),
    ] = None,
    root: Annotated[
        Path | None,
        typer.Option("--root", metavar="DIR", help="Read sys/, dev/ and proc/ under DIR."),
    ] = None,
) -> None:
    """Write this machine's facts to one JSON file, with nothing that names you."""
    require_linux("snapshot")
    from rocmdoctor import outputs
    from rocmdoctor.launch.subject import named_subject
    from rocmdoctor.probes.machine import probe
    from rocmdoctor.snapshot import Snapshot, is_snapshot, snapshot_text

    machine = probe(root)
    named = named_subject(program, machine, os.environ) if program else None
    installed = named_subject(None, machine, os.environ)
    text = snapshot_text(Snapshot("", machine, named, installed), os.environ)
    if file is None or str(file) == "-":
        output.write(text)
        return
    outputs.refuse_foreign_file(file, "a snapshot", is_snapshot)
    with outputs.writing(file) as stream:
        stream.write(f"{text}\n".encode())
    if not outputs.is_stream(file):
        output.line(f"Wrote {file}", stderr=True)
