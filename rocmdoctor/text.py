"""Keeps other people's text harmless in a terminal or a shell, and words common values."""

import os
import shlex
from collections.abc import Iterable, Mapping

MIB = 1 << 20
GIB = 1 << 30


def printable(text: str) -> str:
    """One line in which control characters, newlines included, are spelt out."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def shell_word(word: str) -> str:
    """A word that a shell reads back unchanged, and that is safe to show."""
    if word.isprintable():
        return shlex.quote(word)
    escaped = "".join(
        chr(byte) if 32 <= byte < 127 and chr(byte) not in "'\\" else f"\\{byte:03o}"
        for byte in word.encode(errors="backslashreplace" if os.name == "nt" else "surrogateescape")
    )
    return f"$'{escaped}'"


def shell_line(argv: Iterable[str | os.PathLike[str]], env: Mapping[str, str] | None = None) -> str:
    """A command, ready to paste."""
    assignments = [f"{name}={shell_word(value)}" for name, value in (env or {}).items()]
    return " ".join([*assignments, *(shell_word(os.fspath(word)) for word in argv)])


def size_text(size: float) -> str:
    if size >= GIB:
        return f"{size / GIB:.1f}".removesuffix(".0") + " GiB"
    return f"{size / MIB:.0f} MiB" if size >= MIB else f"{size / 1024:.0f} KiB"


def listing(items: Iterable[str], conjunction: str = "and") -> str:
    """'a, b and c', without repeats."""
    *others, last = list(dict.fromkeys(items)) or ["nothing"]
    return f"{', '.join(others)} {conjunction} {last}" if others else last


def file_name(path: str) -> str:
    """The last part of a path, which may come from another system's snapshot or log."""
    return path.replace("\\", "/").rstrip("/").rpartition("/")[2]
