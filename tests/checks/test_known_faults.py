"""Targets for which llama.cpp computes wrongly, and kernels that are too old for a chip."""

from dataclasses import replace

import pytest

from rocmdoctor import assess
from rocmdoctor.checks.assess import assess as assess_facts
from rocmdoctor.facts.ggml_release import GgmlRelease
from rocmdoctor.facts.machine import Host
from rocmdoctor.facts.program import HipRuntime
from tests.machines import about_to_run, code_file, llama, machine

OVERRIDE = "HSA_OVERRIDE_GFX_VERSION"


def release(version, targets, build=None, **fields):
    return llama(targets, ggml=GgmlRelease(version, build), **fields)


def severities(verdict, id="wrong-results"):
    return [finding.severity for finding in verdict.findings if finding.id == id]


@pytest.mark.parametrize(
    ("gpu", "code", "version", "build", "expected"),
    [
        ("gfx90c", "gfx90c", "0.20.0", None, ["error"]),
        ("gfx90c", "gfx90c", "0.23.0", 10841, ["error"]),
        ("gfx90c", "gfx90c", "0.23.0", 10842, []),
        ("gfx90c", "gfx90c", "0.23.0", 1, ["warning"]),
        ("gfx90c", "gfx90c", "0.23.0", None, ["warning"]),
        ("gfx90c", "gfx90c", "0.20.0", 11669, ["error"]),
        ("gfx90c", "gfx90c", "0.27.0", None, []),
        ("gfx90c", "gfx90c", None, None, ["warning"]),
        ("gfx1153", "gfx1153", "0.9.7", None, []),
        ("gfx1153", "gfx1153", "0.13.1", None, ["error"]),
        ("gfx1153", "gfx1153", "0.14.0", None, []),
        ("gfx1013", "gfx1013", "0.29.1", None, ["error"]),
        ("gfx1013", "gfx1013", "0.30.0", None, ["warning"]),
        ("gfx1011", "gfx1011", "0.27.0", None, ["warning"]),
        ("gfx1012", "gfx1012", "0.27.0", None, []),
        ("gfx1151", "gfx1151", "0.20.0", None, ["error"]),
        ("gfx1151", "gfx1151", "0.27.0", None, []),
        ("gfx1151", "gfx1151", None, None, []),
        ("gfx1151", "gfx11-generic", "0.27.0", None, ["error"]),
        ("gfx1101", "gfx11-generic", "0.27.0", None, []),
        ("gfx1031", "gfx10-3-generic", "0.27.0", None, ["warning"]),
        ("gfx1201", "gfx12-generic", "0.27.0", None, []),
    ],
)
def test_only_a_reported_fault_of_a_known_release_is_an_error(gpu, code, version, build, expected):
    program = release(version, code, build, blas=gpu)
    verdict = assess(machine(gpu), program)
    assert severities(verdict) == expected
    declines = assess_facts(about_to_run(machine(gpu), program)).decision.declines
    assert declines == (verdict.plan is None) == (expected == ["error"])


@pytest.mark.parametrize(
    ("gpu", "other", "value", "version", "is_added"),
    [
        ("gfx90c", "gfx900", "9.0.0", "0.20.0", True),
        ("gfx90c", "gfx900", "9.0.0", None, False),
        ("gfx1153", "gfx1150", "11.5.0", "0.12.0", True),
        ("gfx1013", "gfx1010", "10.1.0", "0.27.0", True),
        ("gfx1013", "gfx1010", "10.1.0", None, True),
        ("gfx1011", "gfx1010", "10.1.0", "0.27.0", True),
        ("gfx904", "gfx900", "9.0.0", "0.27.0", False),
    ],
)
def test_an_override_that_cures_a_fault_is_never_unset(gpu, other, value, version, is_added):
    program = release(version, f"{gpu} {other}")
    assert assess(machine(gpu), program).plan.set == ({OVERRIDE: value} if is_added else {})
    cured = assess(machine(gpu, **{OVERRIDE: value}), program)
    assert not cured.plan.changes
    assert not severities(cured) and not severities(cured, "override-wrong")


def test_the_override_is_needless_once_the_fault_is_fixed():
    verdict = assess(machine("gfx90c", **{OVERRIDE: "9.0.0"}), release("0.27.0", "gfx90c gfx900"))
    assert verdict.plan.unset == (OVERRIDE,)


