"""The table of signatures: which lines show a sign, and which signs make a finding."""

import functools
import re
from collections.abc import Sequence
from dataclasses import dataclass

from rocmdoctor.data import load_rows
from rocmdoctor.finding import Severity

# In rank order, as the rows within each are: a cause stands before what it leads to.
TABLES = tuple(f"signatures_{stage}" for stage in ("facts", "build", "start", "run", "hints"))


@dataclass(frozen=True)
class Signature:
    """A row without an `id` only names a sign, for other rows and for scene.py to use."""

    name: str
    source: str
    patterns: Sequence[str] = ()  # Regular expressions; case is ignored.
    ignore: str = ""  # A line that matches this too does not count.
    span: int = 0  # How many following lines a match may run on into, after its literal.
    signs: Sequence[str] = ()  # Other signs, any of which shows this one.
    when: Sequence[str] = ()  # Signs that must all be there too.
    unless: Sequence[str] = ()  # Signs that rule it out.
    id: str = ""
    severity: Severity = "error"
    recovered_by: str = ""  # A sign that, later in the same run, makes this only a note.
    symptom: bool = False  # Left out where a row above it has found an error.
    last_resort: bool = False  # Left out where any row has found anything, or a model loaded.
    message: Sequence[str] = ()  # Sentences. One with a {value} that is not known is left out.
    fix: Sequence[str] = ()  # Lines, likewise. "$ " marks a command.
    remedy: str = ""  # A fix that is worked out, which stands in for `fix`; see remedies.py.
    besides: Sequence[str] = ()  # Lines that follow a fix that was worked out.
    install: str = ""  # What checks.packages should name the packages for.


@functools.cache
def signatures() -> tuple[Signature, ...]:
    return tuple(row for table in TABLES for row in load_rows(table, "signature", Signature))


GAP, EDGE = "\0", "\n"
_CLASS_OR_ESCAPE = re.compile(r"\[(?:\\.|[^\]])+\]|\\.")
_GROUP = re.compile(r"\([^()]*\)")
_OPERATOR = re.compile(r".(?:[?*+]|\{[0-9,]+\})[?+]?|\.")
_PRIVATE_USE = 0xE000


def literal_parts(pattern: str) -> str:
    """The text that every match must hold, in lower case, with GAP where it may vary
    and EDGE where a word must end."""

    def hide(found: re.Match[str]) -> str:
        text = found[0]
        if text == r"\b":
            return EDGE
        return GAP if text[0] == "[" or text[1].isalnum() else chr(_PRIVATE_USE + ord(text[1]))

    text, groups = _CLASS_OR_ESCAPE.sub(hide, pattern), 1
    while groups:
        text, groups = _GROUP.subn(GAP, text)
    if "|" in text:
        return ""
    shown = {_PRIVATE_USE + code: code for code in range(128)} | str.maketrans("^$", EDGE * 2)
    return _OPERATOR.sub(GAP, text).translate(shown).lower()
