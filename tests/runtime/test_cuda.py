from dataclasses import replace

import pytest

from rocmdoctor.checks.verdict import assess
from rocmdoctor.facts.machine import NvidiaDriver
from rocmdoctor.facts.program import Program
from rocmdoctor.runtime.cuda import runs_on
from tests.machines import code_file, llama, machine


@pytest.mark.parametrize(
    ("code", "gpus", "not_on"),
    [
        ("sm_80", "80 86 89", "75 87 90"),
        ("sm_100", "100 103", "120"),
        ("compute_80", "80 90 120", "75"),
        ("sm_120a", "120", "121"),
        ("compute_90a", "90", "100"),
        ("sm_100f", "100 103 107", "110 120"),
        ("compute_120f", "120 121", "100"),
    ],
)
def test_compatibility(code, gpus, not_on):
    assert all(runs_on(code, f"sm_{sm}") for sm in gpus.split())
    assert not any(runs_on(code, f"sm_{sm}") for sm in not_on.split())


def verdict(gpus, targets, driver="580.65", ptx=None, cuda=None, **env):
    here = replace(machine(gpus, **env), nvidia=NvidiaDriver(driver))
    code = (code_file("libggml-cuda.so", targets, packing="fatbin", version=ptx),)
    return assess(here, Program("/bin/llama-cli", code=code, uses_ggml=True, cuda_version=cuda))


@pytest.mark.parametrize(
    ("found", "outcome", "ids"),
    [
        (verdict("sm_86", "sm_86"), "gpu", []),
        (verdict("sm_120", "sm_86"), "fails", ["binary-missing-arch"]),
        (verdict("sm_86", "compute_80", "570.1", ptx=88), "fails", ["driver-too-old"]),
        (verdict("sm_86", "compute_80", "575.1", ptx=88), "gpu", []),
        (verdict("sm_86", "sm_86", "535.1", cuda="13.0"), "cpu", ["driver-too-old"]),
        (verdict("sm_86", "sm_86", CUDA_VISIBLE_DEVICES=""), "cpu", ["devices-hidden"]),
        (verdict("gfx1100", "sm_86"), "cpu", ["binary-missing-arch"]),
        (verdict("gfx1031 sm_86", "sm_86", HSA_OVERRIDE_GFX_VERSION=""), "gpu", []),
    ],
)
def test_verdicts(found, outcome, ids):
    assert (found.prediction.outcome, [finding.id for finding in found.findings]) == (outcome, ids)


def test_a_card_without_code_is_hidden_in_a_fixed_order():
    assert verdict("sm_61 sm_86", "sm_86").plan.set == {
        "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
        "CUDA_VISIBLE_DEVICES": "1",
    }
    assert verdict("sm_61 sm_86", "sm_86", CUDA_VISIBLE_DEVICES="0,1").plan is None


def test_the_programs_code_decides_the_vendor():
    found = assess(machine("gfx1031 sm_86"), llama())
    assert [device.gpu for device in found.plan.prediction.devices] == [0]


@pytest.mark.parametrize(
    ("name", "code"), [("CUDA_FORCE_PTX_JIT", "sm_86"), ("CUDA_DISABLE_PTX_JIT", "compute_80")]
)
def test_a_variable_that_rules_the_code_out_is_unset(name, code):
    found = verdict("sm_86", code, **{name: "1"})
    assert (found.prediction.outcome, found.plan.unset) == ("fails", (name,))
    assert found.findings[0].message.startswith(name)


def test_without_a_program_it_says_that_no_code_was_checked():
    (finding,) = assess(replace(machine("sm_86"), nvidia=NvidiaDriver("580.65")), None).findings
    assert (finding.id, finding.severity) == ("not-checked", "info")