def test_a_doubt_never_costs_a_gpu():
    """Before HIP 6.3, an override for one card would also change the other card."""
    program = release("0.27.0", "gfx1010 gfx1011 gfx1100", hip="6.2")
    assert not assess(machine("gfx1011 gfx1100"), program).plan.changes


@pytest.mark.parametrize(
    ("hip", "packing", "expected"),
    [("6.4", "plain", ["error"]), ("6.4", "ccob2", []), ("7.2", "plain", [])],
)
def test_the_image_that_hip_loads_decides(hip, packing, expected):
    code = (code_file("libggml-hip.so", "gfx11-generic gfx1151", packing=packing),)
    program = release("0.27.0", "gfx1151", hip=hip, code=code)
    assert severities(assess(machine("gfx1151"), program)) == expected


def test_only_ggmls_code_on_a_used_gpu_counts():
    program = release("0.20.0", "gfx90c gfx1030")
    assert not severities(assess(machine("gfx90c"), replace(program, uses_ggml=False)))
    assert not severities(assess(machine("gfx1030 gfx90c"), program))
    generic_blas = code_file("librocblas.so.4", "gfx10-3-generic", "blas")
    program = replace(program, code=(program.code[0], generic_blas))
    assert not severities(assess(machine("gfx1030"), program))


@pytest.mark.parametrize(
    ("host", "expected"),
    [
        (Host(kernel="6.8.0-45-generic"), ["error"]),
        (Host(kernel="6.18.3-arch1-1"), ["error"]),
        (Host(kernel="6.18.4-200.fc43.x86_64"), []),
        (Host(kernel="6.14.0-37-generic"), ["error"]),
        (Host(kernel="6.14.0-1017-oem"), ["error"]),
        (Host(kernel="6.14.0-1018-oem"), []),
        (Host(kernel="6.17.0-14-generic"), ["error"]),
        (Host(kernel="6.17.0-19-generic"), []),
        (Host(kernel="6.17.0-1012-oem"), ["warning"]),
        (Host(kernel="6.17.13-2-pve"), ["warning"]),
        (Host(kernel="6.8.0-45-generic", amdgpu_version="6.16.13"), ["warning"]),
        (Host(kernel="6.12.0-124.el10.x86_64"), ["warning"]),
        (Host("wsl", kernel="6.6.87.2-microsoft-standard-WSL2"), []),
    ],
)
def test_strix_halo_needs_a_new_kernel(host, expected):
    program = release("0.27.0", "gfx1100 gfx1151")
    verdict = assess(machine("gfx1151", host), program)
    assert severities(verdict, "driver-too-old") == expected
    assert all("6.18.4" in f.fix for f in verdict.findings if f.id == "driver-too-old")
    assert not assess_facts(about_to_run(machine("gfx1151", host), program)).decision.declines
    assert not severities(assess(machine("gfx1100", host), program), "driver-too-old")


@pytest.mark.parametrize(
    ("path", "version", "expected"),
    [
        ("/opt/rocm/lib", "7.1", ["warning"]),
        ("/opt/rocm/lib", "7.2", []),
        ("/usr/lib64", "6.4", []),
    ],
)
def test_the_new_kernel_needs_a_new_rocm_from_amd(path, version, expected):
    program = replace(release("0.27.0", "gfx1151"), hip=HipRuntime(f"{path}/libhip.so", version))
    verdict = assess(machine("gfx1151", Host(kernel="7.0.1")), program)
    assert severities(verdict, "toolchain-too-old") == expected


def test_gfx1013_gets_a_warning_about_its_driver_even_with_an_override():
    verdict = assess(machine("gfx1013", **{OVERRIDE: "10.1.0"}), release("0.27.0", "gfx1010"))
    assert [(finding.id, finding.severity) for finding in verdict.findings] == [
        ("gpu-crash", "warning")
    ]


@pytest.mark.parametrize("hip", ["6.4", "7.2"])
def test_rocblas_without_the_target_stops_at_its_tensile_files(hip):
    verdict = assess(machine("gfx1031"), llama("gfx1031", blas="gfx1030", hip=hip))
    assert "TensileLibrary" in verdict.prediction.error
    assert "TensileLibrary" not in assess(machine("gfx1031"), llama(hip=hip)).prediction.error
