"""Reads the release of real programs, and compares known faults with what HIP really loads."""

import re

import pytest

from rocmdoctor.binaries.program import load_program
from rocmdoctor.facts.launch import Launch
from tests.support import doctor, execute

WHICH_CODE = """
#include <hip/hip_runtime.h>
#include <stdio.h>
__global__ void kernel(int *is_exact) {
#ifdef __gfx1151__
    *is_exact = 1;
#else
    *is_exact = 2;
#endif
}
int main(int count, char **) {
    int *on_gpu, answer = 0;
    if (count > 1) puts("GGML_ASSERT");
    if (hipMalloc(&on_gpu, 4)) return 1;
    kernel<<<1, 1>>>(on_gpu);
    if (hipMemcpy(&answer, on_gpu, 4, hipMemcpyDeviceToHost)) return 1;
    puts(answer == 1 ? "exact" : answer == 2 ? "generic" : "nothing");
}
"""


def release_of(cc, folder, libraries):
    (folder / "main.c").write_text("int main(void) {}")
    for name, source in libraries.items():
        (folder / "library.c").write_text(source)
        execute([cc, "-shared", "-fPIC", "library.c", "-o", name], cwd=folder)
    links = [f"-l:{name}" for name in libraries]
    flags = ["-L.", "-Wl,--no-as-needed,-rpath,$ORIGIN", *links]
    assert execute([cc, "main.c", "-o", "main", *flags], cwd=folder).returncode == 0
    found = load_program(folder / "main", Launch({})).ggml
    return found.version, found.build


@pytest.mark.parametrize(
    ("libraries", "expected"),
    [
        ({"libggml-base.so.0.13.1": "", "libllama.so.0.0.9536": ""}, ("0.13.1", 9536)),
        ({"libggml-base.so": 'const char *v(void) { return "0.9.4"; }'}, ("0.9.4", None)),
        ({"libggml-base.so": 'const char *a = "0.9.4", *b = "0.1.2";'}, (None, None)),
        ({"libggml-base.so.0.0.0": ""}, (None, None)),
        ({"libllama-common.so": "int a = 7, LLAMA_BUILD_NUMBER = 10842;"}, (None, 10842)),
        ({"libllama-common.so": "int LLAMA_BUILD_NUMBER = 0;"}, (None, None)),
    ],
)
def test_the_release_comes_from_names_or_contents(cc, tmp_path, libraries, expected):
    assert release_of(cc, tmp_path, libraries) == expected


def test_the_build_number_is_the_one_that_llama_cpp_prints(lab):
    printed = re.search(r"build ([0-9]+)", lab.run("", "llama-completion", "--version").text)
    release = lab.doctor("gfx1030", "snapshot", "llama-completion").json["program"]["ggml"]
    assert release["build"] == int(printed[1])
    assert release["version"] in lab.run("", "dpkg-query", "-W", "libggml0").stdout


@pytest.mark.parametrize("flags", [[], ["--offload-compress"]])
def test_a_fault_is_reported_only_if_hip_loads_the_generic_code(lab, tmp_path, monkeypatch, flags):
    source, program = tmp_path / "which.hip", tmp_path / "which"
    source.write_text(WHICH_CODE)
    targets = ["--offload-arch=gfx1151", "--offload-arch=gfx11-generic", "-mcode-object-version=6"]
    assert lab.run("", "hipcc", *targets, *flags, source, "-o", program).returncode == 0
    is_reported = "wrong-results" in lab.doctor("gfx1151", "check", program, "--json").ids
    monkeypatch.setenv("LAB_EXECUTE", "1")
    loaded = lab.run("gfx1151", program, env={"AMD_COMGR_CACHE": 0}).stdout.strip()
    assert loaded == ("generic" if is_reported else "exact")


def test_a_users_row_of_the_released_format_is_only_a_hint(lab, tmp_path):
    row = '[[fault]]\ntarget = "gfx1030"\nhip = ""\ncause = "c"\nfix = "f"\nsource = "s"\n'
    env = {"ROCMDOCTOR_DATA": tmp_path}
    for more, status in (("", 0), ('evidence = "report"\ncode = ["10.3.0"]\n', 1)):
        (tmp_path / "known_faults.toml").write_text(row + more)
        result = lab.doctor("gfx1030", "check", "llama-completion", "--json", env=env)
        assert (result.returncode, "wrong-results" in result.ids) == (status, bool(status))


@pytest.mark.parametrize(
    "field",
    ['code = ["gfx99-generic"]', "fixed_build = 5", 'first_version = "2"\nlast_version = "1"'],
)
def test_a_row_that_could_never_apply_is_refused(tmp_path, field):
    (tmp_path / "known_faults.toml").write_text(f'[[fault]]\ncause = "c"\nsource = "s"\n{field}\n')
    result = doctor("check", env={"ROCMDOCTOR_DATA": tmp_path})
    assert result.returncode == 2 and "known_faults.toml, line" in result.text
