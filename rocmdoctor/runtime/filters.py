"""The *_VISIBLE_DEVICES lists. Each runtime reads its own in its own way."""

import re
from collections.abc import Mapping, Sequence

from rocmdoctor.runtime.hip_rules import HipRules

ROCR, HIP, CUDA = "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"
NAMES = (ROCR, HIP, CUDA)
HIDE_ALL = "-1"

Uuids = Sequence[str | None]


def among(env: Mapping[str, str]) -> dict[str, str]:
    return {name: env[name] for name in NAMES if name in env}


def _c_integer(text: str) -> int | None:
    """strtol with base 0."""
    found = re.fullmatch(r"([+-]?)(?:0X([0-9A-F]{1,15})|(0[0-7]{0,20})|([1-9][0-9]{0,17}))", text)
    if not found:
        return None
    digits, base = next((d, b) for d, b in zip(found.groups()[1:], (16, 8, 10), strict=True) if d)
    return int(found[1] + digits, base)


def _only_match(prefix: str, uuids: Uuids) -> int | None:
    matches = [
        i for i, uuid in enumerate(uuids) if uuid and uuid.upper().startswith(prefix.upper())
    ]
    return matches[0] if len(matches) == 1 else None


def rocr_selection(value: str, uuids: Uuids) -> list[int] | None:
    """Positions in the user's order; None where the list makes the runtime fail."""
    entries = value.removesuffix(",").split(",") if value else []
    chosen: list[int] = []
    for entry in (entry.strip(" \t\n\v\f\r").upper() for entry in entries[: len(uuids)]):
        if not entry:
            return None
        is_uuid = entry.startswith("G") and 5 <= len(entry) <= 20
        index = _only_match(entry, uuids) if is_uuid else _c_integer(entry)
        if index is None or not 0 <= index < len(uuids) or index in chosen:
            break
        chosen.append(index)
    return chosen


def hip_filter(env: Mapping[str, str], rules: HipRules) -> tuple[str, str] | None:
    """The variable that HIP obeys, and the list in it."""
    for name in (HIP, CUDA):
        if env.get(name) == "" and rules.empty_list_hides_all:
            return name, ""
        value = env.get(name, "")
        quoted = re.fullmatch(r' *"(.*)" *', value, re.DOTALL)
        if entries := (quoted[1] if quoted else value):
            return name, entries
    return None


def hip_selection(value: str, uuids: Uuids, rules: HipRules) -> list[int]:
    positions = {str(position): position for position in range(len(uuids))}
    chosen: dict[int, None] = {}
    for entry in value.split(","):
        index = positions.get(entry)
        if "GPU-" in entry and rules.takes_uuids:
            index = next((i for i, uuid in enumerate(uuids) if entry in (uuid or "GPU-XX")), None)
        if index is None:
            break
        chosen[index] = None
    return list(chosen)


def cuda_selection(value: str, uuids: Uuids) -> list[int]:
    chosen: list[int] = []
    for entry in (entry.strip() for entry in value.split(",")):
        number = re.match(r"[0-9]{1,9}", entry)
        index = (
            int(number[0]) if number else _only_match(entry, uuids) if entry[:4] == "GPU-" else None
        )
        if index is None or index >= len(uuids):
            break
        if index in chosen:
            return []  # CUDA refuses the whole list.
        chosen.append(index)
    return chosen
