"""rocmdoctor explain: the causes that a log shows, or what a finding's id means."""

import os
import sys
from collections.abc import Iterable, Iterator
from typing import Annotated

import typer

from rocmdoctor.cli import output
from rocmdoctor.cli.options import AllowRisky, Json, Markdown
from rocmdoctor.errors import InputError
from rocmdoctor.finding import Finding

EXAMPLES = (
    "rocmdoctor explain server.log",
    "journalctl -u ollama | rocmdoctor explain -",
    "rocmdoctor explain --encoding utf-16 powershell.log",
    "rocmdoctor explain binary-missing-arch",
)

_END_CHARACTERS = 1 << 16


def command(
    log: Annotated[
        str,
        typer.Argument(
            metavar="LOG | - | ID",
            help="A file, - for standard input (the default), or a finding's id.",
            show_default=False,
        ),
    ] = "-",
    as_json: Json = False,
    markdown: Markdown = False,
    encoding: Annotated[
        str | None,
        typer.Option("--encoding", metavar="NAME", help="The log's encoding, if not UTF-8."),
    ] = None,
    allow_risky: AllowRisky = False,
) -> None:
    """Find the cause of a failure in a log."""
    from rocmdoctor.checks.logs.diagnose import diagnose
    from rocmdoctor.probes.log_file import STDIN, read_log

    if as_json and markdown:
        raise InputError("--json and --markdown cannot be used together.")
    ends: list[str] = []
    if log != STDIN and not os.path.lexists(log):
        findings = [_entry(log)]
    else:
        if log == STDIN and sys.stdin and sys.stdin.isatty():
            end = "Ctrl-Z and Enter" if os.name == "nt" else "Ctrl-D"
            output.line(f"Paste the log, then press {end}.", stderr=True)
        findings = diagnose(_keeping_ends(read_log(log, encoding), ends), allow_risky=allow_risky)
    if as_json:
        output.write_json({"findings": findings})
    elif markdown:
        from rocmdoctor.cli.markdown import finding_blocks, write_report

        write_report(finding_blocks(findings), log=ends)
    else:
        output.show_findings(findings)
    output.finish(findings)


def _keeping_ends(pieces: Iterable[str], ends: list[str]) -> Iterator[str]:
    """The start and the end of a log show users and hosts that its quoted lines only mention."""
    for piece in pieces:
        ends[:] = [ends[0] if ends else piece[:_END_CHARACTERS], piece[-_END_CHARACTERS:]]
        yield piece


def _entry(name: str) -> Finding:
    import difflib

    from rocmdoctor.checks.catalogue import entries

    if entry := entries().get(name):
        return Finding(
            entry.id, "info", f"{entry.title.rstrip('.')}. {entry.meaning}", fix=entry.fix
        )
    near = difflib.get_close_matches(name, entries(), n=3)
    raise InputError(
        f"{name} is neither a file nor a finding's id.",
        fix=f"Did you mean {', '.join(near)}?" if near else "Give a log's path, or - for a pipe.",
    )
