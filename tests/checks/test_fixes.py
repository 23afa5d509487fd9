"""Runs the commands of fixes in real shells, and checks how a fix is shown."""

import shutil

import pytest

from rocmdoctor.checks.assess import assess
from rocmdoctor.facts.fix import AddFile, Command, Fix, Note, SetEnv
from rocmdoctor.facts.launch import Facts, Launch
from rocmdoctor.text.shells import FISH, SH
from tests.machines import llama, machine, write_files
from tests.support import execute

NEEDS_QUOTING = "a b'c\"$(d)\\e;*"


def script(shell, *steps):
    return "\n".join(line.text for line in Fix.of(*steps).lines(shell))


@pytest.mark.parametrize(("program", "shell"), [("bash", SH), ("fish", FISH)])
@pytest.mark.parametrize(
    ("step", "before", "after"),
    [
        (SetEnv("LD_LIBRARY_PATH", NEEDS_QUOTING), "/old", NEEDS_QUOTING),
        (SetEnv("LD_LIBRARY_PATH", None), "/old", ""),
        (SetEnv("LD_LIBRARY_PATH", "/a b", prepend=True), "/old:/older", "/a b:/old:/older"),
        (SetEnv("LD_LIBRARY_PATH", "/a b", prepend=True), None, "/a b"),
    ],
)
def test_a_variable_is_changed(require, program, shell, step, before, after):
    require(shutil.which(program), f"no {program} on PATH")
    start = ["env", f"LD_LIBRARY_PATH={before}"] if before else ["env", "-u", "LD_LIBRARY_PATH"]
    result = execute([*start, program, "-c", script(shell, step) + "\nprintenv LD_LIBRARY_PATH"])
    assert result.stdout.removesuffix("\n") == after


@pytest.mark.parametrize(("program", "shell"), [("bash", SH), ("fish", FISH)])
def test_a_file_is_added(require, tmp_path, program, shell):
    require(shutil.which(program), f"no {program} on PATH")
    write_files(tmp_path, {"sudo": '#!/bin/sh\nexec "$@"\n'}, mode=0o755)
    step = AddFile(str(tmp_path / "a rule"), ('KERNEL=="renderD*", MODE="0660"', "%s $HOME"))
    execute(
        [shutil.which(program), "-c", script(shell, step)], env={"PATH": f"{tmp_path}:/usr/bin"}
    )
    assert (tmp_path / "a rule").read_text().splitlines() == list(step.lines)


def test_alternatives_are_shown_in_order_and_outside_text_stays_on_its_line():
    first, second = Fix.of("Do this\n$ rm x", Command("a")), Fix.of("Use that:", Command("b"))
    fix = Fix.of(Fix.any_of(first, Fix.of(""), second), Note("Then go on."))
    assert str(fix).splitlines() == [
        "Do this\\n$ rm x",
        "$ a",
        "Or use that:",
        "$ b",
        "Then go on.",
    ]


@pytest.mark.parametrize(
    ("origin", "expected"),
    [("unit", ["Environment=HIP_"]), ("container", ["-e HIP_"]), ("shell", [])],
)
def test_a_fix_says_how_to_set_variables_for_a_service_or_a_container(origin, expected):
    facts = Facts(machine("gfx1201"), llama(other_backends=("vulkan",)), Launch(origin=origin))
    fix = assess(facts).findings[0].fix
    assert [each for each in ("Environment=HIP_", "-e HIP_") if each in fix] == expected
