import math
import random

import pytest

from rocmdoctor.measure.ratios import paired_ratio, student_limit


@pytest.mark.parametrize(
    ("confidence", "freedom", "limit"),
    [(0.95, 1, 12.706), (0.95, 2, 4.303), (0.99, 9, 3.250), (0.999, 10, 4.587), (0.95, 120, 1.980)],
)
def test_student_limits_match_the_published_tables(confidence, freedom, limit):
    assert student_limit(confidence, freedom) == pytest.approx(limit, abs=1e-3)


def noisy_rounds(rng, ratio):
    """Ten rounds on a machine whose speed varies by a factor of four, with a few very slow runs."""

    def run(speed):
        return speed * math.exp(rng.gauss(0, 0.05)) * (0.6 if rng.random() < 0.1 else 1)

    loads = [rng.uniform(25, 100) for _ in range(10)]
    return [run(load * ratio) for load in loads], [run(load) for load in loads]


@pytest.mark.parametrize("ratio", [1, 1.8])
def test_intervals_contain_the_true_ratio_despite_noise(ratio):
    rng = random.Random(1)
    found = [paired_ratio(*noisy_rounds(rng, ratio), comparisons=2) for _ in range(1000)]
    assert sum(each.low <= ratio <= each.high for each in found) >= 990
    verdict = "faster" if ratio > 1 else "no measurable difference"
    assert sum(each.verdict == verdict for each in found) >= 970


def test_more_comparisons_widen_each_interval():
    rounds = noisy_rounds(random.Random(2), 1)
    assert paired_ratio(*rounds, comparisons=20).high > paired_ratio(*rounds, comparisons=2).high


def test_identical_speeds_do_not_differ():
    assert paired_ratio([5, 5, 5], [5, 5, 5], 2).verdict == "no measurable difference"
