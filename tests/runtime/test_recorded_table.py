"""Compares the predictor with the recorded results of real HIP runtimes."""

import json
import re

import pytest

from rocmdoctor import probe
from rocmdoctor.facts.program import Bundle, CodeFile, HipRuntime, Image, Program
from rocmdoctor.runtime.predict import predict
from tests.machines import make_root
from tests.support import REPO

ROWS = [json.loads(line) for line in (REPO / "tests/lab/oracle.jsonl").read_text().splitlines()]
RUNTIMES = sorted({row["runtime"] for row in ROWS})
LATER_HSA = {"debian-5.7.1": "1.13.0"}


def is_unreliable(row):
    """The table's notes say that the simulator causes these crashes."""
    return row["group"] == "override-other-family" and row["exit"] == "SIGSEGV"


def program_of(row):
    version = int(re.search(r"cov(\d)", row["compiler"])[1])
    packing = "ccob2" if "compressed" in row["compiler"] else "plain"

    def file(name, targets, role):
        bundle = Bundle(packing, tuple(Image(target, version) for target in targets))
        return [CodeFile(name, "amd", (bundle,), role)] if targets else []

    code = file("probe", row["binary_targets"], "own")
    code += file("libunused.so", row["library_targets"], "library")
    origin, release = row["runtime"].split("-")
    hip = HipRuntime("hip", release, origin == "debian", hsa_version=LATER_HSA.get(row["runtime"]))
    return Program("probe", code=tuple(code), hip=hip)


@pytest.fixture(scope="module")
def prediction_for(tmp_path_factory):
    machines = {}

    def prediction(row):
        gpus = " ".join(row["gpus"])
        if gpus not in machines:
            machines[gpus] = probe(make_root(tmp_path_factory.mktemp("root"), gpus), {})
        return predict(machines[gpus], program_of(row), row["env"])

    return prediction


def agrees(row, prediction):
    if row["devices_seen"] is None:  # The process died before it listed any device.
        return prediction.outcome == "fails" and not any(d.loads for d in prediction.devices)
    seen = [
        (device["gpu"], device["arch"], result["launch"] == "hipSuccess")
        for device, result in zip(row["devices_seen"], row["results"], strict=True)
    ]
    return seen == [(d.gpu, ":".join([d.target, *d.features]), d.loads) for d in prediction.devices]


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_devices_and_loading_agree_with_every_row(runtime, prediction_for):
    rows = [row for row in ROWS if row["runtime"] == runtime and not is_unreliable(row)]
    assert len(rows) > 300
    keys = ("gpus", "env", "binary_targets", "compiler", "devices_seen", "exit")
    assert [
        [row[key] for key in keys] for row in rows if not agrees(row, prediction_for(row))
    ] == []


def error_seen(row):
    """The error of the kernel launch, or else the last output of a process that died."""
    launch_error = row["results"][0]["error_text"] if row["results"] else None
    signal = {"SIGSEGV": "Segmentation fault", "SIGABRT": "Aborted"}.get(row["exit"])
    return launch_error or (signal and f"{row['stderr']} {signal}")


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_the_predicted_error_is_the_recorded_error(runtime, prediction_for):
    rows = [row for row in ROWS if row["runtime"] == runtime and not is_unreliable(row)]
    failed = [row for row in rows if len(row["results"]) < 2 and error_seen(row)]
    assert len(failed) > 10
    errors = [(prediction_for(row).error, error_seen(row)) for row in failed]
    assert [(predicted, seen) for predicted, seen in errors if predicted not in seen] == []


def test_the_table_has_the_labs_own_runtime():
    assert "debian-6.4.3" in RUNTIMES
