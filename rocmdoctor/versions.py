"""Dotted version numbers, as tuples that compare in order."""

import re

Version = tuple[int, ...]


def parse_version(text: str | None) -> Version:
    """The first dotted number in the text; empty where there is none."""
    found = re.search(r"[0-9]{1,9}(?:\.[0-9]{1,9}){0,3}", text or "")
    return tuple(map(int, found.group().split("."))) if found else ()


def version_text(version: Version) -> str:
    return ".".join(map(str, version))
