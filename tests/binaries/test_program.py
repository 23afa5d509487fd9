"""Compares what rocmdoctor expects a program to load with the real loader and the real ggml."""

import os
import re

import pytest

from rocmdoctor.binaries.program import installed_program, load_program
from rocmdoctor.facts.launch import Launch
from rocmdoctor.probes.linux.installs import find_installs
from tests.formats import plain_bundle
from tests.support import LAB_TREE, execute

LIB = "/usr/lib/x86_64-linux-gnu"


@pytest.fixture
def link(cc, tmp_path):
    def build(name, *flags):
        output = tmp_path / name
        output.parent.mkdir(exist_ok=True)
        kind = ["-shared", f"-Wl,-soname,{output.name}"] if name.endswith(".so") else []
        command = [cc, "-xc", "-", "-xnone", "-Wl,--no-as-needed", *kind, *flags, "-o", output]
        done = execute(command, input="int main(void) { return 0; }", cwd=tmp_path)
        assert done.returncode == 0, done.stderr
        return output

    return build


@pytest.mark.parametrize("tags", ["enable", "disable"])
@pytest.mark.parametrize("variables", [(), ("LD_LIBRARY_PATH",), ("LD_PRELOAD",)])
def test_the_search_order_matches_the_real_loader(link, tmp_path, tags, variables):
    for folder in ("lib", "other"):
        link(f"{folder}/libinner.so")
    link("lib/libouter.so", "-Llib", "-linner")
    flags = [
        "-Llib",
        "-louter",
        "-Wl,-rpath-link,lib",
        f"-Wl,--{tags}-new-dtags,-rpath,$ORIGIN/../lib",
    ]
    (tmp_path / "link").symlink_to(link("bin/app", *flags))
    values = {
        "LD_LIBRARY_PATH": f"/nowhere:{tmp_path}/other",
        "LD_PRELOAD": f"{tmp_path}/other/libinner.so",
    }
    env = {name: values[name] for name in variables}
    traced = execute(
        [tmp_path / "link"], env={"LD_LIBRARY_PATH": "", **env, "LD_TRACE_LOADED_OBJECTS": 1}
    ).stdout
    program = load_program(tmp_path / "link", Launch(env))
    assert {*map(os.path.realpath, program.libraries)} == {
        *map(os.path.realpath, re.findall(r"(/\S+) \(0x", traced))
    }
    assert [each.name for each in program.missing] == re.findall(r"(\S+) => not found", traced)


def test_a_variant_for_this_cpu_is_preferred_as_the_loader_does(link, tmp_path):
    (tmp_path / "lib/glibc-hwcaps").mkdir(parents=True)
    for folder in ("lib", "lib/glibc-hwcaps/x86-64-v2"):
        link(f"{folder}/libinner.so")
    app = link("app", "-Llib", "-linner", "-Wl,-rpath,$ORIGIN/lib")
    traced = execute([app], env={"LD_TRACE_LOADED_OBJECTS": 1}).stdout
    assert f"libinner.so => {load_program(app, Launch()).libraries[0]} " in traced


@pytest.mark.parametrize(("body", "may_load_more"), [("", False), ("dlopen(0, 0);", True)])
def test_a_program_that_opens_libraries_is_not_called_cpu_only(cc, tmp_path, body, may_load_more):
    source = f"#include <dlfcn.h>\nint main(void) {{ {body} }}"
    execute([cc, "-xc", "-", "-ldl", "-o", tmp_path / "app"], input=source)
    assert load_program(tmp_path / "app", Launch()).may_load_more == may_load_more


@pytest.mark.parametrize(
    ("built_in", "present", "used"),
    [
        ("/rocblas/library", ["library", "4.4.1/library"], "library"),
        ("/rocblas/5/library", ["library", "4.4.1/library", "5/library"], "5/library"),
        ("/rocblas/5/library", ["library"], "5/library"),
        ("", ["4.4.1/library", "5/library"], "5/library"),
        ("", ["5.1.0/library", "5.2.0/library"], "5.2.0/library"),
    ],
)
def test_the_tensile_folder_is_the_one_that_rocblas_names(cc, tmp_path, built_in, present, used):
    library = tmp_path / "librocblas.so.5.2"
    source = f'const char place[] = "{built_in}";'
    execute([cc, "-xc", "-", "-shared", "-Wl,-soname,librocblas.so.5", "-o", library], input=source)
    for folder in present:
        (tmp_path / "rocblas" / folder).mkdir(parents=True)
    assert load_program(library, Launch()).rocblas.path == f"{tmp_path}/rocblas/{used}"


def test_the_newer_of_two_releases_in_one_folder_is_used(cc, tmp_path):
    (tmp_path / "lib").mkdir()
    for name in (
        "librocblas.so.4",
        "librocblas.so.5",
        "libamdhip64.so.6.4.1",
        "libamdhip64.so.7.2.1",
    ):
        execute([cc, "-xc", "/dev/null", "-shared", "-o", tmp_path / "lib" / name])
    installs = find_installs({"ROCM_PATH": str(tmp_path)})
    assert (installs[0].version, installed_program(Launch(), installs).name) == (
        "7.2",
        "librocblas.so.5",
    )


def check(lab, program, gpus="gfx1030", **options):
    return lab.doctor(gpus, "check", program, "--json", **options)


@pytest.mark.parametrize("library", ["libhipblas.so.2", "libamd_comgr.so.3"])
def test_a_plugin_that_ggml_would_skip_silently_is_reported(lab, model, library):
    hide = f"mount --bind /dev/null $(readlink -f {LIB}/{library[:-2]}.[0-9])"
    seen = lab.run("gfx1030", "llama-completion", "--list-devices", before=hide)
    assert "ROCm0" not in seen.stdout
    result = check(lab, "llama-completion", before=hide)
    assert (result.json["prediction"]["outcome"], result.ids) == ("cpu", ["library-not-found"])
    assert library[:-2] in result.json["findings"][0]["message"]
    assert lab.doctor("gfx1030", "run", "--", "main", "-m", model, before=hide).returncode == 125


