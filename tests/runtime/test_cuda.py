from dataclasses import replace

import pytest

from rocmdoctor import assess
from rocmdoctor.facts.machine import NvidiaDriver
from rocmdoctor.facts.program import Program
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
def test_which_gpus_can_run_a_cubin_or_ptx(code, gpus, not_on):
    assert {verdict(f"sm_{sm}", code).prediction.outcome for sm in gpus.split()} == {"gpu"}
    assert {verdict(f"sm_{sm}", code).prediction.outcome for sm in not_on.split()} == {"fails"}


def verdict(gpus, targets, driver="580.65", ptx=None, cuda=None, **env):
    computer = replace(machine(gpus, **env), nvidia=NvidiaDriver(driver))
    code = (code_file("libggml-cuda.so", targets, packing="fatbin", version=ptx),)
    return assess(computer, Program("/bin/llama-cli", code=code, uses_ggml=True, cuda_version=cuda))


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
def test_outcomes_and_finding_ids(found, outcome, ids):
    assert (found.prediction.outcome, [finding.id for finding in found.findings]) == (outcome, ids)


def test_the_plan_fixes_the_gpu_order_when_it_hides_a_card_without_code():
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
def test_the_plan_unsets_a_variable_that_forbids_the_programs_code(name, code):
    found = verdict("sm_86", code, **{name: "1"})
    assert (found.prediction.outcome, found.plan.unset) == ("fails", (name,))
    assert found.findings[0].id == "binary-missing-arch"
    assert name in found.findings[0].message


def test_without_a_program_it_says_that_no_code_was_checked():
    (finding,) = assess(replace(machine("sm_86"), nvidia=NvidiaDriver("580.65")), None).findings
    assert (finding.id, finding.severity) == ("not-checked", "info")
