"""Tests of `run` and `env` with a real llama.cpp."""

import re
import shlex
import shutil
import signal
from dataclasses import replace

import pytest
import yaml

from rocmdoctor.facts.outcomes import Plan, Prediction
from rocmdoctor.fixes.env_formats import FORMATS
from tests.machines import machine
from tests.support import doctor, execute

TRACE = {"KFDSIM_TRACE": "1"}


@pytest.fixture
def prompt(model):
    return [
        "-m",
        model,
        "-p",
        "Hello",
        "-n",
        "1",
        "-ngl",
        "99",
        "-no-cnv",
        "-c",
        "256",
        "-fit",
        "off",
    ]


def gpus_with_kernels(result):
    assert result.returncode == 0, result.stderr[-2000:]
    return set(re.findall(r"gpu (\d+): kernel dispatch", result.stderr))


@pytest.mark.parametrize("gpu", ["gfx1031", "gfx1032", "gfx1035"])
def test_a_program_that_aborts_on_its_own_works_with_run(lab, prompt, gpu):
    assert "invalid device function" in lab.run(gpu, "llama-completion", *prompt).stderr
    result = lab.doctor(gpu, "run", "--", "main", *prompt, env=TRACE)
    assert gpus_with_kernels(result)
    assert "/usr/bin/llama-completion: sets HSA_OVERRIDE_GFX_VERSION=10.3.0" in result.stderr


def test_nothing_is_set_if_nothing_is_needed(lab, prompt):
    result = lab.doctor("gfx1100", "run", "--dry-run", "--", "main", *prompt)
    assert result.stderr.splitlines()[0].endswith("changes nothing")


def test_run_refuses_a_failing_program_unless_it_is_forced_or_uses_the_cpu(lab, prompt):
    declined = lab.doctor("gfx1201", "run", "--", "main", *prompt)
    assert (declined.returncode, declined.stdout) == (125, "")
    assert "binary-missing-arch" in declined.stderr
    forced = lab.doctor("gfx1201", "run", "--force", "--", "main", *prompt)
    assert forced.returncode == -signal.SIGABRT
    _, status_line, diagnosis = forced.stderr.rpartition("status 134")
    assert status_line and "binary-missing-arch" in diagnosis
    long_on_cpu = [*prompt, "-ngl", "0", "-p", "word " * 99 + "."]
    assert not gpus_with_kernels(
        lab.doctor("gfx1201", "run", "--", "main", *long_on_cpu, env=TRACE)
    )


def test_the_plan_for_a_shell_is_a_guess_unless_for_names_the_program(lab):
    show = ["--", "sh", "-c", "echo $HSA_OVERRIDE_GFX_VERSION"]
    guessed = lab.doctor("gfx1031", "run", *show)
    assert guessed.stdout == "\n"
    assert lab.doctor("gfx1031", "run", "--for", "llama-server", *show).stdout == "10.3.0\n"
    assert re.search(r"info not-checked: .*--for", guessed.text)
    assert lab.doctor("gfx1201", "run", *show).returncode == 0
    assert lab.doctor("gfx1201", "run", "--for", "llama-server", *show).returncode == 125


@pytest.mark.parametrize("wrapper", ["choom -n 100 --", "/lib64/ld-linux-x86-64.so.2"])
def test_any_program_that_starts_llama_cpp_is_a_wrapper(lab, wrapper):
    words = [*wrapper.split(), "/usr/bin/llama-completion"]
    assert "=10.3.0" in lab.doctor("gfx1031", "run", "--dry-run", "--", *words).text
    assert "=10.3.0" not in lab.doctor("gfx1031", "run", "--dry-run", "--", "wc", words[-1]).text


@pytest.mark.parametrize("name", ["llama-completion", ""])
def test_the_fix_that_check_prints_works_when_pasted(lab, name):
    stale = {"HSA_OVERRIDE_GFX_VERSION": "11.0.0"}
    report = lab.doctor("gfx1036 gfx1031", "check", *name.split(), "--json", env=stale).json
    pasted = report["findings"][0]["fix"].rpartition("$ ")[2]
    suffix = " --list-devices" if name else "; llama-bench --list-devices"
    script = f'rocmdoctor() {{ {lab.python} -m rocmdoctor "$@"; }}; {pasted}{suffix}'
    assert "RX 6700 XT" in lab.run("gfx1036 gfx1031", "sh", "-c", script, env=stale).stdout