def test_a_damaged_library_does_not_get_a_search_path_fix(lab):
    damage = f"echo x >/run/x; mount --bind /run/x $(readlink -f {LIB}/libamd_comgr.so.3)"
    (finding,) = check(lab, "llama-completion", before=damage).json["findings"]
    assert finding["id"] == "library-not-found"
    # Only the message for a file that exists but cannot be used gives the library's full path.
    assert re.search(r"/\S+/libamd_comgr\.so\.3\b", finding["message"])
    assert "LD_LIBRARY_PATH" not in finding["fix"]


def test_no_model_loads_without_the_cpu_plugin(lab, model):
    hide = f"for f in {LIB}/ggml/*/libggml-cpu*; do mount --bind /dev/null $f; done"
    assert "no CPU backend" in lab.run("gfx1030", "llama-completion", "-m", model, before=hide).text
    result = check(lab, "llama-completion", before=hide)
    assert (result.json["prediction"]["outcome"], result.ids) == ("fails", ["library-not-found"])


def test_spirv_does_not_count_if_comgr_cannot_compile_it(lab, tmp_path):
    (tmp_path / "code").write_bytes(plain_bundle("amdgcnspirv", prefix="hip-spirv64-amd-amdhsa--"))
    build = (
        f"cd {tmp_path}; echo 'int main(){{}}' | cc -xc - -Wl,--no-as-needed -lamdhip64 -o app; "
        "objcopy --add-section .hip_fatbin=code app"
    )
    (finding,) = check(lab, tmp_path / "app", before=build).json["findings"]
    assert finding["id"] == "binary-missing-arch"
    assert re.search(r"compil.*SPIR-V|SPIR-V.*compil", finding["message"])


def test_an_index_without_its_kernels(lab, tmp_path):
    copy = f"cp {LIB}/rocblas/*/library/TensileLibrary_lazy_gfx1030.dat {tmp_path}"
    env = {"ROCBLAS_TENSILE_LIBPATH": tmp_path}
    assert check(lab, "llama-completion", before=copy, env=env).ids == ["blas-library-missing"]


@pytest.fixture
def private_rocblas(tmp_path):
    """A folder with rocBLAS and the Tensile index of gfx1100 only, as in a package."""

    def lay_out(folder):
        (tensile_folder,) = (LAB_TREE / LIB[1:]).glob("rocblas/4*/library")
        library = tmp_path / folder / tensile_folder.relative_to(LAB_TREE / LIB[1:])
        library.mkdir(parents=True)
        (library / "TensileLibrary_lazy_gfx1100.dat").touch()
        (tmp_path / folder / "librocblas.so.4").symlink_to(f"{LIB}/librocblas.so.4")
        return tmp_path / folder

    return lay_out


def test_ollama_gets_its_own_tensile_folder(lab, private_rocblas, tmp_path):
    folder = private_rocblas("lib/ollama/rocm")
    (folder / "libggml-hip.so").symlink_to(f"{LIB}/ggml/backends0/libggml-hip.so")
    (tmp_path / "bin").mkdir()
    result = check(lab, tmp_path / "bin/ollama", before=f"cp /usr/bin/true {tmp_path}/bin/ollama")
    (tensile_folder,) = folder.glob("rocblas/*/library")
    assert result.json["program"]["tensile"] == {
        "path": str(tensile_folder),
        "targets": ["gfx1100"],
    }
    assert result.ids[0] == "blas-missing-arch"


def test_a_python_package_is_found_by_its_folder_its_interpreter_and_a_script(lab, tmp_path):
    package = tmp_path / "lib/python3.12/site-packages/llama_cpp"
    (package / "lib").mkdir(parents=True)
    (package / "lib/libllama.so").symlink_to(f"{LIB}/ggml/backends0/libggml-hip.so")
    (tmp_path / "pyvenv.cfg").touch()
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/python").symlink_to("/usr/bin/python3")
    (tmp_path / "serve").write_text(f"#!{tmp_path}/bin/python\n")
    for name in (package, tmp_path / "bin/python", tmp_path / "serve"):
        report = check(lab, name, "gfx1031").json
        assert (report["program"]["path"], report["program"]["is_guess"]) == (str(package), False)
        assert report["plan"]["set"] == {"HSA_OVERRIDE_GFX_VERSION": "10.3.0"}


@pytest.mark.parametrize(("call", "outcome"), [("", "gpu"), ("helper(0);", "fails")])
def test_a_linked_library_matters_only_if_it_is_called(lab, clang, tmp_path, call, outcome):
    library = clang(
        "helper.so",
        "-shared",
        "-fPIC",
        "-Wl,-soname,libhipmine.so",
        "--offload-arch=gfx1100",
        "-lamdhip64",
    ).rename(tmp_path / "libhipmine.so")
    program_object = clang("own.o", "-c", "-fPIC", "--offload-arch=gfx1030")
    source = f'void helper(int *) asm("_Z21__device_stub__helperPi"); int main() {{ {call} }}'
    command = [
        "c++",
        program_object,
        "-xc++",
        "-",
        "-xnone",
        "-Wl,--no-as-needed",
        library,
        "-lamdhip64",
    ]
    done = lab.run("", *command, f"-Wl,-rpath,{tmp_path}", "-o", tmp_path / "app", input=source)
    assert done.returncode == 0, done.stderr
    assert check(lab, tmp_path / "app").json["prediction"]["outcome"] == outcome
