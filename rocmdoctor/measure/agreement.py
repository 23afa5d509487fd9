"""Whether two runs of a model expect the same next tokens, allowing for rounding."""

import math
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from rocmdoctor.facts.model import Model

KEPT_TOKENS = 32

_LEAST_SHARE_GUESSED = 0.03  # A working model guesses about 40% of plain English.


class Guess(NamedTuple):
    """What a model expects at one place in a text."""

    actual: int  # The token that really follows.
    likeliest: dict[int, float]  # Probabilities by token; empty where the output has no order.

    @property
    def choice(self) -> int | None:
        return max(self.likeliest, key=self.likeliest.__getitem__, default=None)


class Reading(NamedTuple):
    guesses: list[Guess]
    devices: tuple[str, ...] = ()  # The GPUs that held weights, as llama.cpp names them.
    perplexity: float | None = None


@dataclass(frozen=True)
class Comparison:
    work: str  # "prompt" or "generation": GPUs have separate kernels for each.
    agree: bool
    tokens: int
    moved: float  # The mean share of probability that went to other tokens.
    tolerance: float
    same_choice: float
    degenerate: str | None


def tolerance_for(model: Model) -> float:
    """The share of probability that rounding may move."""
    if model.setting("expert_count") > 1:
        return 0.10  # Rounding can tip the choice of an expert.
    if {tensor.type for tensor in model.tensors} <= {"F32", "F16"}:
        return 0.03
    return 0.07  # These products round their inputs to 8 bits, each back end in its own way.


def degeneracy(guesses: list[Guess]) -> str | None:
    """How a run is nonsense in itself, if it is."""
    choices = Counter(guess.choice for guess in guesses)
    if choices[None] * 10 >= len(guesses):
        return "its output is not numbers, or the same for every token"
    if max(choices.values()) * 2 > len(guesses):
        return "it answers with one token over and over"
    if sum(guess.choice == guess.actual for guess in guesses) < _LEAST_SHARE_GUESSED * len(guesses):
        return "it can hardly guess a word of plain English"
    return None


def compare(work: str, reference: list[Guess], tested: list[Guess], tolerance: float) -> Comparison:
    """`tested` may cover only the start of `reference`."""
    pairs = list(zip(reference, tested, strict=False))
    moved = math.fsum(_moved(*pair) for pair in pairs) / len(pairs)
    degenerate = degeneracy(tested)
    return Comparison(
        work=work,
        agree=moved <= tolerance and not degenerate,
        tokens=len(pairs),
        moved=moved,
        tolerance=tolerance,
        same_choice=sum(first.choice == second.choice for first, second in pairs) / len(pairs),
        degenerate=degenerate,
    )


def _moved(reference: Guess, tested: Guess) -> float:
    """A lower bound of the total variation: a token that is not listed gets the most it could."""
    unlisted = min(tested.likeliest.values(), default=0.0)
    return sum(
        max(probability - tested.likeliest.get(token, unlisted), 0.0)
        for token, probability in reference.likeliest.items()
    )
