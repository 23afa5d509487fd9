"""Finds the tensors that a regular expression of -ot matches, with a limit on the work.

Python's `re` can need years for a pattern such as (.*)*x. This matcher never backtracks. It joins
all the names into one text, and holds a set of positions in that text as the bits of an integer.
Each part of a pattern becomes a function. It gets the positions at which the part may end, and
returns the positions at which the part may then begin.
"""

import functools
import itertools
import operator
import re
import warnings
from collections.abc import Callable, Sequence

_Part = Callable[[int], int]

_MAX_PATTERN_LENGTH = 1 << 15
_MAX_DEPTH = 30
# Each step costs the length of the text, but at least _MIN_STEP_COST.
_MAX_COST = 4_000_000_000
_MIN_STEP_COST = 20_000
_CHARACTER = re.compile(r"\[\^?(?:\\.|[^\]\\\[])+\]|\\[dDwWsS\W_]|[^\\\[(){|*+?^$]", re.ASCII)
_GROUP = re.compile(r"\((\?[:=!])?")
_REPEAT = re.compile(r"(?:([*+?])|\{([0-9]{1,3})(,([0-9]{1,3})?)?\})\??")


class UnsupportedPatternError(Exception):
    """The pattern is invalid, uses a rare feature, or needs too much work."""


class TensorNames:
    def __init__(self, names: Sequence[str]) -> None:
        self._names = names
        self._text = "".join(f"{name.replace(chr(10), ' ')}\n" for name in names)
        self._characters = set(self._text) - {"\n"}
        self._everywhere = (1 << len(self._text)) - 1
        self._cost = 0
        self._positions_of_class: dict[str, int] = {}
        self._pattern, self._at = "", 0
        self._ends = self._positions_of({"\n"})

    def matching(self, pattern: str) -> set[str]:
        """The names that contain a match. All calls share one limit on the work."""
        if len(pattern) > _MAX_PATTERN_LENGTH:
            raise UnsupportedPatternError
        self._pattern, self._at = pattern, 0
        whole = self._alternatives(depth=0)
        if self._at < len(pattern):
            raise UnsupportedPatternError
        self._spend(steps=100)
        bits = f"{whole(self._everywhere):b}"[::-1]
        starts = itertools.accumulate((len(name) + 1 for name in self._names), initial=0)
        spans = zip(self._names, itertools.pairwise(starts), strict=True)
        return {name for name, (start, end) in spans if "1" in bits[start:end]}

    def _spend(self, steps: int) -> None:
        self._cost += steps * max(len(self._text), _MIN_STEP_COST)
        if self._cost > _MAX_COST:
            raise UnsupportedPatternError

    def _positions_of(self, characters: set[str]) -> int:
        digits = {ord(each): "1" if each in characters else "0" for each in {*self._text}}
        return int(self._text.translate(digits)[::-1] or "0", 2)

    def _take(self, token: re.Pattern[str]) -> re.Match[str] | None:
        if found := token.match(self._pattern, self._at):
            self._at = found.end()
        return found

    def _skip(self, character: str) -> bool:
        is_next = self._pattern.startswith(character, self._at)
        self._at += is_next
        return is_next

    def _alternatives(self, depth: int) -> _Part:
        if depth > _MAX_DEPTH:
            raise UnsupportedPatternError
        options = [self._sequence(depth)]
        while self._skip("|"):
            options.append(self._sequence(depth))
        return lambda ends: functools.reduce(operator.or_, (option(ends) for option in options))

    def _sequence(self, depth: int) -> _Part:
        parts: list[_Part] = []
        while self._pattern[self._at : self._at + 1] not in ("", "|", ")"):
            parts.append(self._repeated(self._single(depth)))

        def match(positions: int) -> int:
            self._spend(len(parts) + 1)
            for part in reversed(parts):
                positions = part(positions)
            return positions

        return match

    def _single(self, depth: int) -> _Part:
        if character := self._take(_CHARACTER):
            allowed = self._class_positions(character[0])
            return lambda ends: ends >> 1 & allowed
        if self._skip("^"):
            return lambda ends: ends & (self._ends << 1 | 1)
        if self._skip("$"):
            return lambda ends: ends & self._ends
        group = self._take(_GROUP)
        inner = self._alternatives(depth + 1) if group else None
        if not group or not inner or not self._skip(")"):
            raise UnsupportedPatternError
        if group[1] not in ("?=", "?!"):
            return inner
        ahead = inner(self._everywhere)
        return lambda ends: ends & (ahead if group[1] == "?=" else ~ahead)

    def _class_positions(self, text: str) -> int:
        if text not in self._positions_of_class:
            self._spend(steps=100)
            try:
                with warnings.catch_warnings(action="ignore"):
                    one_character = re.compile(text, re.ASCII)
            except re.error as error:
                raise UnsupportedPatternError from error
            members = set(filter(one_character.fullmatch, self._characters))
            self._positions_of_class[text] = self._positions_of(members)
        return self._positions_of_class[text]

    def _repeated(self, part: _Part) -> _Part:
        if not (repeat := self._take(_REPEAT)):
            return part
        sign, low, is_range, high = repeat.groups()
        fewest = int(low) if low else int(sign == "+")
        most = int(high) if high else 1 if sign == "?" else None if sign or is_range else fewest
        if most is not None and most < fewest:
            raise UnsupportedPatternError

        def match(positions: int) -> int:
            self._spend(fewest)
            for _ in range(fewest):
                positions = part(positions)
            for _ in itertools.count() if most is None else range(most - fewest):
                self._spend(steps=1)
                if (more := positions | part(positions)) == positions:
                    break
                positions = more
            return positions

        return match
