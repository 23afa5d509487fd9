"""Replaces the serial numbers of GPUs with placeholders that device filters still match."""

import re

SERIAL = re.compile(
    r"((?:GPU|MIG)-(?=[0-9a-f])|\b(?=[0-9a-f]{16}\b))([0-9a-f-]++)(?![g-z])", re.IGNORECASE
)
# These look like serial numbers, but in a text they are a GPU's index or a memory address.
NOT_A_SERIAL = re.compile(r"GPU-[0-9]{1,2}|(?:0000|ffff)[0-9a-f]{12}", re.IGNORECASE)
_PLACEHOLDER_DIGITS = "abcdef0123456789"
_MAX_LENGTH = 64


class SerialPlaceholders:
    def __init__(self) -> None:
        self._digits_after_prefix: dict[str, list[str]] = {}

    def placeholder(self, found: re.Match[str]) -> str:
        """Serials with a common prefix keep one, so that a partial UUID selects the same GPU."""
        serial, placeholder = found[2].lower(), ""
        for position, digit in enumerate(serial[:_MAX_LENGTH]):
            seen = self._digits_after_prefix.setdefault(serial[:position], [])
            if digit != "-" and digit not in seen:
                seen.append(digit)
            placeholder += "-" if digit == "-" else _PLACEHOLDER_DIGITS[seen.index(digit)]
        return found[1] + (placeholder if serial == found[2] else placeholder.upper())
