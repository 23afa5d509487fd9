"""HSA_OVERRIDE_GFX_VERSION: how it is read, and when it is sound."""

import functools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from rocmdoctor.data import load_rows
from rocmdoctor.targets import target_of_version, version_of_target

OVERRIDE = "HSA_OVERRIDE_GFX_VERSION"

Grade = Literal["native", "safe", "likely", "risky", "unsafe"]
GRADES: tuple[Grade, ...] = ("native", "safe", "likely", "risky", "unsafe")

# What C's sscanf("%u.%u.%u%c") converts into exactly three fields.
_FIELD = r"[ \t\n\v\f\r]*([+-]?[0-9]{1,1000})"
_VALUE = re.compile(rf"{_FIELD}\.{_FIELD}\.{_FIELD}")


@dataclass(frozen=True)
class OverrideRule:
    real: Sequence[str]
    claimed: Sequence[str]
    verdict: Literal["safe", "likely", "risky", "unsafe"]
    reason: str
    source: str


@dataclass(frozen=True)
class Soundness:
    verdict: Grade
    reason: str = ""

    @property
    def rank(self) -> int:
        return GRADES.index(self.verdict)


@functools.cache
def _rules() -> list[OverrideRule]:
    return load_rows("overrides", "override", OverrideRule)


def overrides_in(env: Mapping[str, str]) -> dict[str, str]:
    """The plain variable and its per-node forms."""
    return {k: v for k, v in env.items() if re.fullmatch(rf"{OVERRIDE}(_[0-9]+)?", k)}


def parse_override(value: str) -> str | None:
    """The target that the value claims; None where the runtime rejects it."""
    found = _VALUE.fullmatch(value)
    if not found:
        return None
    major, minor, step = map(int, found.groups())
    in_range = 0 <= major <= 63 and 0 <= minor <= 255 and 0 <= step <= 255
    return target_of_version(major, minor, step) if in_range else None


@functools.cache
def soundness(real: str, claimed: str) -> Soundness:
    if real == claimed:
        return Soundness("native")
    for rule in _rules():
        if real in rule.real and claimed in rule.claimed:
            return Soundness(rule.verdict, rule.reason)
    versions = version_of_target(real), version_of_target(claimed)
    if versions[0] and versions[1] and versions[0][0] != versions[1][0]:
        return Soundness("unsafe", "they are different generations, which encode code differently")
    return Soundness("unsafe", "nothing shows that the chip can run that code")


def substitutes(real: str, allow_risky: bool = False) -> list[str]:
    """What the chip may claim to be, best first, beginning with itself."""
    named = [real, *(target for rule in _rules() if real in rule.real for target in rule.claimed)]
    worst = GRADES.index("risky" if allow_risky else "likely")
    sound = (target for target in dict.fromkeys(named) if soundness(real, target).rank <= worst)
    return sorted(sound, key=lambda target: soundness(real, target).rank)
