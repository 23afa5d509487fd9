"""Reading a llama.cpp source tree, and choosing the CMake options for it."""

import contextlib
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rocmdoctor.builders.llama import options
from rocmdoctor.builders.llama.job import job_count, last_progress
from rocmdoctor.builders.llama.mirror import mirror
from rocmdoctor.builders.llama.prerequisites import check_libraries
from rocmdoctor.builders.llama.tree import declared_options, read_tree, without_comments
from rocmdoctor.builders.llama.wheel import requirement_or_path
from rocmdoctor.builders.selection import Selection
from rocmdoctor.builders.toolchain import Toolchain
from rocmdoctor.facts.errors import DoctorError, InputError
from rocmdoctor.facts.machine import Host
from rocmdoctor.text.wording import GIB
from tests.builders.toys import EPOCHS, write_package, write_tree


@pytest.mark.parametrize("epoch", EPOCHS)
def test_each_llama_cpp_version_gets_its_own_option_names(tmp_path, epoch):
    tree = read_tree(write_tree(tmp_path, epoch))
    hip, cuda, prefix = EPOCHS[epoch]
    assert (tree.backend_option("hip"), tree.backend_option("cuda")) == (hip, cuda)
    selection = Selection("cuda", ("sm_86", "compute_90"), for_other_machines=True)
    toolchain = Toolchain("cuda", Path("/opt/cuda/bin/nvcc"), "13.0", "")
    variables = options.cmake_variables(tree, selection, toolchain, "/bin/ccache")
    assert variables["CMAKE_CUDA_ARCHITECTURES"] == "86-real;90-virtual"
    assert variables["CUDAToolkit_ROOT"] == "/opt/cuda"
    assert variables["CMAKE_CUDA_COMPILER_LAUNCHER"] == "/bin/ccache"
    assert (variables[f"{prefix}_NATIVE"], variables[f"{prefix}_CCACHE"]) == ("OFF", "OFF")
    with pytest.raises(InputError, match="GGML_VULKAN"):
        tree.backend_option("vulkan")


def test_options_are_read_despite_comments_case_and_line_endings(tmp_path):
    text = '\ufeffOPTION (\r\n GGML_HIPBLAS "a # b" OFF) option(GGML_CUDA "" OFF)\r\n'
    text += '#option(GGML_HIP "" OFF)\r\n#[=[\r\noption(GGML_VULKAN "" OFF)\r\n]=]\r\n'
    (tmp_path / "CMakeLists.txt").write_text(text)
    assert read_tree(tmp_path).options == {"GGML_HIPBLAS", "GGML_CUDA"}


def test_llama_cpp_is_found_inside_llama_cpp_python(tmp_path):
    assert read_tree(write_package(tmp_path)).folder == tmp_path / "vendor/llama.cpp"


def test_another_project_is_refused(tmp_path):
    (tmp_path / "CMakeLists.txt").write_text('option(LLAMA_BUILD "" ON)')
    with pytest.raises(InputError, match=r"is not llama\.cpp"):
        read_tree(tmp_path)


@given(st.lists(st.sampled_from(["option(", "#", "[[", "]]", '"', "\\", "\n", "X", ")", " "])))
def test_the_first_option_is_found_whatever_text_follows(pieces):
    text = 'option(GGML_HIP "" OFF)\n' + "".join(pieces)
    assert "GGML_HIP" in declared_options(without_comments(text))


@given(st.text())
def test_any_define_is_kept_or_refused(typed):
    assert options.parse_defines([f"NAME={typed}"]) == {"NAME": typed}
    with contextlib.suppress(InputError):
        [(name, value)] = options.parse_defines([typed]).items()
        assert f"{name}={value}" == typed


def test_the_users_define_wins_except_over_the_targets():
    user_defines = options.parse_defines(["A=1", "A:BOOL=2", "AMDGPU_TARGETS=gfx906"])
    defaults = {"A": "0", "AMDGPU_TARGETS": "gfx1030"}
    assert options.define_arguments(defaults, user_defines) == [
        "-DAMDGPU_TARGETS=gfx1030",
        "-DA:BOOL=2",
    ]


def test_the_fix_for_an_ignored_option_gives_its_name_in_this_version(tmp_path):
    old, new = read_tree(write_tree(tmp_path / "a", "A")), read_tree(write_tree(tmp_path / "d"))
    assert options.ignored_options(old, {"LLAMA_CUDA_DMMV_X": "64", "BLA_VENDOR": "x"}) == []
    names = ["LLAMA_CUDA_DMMV_X", "LLAMA_HIPBLAS", "LLAMA_NATIVE"]
    fixes = [finding.fix for finding in options.ignored_options(new, dict.fromkeys(names, "ON"))]
    suggested = [re.findall(r"(?:GGML|LLAMA)_\w+", fix) for fix in fixes]
    assert suggested == [[], ["GGML_HIP"], ["GGML_NATIVE"]]
    assert "Remove" in fixes[0]


def test_a_tree_too_old_for_rocm_7(tmp_path):
    tree = read_tree(write_tree(tmp_path, "A"))
    (tmp_path / "ggml-cuda.cu").write_text("#define cublasComputeType_t hipblasDatatype_t\n")
    toolchain = Toolchain("hip", Path("hipcc"), "20", "", hip_version=(7, 1))
    with pytest.raises(DoctorError, match="hipblasDatatype_t") as error:
        check_libraries(tree, "hip", toolchain, Host(), {})
    assert error.value.finding.id == "build-failed"


def test_the_job_count_is_limited_by_cores_and_memory():
    assert job_count(32, 9 * GIB, for_gpu=True) == 4
    assert job_count(4, 64 * GIB, for_gpu=True) == 4
    assert job_count(4, GIB // 2, for_gpu=False) == 1


@given(st.binary())
def test_progress_is_read_from_ninja_and_make(noise):
    assert last_progress(noise + b"\n  [12/345] Building") == (12, 345)
    assert last_progress(noise + b"\n[ 42%] Building") == (42, 100)
    assert last_progress(noise + b"\n[0/0] Nothing") is None


def test_the_copy_is_updated_and_unchanged_files_keep_their_times(tmp_path):
    source, copy = write_tree(tmp_path / "source"), tmp_path / "source/.cache/copy"
    (source / "build").mkdir()
    (source / "build/CMakeCache.txt").touch()
    (source / "link").symlink_to("ggml")
    mirror(source, copy)
    unchanged = (copy / "main.cpp").stat().st_mtime_ns
    (source / "ggml/kernel.cu").unlink()
    (source / "ggml/ggml.cpp").write_text("new")
    mirror(source, copy)
    assert {path.name for path in copy.iterdir()} == {"CMakeLists.txt", "main.cpp", "ggml", "link"}
    assert (copy / "main.cpp").stat().st_mtime_ns == unchanged
    assert (copy / "link/ggml.cpp").resolve() == copy / "ggml/ggml.cpp"
    assert (copy / "ggml/ggml.cpp").read_text() == "new"
    assert not (copy / "ggml/kernel.cu").exists()


@pytest.mark.parametrize("prefix", ["", "llama-cpp-python @ "])
def test_a_file_url_becomes_a_path(tmp_path, prefix):
    (folder := tmp_path / "a b").mkdir()
    assert requirement_or_path(prefix + folder.as_uri()) == str(folder)
