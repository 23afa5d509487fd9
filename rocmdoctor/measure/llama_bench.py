"""One run of a build's own llama-bench."""

import json
import math
import re
import statistics
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from rocmdoctor.errors import InputError
from rocmdoctor.facts.model import Model
from rocmdoctor.measure.build import Build, ToolError, find_in_build, time_limit, tool_beside
from rocmdoctor.measure.sweep import Settings
from rocmdoctor.process import run_tool

TOOL = "llama-bench"

_SLOWEST_TOKENS_PER_SECOND = 4


class Workload(NamedTuple):
    prompt_tokens: int
    generated_tokens: int
    repetitions: int  # Within one run.


class Speeds(NamedTuple):
    """In tokens a second."""

    prompt: float
    generation: float


def find_llama_bench(build: str, environ: Mapping[str, str]) -> Path:
    program = find_in_build(build, [TOOL], environ)
    if tool := program if program.name.startswith(TOOL) else tool_beside(program, [TOOL]):
        return tool
    raise InputError(f"There is no {TOOL} beside {program}.", fix="Build or install it too.")


def run_llama_bench(
    build: Build, model: Model, settings: Settings, workload: Workload, *, on_gpu: bool
) -> Speeds:
    if "," in model.path:
        raise InputError(f"{TOOL} reads the comma in {model.path} as a list.", fix="Rename it.")
    # Older builds take only 1 and 0 here, and read "on" as 0 without a word.
    words = [{"on": "1", "off": "0"}.get(word, word) for word in settings.words]
    prompt, generated, repetitions = map(str, workload)
    tokens = (workload.prompt_tokens + workload.generated_tokens) * workload.repetitions
    run = run_tool(
        [
            build.program,
            "-m",
            model.path,
            "-p",
            prompt,
            "-n",
            generated,
            "-r",
            repetitions,
            "-o",
            "json",
            *words,
        ],
        timeout=time_limit(model) + tokens / _SLOWEST_TOKENS_PER_SECOND,
        env=build.env,
    )
    if run.ok and (speeds := parse_speeds(run.stdout)):
        return speeds
    raise ToolError(build.program, run, build, on_gpu=on_gpu)


def parse_speeds(stdout: str) -> Speeds | None:
    start = re.search(r"^\[\s*\{", stdout, re.MULTILINE)  # A back end may have printed first.
    try:
        tests, _ = json.JSONDecoder().raw_decode(stdout, start.start() if start else 0)
        medians = {
            bool(test["n_gen"]): statistics.median(test.get("samples_ts") or [test["avg_ts"]])
            for test in tests
        }
        speeds = Speeds(float(medians[False]), float(medians[True]))
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError):
        return None
    return speeds if all(0 < speed < math.inf for speed in speeds) else None
