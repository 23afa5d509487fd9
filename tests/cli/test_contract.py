"""What scripts, and the README's readers, rely on."""

import json
import os
import re
import shlex
import shutil
import sys

import jsonschema
import pytest

import rocmdoctor
from rocmdoctor.cli.app import COMMANDS
from rocmdoctor.snapshot import adapter
from tests.machines import llama, make_root
from tests.support import REPO, SCHEMAS, doctor, execute, schema_of

README = (REPO / "README.md").read_text()
PAGES = [REPO / "README.md", REPO / "CHANGELOG.md", *sorted((REPO / "docs").glob("*.md"))]


@pytest.mark.parametrize("name", SCHEMAS)
def test_schemas_are_valid_and_can_refuse(name):
    jsonschema.Draft202012Validator.check_schema(schema_of(name).schema)
    assert not schema_of(name).is_valid({"schema": 1, "findings": [{}], "other": 1})


def test_a_snapshot_follows_its_schema():
    schema_of("snapshot").validate(
        json.loads((REPO / "tests/samples/snapshot-v1.json").read_text())
    )
    assert doctor("snapshot").json["schema"] == 1
    described = schema_of("snapshot").schema["$defs"]
    for name, fact in adapter().json_schema()["$defs"].items():
        assert described[name]["properties"].keys() == fact["properties"].keys()


@pytest.mark.parametrize(
    "arguments",
    [
        "check /no/such/file",
        "check --root /no/such/folder",
        "check --from /no/such/file",
        "check --model /no/such/file",
        "check --no-such-option",
        "check LICENSE",
        "check docs",
        "inspect",
        "inspect /no/such/file",
        "inspect /dev/zero",
        "explain /no/such/file",
        "build --target gfx9999",
        "verify /no/such/file --model /no/such/file",
        "bench /no/such/file --model /no/such/file",
        "package /no/such/file -o /no/such/file.tar.zst",
    ],
)
def test_unusable_input_is_status_2_and_still_json(arguments):
    result = doctor(*arguments.split(), "--json")
    assert (result.returncode, result.ids) == (2, ["bad-input"])


@pytest.mark.parametrize("name", COMMANDS)
def test_help_has_examples_and_fits_80_columns(name):
    shown = doctor(name, "--help", env={"COLUMNS": 80}).stdout
    assert f"rocmdoctor {name}" in shown.partition("Examples:")[2]
    assert max(map(len, shown.splitlines())) <= 80


def test_version_and_completion():
    assert doctor("--version").stdout == f"rocmdoctor {rocmdoctor.__version__}\n"
    asking = {
        "_ROCMDOCTOR_COMPLETE": "complete_bash",
        "COMP_WORDS": "rocmdoctor ch",
        "COMP_CWORD": 1,
    }
    assert doctor(env=asking).stdout == "check\n"


@pytest.mark.parametrize(("env", "coloured"), [({}, True), ({"NO_COLOR": "1"}, False)])
def test_colour_only_on_a_terminal_that_wants_it(require, env, coloured):
    require(shutil.which("script"), "no script(1) on PATH")
    line = (
        f"{shlex.quote(sys.executable)} -m rocmdoctor check --from tests/samples/snapshot-v1.json"
    )
    shown = execute(
        ["script", "-qc", line, "/dev/null"], env={"TERM": "xterm", "NO_COLOR": "", **env}
    ).stdout
    assert ("\x1b[" in shown, "binary-missing-arch" in shown) == (coloured, True)


def test_check_works_with_no_home_and_writes_nothing(tmp_path):
    env = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "XDG_DATA_HOME"), tmp_path / "absent")
    assert doctor("check", "--json", env=env).json["prediction"]
    assert doctor("run", "--", "true", env=env).returncode == 0
    assert os.listdir(tmp_path) == []


def test_the_python_interface(tmp_path):
    machine = rocmdoctor.probe(make_root(tmp_path, "gfx1031"), env={})
    assert rocmdoctor.predict(machine, llama()).outcome == "fails"
    assert rocmdoctor.plan(machine, llama()).apply({"A": "1"}) == {
        "A": "1",
        "HSA_OVERRIDE_GFX_VERSION": "10.3.0",
    }
    assert (
        rocmdoctor.assess(machine, rocmdoctor.load(machine, "true")).findings[0].id
        == "cpu-only-build"
    )
    assert rocmdoctor.inspect(REPO / "LICENSE") == []


@pytest.mark.parametrize(
    ("gpus", "session"), re.findall(r"<!-- lab: (.*?) -->\n```console\n(.*?)```", README, re.S)
)
def test_the_readme_shows_real_output(lab, gpus, session):
    line, _, shown = session.removeprefix("$ rocmdoctor ").partition("\n")
    result = lab.doctor(gpus, *shlex.split(line), env={"COLUMNS": 80})

    def timeless(
        text,
    ):  # The lab's packages move on, and their versions and target lists with them.
        return re.sub(r"(?s)     \|.*?(?=  fix)|ROCm +[\d.]+|\.so\.\d+", "", text)

    assert timeless(result.stdout + result.stderr) == timeless(shown)


def test_the_docs_use_only_options_and_pages_that_exist():
    helps = {name: doctor(name, "--help").stdout for name in COMMANDS}
    for page in PAGES:
        text = page.read_text()
        for name, rest in re.findall(rf"rocmdoctor ({'|'.join(COMMANDS)})\b([^\n`|)#'\"]*)", text):
            own = f"{rest} ".partition(" -- ")[0]
            assert [o for o in re.findall(r" (--[a-z-]+)", own) if o not in helps[name]] == [], page
        for target in re.findall(r"\]\((?!http)([^)#]+)", text):
            assert (page.parent / target).exists(), (page, target)
