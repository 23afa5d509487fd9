"""What a user means by a *_VISIBLE_DEVICES list, which is not always what a runtime reads."""

import re

from rocmdoctor.facts.variables import HIDE_ALL


def intended_entries(value: str) -> list[str]:
    """The different entries, without blanks, quotes and brackets. The list ends at -1."""
    entries = re.findall(r"[^\s,;\"'\[\]]+", value)
    if HIDE_ALL in entries:
        entries = entries[: entries.index(HIDE_ALL)]
    return list(dict.fromkeys(entries))


def asks_for_cpu(value: str | None) -> bool:
    """Whether the list is empty or -1, which are the usual ways to hide every GPU."""
    return value is not None and not intended_entries(value) and not value.startswith(",")
