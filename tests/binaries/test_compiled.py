"""Reads files that real compilers wrote."""

import re
import zipfile

import pytest

import rocmdoctor
from rocmdoctor.backends.cuda.code import driver_for_toolkit
from rocmdoctor.binaries.program import load_program
from rocmdoctor.facts.launch import Launch
from tests.support import doctor, execute


def offload(*targets):
    return [f"--offload-arch={target}" for target in targets]


def inspect_json(path):
    (row,) = doctor("inspect", path, "--json").json["files"]
    return row


def test_features_generic_targets_and_code_object_version(clang):
    targets = ["gfx90a:xnack-", "gfx906:sramecc+", "gfx11-generic", "gfx1030"]
    row = inspect_json(clang("k.o", "-c", "-mcode-object-version=6", *offload(*targets)))
    assert sorted(row["targets"]) == sorted(targets)
    assert (row["bundles"], row["formats"], row["code_object_versions"]) == (1, ["plain"], [6])


@pytest.mark.parametrize("version", [2, 3])
def test_compressed_bundles(clang, version):
    flags = ["-c", "--offload-compress", "-mcode-object-version=5", *offload("gfx1030", "gfx1100")]
    row = inspect_json(clang("k.o", *flags, env={"COMPRESSED_BUNDLE_FORMAT_VERSION": version}))
    assert (row["targets"], row["formats"]) == (["gfx1030", "gfx1100"], [f"ccob{version}"])
    assert row["code_object_versions"] == [5]


def test_a_partial_target_is_reported_in_a_library_and_in_a_wheel(clang, lab, tmp_path):
    plain = clang("a.o", "-c", "-fPIC", *offload("gfx1030", "gfx1100"))
    packed = clang("b.o", "-c", "-fPIC", "--offload-compress", *offload("gfx1030"))
    library, wheel = tmp_path / "libboth.so", tmp_path / "both-1-py3-none-any.whl"
    assert lab.run("", "c++", "-shared", plain, packed, "-o", library).returncode == 0
    with zipfile.ZipFile(wheel, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write(library, "../../both/libboth.so")
        archive.writestr("both/__init__.py", "")
    for path in (library, wheel):
        row = inspect_json(path)
        assert (row["bundles"], row["targets"]) == (2, ["gfx1030"])
        assert row["partial_targets"] == {"gfx1100": 1}
        assert "1 of 2" in doctor("inspect", path).stdout


@pytest.mark.parametrize("target", ["gfx1030", "gfx906:sramecc-:xnack+", "gfx9-generic"])
def test_bare_code_object(clang, target):
    flags = ["--cuda-device-only", "--no-gpu-bundle-output", "-mcode-object-version=6", "-c"]
    assert inspect_json(clang("k.hsaco", *flags, *offload(target)))["targets"] == [target]


def test_unlinked_object(clang):
    assert inspect_json(clang("k.o", "-c", "-fgpu-rdc", *offload("gfx1100")))["targets"] == [
        "gfx1100"
    ]


def test_windows_dll(clang, lab, tmp_path):
    unit = clang("k.obj", "-c", "--target=x86_64-pc-windows-msvc", *offload("gfx1101", "gfx1201"))
    link = f"$(ls /usr/lib/llvm-*/bin/lld-link) /dll /noentry /force /opt:noref /out:k.dll {unit}"
    done = lab.run("", "sh", "-c", link, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert inspect_json(tmp_path / "k.dll")["targets"] == ["gfx1101", "gfx1201"]


@pytest.fixture
def cuda(nvcc, tmp_path):
    def compile_kernel(name, *flags):
        source = tmp_path / "k.cu"
        source.write_text(
            "__global__ void k(int *out) { *out = 42; }\nint main() { k<<<1, 1>>>(0); }"
        )
        done = execute([nvcc, *flags, source, "-o", tmp_path / name])
        assert done.returncode == 0, done.stderr
        return tmp_path / name

    return compile_kernel


@pytest.mark.parametrize("packing", [[], ["-Xfatbin=-compress-all"]])
def test_cubins_ptx_and_suffixes_without_the_link_stub(cuda, packing):
    codes = ["86,code=sm_86", "90a,code=sm_90a", "100f,code=sm_100f", "80,code=compute_80"]
    row = inspect_json(cuda("app", *packing, *(f"-gencode=arch=compute_{code}" for code in codes)))
    assert row["targets"] == ["compute_80", "sm_86", "sm_90a", "sm_100f"]
    assert (row["bundles"], row["partial_targets"]) == (1, {})


def test_the_toolkit_of_a_static_program_is_read_from_its_cubins(cuda, nvcc):
    release = re.search(r"release (\d+)", execute([nvcc, "--version"]).stdout)[1]
    program = load_program(cuda("app", "-gencode=arch=compute_86,code=sm_86"), Launch())
    assert (driver_for_toolkit(program) == 580) == (int(release) >= 13)


@pytest.mark.parametrize("target", ["sm_89", "sm_90a", "sm_100f"])
def test_bare_cubin(cuda, target):
    (code,) = rocmdoctor.inspect(cuda("k.cubin", "-cubin", f"-arch={target}"))
    assert code.targets == (target,)


def test_llama_cpp_and_rocblas_in_the_lab(lab):
    rows = lab.doctor("", "inspect", "llama-completion", "--json").json["files"]
    assert [row["path"].rpartition("/")[2].partition(".")[0] for row in rows] == [
        "libggml-hip",
        "librocblas",
    ]
    indexes = lab.run("", "sh", "-c", "ls /usr/lib/*/rocblas/*/library").stdout
    for row in rows:
        sections = lab.run("", "readelf", "-SW", row["path"]).stdout
        records = int(re.search(r"\.hipFatBinSegment +\w+ +\w+ +\w+ +(\w+)", sections)[1], 16)
        assert row["bundles"] == records // 24
        assert set(row["targets"]) == set(re.findall(r"lazy_(gfx\w+)\.dat", indexes))
