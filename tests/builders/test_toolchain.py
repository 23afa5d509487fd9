import os
from pathlib import Path

import pytest

from rocmdoctor.builders import toolchain
from rocmdoctor.builders.llama.prerequisites import check_drivers
from rocmdoctor.builders.toolchain import Toolchain, find_toolchain, target_flags
from rocmdoctor.errors import DoctorError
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


def refusal(backend, targets, env):
    with pytest.raises(DoctorError) as error:
        find_toolchain(backend, targets, Machine(), env)
    return error.value.finding


def test_flags():
    assert target_flags("hip", ["gfx90a:xnack-"]) == ["--offload-arch=gfx90a:xnack-"]
    assert target_flags("cuda", ["sm_90a", "compute_80"]) == [
        *("-gencode", "arch=compute_90a,code=sm_90a", "-gencode", "arch=compute_80,code=compute_80")
    ]


def test_a_compiler_too_old_for_the_target_is_passed_over(tmp_path):
    write_tool(tmp_path / "old", "hipcc", HIPCC.format(llvm=17, unknown="gfx1201"))
    write_tool(tmp_path / "bin", "hipcc", HIPCC.format(llvm=19, unknown="gfx950"))
    env = {"PATH": str(tmp_path / "old")}
    assert "LLVM 18" in refusal("hip", ["gfx1201"], env).fix
    machine = Machine(installs=(RocmInstall(str(tmp_path), "6.2", "amd"),))
    found = find_toolchain("hip", ["gfx1201"], machine, env)
    assert (found.compiler, found.root) == (tmp_path / "bin/hipcc", Path("/rocm"))
    assert [(note.id, note.severity) for note in found.notes] == [("toolchain-too-old", "warning")]


@pytest.mark.parametrize(
    ("script", "said"),
    [
        ("exec /bin/sleep 600", "did not answer"),
        (r"printf '\377\033[2J rubbish'", "does not work"),
        ("echo clang version 19.0.0; exit 3", "does not work"),
    ],
)
def test_a_broken_compiler_is_named(tmp_path, monkeypatch, script, said):
    monkeypatch.setattr(toolchain, "ANSWER_SECONDS", 2)
    write_tool(tmp_path, "hipcc", script)
    finding = refusal("hip", ["gfx1030"], {"PATH": str(tmp_path)})
    assert finding.id == "toolchain-incomplete"
    assert f"{tmp_path}/hipcc {said}" in finding.message


def test_cxx_may_hold_a_launcher(cc):
    found = find_toolchain("cpu", (), Machine(), {**os.environ, "CXX": "ccache c++ -m64"})
    assert found.compiler.name == "c++"
    assert "CXX names" in refusal("cpu", (), {"CXX": "no-such-compiler"}).message


def test_no_compiler(tmp_path):
    result = doctor("build", "--target", "cpu", "--json", env={"PATH": tmp_path, "CXX": ""})
    assert (result.returncode, result.ids) == (1, ["toolchain-incomplete"])
    assert result.json["artifact"] is None


def test_nvcc_names_the_toolkit_for_a_dropped_sm(nvcc):
    finding = refusal("cuda", ["sm_86", "sm_35"], {**os.environ, "CUDACXX": str(nvcc)})
    assert finding.message.endswith("cannot build for sm_35.")
    assert "CUDA 11" in finding.fix


def test_hipcc_does_not_know_the_target(lab):
    result = lab.doctor("", "build", "--target", "gfx940", "--json")
    assert (result.returncode, result.ids) == (1, ["toolchain-too-old"])
    assert "gfx940" in result.json["findings"][0]["message"]


@pytest.mark.parametrize(
    ("hidden", "said"),
    [("/usr/lib/llvm-*/lib/clang/*/amdgcn", "device libraries"), ("/usr/include/hip", "headers")],
)
def test_an_incomplete_rocm(lab, hidden, said):
    result = lab.doctor("gfx1100", "build", "--json", before=f"mount -t tmpfs none {hidden}")
    assert (result.returncode, result.ids) == (1, ["toolchain-incomplete"])
    assert said in result.json["findings"][0]["message"]


def test_a_stale_rocm_path_is_named_and_left_out(lab):
    arguments = ("build", "--target", "gfx1100", "--no-smoke", "--json")
    built = lab.doctor("", *arguments, env={"ROCM_PATH": "/opt/rocm"})
    assert (built.returncode, built.ids) == (0, ["option-ignored"])


@pytest.mark.parametrize("name", ["g++", "gcc", "c++"])
def test_gcc_is_no_hip_compiler(lab, name):
    refused = lab.doctor("", "build", "--target", "gfx1100", "--json", env={"HIPCXX": name})
    assert refused.ids == ["wrong-compiler"]


def test_a_toolkit_too_new_for_the_other_machines_drivers():
    cuda_13 = Toolchain("cuda", Path("nvcc"), "13.0", "")
    old, new = (Machine(nvidia=NvidiaDriver(version)) for version in ("550.54", "580.65"))
    assert check_drivers(cuda_13, [new]) == []
    assert [finding.severity for finding in check_drivers(cuda_13, [old, new])] == ["warning"]
    with pytest.raises(DoctorError, match="driver 580 or later"):
        check_drivers(cuda_13, [old])
