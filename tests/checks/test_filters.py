"""Filters that hide GPUs by accident are repaired within the outermost one, or `run` declines."""

from dataclasses import replace

import pytest

from rocmdoctor.checks.assess import assess
from rocmdoctor.facts.machine import NvidiaDriver
from rocmdoctor.facts.program import Program
from tests.machines import about_to_run, code_file, llama, machine

ROCR, HIP, CUDA = (f"{name}_VISIBLE_DEVICES" for name in ("ROCR", "HIP", "CUDA"))
FOUR_CARDS = "gfx1100 " * 4


def result(verdict):
    """The GPUs that the program gets under `run`, or None if it is declined."""
    decision = verdict.decision
    return None if decision.declines else [device.gpu for device in decision.plan.prediction.used]


def severity(verdict):
    return next((f.severity for f in verdict.findings if f.id == "devices-hidden"), None)


@pytest.mark.parametrize(
    ("env", "gpus", "reported_as"),
    [
        ({ROCR: "2,3", CUDA: "2,3"}, [2, 3], "error"),
        ({ROCR: "2,3", HIP: "2,3", CUDA: "2,3"}, [2, 3], "error"),
        # The card that is visible without the repair stays ROCm0.
        ({ROCR: "1,2", CUDA: "1,2"}, [2, 1], "error"),
        ({ROCR: "1,2,3", HIP: "3"}, [3], "error"),
        ({ROCR: "2,3", HIP: "9"}, [2, 3], "error"),
        ({ROCR: "2,3", HIP: "0, 1"}, [2, 3], "error"),
        ({ROCR: "2,3", HIP: "all"}, [2, 3], "error"),
        ({ROCR: "2,3", HIP: "1"}, [3], "info"),
        ({ROCR: "2", HIP: "0,1"}, [2], "info"),
        ({ROCR: "2,3", HIP: "0,9"}, [2], "warning"),
        ({HIP: "0, 1"}, [0], "warning"),
        *(({name: value}, [], "info") for name in (ROCR, HIP, CUDA) for value in ("", "-1")),
        ({ROCR: "2,3", HIP: "-1"}, [], "info"),
        *(({name: value}, None, "error") for name in (ROCR, HIP, CUDA) for value in ("4", "all")),
        ({ROCR: "0,,1"}, None, "error"),
        ({ROCR: "7", HIP: "0"}, None, "error"),
    ],
)
def test_amd_filters(env, gpus, reported_as):
    verdict = assess(about_to_run(machine(FOUR_CARDS, **env), llama()))
    assert (result(verdict), severity(verdict)) == (gpus, reported_as)
    assert not {ROCR, CUDA} & set(verdict.decision.plan.set)


@pytest.mark.parametrize(
    ("value", "gpus", "reported_as"),
    [
        ("", [], "info"),
        ("-1", [], "info"),
        ("2,3", None, "error"),
        ("0,0", None, "error"),
        ("1,2", [1], "warning"),
    ],
)
def test_the_cuda_filter(value, gpus, reported_as):
    here = replace(machine("sm_86 sm_86", **{CUDA: value}), nvidia=NvidiaDriver("580.65"))
    code = (code_file("libggml-cuda.so", "sm_86", packing="fatbin"),)
    verdict = assess(about_to_run(here, Program("/bin/llama-cli", code=code, uses_ggml=True)))
    assert (result(verdict), severity(verdict)) == (gpus, reported_as)


def test_a_repair_is_combined_with_overrides_and_device_names():
    here = machine("gfx1100 gfx1100 gfx1100 gfx1031", **{ROCR: "2,3", CUDA: "2,3"})
    verdict = assess(about_to_run(here, llama(), "--device", "ROCm1"))
    assert result(verdict) == [3]
    assert verdict.decision.plan.set == {HIP: "0,1", "HSA_OVERRIDE_GFX_VERSION_4": "10.3.0"}
