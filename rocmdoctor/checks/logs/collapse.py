"""Notices output that has collapsed into one repeated token, or into noise."""

import re
from collections.abc import Iterator

from rocmdoctor.checks.logs.lines import REACH, bare

_RUN = re.compile(r"(\S.{0,19}?)\1{7,}")
_SHORTEST = 16
_MARKS = "#!?/"  # Banners and progress bars are made of these too.
# Rules, padding, masks, and tables of numbers or names repeat without being output.
_TOKEN = re.compile(
    rf"[{_MARKS}@\u2585]|[1-9]|.*[<\[].*[a-zA-Z].*|.*[a-zA-Z].*[<\[].*|\D*[^\W\d_]\D*"
)
_FILLER = re.compile(r"[fF,]+|[xX]+|[A-Z/]{2,} +|.*(?:true|false|null|None).*")
_NOT_OUTPUT = re.compile(
    r"\d ?%|kv +\d+:|^\S*[$#] |(?:^| )(?:-p|--prompt) |\"prompt\"|[pP]rompt[:=]|base64|level="
    r"|\\x[0-9a-f]{2}|\\u0000|ssh-\w+ "
)
# NaN logits leave only a vocabulary's first forty tokens, which are ASCII's from ! to H.
_FIRST_TOKENS = re.compile(r"[!-H]{24,}")
_FEWEST_KINDS_OF_MARK = 8


def collapsed_lines(text: str) -> Iterator[tuple[str, int, str, dict[str, str]]]:
    """The sign, the position, the words to quote and the token, for each such line."""
    position = 0
    for line in text.split("\n"):
        for sign, run, values in _runs(line):
            if not _NOT_OUTPUT.search(
                bare(line[: run.start()][:REACH] + line[run.end() :][:REACH])
            ):
                yield sign, position, bare(line[: run.start() + 60][-200:]), values
            break
        position += len(line) + 1


def _runs(line: str) -> Iterator[tuple[str, re.Match[str], dict[str, str]]]:
    for run in _RUN.finditer(line):
        token = run[1].strip()
        if len(run[0]) >= _SHORTEST and _TOKEN.fullmatch(token) and not _FILLER.fullmatch(run[1]):
            yield "repeated-mark" if token in _MARKS else "repeated-token", run, {"token": token}
    for run in _FIRST_TOKENS.finditer(line):
        if sum(not char.isalnum() for char in set(run[0])) >= _FEWEST_KINDS_OF_MARK:
            yield "repeated-mark", run, {}
