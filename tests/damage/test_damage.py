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
        ("gfx1030", "no section headers", "libggml.so.0", "gpu", None, "gpu"),
        ("gfx1030", "Tensile index of another target", "", "gpu", None, "gpu"),
        ("gfx1030", "for another system", "libhipblas.so.2", "cpu", NOT_FOUND, "declined"),
        ("gfx1030", "all plugins removed", "", "fails", NOT_FOUND, "fails"),
        ("gfx1030", "HIP plugin is a dangling link", "", "cpu", NOT_FOUND, "declined"),
        ("gfx1030", "plugin path is wrong", "", "gpu", None, "gpu"),
    ],
)
def test_one_kind_of_damage(lab, model, gpus, kind, name, directly, finding, under_run):
    seen = machines.observe(lab, model, gpus, {kind: name})
    assert (seen.directly, seen.under_run, seen.faults) == (directly, under_run, [])
    ids = [each["id"] for each in seen.report["findings"] if each["severity"] != "info"]
    assert finding in ids if finding else not ids


def test_a_cpu_plugin_counts_only_if_this_processor_can_run_it(lab, model):
    assert not machines.observe(lab, model, "gfx1030", {"only one CPU plugin": "zen4"}).faults


def check_after(lab, damage):
    before = f". {machines.TOOLS}\n{damage}"
    return lab.doctor("gfx1030", "check", "/run/bin/llama-completion", "--json", before=before)


@pytest.mark.parametrize(
    "damage",
    [
        "truncate -s -100 $program",
        "head -c -100 $ORIGINAL/libggml.so.0 | replace $LIB/libggml.so.0",
        "rmdir /run/here",
        "ulimit -v 3000000",
        "ulimit -f 100",
    ],
)
def test_what_may_or_may_not_work_is_neither_ok_nor_an_error(lab, damage):
    result = check_after(lab, damage)
    assert (result.returncode, result.json["prediction"]["outcome"]) == (0, "unknown")
    assert {(f["id"], f["severity"]) for f in result.json["findings"]} == {
        ("not-checked", "warning")
    }


@pytest.mark.parametrize("content", ["", "<!DOCTYPE html>"])
def test_a_failed_download_is_not_taken_for_a_script(lab, content):
    result = check_after(lab, f"printf '{content}' >$program")
    assert (result.returncode, result.ids) == (2, ["bad-input"])


def test_a_library_that_the_program_and_its_plugins_need_is_reported_once(lab):
    result = check_after(lab, "start_of libggml-base.so.0 9000 | replace $LIB/libggml-base.so.0")
    assert result.ids == [NOT_FOUND]


@pytest.mark.parametrize("seed", range(100, 106))
def test_two_kinds_of_damage(lab, model, seed):
    seen = machines.observe(lab, model, *machines.random_machine(seed))
    assert not seen.faults, seen.report["findings"]
