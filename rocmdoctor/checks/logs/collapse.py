"""Notices output that has collapsed into one repeated token."""

import re
from collections.abc import Iterator

from rocmdoctor.checks.logs.lines import bare

_RUN = re.compile(r"(\S.{0,19}?)\1{15,}")
_SHORTEST = 24
# Rules, progress bars, padding and arrays of numbers repeat too.
_TOKEN = re.compile(r"[^\W\d_]|^[#!@?\ufffd\u2585]$|^([1-9])$")
_NOT_OUTPUT = re.compile(
    r"\d ?%|kv +\d+:|^\S*[$#] |(?:^| )(?:-p|--prompt) |\"prompt\"|prompt[:=]|base64|0x[0-9a-f]{8}"
    r"|\\x[0-9a-f]{2}|\\u0000|(?:true|false|null), ?(?:true|false|null)|(?:sha256|ssh-\w+)[-: ]",
    re.IGNORECASE,
)


def collapsed_lines(text: str) -> Iterator[tuple[int, str, str]]:
    """The position, the line and the token, for each line with a long run of one token."""
    position = 0
    for line in text.split("\n"):
        runs = (run for run in _RUN.finditer(line) if len(run[0]) >= _SHORTEST)
        run = next((run for run in runs if _TOKEN.search(run[1].strip())), None)
        if run:
            shown = bare(line[max(0, run.start() - 200) : run.start()] + "\x7f") + run[0][:60]
            if not _NOT_OUTPUT.search(bare(line[:4000])):
                yield position, shown.replace("\x7f", ""), run[1].strip()
        position += len(line) + 1
