"""check --target and check ARCHIVE, on small releases that are built here without ROCm."""

import io
import os
import shutil
import subprocess
import tarfile
import zipfile

import pytest
import zstandard

from tests import formats
from tests.binaries.containers import pe_with, write_tensile_files
from tests.support import doctor

BUILT_FOR = ("gfx1030", "gfx1100")


def link(cc, path, *libraries, code=b"", section=".hip_fatbin", text=""):
    """Links a program, or a library if the name has .so, that finds libraries beside itself."""
    path.parent.mkdir(parents=True, exist_ok=True)
    source = f"int main(void) {{ return 0; }} {text}\n"
    if code:
        source += f'__attribute__((used, section("{section}"), aligned(4096)))'
        source += f" static const unsigned char code[] = {{{','.join(map(str, code))}}};"
    shared = ["-shared", "-fPIC", f"-Wl,-soname,{path.name}"] if ".so" in path.name else []
    options = [*shared, "-Wl,--no-as-needed,-rpath,$ORIGIN", *libraries, "-o", path]
    subprocess.run([cc, "-xc", "-", "-xnone", *options], input=source, text=True, check=True)
    return path


def make_release(cc, folder, *, blas=BUILT_FOR, tensile=BUILT_FOR):
    """Like llama.cpp's own releases, it has a plugin that no DT_NEEDED entry names."""
    rocblas = link(cc, folder / "librocblas.so.4", code=formats.plain_bundle(*blas))
    entry = "void *ggml_backend_init(void) { return 0; }"
    link(cc, folder / "libggml-hip.so", rocblas, code=formats.plain_bundle(*BUILT_FOR), text=entry)
    link(cc, folder / "llama-server", link(cc, folder / "libggml.so.0"))
    (kernels := folder / "rocblas/library").mkdir(parents=True)
    for target in tensile:
        write_tensile_files(kernels, target)
    return folder


@pytest.fixture
def release(cc, tmp_path):
    return make_release(cc, tmp_path / "llama-b1")


def pack(folder, path, kind):
    if kind == "zip":
        os.replace(shutil.make_archive(f"{path}-", "zip", folder.parent, folder.name), path)
        return path
    with tarfile.open(path, "w" if kind == "zst" else f"w:{kind}") as archive:
        archive.add(folder, folder.name)
    if kind == "zst":
        path.write_bytes(zstandard.compress(path.read_bytes()))
    return path


def covered(result):
    return {row["target"]: row["covered"] for row in result.json["targets"]}


def test_a_folder_and_its_program_pass_only_if_every_target_is_covered(release):
    for subject in (release, release / "llama-server"):
        good = doctor("check", subject, "--target", "GFX1030;11.0.0", "--json")
        assert (good.returncode, covered(good)) == (0, {"gfx1030": True, "gfx1100": True})
        bad = doctor("check", subject, "--target", "gfx1100", "--target", "gfx1201,sm_86", "--json")
        assert (bad.returncode, bad.ids[0]) == (1, "binary-missing-arch")
        assert covered(bad) == {"gfx1100": True, "gfx1201": False, "sm_86": False}


def test_an_override_is_mentioned_but_is_not_coverage(release):
    result = doctor("check", release, "--target", "gfx1031", "--json")
    assert result.returncode == 1
    assert result.json["targets"] == [
        {"target": "gfx1031", "covered": False, "override": {"HSA_OVERRIDE_GFX_VERSION": "10.3.0"}}
    ]


@pytest.mark.parametrize("lacking", ["blas", "tensile"])
def test_rocblas_and_its_tensile_files_must_cover_the_target_too(cc, tmp_path, lacking):
    folder = make_release(cc, tmp_path / "release", **{lacking: ["gfx1030"]})
    result = doctor("check", folder, "--target", "gfx1030,gfx1100", "--json")
    assert (result.returncode, result.ids[0]) == (1, "blas-missing-arch")
    assert covered(result) == {"gfx1030": True, "gfx1100": False}


def test_incomplete_tensile_files_fail(release):
    for file in release.glob("rocblas/library/*gfx1100*co"):
        file.unlink()
    result = doctor("check", release, "--target", "gfx1030,gfx1100", "--json")
    assert covered(result) == {"gfx1030": True, "gfx1100": False}


