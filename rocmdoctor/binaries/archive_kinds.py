"""Recognises an archive by its first bytes, because a downloaded file can have any name."""

import os

from rocmdoctor.binaries.blob import open_blob

HEAD_BYTES = 512
READABLE = ("zip", "tar", "gzip", "xz", "zstd", "bzip2")
_MAGICS = {
    b"PK\x03\x04": "zip",
    b"PK\x05\x06": "zip",
    b"\x1f\x8b\x08": "gzip",
    b"\xfd7zXZ\0": "xz",
    b"\x28\xb5\x2f\xfd": "zstd",
    b"\x50\x2a\x4d\x18": "zstd",  # pzstd starts with a frame that a reader skips.
    b"BZh": "bzip2",
    b"!<arch>\ndebian": "Debian package",
    b"!<arch>\n": "static library",
    b"!<thin>\n": "static library",
    b"\xed\xab\xee\xdb": "RPM package",
    b"7z\xbc\xaf\x27\x1c": "7z",
    b"Rar!\x1a\x07": "RAR",
    b"MSCF\0": "cabinet",
    b"\xd0\xcf\x11\xe0": "Windows installer",
    b"\x04\x22\x4d\x18": "LZ4",
    b"hsqs": "SquashFS",
}


def kind_of(head: bytes) -> str | None:
    """`head` is the first HEAD_BYTES of a file. Returns None if that file is not an archive."""
    if head[257:262] == b"ustar":
        return "tar"
    return next((kind for magic, kind in _MAGICS.items() if head.startswith(magic)), None)


def archive_kind(path: str) -> str | None:
    if not os.path.isfile(path):
        return None
    with open_blob(path) as blob:
        return kind_of(blob.head(HEAD_BYTES))
