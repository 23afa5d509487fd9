"""Cuts a log into blocks, and takes off what terminals, loggers and mail put round its lines."""

import re
from collections.abc import Iterable, Iterator

from rocmdoctor.scrubbing.secrets import find_secrets

BLOCK = 1 << 20
REACH = 2000  # How much of a line is read on each side of a signature's words.

_ESCAPE = re.compile(r"\x1b(?:\[[0-9;?]{0,40}[A-Za-z]|\][^\x07\x1b\n]{0,500}(?:\x07|\x1b\\))")
_SPELT_COLOUR = re.compile(r"(?:\u241b|\^\[|#033|\\x1b|\\033|\\u001b)?\[[0-9;]{1,20}m")
_CLOCK = r"\d\d:\d\d:\d\d(?:[.,-]\d+)?(?:Z|[+-]\d\d:?\d\d)?"
_DATE = r"(?:\d{4}[-/]\d\d[-/]\d\d[T ]|(?:\w{3} )?[^\W\d]{3,5}\.? [ \d]?\d )"
_PREFIXES = (
    r"[\s>\x01-\x08\ufeff]+",
    rf"{_DATE}{_CLOCK} [\w.-]+ (?:[\w.@-]+\[\d+\]|kernel):",  # The journal
    rf"\[?{_DATE}?{_CLOCK}\]?(?: std(?:out|err) [FP])?(?=\s)",
    r"[\w.-]+ +\|(?=\s|$)",  # Compose
    r"\[ *\d+[.,]\d+\]",  # dmesg
    r"#\d+ \d+\.\d+",  # BuildKit
    r"\d+\.\d\d\.\d{3}\.\d{3} [IWED]\b",  # llama.cpp's --log-timestamps
)
_PREFIX = re.compile(f"(?:{'|'.join(_PREFIXES)})*")
_REST_OF_A_WORD = re.compile(r"""[^\s,;"'=]*""")


def blocks(pieces: Iterable[str]) -> Iterator[tuple[str, bool]]:
    """About BLOCK characters of whole lines at a time, and whether the block is a full one."""
    held: list[str] = []
    size = 0
    for piece in pieces:
        held.append(piece if piece.endswith("\n") else piece + "\n")
        size += len(piece) + 1
        if size >= BLOCK:
            yield _plain("".join(held)), True
            held, size = [], 0
    if held:
        yield _plain("".join(held)), False


def _plain(block: str) -> str:
    if "\x1b" in block:
        block = _ESCAPE.sub("", block)
    for odd, plain in (("\r\n", "\n"), ("\r", "\n"), ("\xa0", " "), ("\0", ""), ("\ufffd", "")):
        if odd[0] in block:
            block = block.replace(odd, plain)
    return block


def bare(line: str) -> str:
    """The line as its program wrote it, with runs of blanks made one."""
    line = _SPELT_COLOUR.sub("", line)
    prefix = _PREFIX.match(line)
    return " ".join(line[prefix.end() if prefix else 0 :].split())


def safe_start(line: str, wanted: int, latest: int) -> int:
    """Where a quotation from the middle of a line may begin, from `wanted` up to `latest`.

    The scrubber knows a secret or a user's name by what stands before it, so the quotation
    must not begin between the two.
    """
    if wanted <= 0:
        return 0
    offset = max(0, wanted - REACH)
    start = wanted
    if word := _REST_OF_A_WORD.match(line, wanted, latest):
        start = word.end()
    for secret in sorted(found.span() for found in find_secrets(line[offset : latest + REACH])):
        if offset + secret[0] < start < offset + secret[1]:
            start = offset + secret[1]
    return start


def safe_end(line: str, wanted: int) -> int:
    """Where a quotation may end. Half of a secret may no longer have the form of one."""
    offset = max(0, wanted - REACH)
    spans = (found.span("secret") for found in find_secrets(line[offset : wanted + REACH]))
    return min(
        [wanted, *(offset + start for start, end in spans if start < wanted - offset <= end)]
    )
