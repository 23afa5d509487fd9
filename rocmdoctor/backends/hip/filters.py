"""How ROCm and HIP read the *_VISIBLE_DEVICES lists. The two follow different rules."""

import re
from collections.abc import Mapping

from rocmdoctor.backends.hip.rules import HipRules
from rocmdoctor.backends.uuids import Uuids, position_of_uuid
from rocmdoctor.facts.variables import CUDA_FILTER, HIP_FILTER


def _c_integer(text: str) -> int | None:
    """Parses a decimal, octal or hex number, as C's strtol does with base 0."""
    found = re.fullmatch(r"([+-]?)(?:0X([0-9A-F]{1,15})|(0[0-7]{0,20})|([1-9][0-9]{0,17}))", text)
    if not found:
        return None
    digits, base = next((d, b) for d, b in zip(found.groups()[1:], (16, 8, 10), strict=True) if d)
    return int(found[1] + digits, base)


def rocr_selection(value: str, uuids: Uuids) -> list[int] | None:
    """The positions that the list selects, in its order. None if it makes the runtime fail."""
    entries = value.removesuffix(",").split(",") if value else []
    chosen: list[int] = []
    for entry in (entry.strip(" \t\n\v\f\r").upper() for entry in entries[: len(uuids)]):
        if not entry:
            return None
        is_uuid = entry.startswith("G") and 5 <= len(entry) <= 20
        index = position_of_uuid(entry, uuids) if is_uuid else _c_integer(entry)
        if index is None or not 0 <= index < len(uuids) or index in chosen:
            break
        chosen.append(index)
    return chosen


def hip_filter(env: Mapping[str, str], rules: HipRules) -> tuple[str, str] | None:
    """The variable that HIP obeys, and the list in it."""
    for name in (HIP_FILTER, CUDA_FILTER):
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
        if "GPU-" in entry and rules.filter_accepts_uuids:
            index = next((i for i, uuid in enumerate(uuids) if entry in (uuid or "GPU-XX")), None)
        if index is None:
            break
        chosen[index] = None
    return list(chosen)
