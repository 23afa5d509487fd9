"""Diagnoses what real programs print when they fail."""

import shutil

import pytest

from rocmdoctor.logs.diagnose import diagnose
from tests.support import execute


def first_finding(result):
    return diagnose([result.stderr, result.stdout])[0]


@pytest.fixture
def source(tmp_path):
    path = tmp_path / "empty.cu"
    path.write_text("int main() {}\n")
    return path


@pytest.mark.parametrize("flags", [["--offload-arch=gfx1030", "-xc++"], ["-x", "hip"]])
def test_gcc_given_hip(require, source, flags):
    require(shutil.which("g++"), "no g++ on PATH")
    assert first_finding(execute(["g++", *flags, source])).id == "wrong-compiler"


@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        ("-arch=sm_990", "toolchain-too-old"),
        ("-arch=sm_30", "wrong-compiler"),
        ("-ccbin=/absent/g++", "toolchain-incomplete"),
    ],
)
def test_nvcc(nvcc, source, flag, cause):
    assert first_finding(execute([nvcc, flag, source], cwd=source.parent)).id == cause


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("find_package(hipblas REQUIRED NO_DEFAULT_PATH)", "toolchain-incomplete"),
        ("cmake_minimum_required(VERSION 99.1)", "toolchain-too-old"),
        ("", "cpu-only-build"),
    ],
)
def test_cmake(require, tmp_path, line, cause):
    require(shutil.which("cmake"), "no cmake on PATH")
    text = f"cmake_minimum_required(VERSION 3.14)\nproject(p NONE)\n{line}\n"
    (tmp_path / "CMakeLists.txt").write_text(text)
    result = execute(["cmake", "-S", tmp_path, "-B", tmp_path / "b", "-DLLAMA_HIPBLAS=ON"])
    assert first_finding(result).id == cause


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--offload-arch=gfx1399"], "toolchain-too-old"),
        (["--offload-arch=native"], "no-gpu"),
        (["--offload-arch=gfx1030", "--rocm-device-lib-path=/absent"], "toolchain-incomplete"),
    ],
)
def test_hipcc(lab, source, flags, cause):
    assert first_finding(lab.run("", "hipcc", *flags, "-fsyntax-only", source)).id == cause


@pytest.mark.parametrize(
    ("gpus", "cause"),
    [("gfx1031", "binary-missing-arch"), ("gfx1036 gfx1100", "igpu-selected")],
)
def test_the_fix_for_a_crash_of_llama_cpp_works(lab, model, gpus, cause):
    argv = ["llama-completion", "-m", model, "-p", "Hello", "-n", "2", "-ngl", "99", "-no-cnv"]
    crash = lab.run(gpus, *argv, "-v")
    finding = first_finding(crash)
    assert crash.returncode and finding.id == cause
    commands = [line[2:] for line in finding.fix.splitlines() if line.startswith("$ export")]
    fixed = lab.run(gpus, *argv, "-v", before="\n".join(commands))
    assert fixed.returncode == 0 and "ROCm0 model buffer" in fixed.text
