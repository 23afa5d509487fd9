"""The manual says what the product does."""

import re
import shlex
import sys

import pytest

from rocmdoctor.cli.help import COMMANDS
from tests.support import REPO, doctor, execute

README = (REPO / "README.md").read_text()
PAGES = [REPO / "README.md", REPO / "CHANGELOG.md", *sorted((REPO / "docs").glob("*.md"))]
LAB_EXAMPLES = re.findall(r"<!-- lab: (.*?) -->\n```console\n(.*?)```", README, re.S)
ERROR_SECTIONS = re.findall(
    r"(?ms)^## `([^\n]+)`$(.*?)(?=^## |\Z)", (REPO / "docs/troubleshooting.md").read_text()
)


def test_the_examples_that_these_tests_check_are_found():
    assert len(LAB_EXAMPLES) == README.count("```console") > 0
    assert len(ERROR_SECTIONS) > 10


def test_generated_files_are_up_to_date():
    result = execute([sys.executable, "scripts/generate.py", "--check"])
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize(("error_text", "section"), ERROR_SECTIONS, ids=dict(ERROR_SECTIONS))
def test_a_troubleshooting_section_names_the_finding_that_explain_gives(error_text, section):
    first = doctor("explain", "--json", input=error_text).ids[0]
    assert first != "log-not-recognised"
    assert re.search(rf"(?<![\w-]){first}(?![\w-])", section)


@pytest.mark.parametrize(("gpus", "session"), LAB_EXAMPLES)
def test_the_readme_shows_real_output(lab, gpus, session):
    line, _, shown = session.removeprefix("$ rocmdoctor ").partition("\n")
    result = lab.doctor(gpus, *shlex.split(line), env={"COLUMNS": 80})

    def timeless(
        text,
    ):  # The lab's packages move on, and their versions and target lists with them.
        return re.sub(r"(?s)     \|.*?(?=  fix)|ROCm +[\d.]+|\.so\.\d+", "", text)

    assert timeless(result.stdout + result.stderr) == timeless(shown)


def test_the_page_about_logs_shows_real_output():
    page = (REPO / "docs/logs.md").read_text()
    (shown,) = re.findall(r"(?s)\$ rocmdoctor explain crash.log\n(.*?)```", page)
    quoted = re.findall(r"(?m)^     \| (.*)", re.sub(r"\n {7}(?=32)", " ", shown))
    assert doctor("explain", input="\n".join(quoted), env={"COLUMNS": 80}).stdout == shown


def options_in(text):
    return set(re.findall(r"(?<![\w-])--[a-z][a-z-]*", text))


def test_the_docs_use_only_options_that_exist():
    known = {
        name: options_in(doctor(name, "--help").stdout.partition("Examples:")[0])
        for name in COMMANDS
    }
    for page in PAGES:
        lines = re.findall(rf"rocmdoctor ({'|'.join(COMMANDS)})\b([^\n`|)#'\"]*)", page.read_text())
        for name, rest in lines:
            assert options_in(f"{rest} ".partition(" -- ")[0]) <= known[name], (page, name, rest)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings_that_exist(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_every_variable_that_the_source_reads_is_described():
    described = set(re.findall(r"`([\w<>]+)`", (REPO / "docs/variables.md").read_text()))
    source = "\n".join(path.read_text() for path in (REPO / "rocmdoctor").rglob("*.py"))
    reading = r'(?:env|environ)(?:\.get\(|\[)"(\w+)"(?!\] =)|"(\w+)" (?:not )?in [\w.]*env\b'
    read = {name for pair in re.findall(reading, source) for name in pair if name}
    assert len(read) > 20
    assert {re.sub(r"^LLAMA_ARG_.*", "LLAMA_ARG_<NAME>", name) for name in read} <= described
