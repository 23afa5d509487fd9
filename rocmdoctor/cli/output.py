"""Writes results and findings. Outside text is always shown as text, never as markup."""

import functools
import os
import re
import shutil
import sys
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

import typer

from rocmdoctor.finding import COMMAND, Finding, has_error
from rocmdoctor.text import printable

if TYPE_CHECKING:
    from rich.console import Console

SCHEMA = 1
STANDARD_OUTPUT = "standard output"  # The file name in the error of a failed write.

# A piece of a line: text, or text with a rich style.
Span = str | tuple[str, str]

_SEVERITY_STYLES = {"error": "bold red", "warning": "bold yellow", "info": "bold blue"}
_WIDEST = 100


@functools.cache
def console(stderr: bool = False) -> "Console":
    from rich.console import Console

    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)


def width() -> int:
    return max(40, min(shutil.get_terminal_size().columns, _WIDEST))


def write(text: str, *, stderr: bool = False) -> None:
    """Text that is already safe, such as JSON or a quoted script, as it is."""
    if not (stream := sys.stderr if stderr else sys.stdout):
        return
    encoding = stream.encoding or "utf-8"
    try:
        print(text.encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)
    except OSError as error:
        if not stderr:
            error.filename = STANDARD_OUTPUT
            raise
        sys.stderr = None  # Having nowhere to say things is no reason to stop doing them.


def drop_unwritten() -> None:
    """After a failed write, Python would try again at exit and print a complaint of its own."""
    try:
        if sys.stdout:
            sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def line(*spans: Span, stderr: bool = False) -> None:
    """One line, never wrapped; styled on a terminal."""
    pieces = [(span, "") if isinstance(span, str) else span for span in spans]
    pieces = [(printable(text), style) for text, style in pieces]
    stream = sys.stderr if stderr else sys.stdout
    if stream and stream.isatty() and not os.environ.get("NO_COLOR"):
        from rich.text import Text

        console(stderr).print(Text.assemble(*pieces))
    else:
        write("".join(text for text, _ in pieces).rstrip(), stderr=stderr)


def paragraph(text: str, *label: Span, indent: int | None = None, stderr: bool = False) -> None:
    """Prose, wrapped, after an optional label. Later lines hang under it, or at `indent`."""
    taken = sum(len(span if isinstance(span, str) else span[0]) for span in label)
    first, *rest = textwrap.wrap(
        printable(text),
        width() - 1,
        initial_indent=" " * taken,
        subsequent_indent=" " * (taken if indent is None else indent),
        break_long_words=False,
        break_on_hyphens=False,
    ) or [""]
    line(*label, first[taken:], stderr=stderr)
    for later in rest:
        line(later, stderr=stderr)


def table(rows: Sequence[Sequence[Span]], *, gap: int = 3, stderr: bool = False) -> None:
    """Left-aligned columns. Cells are never cut or wrapped."""
    texts = [[printable(c if isinstance(c, str) else c[0]) for c in row] for row in rows]
    widths: dict[int, int] = {}
    for row_texts in texts:
        for column, text in enumerate(row_texts):
            widths[column] = max(widths.get(column, 0), len(text))
    for row, row_texts in zip(rows, texts, strict=True):
        spans: list[Span] = []
        for column, (cell, text) in enumerate(zip(row, row_texts, strict=True)):
            spans += [cell, " " * (widths[column] - len(text) + gap)]
        line(*spans[:-1], stderr=stderr)


def show_findings(findings: Iterable[Finding], *, stderr: bool = False) -> None:
    for position, finding in enumerate(findings):
        if position:
            line(stderr=stderr)
        severity = (f"{finding.severity:<5}  ", _SEVERITY_STYLES[finding.severity])
        paragraph(finding.message, severity, (f"{finding.id}: ", "bold"), indent=7, stderr=stderr)
        for quoted in finding.evidence:
            paragraph(quoted, ("     | ", "dim"), stderr=stderr)
        for number, step in enumerate(finding.fix.splitlines()):
            label = (" " * 7 if number else "  fix  ", "green")
            if step.startswith(COMMAND):
                line(label, (_for_shell(step.removeprefix(COMMAND)), "bold"), stderr=stderr)
            else:
                paragraph(step, label, stderr=stderr)


def _for_shell(text: str) -> str:
    """fish takes export, but has no unset."""
    if os.path.basename(os.environ.get("SHELL", "")) != "fish":
        return text
    text = re.sub(r'^eval "\$\((rocmdoctor env)(.*)\)"$', r"\1 --format fish\2 | source", text)
    return re.sub(r"^unset ", "set -e ", text)


def write_json(fields: Mapping[str, Any]) -> None:
    """The one object that --json prints. Dataclasses and paths may stand in it."""
    import json

    def plain(value: Any) -> Any:
        return os.fspath(value) if isinstance(value, os.PathLike) else vars(value)

    write(json.dumps({"schema": SCHEMA, **fields}, default=plain, indent=2))


def finish(findings: Iterable[Finding]) -> NoReturn:
    """End the command: status 1 where an error was found."""
    raise typer.Exit(int(has_error(findings)))
