"""How the runtime reads HSA_OVERRIDE_GFX_VERSION, and how safe each override is."""

import functools
import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

from rocmdoctor.data import load_rows
from rocmdoctor.facts.targets import target_of_version, version_of_target

Grade = Literal["native", "safe", "likely", "risky", "unsafe"]
GRADES: tuple[Grade, ...] = ("native", "safe", "likely", "risky", "unsafe")
SAFE_GRADES: frozenset[Grade] = frozenset({"native", "safe"})

# This matches the values from which C's sscanf("%u.%u.%u%c") reads exactly three fields.
_FIELD = r"[ \t\n\v\f\r]*([+-]?[0-9]{1,1000})"
_VALUE = re.compile(rf"{_FIELD}\.{_FIELD}\.{_FIELD}")


class OverrideRule(NamedTuple):
    """An [[override]] row of data/overrides.toml."""

    real: Sequence[str]
    claimed: Sequence[str]
    verdict: Literal["safe", "likely", "risky", "unsafe"]
    reason: str
    source: str


class Soundness(NamedTuple):
    """How safe an override is, and why. The reason is a clause that goes into a longer sentence."""

    verdict: Grade
    reason: str = ""

    @property
    def rank(self) -> int:
        return GRADES.index(self.verdict)


@functools.cache
def _rules() -> list[OverrideRule]:
    return load_rows("overrides", "override", OverrideRule)


def parse_override(value: str) -> str | None:
    """The target that this value makes a GPU report. None if the runtime rejects the value."""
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
        reason = "the two chips are from different generations, which encode code differently"
        return Soundness("unsafe", reason)
    return Soundness(
        "unsafe", "there is no evidence that the real chip can run the other chip's code"
    )


def allowed_targets(real: str, allow_risky: bool = False) -> list[str]:
    """The targets that the chip may report, best first. The first one is its real target."""
    named = [real, *(target for rule in _rules() if real in rule.real for target in rule.claimed)]
    worst = GRADES.index("risky" if allow_risky else "likely")
    allowed = (target for target in dict.fromkeys(named) if soundness(real, target).rank <= worst)
    return sorted(allowed, key=lambda target: soundness(real, target).rank)
