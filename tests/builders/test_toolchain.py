import os
import re
from pathlib import Path

import pytest

from rocmdoctor.builders import toolchain
from rocmdoctor.builders.llama.prerequisites import check_drivers
from rocmdoctor.builders.toolchain import Toolchain, find_toolchain, target_flags
from rocmdoctor.facts.errors import DoctorError
from rocmdoctor.facts.machine import Machine, NvidiaDriver, RocmInstall
from tests.builders.toys import write_tool
from tests.support import doctor

HIPCC = """
case "$*" in
--version) echo "clang version {llvm}.0.0"; echo "InstalledDir: /rocm/llvm/bin" ;;
*{unknown}*) echo "clang++: error: invalid target ID '{unknown}'" >&2; exit 1 ;;
*) echo "Found HIP installation: /rocm, version 6.2.1" >&2 ;;
esac
"""


def error_from_find_toolchain(backend, targets, env):
    with pytest.raises(DoctorError) as error:
        find_toolchain(backend, targets, Machine(), env)
    return error.value.finding


def test_flags():
    assert target_flags("hip", ["gfx90a:xnack-"]) == ["--offload-arch=gfx90a:xnack-"]
    assert target_flags("cuda", ["sm_90a", "compute_80"]) == [
        *("-gencode", "arch=compute_90a,code=sm_90a", "-gencode", "arch=compute_80,code=compute_80")
    ]


def test_a_compiler_too_old_for_the_target_is_skipped(tmp_path):
    write_tool(tmp_path / "old", "hipcc", HIPCC.format(llvm=17, unknown="gfx1201"))
    write_tool(tmp_path / "bin", "hipcc", HIPCC.format(llvm=19, unknown="gfx950"))
    env = {"PATH": str(tmp_path / "old")}
    assert "LLVM 18" in error_from_find_toolchain("hip", ["gfx1201"], env).fix
    machine = Machine(installs=(RocmInstall(str(tmp_path), "6.2", "amd"),))
    found = find_toolchain("hip", ["gfx1201"], machine, env)
    assert (found.compiler, found.root) == (tmp_path / "bin/hipcc", Path("/rocm"))
    assert [(note.id, note.severity) for note in found.notes] == [("toolchain-too-old", "warning")]


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("exec /bin/sleep 600", "did not answer"),
        (r"printf '\377\033[2J rubbish'", "does not work"),
        ("echo clang version 19.0.0; exit 3", "does not work"),
    ],
)
def test_a_broken_compiler_is_named(tmp_path, monkeypatch, script, expected):
    monkeypatch.setattr(toolchain, "ANSWER_SECONDS", 2)
    write_tool(tmp_path, "hipcc", script)
    finding = error_from_find_toolchain("hip", ["gfx1030"], {"PATH": str(tmp_path)})
    assert finding.id == "toolchain-incomplete"
    assert f"{tmp_path}/hipcc {expected}" in finding.message


def test_cxx_may_start_with_ccache(cc):
    found = find_toolchain("cpu", (), Machine(), {**os.environ, "CXX": "ccache c++ -m64"})
    assert found.compiler.name == "c++"
    missing = error_from_find_toolchain("cpu", (), {"CXX": "no-such-compiler"})
    assert "CXX" in missing.message
    assert "no-such-compiler" in missing.message
    assert "unset CXX" in missing.fix


def test_no_compiler(tmp_path):
    result = doctor("build", "--target", "cpu", "--json", env={"PATH": tmp_path, "CXX": ""})
    assert (result.returncode, result.ids) == (1, ["toolchain-incomplete"])
    assert result.json["artifact"] is None


def test_the_fix_names_the_last_cuda_that_supports_an_old_target(nvcc):
    finding = error_from_find_toolchain(
        "cuda", ["sm_86", "sm_35"], {**os.environ, "CUDACXX": str(nvcc)}
    )
    assert finding.id == "toolchain-too-old"
    assert re.findall(r"sm_\d+", finding.message) == ["sm_35"]
    assert "CUDA 11" in finding.fix


def test_hipcc_does_not_know_the_target(lab):
    result = lab.doctor("", "build", "--target", "gfx940", "--json")
    assert (result.returncode, result.ids) == (1, ["toolchain-too-old"])
    assert "gfx940" in result.json["findings"][0]["message"]


@pytest.mark.parametrize(
    ("hidden", "expected"),
    [("/usr/lib/llvm-*/lib/clang/*/amdgcn", "device libraries"), ("/usr/include/hip", "headers")],
)
def test_an_incomplete_rocm(lab, hidden, expected):
    result = lab.doctor("gfx1100", "build", "--json", before=f"mount -t tmpfs none {hidden}")
    assert (result.returncode, result.ids) == (1, ["toolchain-incomplete"])
    assert expected in result.json["findings"][0]["message"]


def test_a_rocm_path_that_does_not_exist_is_ignored_with_a_warning(lab):
    arguments = ("build", "--target", "gfx1100", "--no-smoke", "--json")
    built = lab.doctor("", *arguments, env={"ROCM_PATH": "/opt/rocm"})
    assert (built.returncode, built.ids) == (0, ["option-ignored"])


@pytest.mark.parametrize("name", ["g++", "gcc", "c++"])
def test_gcc_is_refused_as_a_hip_compiler(lab, name):
    refused = lab.doctor("", "build", "--target", "gfx1100", "--json", env={"HIPCXX": name})
    assert refused.ids == ["wrong-compiler"]


def test_a_toolkit_too_new_for_the_other_machines_drivers():
    cuda_13 = Toolchain("cuda", Path("nvcc"), "13.0", "")
    old, new = (Machine(nvidia=NvidiaDriver(version)) for version in ("550.54", "580.65"))
    assert check_drivers(cuda_13, [new]) == []
    assert [finding.severity for finding in check_drivers(cuda_13, [old, new])] == ["warning"]
    with pytest.raises(DoctorError, match="driver 580") as error:
        check_drivers(cuda_13, [old])
    assert error.value.finding.id == "driver-too-old"
