"""`run` plans for the real program that a wrapper such as env or nice starts."""

import os
import shlex

import pytest

from rocmdoctor.facts.launch import Launch
from rocmdoctor.launch.gather import gather
from tests.builders.package.helpers import compile_c
from tests.builders.toys import write_tool
from tests.support import execute

OVERRIDE = "HSA_OVERRIDE_GFX_VERSION"
WRAPPERS = [
    "nice",
    "nice -n 5 --",
    "nice -5",
    "nice --adj 5",
    "env -u A B=1",
    "timeout -k5 --signal INT 1m",
    "taskset -c 0",
    "taskset 1",
    "stdbuf -oL -e 0",
    "ionice -tc 3",
    "chrt --idle 0",
    "choom -n 100 --",
    "prlimit --nofile=512 -c0",
    "flock -w 5 /tmp",
    f"setarch {os.uname().machine} -R",
    "setsid -w nohup",
    "/usr/bin/env nice timeout 60 stdbuf -o0",
]


def is_planned_from_a_guess(result):
    """The finding for a guess is the only `not-checked` finding that suggests --for."""
    return "not-checked" in result.text and "--for" in result.text.split()


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_the_program_is_the_one_that_the_real_wrapper_starts(tmp_path, wrapper):
    env = {"PATH": write_tool(tmp_path, "program", 'echo "$0" "$@"')}
    words = [*shlex.split(wrapper), "program", "nice", "1"]
    command = gather(Launch(env, tuple(words))).command
    assert execute(words, env=env).stdout.split() == [command.path, *command.arguments]


@pytest.mark.parametrize(
    "wrapper", ["nice", "timeout 60 taskset -c 0", "numactl -N 0 --membind 0", "strace -f -o log"]
)
def test_an_unsafe_override_is_unset_behind_a_wrapper(lab, tmp_path, wrapper):
    # The lab has neither tool. Dummies are enough, because a dry run starts nothing.
    for absent in ("numactl", "strace"):
        write_tool(tmp_path, absent, "exit 1")
    env = {OVERRIDE: "10.3.0", "PATH": f"/usr/bin:{tmp_path}"}
    words = ("run", "--dry-run", "--", *wrapper.split(), "llama-completion")
    result = lab.doctor("gfx1010", *words, env=env)
    *_, summary, command = result.stderr.splitlines()
    assert "/usr/bin/llama-completion" in summary
    assert command.startswith(f"env -u {OVERRIDE} ")
    assert "not-checked" not in result.text
    assert lab.doctor("gfx1201", *words, env=env).returncode == 125


@pytest.mark.parametrize(
    ("gpu", "wrapper", "reported_target"),
    [
        ("gfx1010", f"env {OVERRIDE}=10.3.0", "gfx1010"),
        ("gfx1031", f"env {OVERRIDE}=11.0.0 nice", "gfx1030"),
        ("gfx1031", f"nice env -u {OVERRIDE}", "gfx1030"),
    ],
)
def test_env_cannot_undo_the_plan(lab, hip_probe, gpu, wrapper, reported_target):
    result = lab.doctor(gpu, "run", "--", *wrapper.split(), hip_probe("gfx1010 gfx1030"))
    assert (result.returncode, reported_target in result.stdout) == (0, True), result.text


def test_env_may_clear_the_variables_and_change_the_folder(lab, tmp_path):
    write_tool(tmp_path / "there", "show", "printenv; pwd")
    words = ("env", "-i", "-C", tmp_path / "there", "./show")
    result = lab.doctor("gfx1031", "run", "--for", "/usr/bin/llama-cli", "--", *words)
    assert {f"{OVERRIDE}=10.3.0", str(tmp_path / "there")} <= set(result.stdout.split())


def test_a_suggested_command_works_when_env_sets_a_filter(lab):
    words = ("env", "HIP_VISIBLE_DEVICES=0,1", "llama-cli", "--main-gpu", "1")
    declined = lab.doctor("gfx1201 gfx1100", "run", "--dry-run", "--", *words)
    (pasted,) = (line for line in declined.stderr.splitlines() if "rocmdoctor run" in line)
    script = f'rocmdoctor() {{ shift; {lab.python} -m rocmdoctor run --dry-run "$@"; }}; {pasted}'
    again = lab.run("gfx1201 gfx1100", "bash", "-c", script)
    assert (declined.returncode, again.returncode) == (125, 0)
    assert again.stderr.strip().endswith("HIP_VISIBLE_DEVICES=1 llama-cli --main-gpu 0")


@pytest.mark.parametrize(
    "words", ["nice absent-program", "taskset -p 1", "env -S 'nice true'", "env"]
)
def test_a_wrapper_command_that_cannot_be_parsed_is_run_unchanged(lab, words):
    result = lab.doctor("gfx1201", "run", "--", *shlex.split(words))
    assert result.returncode == lab.run("gfx1201", *shlex.split(words)).returncode


def test_a_compiled_launcher_behind_a_wrapper_is_still_a_guess(lab, cc, tmp_path):
    source = '#include <unistd.h>\nint main(int n, char **v) { return execvp("llama-cli", v); }'
    launcher = compile_c(cc, tmp_path / "launch", source)
    result = lab.doctor("gfx1031", "run", "--dry-run", "--", "nice", launcher)
    assert ("changes nothing" in result.text, is_planned_from_a_guess(result)) == (True, True)


def test_behind_a_tracer_an_argument_is_not_mistaken_for_the_program(lab, tmp_path):
    write_tool(tmp_path, "strace", "exit 1")
    words = (tmp_path / "strace", "sh", "start.sh", "llama-cli")
    assert is_planned_from_a_guess(lab.doctor("gfx1031", "run", "--dry-run", "--", *words))


@pytest.mark.parametrize("wrapper", [(), ("nice",)])
@pytest.mark.parametrize("damage", ["chown 1000 .; chmod 700 .", "rmdir $PWD"])
def test_the_current_folder_may_be_closed_or_deleted(lab, tmp_path, damage, wrapper):
    dropped = "-dac_override,-dac_read_search"
    user = ("setpriv", f"--bounding-set={dropped}", f"--inh-caps={dropped}")
    run = (lab.python, "-P", "-m", "rocmdoctor", "run", "--dry-run", "--", *wrapper)
    before = f"mkdir {tmp_path}/here; cd {tmp_path}/here; {damage}"
    result = lab.run("gfx1031", *user, *run, "llama-completion", before=before)
    assert f"/usr/bin/llama-completion: sets {OVERRIDE}=10.3.0" in result.text
    is_deleted = damage.startswith("rmdir")  # The real HIP can crash in a deleted folder.
    assert result.text.count("not-checked") == result.text.count("has been deleted") == is_deleted
