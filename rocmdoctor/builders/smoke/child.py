"""Starts the child for one device, and reads its report."""

import json
import signal
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import rocmdoctor
from rocmdoctor.process import run_tool

SECONDS = 60

STAGE_NAMES = {
    "runtime": "runtime loads",
    "device": "device found",
    "launch": "kernel launches",
    "results": "results match",
    "rocblas": "rocBLAS product",
    "speed": "speed measured",
}

Status = Literal["passed", "failed", "not-run"]


@dataclass(frozen=True)
class Stage:
    name: str
    status: Status
    detail: str = ""


@dataclass(frozen=True)
class Failure:
    stage: str
    kind: Literal["unloadable", "error", "wrong", "crash", "hang"]
    detail: str
    code: int | None = None  # The runtime's, or rocBLAS's.


@dataclass(frozen=True)
class ChildRun:
    stages: tuple[Stage, ...]
    failures: tuple[Failure, ...]
    facts: Mapping[str, Any]  # All that the stages reported: count, name, target, pci, copy ...
    stderr: tuple[str, ...]


def run_child(
    library: Path, device: int, env: Mapping[str, str], *, rocblas: str | None, speed: bool
) -> ChildRun:
    argv = [sys.executable, "-m", "rocmdoctor.builders.smoke", str(library), str(device)]
    argv += [f"--rocblas={rocblas}"] if rocblas else []
    argv += ["--speed"] if speed else []
    # From the folder that holds this package, so that the child is this very code.
    done = run_tool(argv, timeout=SECONDS, env=env, cwd=Path(rocmdoctor.__file__).parents[1])
    reports = read_reports(done.stdout)
    names = ["runtime", "device", "launch", "results"]
    names += ["rocblas"] * bool(rocblas) + ["speed"] * speed
    failures = _reported_failures(reports)
    unreported = [name for name in names if name not in reports]
    if unreported and all(f.kind == "wrong" for f in failures) and not (failures and done.ok):
        kind: Literal["hang", "crash"] = "hang" if done.timed_out else "crash"
        failures.append(Failure(unreported[0], kind, _ending(done.status)))
    return ChildRun(
        tuple(_stage(name, name in reports, failures) for name in names),
        tuple(failures),
        {name: value for report in reports.values() for name, value in report.items()},
        tuple(line[:300] for line in done.stderr.splitlines() if line.strip()),
    )


def read_reports(stdout: str) -> dict[str, dict[str, Any]]:
    """By stage. The runtime may have written lines of its own between them."""
    reports = {}
    for line in stdout.split("\n"):
        if line.startswith('{"stage": "'):
            try:
                report = json.loads(line)
            except ValueError:  # Cut short by a crash.
                continue
            reports[report["stage"]] = report
    return reports


def _reported_failures(reports: Mapping[str, Mapping[str, Any]]) -> list[Failure]:
    failures = []
    for stage, report in reports.items():
        if "unloadable" in report:
            failures.append(Failure(stage, "unloadable", report["problem"]))
        elif "code" in report:
            failures.append(Failure(stage, "error", report["problem"], report["code"]))
        elif report["problem"]:
            failures.append(Failure(stage, "wrong", report["problem"]))
    return failures


def _ending(status: int | None) -> str:
    if status is None:
        return f"no answer within {SECONDS} s"
    return f"{signal.strsignal(-status)} (signal {-status})" if status < 0 else f"status {status}"


def _stage(name: str, reported: bool, failures: Sequence[Failure]) -> Stage:
    for failure in failures:
        if failure.stage == name:
            return Stage(name, "failed", failure.detail)
    return Stage(name, "passed" if reported else "not-run")
