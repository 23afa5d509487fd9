"""Markdown for a bug report. It is scrubbed, and outside text cannot become markup or a mention."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from rocmdoctor.cli import output
from rocmdoctor.finding import COMMAND, Finding
from rocmdoctor.scrubbing.scrubber import Scrubber, strings_in
from rocmdoctor.text import printable

Scrub = Callable[[str], str]


class Paragraph(NamedTuple):
    text: str
    markup: str = ""  # rocmdoctor's own Markdown, which stands before the text.

    def render(self, scrub: Scrub) -> str:
        return f"{self.markup} {_escaped(scrub(self.text))}".strip()


class Facts(NamedTuple):
    pairs: Sequence[tuple[str, str]]  # A label of rocmdoctor's own, and the text.

    def render(self, scrub: Scrub) -> str:
        return "\n".join(f"- {label}: {_escaped(scrub(text))}" for label, text in self.pairs)


class Code(NamedTuple):
    lines: Sequence[str]
    language: str = "text"

    def render(self, scrub: Scrub) -> str:
        text = "\n".join(printable(scrub(line)) for line in self.lines)
        return f"{_fence(text, 3)}{self.language}\n{text}\n{_fence(text, 3)}" if text else ""


class Table(NamedTuple):
    rows: Sequence[Sequence[str]]  # The first is the header. A table without others is left out.

    def render(self, scrub: Scrub) -> str:
        if len(self.rows) < 2:
            return ""
        header, *body = (
            "| " + " | ".join(_escaped(scrub(cell)).replace("|", "\\|") for cell in row) + " |"
            for row in self.rows
        )
        return "\n".join([header, "|" + " --- |" * len(self.rows[0]), *body])


Block = Paragraph | Facts | Code | Table


def report_text(blocks: Iterable[Block], hosts: Iterable[str] = (), log: Iterable[str] = ()) -> str:
    """`hosts` are other machines that the report is about. `log` is text that may show names."""
    blocks = list(blocks)
    # Text is scrubbed before it is escaped, because escaping would hide names from the scrubber.
    scrubber = Scrubber.for_report([*strings_in(blocks), *log], os.environ, hosts)
    return "\n\n".join(filter(None, (block.render(scrubber.text) for block in blocks)))


def write_report(
    blocks: Iterable[Block], hosts: Iterable[str] = (), log: Iterable[str] = ()
) -> None:
    output.write(report_text(blocks, hosts, log))


def finding_blocks(findings: Iterable[Finding]) -> Iterator[Block]:
    for finding in findings:
        yield Paragraph(finding.message, f"**{finding.severity}** `{finding.id}`:")
        yield Code(finding.evidence)
        for number, step in enumerate(finding.fix.splitlines()):
            label = "" if number else "Fix:"
            if step.startswith(COMMAND):
                yield from (Paragraph("", label), Code([step.removeprefix(COMMAND)], "sh"))
            else:
                yield Paragraph(step, label)


def _escaped(text: str) -> str:
    """Words that Markdown or GitHub would act on go into code spans."""
    return " ".join(map(_word, printable(text).split()))


def _word(word: str) -> str:
    if not re.search(r"[\\`*_\[\]<>|~#&@$]|://|www\.|^[-+=]|^[0-9]+[.)]$|:\w+:", word):
        return word
    if "<" in word or "](" in word:  # Escaped, so that even a careless renderer shows no tag.
        return re.sub(r"([^\w\s]|_)", lambda mark: f"&#{ord(mark[1])};", word)
    ticks = _fence(word, 1)
    return f"{ticks} {word} {ticks}" if "`" in word else f"`{word}`"


def _fence(text: str, shortest: int) -> str:
    return "`" * max([shortest, *(len(run) + 1 for run in re.findall("`+", text))])
