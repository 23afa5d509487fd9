"""Converts version numbers such as 6.4.1 to and from tuples that can be compared."""

import re

Version = tuple[int, ...]


def parse_version(text: str | None) -> Version:
    """Returns the first version number in the text, or an empty tuple if there is none."""
    found = re.search(r"[0-9]{1,9}(?:\.[0-9]{1,9}){0,3}", text or "")
    return tuple(map(int, found.group().split("."))) if found else ()


def version_text(version: Version) -> str:
    return ".".join(map(str, version))
