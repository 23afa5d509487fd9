"""Compares the predicted load of small C programs with what the real dynamic linker does."""

import shutil

import pytest

import rocmdoctor
from tests.support import doctor, execute

WHOLE = "int data = 1; int used(void) { return 0; } int unused(void) { return 0; }"
APP = """
extern int data;
int used(void), unused(void);
int main(int count, char **words) { return count > 5 ? unused() : used() + data - 1; }
"""


@pytest.fixture
def build(cc, tmp_path):
    def compile_to(name, source, *flags, versions=""):
        output = tmp_path / name
        output.parent.mkdir(parents=True, exist_ok=True)
        if ".so" in name:
            flags = ("-shared", f"-Wl,-soname,{output.name}", *flags)
        if versions:
            (tmp_path / "versions").write_text(versions)
            flags = (*flags, "-Wl,--version-script=versions")
        command = [cc, "-fPIC", "-xc", "-", "-xnone", *flags, "-o", output]
        done = execute(command, input=source, cwd=tmp_path)
        assert done.returncode == 0, done.stderr
        return output

    return compile_to


@pytest.fixture
def app(build):
    """app(FLAG...) links a program to lib/libpart.so.1, which it finds through its RUNPATH."""

    def link(*flags, versions="", runpath="$ORIGIN/lib"):
        library = build("lib/libpart.so.1", WHOLE, *flags, versions=versions)
        return build("app", APP, library, f"-Wl,--enable-new-dtags,-rpath,{runpath}", *flags)

    return link


def check(program, **env):
    return doctor("check", program, "--json", env=env)


def library_findings(result):
    return [each for each in result.json["findings"] if each["id"] == "library-not-found"]


@pytest.mark.parametrize("hash_style", ["gnu", "sysv"])
@pytest.mark.parametrize(
    ("binding", "lacking", "starts", "outcome"),
    [
        ("now", None, True, "cpu"),
        ("now", "unused", False, "fails"),
        ("lazy", "data", False, "fails"),
        ("lazy", "unused", True, "unknown"),
    ],
)
def test_a_lacking_symbol_stops_the_program_only_if_it_is_bound_at_the_start(
    app, build, hash_style, binding, lacking, starts, outcome
):
    style = f"-Wl,--hash-style={hash_style}"
    program = app(f"-Wl,-z,{binding}", style)
    build("lib/libpart.so.1", WHOLE.replace(f"int {lacking}", "int other"), style)
    assert (execute([program]).returncode == 0) == starts
    result = check(program)
    assert (result.json["prediction"]["outcome"], result.returncode) == (outcome, int(not starts))
    messages = "".join(each["message"] for each in library_findings(result))
    assert f"symbol {lacking}," in messages if lacking else not messages
    if starts:
        assert doctor("run", "--", program).returncode == 0


def test_a_name_that_is_the_end_of_another_name_is_not_mistaken_for_it(app, build):
    """The linker stores "used" inside "unused". Only the symbol table says which of them exist."""
    program = app("-Wl,-z,now")
    assert not library_findings(check(program))
    build("lib/libpart.so.1", WHOLE.replace("int used", "int other"))
    assert "undefined symbol: used" in execute([program]).stderr
    assert "symbol used," in library_findings(check(program))[0]["message"]


def test_a_damaged_dynamic_linker_is_like_a_missing_one(app, tmp_path):
    (linker := tmp_path / "ld.so").write_text("ld-2.31.so")
    linker.chmod(0o755)
    result = check(app(f"-Wl,--dynamic-linker={linker}"))
    assert (result.returncode, result.json["prediction"]["outcome"]) == (1, "fails")


def test_a_weak_symbol_may_be_absent(build):
    source = "__attribute__((weak)) int extra(void); int main(void) { return extra ? 1 : 0; }"
    assert check(build("app", source, "-Wl,-z,now")).json["prediction"]["outcome"] == "cpu"


@pytest.mark.parametrize(("versions", "starts"), [("PART_1 { global: *; };", False), ("", True)])
def test_symbol_versions(app, build, versions, starts):
    program = app(versions="PART_2 { global: *; };")
    # A library without any versions is accepted. It must use libc, as real libraries do.
    source = f"{WHOLE} int getpid(void); int other(void) {{ return getpid(); }}"
    build("lib/libpart.so.1", source, versions=versions)
    assert (execute([program]).returncode == 0) == starts
    messages = "".join(each["message"] for each in library_findings(check(program)))
    assert not messages if starts else "PART_2" in messages