def test_docker_flags_work_in_a_container_that_has_only_the_listed_devices(lab, prompt):
    gpus = "gfx1036 gfx1201 gfx1100 gfx1031"
    group = "chgrp 992 /dev/kfd /dev/dri/*"
    words = shlex.split(
        lab.doctor(gpus, "env", "llama-server", "--format", "docker", before=group).stdout
    )
    flags = list(zip(words[::2], words[1::2], strict=True))
    assert ("--group-add", "992") in flags
    container_gpus = (
        gpu if ("--device", f"/dev/dri/renderD{128 + index}") in flags else f"{gpu}:norender"
        for index, gpu in enumerate(gpus.split())
    )
    env = dict(value.split("=") for flag, value in flags if flag == "-e")
    in_container = lab.run(" ".join(container_gpus), "llama-completion", *prompt, env=env | TRACE)
    assert len(gpus_with_kernels(in_container)) == 2
    compose = yaml.safe_load(lab.doctor(gpus, "env", "--format", "compose", before=group).stdout)
    devices = [value for flag, value in flags if flag == "--device"]
    assert compose["services"]["app"] == {
        "devices": devices,
        "group_add": ["992"],
        "environment": env,
    }


def test_env_prints_nothing_to_evaluate_if_no_plan_helps(lab):
    result = lab.doctor("gfx1201", "env", "llama-server")
    assert (result.returncode, result.stdout) == (1, "")


HARD_TO_QUOTE = "a b'\"$HOME`id`\\%h"


@pytest.mark.parametrize("shell", ["sh", "fish"])
def test_shell_quoting(require, shell):
    require(shutil.which(shell), f"no {shell} on PATH")
    lines = FORMATS[shell](
        machine(""), Plan.between({"B": "1"}, {"A": HARD_TO_QUOTE}, Prediction("gpu"))
    )
    assert (
        execute([shell, "-c", "\n".join([*lines, "printenv A B"])], env={"B": "1"}).stdout
        == f"{HARD_TO_QUOTE}\n"
    )


def test_a_value_cannot_add_a_line_to_a_systemd_unit():
    gpu_machine = replace(machine(""), env={"A": '%h"\nExecStart=x', "B": ""})
    assert FORMATS["systemd"](gpu_machine, Plan.between({"B": "1"}, {}, Prediction("gpu"))) == [
        "[Service]",
        r'Environment="A=%%h\x22\x0aExecStart=x"',
        "UnsetEnvironment=B",
    ]


def test_a_model_too_large_for_a_small_integrated_gpu_gives_one_finding(lab, model):
    result = lab.doctor("gfx1035:vram=256", "check", "main", "--model", model, "--json")
    assert result.ids.count("out-of-memory") == 1


def test_the_fix_uses_fish_syntax_for_a_fish_user(lab):
    env = {"SHELL": "/usr/bin/fish", "HSA_OVERRIDE_GFX_VERSION": "10.3.0"}
    assert "rocmdoctor env --format fish | source" in lab.doctor("gfx1100", "check", env=env).text


def test_many_targets_still_fit_80_columns(lab):
    gpus = "gfx1036 gfx1100 gfx1031 gfx906 gfx1201 gfx90a gfx1102 gfx803"
    shown = lab.doctor(gpus, "check", "llama-completion", env={"COLUMNS": 80}).stdout
    assert max(map(len, shown.splitlines())) <= 80


@pytest.mark.parametrize(
    ("gpus", "switches", "status"),
    [
        ("gfx1031", ["--dry-run"], 0),
        ("gfx1151", ["--dry-run"], 125),
        ("gfx1151", ["--force", "--dry-run"], 0),
        ("gfx1151", ["--dry-run", "--allow-risky"], 0),
    ],
)
def test_run_reads_its_switches_in_the_same_way_with_and_without_two_dashes(
    lab, gpus, switches, status
):
    words = ["llama-completion", "--force", "--", "x"]
    with_dashes = lab.doctor(gpus, "run", *switches, "--", *words)
    without = lab.doctor(gpus, "run", *switches, *words)
    assert (with_dashes.returncode, with_dashes.stderr) == (status, without.stderr)
    assert without.returncode == status


def test_a_plain_run_does_not_load_the_command_line_library():
    result = doctor("run", "--dry-run", "--", "true", env={"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "rocmdoctor.launch.gather" in imported
    assert not imported & {"typer", "pydantic"}
