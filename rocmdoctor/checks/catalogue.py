"""The ids of all findings and their meanings, from data/findings.toml."""

import functools
from dataclasses import dataclass

from rocmdoctor.data import load_rows


@dataclass(frozen=True)
class Entry:
    id: str
    title: str
    meaning: str
    fix: str


@functools.cache
def entries() -> dict[str, Entry]:
    return {entry.id: entry for entry in reversed(load_rows("findings", "finding", Entry))}