@pytest.mark.parametrize("others", [[], ["/nowhere"]])
def test_run_leaves_out_only_the_folder_that_does_harm(app, build, tmp_path, others):
    program = app("-Wl,-z,now")
    build("old/libpart.so.1", "int nothing;")
    env = {"LD_LIBRARY_PATH": ":".join([*others, f"{tmp_path}/old/"])}
    assert execute([program], env=env).returncode == 127
    assert doctor("run", "--", program, env=env).returncode == 0
    shown = doctor("run", "--dry-run", "--", program, env=env).text
    assert ("LD_LIBRARY_PATH=/nowhere " if others else "-u LD_LIBRARY_PATH ") in shown


def test_run_finds_the_libraries_of_a_build_that_was_moved(app):
    program = app(runpath="/where/it/was/built")
    assert execute([program]).returncode == 127
    assert doctor("run", "--", program).returncode == 0
    (finding,) = library_findings(check(program))
    export = next(line for line in finding["fix"].splitlines() if "export" in line)
    assert execute(["sh", "-c", f"{export[2:]}; {program}"]).returncode == 0


def test_a_folder_whose_name_would_split_the_path_is_not_used(app, tmp_path):
    app(runpath="/where/it/was/built")
    moved = shutil.copytree(tmp_path, tmp_path.with_name(f"{tmp_path.name}:moved"))
    command = doctor("run", "--dry-run", "--", moved / "app").stderr.splitlines()[-1]
    assert command == str(moved / "app")


def test_a_repair_never_swaps_in_the_llama_cpp_of_another_build(build, tmp_path):
    own = build("app/lib/libllama.so.0", WHOLE)
    needed = build("conda/lib/libpart.so.1", "int part;")
    flags = ["-Wl,--no-as-needed,--enable-new-dtags,-rpath,$ORIGIN/lib", own, needed]
    program, env = build("app/main", APP, *flags), {"CONDA_PREFIX": tmp_path / "conda"}
    assert doctor("run", "--", program, env=env).returncode == 0
    build("conda/lib/libllama.so.0", WHOLE.replace("return 0", "return 42"))
    assert doctor("run", "--", program, env=env).returncode not in (0, 42)


@pytest.mark.parametrize(
    ("name", "said", "not_said"),
    [
        ("libatomic.so.99", "system package", "Install the library from"),
        ("libhipblas.so.1", "ROCm 5.6 or 5.7", "system package"),
        ("libcudart.so.11.0", "CUDA 11", "system package"),
        ("libllama.so.77", "same build", "system package"),
    ],
)
def test_the_cure_depends_on_whose_library_is_missing(build, name, said, not_said):
    library = build(f"gone/{name}", WHOLE)
    program = build("app", APP, library)
    library.unlink()
    (finding,) = library_findings(check(program))
    assert said in f"{finding['message']} {finding['fix']}"
    assert not_said not in finding["fix"]


def test_a_text_file_for_a_link_is_cured_by_the_printed_command(app, tmp_path):
    program, link = app(), tmp_path / "lib/libpart.so.1"
    link.rename(f"{link}.2")
    link.write_text("libpart.so.1.2")
    (finding,) = library_findings(check(program))
    assert execute([program]).returncode == 127
    command = finding["fix"].splitlines()[-1].removeprefix("$ ")
    assert execute(["sh", "-c", f"{command} && {program}"]).returncode == 0


def test_a_program_without_section_headers_is_checked_in_the_same_way(app, build):
    program = app("-Wl,-z,now")
    library = build("lib/libpart.so.1", WHOLE.replace("int unused", "int other"))
    for path in (program, library):
        data = bytearray(path.read_bytes())
        data[40:48], data[60:64] = bytes(8), bytes(4)
        path.write_bytes(data)
    assert "undefined symbol: unused" in execute([program]).stderr
    assert check(program).json["prediction"]["outcome"] == "fails"


def test_a_snapshot_keeps_the_fault_and_its_repair(app, tmp_path):
    program = app(runpath="/where/it/was/built")
    assert doctor("snapshot", program, "-o", tmp_path / "saved.json").returncode == 0
    replayed = doctor("check", "--from", tmp_path / "saved.json", "--json")
    assert replayed.json["prediction"]["outcome"] == "fails"
    assert "export LD_LIBRARY_PATH=" in library_findings(replayed)[0]["fix"]


def test_the_python_interface_predicts_with_the_planned_library_path(app, tmp_path):
    machine = rocmdoctor.probe(env={})
    program = rocmdoctor.load(machine, app(runpath="/where/it/was/built"), env={})
    assert rocmdoctor.predict(machine, program, {}).outcome == "fails"
    cured = {"LD_LIBRARY_PATH": f"{tmp_path}/lib"}
    assert rocmdoctor.predict(machine, program, cured).outcome == "cpu"
