"""Times variants in interleaved rounds, and compares each with the first."""

import math
import re
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from rocmdoctor.facts.model import Model
from rocmdoctor.finding import Finding
from rocmdoctor.measure.build import ToolError
from rocmdoctor.measure.llama_bench import Speeds, Workload, run_llama_bench
from rocmdoctor.measure.ratios import Ratio, paired_ratio
from rocmdoctor.measure.variants import Variant
from rocmdoctor.text import shell_line

_ON_GPU = Workload(prompt_tokens=512, generated_tokens=128, repetitions=3)
_ON_CPU = Workload(prompt_tokens=64, generated_tokens=32, repetitions=1)


@dataclass(frozen=True)
class Speed:
    tokens_per_second: float  # The geometric mean of the rounds.
    rounds: list[float]
    against_baseline: Ratio | None


@dataclass(frozen=True)
class Row:
    """One variant's result. The speeds are None where it failed, or computed wrongly."""

    number: int
    program: str
    device: str
    options: list[str]
    environment: dict[str, str | None]
    prompt: Speed | None = None
    generation: Speed | None = None
    ceiling_tokens_per_second: float | None = None
    ceiling_share: float | None = None


@dataclass(frozen=True)
class Report:
    model: str
    prompt_tokens: int
    generated_tokens: int
    rounds: int
    confidence: float
    results: list[Row]
    best: int | None  # A row's number.
    command: str | None  # Runs the model as that row did.
    findings: list[Finding]


def choose_workload(
    variants: Sequence[Variant], prompt: int | None, answer: int | None
) -> Workload:
    usual = _ON_GPU if all(variant.on_gpu for variant in variants if variant.usable) else _ON_CPU
    # A batch size shows only on a prompt that fills it.
    batches = [int(v.settings.options.get(flag, 0)) for v in variants for flag in ("-b", "-ub")]
    return Workload(
        prompt or max(usual.prompt_tokens, *batches),
        answer or usual.generated_tokens,
        usual.repetitions,
    )


def run_rounds(
    variants: Sequence[Variant],
    model: Model,
    workload: Workload,
    rounds: int,
    progress: Callable[[str], None],
) -> None:
    for number in range(rounds):
        # Every other round runs backwards, so that a steady drift favours nobody.
        order = [variant for variant in variants[:: -1 if number % 2 else 1] if variant.usable]
        if order:
            progress(f"Round {number + 1} of {rounds}")
        for variant in order:
            try:
                variant.rounds.append(
                    run_llama_bench(
                        variant.build, model, variant.settings, workload, on_gpu=variant.on_gpu
                    )
                )
            except ToolError as error:
                variant.findings += error.findings


def result_rows(variants: Sequence[Variant]) -> list[Row]:
    """The baseline is the first variant that has speeds."""
    timed = [variant for variant in variants if variant.usable]
    comparisons = len(Speeds._fields) * (len(timed) - 1)

    def speed(variant: Variant, kind: str) -> Speed | None:
        if not variant.usable:
            return None
        own, base = ([getattr(each, kind) for each in v.rounds] for v in (variant, timed[0]))
        ratio = None if variant is timed[0] else paired_ratio(own, base, comparisons)
        return Speed(statistics.geometric_mean(own), own, ratio)

    rows = []
    for number, variant in enumerate(variants, start=1):
        generation = speed(variant, "generation")
        ceiling = variant.ceiling if generation else None
        rows.append(
            Row(
                number,
                str(variant.build.program),
                "GPU" if variant.on_gpu else "CPU",
                variant.settings.words,
                variant.build.changes,
                speed(variant, "prompt"),
                generation,
                ceiling,
                generation.tokens_per_second / ceiling if generation and ceiling else None,
            )
        )
    return rows


def best_row(rows: Sequence[Row]) -> Row | None:
    """The baseline, unless another gains over it in the differences that can be measured."""

    def gain(row: Row) -> float:
        ratios = [speed.against_baseline for speed in (row.prompt, row.generation) if speed]
        shown = [r.ratio for r in ratios if r and r.verdict != "no measurable difference"]
        return math.prod(shown)

    return max((row for row in rows if row.generation), key=gain, default=None)


def command_line(variant: Variant, model: Model) -> str:
    """Runs the model as the variant did."""
    build, options = variant.build, dict(variant.settings.options)
    program = build.tool("llama-server", "llama-cli", "llama-completion") or build.program
    if variant.on_gpu:
        options.setdefault("-ngl", str(variant.fit.gpu_layers))
    words = [word for pair in options.items() for word in pair]
    if "-fa" in options and not re.search(r"--flash-attn +[\[<]on", build.help_text(program)):
        at = words.index("-fa")  # Until August 2025 it was a plain switch.
        words[at : at + 2] = ["-fa"] if options["-fa"] == "on" else []
    unset = [
        word for name, value in build.changes.items() if value is None for word in ("-u", name)
    ]
    assigned = {name: value for name, value in build.changes.items() if value is not None}
    return shell_line(
        [*(["env", *unset] if unset else []), program, "-m", model.path, *words], assigned
    )
