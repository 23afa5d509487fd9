"""Finds the GPU that a UUID in a *_VISIBLE_DEVICES list means."""

from collections.abc import Sequence

Uuids = Sequence[str | None]


def position_of_uuid(prefix: str, uuids: Uuids) -> int | None:
    """The position of the UUID that starts with this prefix. None if none or several do."""
    matches = [
        i for i, uuid in enumerate(uuids) if uuid and uuid.upper().startswith(prefix.upper())
    ]
    return matches[0] if len(matches) == 1 else None
