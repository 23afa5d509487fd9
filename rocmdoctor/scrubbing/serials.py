"""Replaces the serial numbers of GPUs with stand-ins that device filters still match."""

import re

SERIAL = re.compile(
    r"((?:GPU|MIG)-(?=[0-9a-f])|\b(?=[0-9a-f]{16}\b))([0-9a-f-]++)(?![g-z])", re.IGNORECASE
)
# In a sentence or a log, these are a GPU's number and an address in memory.
NO_SERIAL = re.compile(r"GPU-[0-9]{1,2}|(?:0000|ffff)[0-9a-f]{12}", re.IGNORECASE)
_STAND_IN_DIGITS = "abcdef0123456789"
_LONGEST = 64


class Serials:
    def __init__(self) -> None:
        self._digits_after: dict[str, list[str]] = {}

    def stand_in(self, found: re.Match[str]) -> str:
        """Shared beginnings stay shared, so that part of a UUID still picks the same GPU."""
        serial, stand_in = found[2].lower(), ""
        for position, digit in enumerate(serial[:_LONGEST]):
            seen = self._digits_after.setdefault(serial[:position], [])
            if digit != "-" and digit not in seen:
                seen.append(digit)
            stand_in += "-" if digit == "-" else _STAND_IN_DIGITS[seen.index(digit)]
        return found[1] + (stand_in if serial == found[2] else stand_in.upper())
