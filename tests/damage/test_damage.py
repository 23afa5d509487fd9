"""Damaged installs, with real llama.cpp. benchmarks/damage.py runs many more of them."""

import pytest

from tests.damage import machines

NOT_FOUND = "library-not-found"


@pytest.mark.parametrize(
    ("gpus", "kind", "name", "directly", "finding", "under_run"),
    [
        ("gfx1030", "old libstdc++ first", "", "fails", NOT_FOUND, "gpu"),
        (
            "gfx1030",
            "another program's library first",
            "libggml-base.so.0",
            "fails",
            NOT_FOUND,
            "gpu",
        ),
        ("gfx1030", "link as a text file", "libhipblas.so.2", "cpu", NOT_FOUND, "declined"),
        ("gfx1030", "text file first", "libhipblas.so.2", "cpu", NOT_FOUND, "gpu"),
        ("gfx1030", "cut short", "librocblas.so.4", "fails", NOT_FOUND, "declined"),
        ("gfx1030", "executable stack", "libhipblas.so.2", "cpu", NOT_FOUND, "declined"),
        ("gfx1030", "no interpreter", "", "fails", NOT_FOUND, "declined"),
        ("gfx1030", "no execute bit", "", "fails", "step-failed", "fails"),
        ("gfx1030", "plugins on noexec", "", "fails", NOT_FOUND, "declined"),
        ("gfx1030", "program for ARM", "", "fails", "binary-missing-arch", "fails"),
        ("gfx1030", "no temporary folder", "TMPDIR", "fails", "step-failed", "gpu"),
        ("gfx1031", "/tmp is read-only", "", "fails", "step-failed", "gpu"),
        ("gfx1030", "temporary folder is full", "", "fails", "disk-full", "gpu"),
        ("gfx1030", "only the Tensile index", "", "fails", "blas-library-missing", "declined"),
        (
            "gfx1031",
            "one Tensile file cut short",
            "co",
            "fails",
            "blas-library-missing",
            "declined",
        ),
        ("gfx1031", "stray plugin here", "hip-old", "fails", "binary-missing-arch", "gpu"),
        ("gfx1031", "ROCm on no search path", "/opt/rocm/core-7.14/lib", "cpu", NOT_FOUND, "gpu"),
        ("gfx1030", "32-bit library first", "libhipblas.so.2", "gpu", None, "gpu"),
        ("gfx1030", "plugin path is wrong", "", "gpu", None, "gpu"),
    ],
)
def test_one_kind_of_damage(lab, model, gpus, kind, name, directly, finding, under_run):
    seen = machines.observe(lab, model, gpus, {kind: name})
    assert (seen.directly, seen.under_run, seen.faults) == (directly, under_run, [])
    ids = [each["id"] for each in seen.report["findings"] if each["severity"] != "info"]
    assert finding in ids if finding else not ids


@pytest.mark.parametrize("seed", range(100, 106))
def test_two_kinds_of_damage(lab, model, seed):
    seen = machines.observe(lab, model, *machines.random_machine(seed))
    assert not seen.faults, seen.report["findings"]
