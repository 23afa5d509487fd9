"""Runs one build on the CPU and on the GPU, and says whether they agree."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Literal

from rocmdoctor.checks.model_results import wrong_results
from rocmdoctor.errors import InputError
from rocmdoctor.facts.model import Model
from rocmdoctor.finding import Finding, worst_first
from rocmdoctor.measure import agreement
from rocmdoctor.measure.agreement import Comparison, Reading
from rocmdoctor.measure.build import Build, ToolError
from rocmdoctor.measure.perplexity import SAVE_OPTION, read_by_perplexity
from rocmdoctor.measure.server import read_by_server
from rocmdoctor.measure.trial import Trial
from rocmdoctor.text import file_name

TOOLS = ("llama-perplexity", "llama-server")


class NoToolError(InputError):
    """The build has nothing that gives token probabilities."""


@dataclass(frozen=True)
class Verification:
    status: Literal["passed", "failed", "not-run"]
    findings: list[Finding]
    tool: str | None = None
    devices: tuple[str, ...] = ()
    cpu_perplexity: float | None = None
    gpu_perplexity: float | None = None
    comparisons: list[Comparison] = field(default_factory=list)


def verify(build: Build, model: Model, progress: Callable[[str], None]) -> Verification:
    result = _compare_with_cpu(build, model, progress)
    findings = dict.fromkeys([*result.findings, *build.known_wrong_results])
    return replace(result, findings=worst_first(findings))


def _compare_with_cpu(build: Build, model: Model, progress: Callable[[str], None]) -> Verification:
    if build.outcome in ("cpu", "fails"):
        return Verification("not-run", _why_no_gpu(build))
    on_cpu, read = _cpu_trial(build, model)
    on_gpu = replace(on_cpu, on_gpu=True)
    trials = {"prompt": on_gpu, "generation": replace(on_gpu, batch=1)}
    if read is read_by_server:
        trials = {"prompt and generation": on_gpu}
    try:
        # The GPU goes first: where it crashes, the slow run on the CPU is spared.
        progress(f"Running {on_gpu.tool.name} on the GPU")
        readings = {work: read(trial) for work, trial in trials.items()}
        progress(f"Running {on_cpu.tool.name} on the CPU")
        reference = read(on_cpu)
    except ToolError as error:
        return Verification("not-run", error.findings, str(on_cpu.tool))
    return replace(judge(build, model, reference, readings), tool=str(on_cpu.tool))


def judge(
    build: Build, model: Model, reference: Reading, readings: dict[str, Reading]
) -> Verification:
    if nonsense := agreement.degeneracy(reference.guesses):
        return Verification("not-run", [_bad_reference(model, nonsense)])
    comparisons = [
        agreement.compare(work, reference.guesses, reading.guesses, agreement.tolerance_for(model))
        for work, reading in readings.items()
    ]
    first = next(iter(readings.values()))
    result = Verification(
        "passed", [], None, first.devices, reference.perplexity, first.perplexity, comparisons
    )
    if symptoms := [_symptom(comparison) for comparison in comparisons if not comparison.agree]:
        return replace(result, status="failed", findings=[wrong_results(build.verdict, symptoms)])
    if not first.devices:
        message = "llama.cpp put no weights on a GPU, so there is nothing to compare."
        return replace(
            result, status="not-run", findings=[Finding("not-checked", "warning", message)]
        )
    return result


def _cpu_trial(build: Build, model: Model) -> tuple[Trial, Callable[[Trial], Reading]]:
    for name, read in zip(TOOLS, (read_by_perplexity, read_by_server), strict=True):
        if tool := build.tool(name):
            trial = Trial(build, tool, build.help_text(tool), model, on_gpu=False)
            if read is read_by_server or trial.has(SAVE_OPTION):
                return trial, read
    raise NoToolError(
        f"There is no working llama-perplexity or llama-server beside {build.program}, so its"
        " results cannot be checked.",
        id="not-checked",
        fix="Build or install one of them with the same llama.cpp, from 2025 or later.",
    )


def _why_no_gpu(build: Build) -> list[Finding]:
    verdict = build.verdict
    if build.outcome == "cpu" and not verdict.machine.gpus and not verdict.machine.cards:
        return [Finding("no-gpu", "warning", "There is no GPU, so there is nothing to compare.")]
    message = f"{build.program.name} will not run on a GPU here, so there is nothing to compare."
    return [*verdict.findings, Finding("not-checked", "warning", message)]


def _bad_reference(model: Model, nonsense: str) -> Finding:
    return Finding(
        "wrong-results",
        "error",
        f"{file_name(model.path)} gives nonsense even on the CPU: {nonsense}. The model is"
        " damaged, or too new for this build, so it cannot test the GPU.",
        fix="Compare the file's SHA-256 with the publisher's, or verify with another model.",
    )


def _symptom(comparison: Comparison) -> str:
    moved = (
        f"{comparison.moved:.1%} of the probability went to other tokens;"
        f" rounding explains up to {comparison.tolerance:.0%}"
    )
    return f"{comparison.work}: {comparison.degenerate or moved}"
