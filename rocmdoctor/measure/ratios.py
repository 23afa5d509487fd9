"""The ratio of two speeds that were measured in the same rounds, with its confidence interval."""

import bisect
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

CONFIDENCE = 0.99  # That all the intervals of one report hold together.

_ANGLE_STEPS = 1 << 30


@dataclass(frozen=True)
class Ratio:
    ratio: float
    low: float
    high: float
    verdict: Literal["faster", "slower", "no measurable difference"]


def paired_ratio(speeds: Sequence[float], baseline: Sequence[float], comparisons: int) -> Ratio:
    """Student's interval on each round's log ratio, widened by Bonferroni for `comparisons`.

    Whatever slows a whole round down, such as heat or another program, cancels in its ratio.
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


def student_limit(confidence: float, freedom: int) -> float:
    """The t for which Student's distribution has `confidence` between -t and t."""
    step = math.pi / 2 / _ANGLE_STEPS
    steps = bisect.bisect(range(_ANGLE_STEPS), confidence, key=lambda n: _share(n * step, freedom))
    return math.sqrt(freedom) * math.tan(steps * step)


def _share(angle: float, freedom: int) -> float:
    """The share within t, where tan(angle) is t / sqrt(freedom): a finite series in cos(angle)."""
    odd = freedom % 2
    total, term = 0.0, math.cos(angle) ** odd
    for power in range(odd, freedom - 1, 2):
        total += term
        term *= math.cos(angle) ** 2 * (power + 1) / (power + 2)
    total *= math.sin(angle)
    return (angle + total) * 2 / math.pi if odd else total