@pytest.mark.parametrize("damage", ["libggml.so.0", "libggml-hip.so"])
def test_a_truncated_library_fails(release, damage):
    os.truncate(release / damage, 3000)
    assert doctor("check", release, "--target", "gfx1030", "--json").returncode == 1


def test_a_damaged_library_is_not_blamed_on_the_system_or_on_a_variable(release):
    os.truncate(release / "librocblas.so.4", 3000)
    result = doctor("check", release, "--target", "gfx1030", "--json")
    assert (result.returncode, result.ids) == (1, ["library-not-found"])
    assert "LD_LIBRARY_PATH" not in result.stdout


def test_a_plugin_that_ggml_may_not_find_gets_a_warning(release):
    (release / "lib").mkdir()
    for name in ("libggml-hip.so", "librocblas.so.4", "rocblas"):
        (release / name).rename(release / "lib" / name)
    assert "library-not-found" in doctor("check", release, "--target", "gfx1030", "--json").ids


def test_a_plugin_does_not_count_for_a_program_without_ggml(cc, release):
    link(cc, release / "llama-server")
    assert doctor("check", release, "--target", "gfx1030").returncode == 1


def test_an_archive_inside_an_archive_is_named_and_not_judged(release, tmp_path):
    with zipfile.ZipFile(outer := tmp_path / "artifact.zip", "w") as files:
        files.write(pack(release, tmp_path / "inner.tar.gz", "gz"), "inner.tar.gz")
    result = doctor("check", outer, "--target", "gfx1030", "--json")
    assert (result.returncode, result.ids) == (2, ["bad-input"]) and "inner.tar.gz" in result.stdout


def test_a_library_that_is_left_to_the_system_is_named_and_not_judged(cc, release, tmp_path):
    (release / "librocblas.so.4").unlink()
    elsewhere = link(cc, tmp_path / "system/librocblas.so.4", code=formats.plain_bundle("gfx900"))
    for env in ({}, {"LD_LIBRARY_PATH": elsewhere.parent}):
        result = doctor("check", release, "--target", "gfx1030,gfx1201", "--json", env=env)
        assert covered(result) == {"gfx1030": True, "gfx1201": False}
        assert "librocblas.so.4" in result.json["left_to_system"] and "not-checked" in result.ids
    assert "\nok " not in doctor("check", release, "--target", "gfx1030").stdout


def test_the_rules_are_those_of_the_hip_that_the_release_needs(cc, tmp_path):
    hip = link(cc, tmp_path / "system/libamdhip64.so.7")
    link(cc, tmp_path / "release/llama-cli", hip, code=formats.plain_bundle("gfx803", "gfx1250"))
    result = doctor("check", tmp_path / "release", "--target", "gfx803,gfx1250", "--json")
    assert covered(result) == {"gfx803": False, "gfx1250": True}


def test_cuda_code_is_checked_without_nvidias_driver(cc, tmp_path):
    driver = link(cc, tmp_path / "stubs/libcuda.so.1")
    code = formats.fatbin(formats.fatbin_entry(2, 86), formats.fatbin_entry(1, 90))
    entry = "void *ggml_backend_init(void) { return 0; }"
    folder = tmp_path / "bin"
    link(cc, folder / "libggml-cuda.so", driver, code=code, section=".nv_fatbin", text=entry)
    program = link(cc, folder / "llama-cli", link(cc, folder / "libggml.so.0"))
    for subject in (folder, program):
        result = doctor("check", subject, "--target", "7.5,8.6,89,120,compute_86", "--json")
        assert [*covered(result).values()] == [False, True, True, True, False]


