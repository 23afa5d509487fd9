"""Streams a log from a file or standard input, in bounded memory."""

import io
from collections.abc import Iterator
from typing import BinaryIO

from rocmdoctor.errors import InputError
from rocmdoctor.finding import command
from rocmdoctor.text import shell_line, shell_word

STDIN = "-"

_PIECE = 1 << 20
_OVERLAP = 500  # Of the pieces of a longer line, so that no message is cut in two.
_PACKED = {
    b"\x1f\x8b": ("gzip", "gzip -dc"),
    b"\x28\xb5\x2f\xfd": ("zstd", "zstd -dc"),
    b"\xfd7zXZ\0": ("xz", "xz -dc"),
    b"BZh91AY": ("bzip2", "bzip2 -dc"),
    b"PK\3\4": ("zip", "unzip -p"),
}
_NOT_LOGS = {b"\x7fELF": "a program", b"GGUF\3": "a model", b"\x89PNG": "a picture"}


def read_log(path: str, encoding: str | None = None) -> Iterator[str]:
    """The text, in pieces of whole lines. Bytes that the encoding lacks become U+FFFD."""
    with open(0 if path == STDIN else path, "rb", closefd=path != STDIN) as file:
        _require_text(file.peek(4096)[:4096], path, encoding)
        try:
            yield from _pieces(file, encoding or "utf-8-sig")
        except (LookupError, UnicodeError) as error:
            raise InputError(
                f"The log cannot be read as {encoding}: {error}",
                fix="Name its encoding as Python does: utf-16, utf-16-le, cp1252, gbk ...",
            ) from error


def _pieces(file: BinaryIO, encoding: str) -> Iterator[str]:
    with io.TextIOWrapper(file, encoding, errors="replace") as text:
        carried = ""
        while piece := text.read(_PIECE):
            piece = carried + piece + text.readline(_PIECE)
            carried = "" if piece.endswith("\n") else piece[-_OVERLAP:].rpartition("\n")[2]
            yield piece


def _require_text(start: bytes, path: str, encoding: str | None) -> None:
    name = "The input" if path == STDIN else path
    for magic, (kind, unpack) in _PACKED.items():
        if start.startswith(magic):
            source = "FILE" if path == STDIN else shell_word(path)
            raise InputError(
                f"{name} is compressed with {kind}, not text.",
                fix=command(f"{unpack} {source} | rocmdoctor explain -"),
            )
    for magic, kind in _NOT_LOGS.items():
        if start.startswith(magic):
            raise InputError(f"{name} is {kind}, not a log.", fix="Give the text that was printed.")
    if not encoding and (wide := _wide_encoding(start)):
        raise InputError(
            f"{name} is {wide[:6].upper()} text, such as PowerShell writes, not UTF-8.",
            fix=command(shell_line(["rocmdoctor", "explain", "--encoding", wide, path])),
        )


def _wide_encoding(start: bytes) -> str | None:
    """Read as UTF-8, such text would match nothing and pass as unrecognised."""
    if start.startswith((b"\xff\xfe\0\0", b"\0\0\xfe\xff")):
        return "utf-32"
    if start.startswith((b"\xff\xfe", b"\xfe\xff")) and start.count(0) > len(start) // 8:
        return "utf-16"
    even, odd = start[::2].count(0), start[1::2].count(0)
    if abs(even - odd) > max(4, len(start) // 4):
        return "utf-16-le" if odd > even else "utf-16-be"
    return None
