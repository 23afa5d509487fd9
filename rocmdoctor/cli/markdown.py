"""Markdown for a bug report. Outside text cannot become markup, a link or a mention."""

import re
from collections.abc import Iterable, Sequence

from rocmdoctor.finding import COMMAND, Finding
from rocmdoctor.text import printable


def escaped(text: str) -> str:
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


def code_block(lines: Iterable[str], language: str = "text") -> str:
    text = "\n".join(map(printable, lines))
    return f"{_fence(text, 3)}{language}\n{text}\n{_fence(text, 3)}"


def table_markdown(rows: Sequence[Sequence[str]]) -> str:
    header, *body = (
        "| " + " | ".join(escaped(cell).replace("|", "\\|") for cell in row) + " |" for row in rows
    )
    return "\n".join([header, "|" + " --- |" * len(rows[0]), *body])


def findings_markdown(findings: Iterable[Finding]) -> str:
    blocks = []
    for finding in findings:
        blocks.append(f"**{finding.severity}** `{finding.id}`: {escaped(finding.message)}")
        blocks += [code_block(finding.evidence)] if finding.evidence else []
        for number, step in enumerate(finding.fix.splitlines()):
            label = "" if number else "Fix:"
            if step.startswith(COMMAND):
                blocks += filter(None, (label, code_block([step.removeprefix(COMMAND)], "sh")))
            else:
                blocks.append(f"{label} {escaped(step)}".strip())
    return "\n\n".join(blocks)