@pytest.mark.parametrize("kind", ["zip", "gz", "xz", "zst"])
def test_an_archive_is_recognised_by_its_content_and_leaves_no_file(release, tmp_path, kind):
    archive = pack(release, tmp_path / "download.1", kind)
    (temporary := tmp_path / "temporary").mkdir()
    env = {"TMPDIR": temporary}
    result = doctor("check", archive, "--target", "gfx1100,gfx1201", "--json", env=env)
    assert covered(result) == {"gfx1100": True, "gfx1201": False}
    assert result.json["program"]["path"] == f"{archive}/llama-b1/llama-server"
    assert str(temporary) not in result.stdout and not os.listdir(temporary)
    listed = doctor("inspect", archive, "--json").json["files"]
    assert f"{archive}/llama-b1/libggml-hip.so" in [file["path"] for file in listed]

    os.truncate(archive, archive.stat().st_size // 2)
    for command in (["inspect"], ["check", "--target", "gfx1100"]):
        refused = doctor(*command, archive, "--json", env=env)
        assert (refused.returncode, refused.ids) == (2, ["bad-input"])
    assert not os.listdir(temporary)


def test_an_archive_without_a_target_is_judged_for_the_machine(release, tmp_path):
    archive = pack(release, tmp_path / "release.tar.gz", "gz")
    result = doctor("check", archive, "--from", "tests/samples/snapshot-v1.json", "--json")
    assert result.json["plan"]["set"]["HSA_OVERRIDE_GFX_VERSION"] == "10.3.0"
    assert result.json["program"]["path"] == f"{archive}/llama-b1/llama-server"


def test_a_wheel_is_judged_by_its_package(cc, tmp_path):
    folder = tmp_path / "llama_cpp/lib"
    plugin = link(cc, folder / "libggml-hip.so", code=formats.plain_bundle("gfx1100"))
    link(cc, folder / "libllama.so", plugin)
    wheel = pack(folder.parent, tmp_path / "llama_cpp_python.whl", "zip")
    result = doctor("check", wheel, "--target", "gfx1030,gfx1100", "--json")
    assert covered(result) == {"gfx1030": False, "gfx1100": True}


def test_a_release_for_windows_is_judged_by_its_files(tmp_path):
    with zipfile.ZipFile(archive := tmp_path / "win.zip", "w") as files:
        files.writestr("llama-server.exe", pe_with(".text", b"\0"))
        files.writestr("ggml-hip.dll", pe_with(".hip_fat", formats.plain_bundle("gfx1100")))
    result = doctor("check", archive, "--target", "gfx1030,gfx1100", "--json")
    assert covered(result) == {"gfx1030": False, "gfx1100": True} and "not-checked" in result.ids


def test_a_program_without_gpu_code_covers_nothing():
    result = doctor("check", "true", "--target", "gfx1100,gfx1151,sm_86,amdgcnspirv", "--json")
    assert (result.returncode, any(covered(result).values())) == (1, False)


@pytest.mark.parametrize("escape", ["name", "through-link", "hardlink", "link"])
def test_nothing_is_written_or_read_outside_the_temporary_folder(release, tmp_path, escape):
    (outside := tmp_path / "outside").mkdir()
    (outside / "librocblas.so.4").write_text("untouched")

    def entry(name, kind=tarfile.REGTYPE, target=""):
        made = tarfile.TarInfo(name)
        made.type, made.linkname = kind, str(target)
        return made

    entries = {
        "name": [entry("../../outside/new")],
        "through-link": [entry("a", tarfile.SYMTYPE, outside), entry("a/new")],
        "hardlink": [entry("a", tarfile.LNKTYPE, outside / "librocblas.so.4"), entry("a")],
        "link": [entry("llama-b1/librocblas.so.4", tarfile.SYMTYPE, outside / "librocblas.so.4")],
    }
    with tarfile.open(path := tmp_path / "a.tar", "w") as archive:
        archive.add(release, release.name)
        for each in entries[escape]:
            archive.addfile(each, io.BytesIO())
    result = doctor("check", path, "--target", "gfx1100", "--json", env={"TMPDIR": tmp_path})
    if escape == "link":
        assert result.returncode == 0 and "librocblas.so.4" in result.json["left_to_system"]
    else:
        assert (result.returncode, result.ids) == (2, ["bad-input"])
    assert [file.read_text() for file in outside.iterdir()] == ["untouched"]


def test_the_labs_llama_cpp_covers_what_its_runtime_loads(lab):
    result = lab.doctor("", "check", "llama-server", "--target", "gfx1030,gfx1031", "--json")
    for target, is_covered in covered(result).items():
        trial = lab.doctor(target, "check", "llama-server", "--live", "--json")
        assert (trial.json["live"]["outcome"] == "gpu") == is_covered
    assert set(covered(result).values()) == {True, False}
