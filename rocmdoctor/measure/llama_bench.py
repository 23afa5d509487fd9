"""Runs a build's llama-bench once, and reads the speeds from its output."""

import json
import math
import re
import statistics
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from rocmdoctor.facts.errors import InputError
from rocmdoctor.facts.model import Model
from rocmdoctor.measure.build import Build, ToolError, find_in_build, time_limit, tool_beside
from rocmdoctor.measure.sweep import Settings
from rocmdoctor.system import processes

TOOL = "llama-bench"

_SLOWEST_TOKENS_PER_SECOND = 4


class Workload(NamedTuple):
    prompt_tokens: int
    generated_tokens: int
    repetitions: int  # How often one run of llama-bench repeats each test.


class Speeds(NamedTuple):
    """Both speeds are in tokens per second."""

    prompt: float
    generation: float


def find_llama_bench(build: str, environ: Mapping[str, str]) -> Path:
    program = find_in_build(build, [TOOL], environ)
    if tool := program if program.name.startswith(TOOL) else tool_beside(program, [TOOL]):
        return tool
    raise InputError(
        f"There is no {TOOL} in the same folder as {program}.",
        fix=f"Build or install {TOOL} too.",
    )


def run_llama_bench(
    build: Build, model: Model, settings: Settings, workload: Workload, *, on_gpu: bool
) -> Speeds:
    if "," in model.path:
        raise InputError(
            f"The path {model.path} contains a comma, so {TOOL} would read it as a list of models.",
            fix="Rename the file or folder so that the path has no comma.",
        )
    # Older builds accept only 1 and 0 for a switch. They silently read "on" as 0.
    words = [{"on": "1", "off": "0"}.get(word, word) for word in settings.words]
    prompt, generated, repetitions = map(str, workload)
    tokens = (workload.prompt_tokens + workload.generated_tokens) * workload.repetitions
    run = processes.run_tool(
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
    # A backend may print other text before the JSON.
    start = re.search(r"^\[\s*\{", stdout, re.MULTILINE)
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
