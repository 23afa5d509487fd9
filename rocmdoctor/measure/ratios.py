"""The ratio of two speeds that were measured in the same rounds, with its confidence interval."""

import bisect
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

CONFIDENCE = 0.99  # The probability that all the intervals in one report are correct together.

_ANGLE_STEPS = 1 << 30


@dataclass(frozen=True)
class Ratio:
    ratio: float
    low: float
    high: float
    verdict: Literal["faster", "slower", "no measurable difference"]


def paired_ratio(speeds: Sequence[float], baseline: Sequence[float], comparisons: int) -> Ratio:
    """Student's t interval of the rounds' log ratios, with the Bonferroni correction.

    If heat or another program slows down a whole round, the ratio in that round stays the same.
    """
    logs = [math.log(speed / base) for speed, base in zip(speeds, baseline, strict=True)]
    mean, error = statistics.fmean(logs), statistics.stdev(logs) / math.sqrt(len(logs))
    margin = error * student_limit(1 - (1 - CONFIDENCE) / comparisons, len(logs) - 1)
    margin = min(margin, math.log(1e6))
    return Ratio(
        math.exp(mean),
        math.exp(mean - margin),
        math.exp(mean + margin),
        "no measurable difference" if abs(mean) <= margin else "faster" if mean > 0 else "slower",
    )


def student_limit(confidence: float, degrees_of_freedom: int) -> float:
    """The t for which Student's distribution has the probability `confidence` between -t and t."""
    step = math.pi / 2 / _ANGLE_STEPS
    steps = bisect.bisect(
        range(_ANGLE_STEPS),
        confidence,
        key=lambda n: _probability_within(n * step, degrees_of_freedom),
    )
    return math.sqrt(degrees_of_freedom) * math.tan(steps * step)


def _probability_within(angle: float, degrees_of_freedom: int) -> float:
    """The probability between -t and t, computed as a finite series in cos(angle).

    The angle is defined by tan(angle) = t / sqrt(degrees_of_freedom).
    """
    odd = degrees_of_freedom % 2
    total, term = 0.0, math.cos(angle) ** odd
    for power in range(odd, degrees_of_freedom - 1, 2):
        total += term
        term *= math.cos(angle) ** 2 * (power + 1) / (power + 2)
    total *= math.sin(angle)
    return (angle + total) * 2 / math.pi if odd else total
