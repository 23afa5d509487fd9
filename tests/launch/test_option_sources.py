"""rocmdoctor finds an option wherever llama.cpp does."""

import shlex
from dataclasses import replace

import pytest

from rocmdoctor.apps.llama_cpp import options
from rocmdoctor.apps.llama_cpp.arguments import LlamaArgs
from rocmdoctor.apps.llama_cpp.ini import parse_ini
from rocmdoctor.checks.assess import assess
from rocmdoctor.checks.renumbering import correction
from rocmdoctor.checks.table import Examination
from rocmdoctor.facts.launch import IniFile
from rocmdoctor.launch.option_files import with_option_defaults
from tests.machines import about_to_run, llama, machine, write_files

CONFIG = "llama.cpp/config.ini"


def args_of(line, config="", preset=None, **env):
    args = LlamaArgs.of(shlex.split(line), env, is_wrapped=False)
    return args._replace(
        config_files=(IniFile("config.ini", parse_ini(config)),),
        preset_file=preset and IniFile("preset.ini", parse_ini(preset)),
    )


@pytest.mark.parametrize(
    ("line", "config", "env", "context"),
    [
        ("llama-cli", "c = 1", {}, "1"),
        ("llama-cli", "ctx-size = 1\n[*]\nc = 2\n[model]\nc = 3", {}, "1"),
        ("llama-cli", "LLAMA_ARG_CTX_SIZE=1 # small\r\n", {}, "1"),
        ("llama-cli", "c = 1", {"LLAMA_ARG_CTX_SIZE": "2"}, "2"),
        ("llama serve --ctx_size 3", "c = 1", {"LLAMA_ARG_CTX_SIZE": "2"}, "3"),
        ("llama bench", "c = 1", {"LLAMA_ARG_CTX_SIZE": "2"}, None),
        ("llama-bench-rocm", "c = 1", {}, None),
    ],
)
def test_the_command_line_beats_variables_and_they_beat_the_config(line, config, env, context):
    assert args_of(line, config, **env).value("-c") == context


@pytest.mark.parametrize(
    ("line", "config", "env", "flag", "is_set"),
    [
        ("llama-cli", "no-kv-offload = true", {}, "-nkvo", True),
        ("llama-cli", "kv-offload = off", {}, "-nkvo", True),
        ("llama-cli -kvo", "nkvo = 1", {}, "-nkvo", False),
        ("llama-cli", "", {"LLAMA_ARG_NO_KV_OFFLOAD": "0"}, "-nkvo", True),
        ("llama-bench -nkvo 0", "", {}, "-nkvo", False),
        ("llama-cli", "cpu-moe = false", {}, "-cmoe", True),
        ("llama-cli", "", {"LLAMA_ARG_CPU_MOE": "false"}, "-cmoe", False),
        ("llama-completion", "mmproj = a", {}, "-mm", False),
        ("llama serve", "mmproj = a", {}, "-mm", True),
    ],
)
def test_flags_and_their_negations(line, config, env, flag, is_set):
    assert args_of(line, config, **env).has(flag) == is_set


def test_the_values_of_a_repeatable_option_add_up():
    args = args_of("llama-cli -ot c=CPU", "ot = a=CPU", LLAMA_ARG_OVERRIDE_TENSOR="b=CPU")
    assert args.values("-ot") == ["a=CPU", "b=CPU", "c=CPU"]


def test_the_options_are_spelt_as_the_real_server_spells_them(lab):
    usage = lab.run("", "llama-server", "--help").stdout
    for option in (options.DEVICE, options.FIT_TARGET, options.HF_REPO, *options.NAMING_DEVICES):
        entry = next(part for part in usage.split("\n-") if set(option.names) <= words_of(part))
        assert (f"(env: {option.variable})" in entry) if option.variable else "(env:" not in entry


def words_of(entry):
    return set(f"-{entry}".splitlines()[0].replace(",", " ").split())


@pytest.mark.parametrize(
    "content",
    [
        b"device = none\r\n",
        b"[ *] ; all\ndev=none#CPU",
        b"[other]\ndevice = none\n",
        b"device = none\n[default]\n",
        b"\xef\xbb\xbfdevice = none\n",
        "device = none\n".encode("utf-16"),
        b"  device = none\n",
        b"--device none\n",
    ],
)
def test_check_agrees_with_the_real_program_about_a_config_file(lab, model, tmp_path, content):
    write_files(tmp_path, {CONFIG: ""})
    (tmp_path / CONFIG).write_bytes(content)
    command = ("llama-completion", "-m", model, "-p", "Hi", "-n", "1", "-no-cnv", "-c", "64")
    env = {"XDG_CONFIG_HOME": tmp_path}
    works = lab.run("gfx1201", *command, "-t", "1", env=env).returncode == 0
    checked = lab.doctor("gfx1201", "check", "--json", "--", *command, env=env)
    assert checked.returncode == (0 if works else 1)


def test_a_build_that_ignores_config_files_is_judged_without_them(tmp_path):
    env = {"XDG_CONFIG_HOME": str(write_files(tmp_path, {CONFIG: "device = none"}))}
    program = replace(llama(), path=str(tmp_path / "llama-cli"))
    for content, declines in ((b"old", True), (b"/etc/llama.cpp/config.ini", False)):
        (tmp_path / "llama-cli").write_bytes(content)
        facts = with_option_defaults(about_to_run(machine("gfx1201"), program), env)
        assert assess(facts).decision.declines == declines


def test_the_users_config_beats_the_systems(lab, tmp_path):
    write_files(tmp_path, {f"system/{CONFIG}": "device = none", f"user/{CONFIG}": "dev = ROCm0"})
    overlay = f"mount -t overlay overlay -o lowerdir={tmp_path}/system:/etc /etc"
    for user, status in (("nobody", 0), ("user", 125)):
        done = lab.doctor(
            *("gfx1201", "run", "--dry-run", "--", "llama-server"),
            env={"XDG_CONFIG_HOME": tmp_path / user},
            before=overlay,
        )
        assert done.returncode == status


def corrected(args, gpus="gfx1201 gfx1100 gfx1030"):
    case = Examination.of(machine(gpus), llama(), False)
    found = correction(case, case.plan, args)
    return found and (" ".join(found.arguments), found.variables, len(found.edits))


@pytest.mark.parametrize(
    ("args", "expected"),
    [
        (args_of("llama-server -mmdev ROCm2"), ("-mmdev ROCm1", {}, 0)),
        (args_of("llama-server -devd ROCm0"), ("-devd none", {}, 0)),
        (args_of("llama-server -fitt 1,2,3"), ("-fitt 2,3", {}, 0)),
        (args_of("llama-server -fitt 512"), None),
        (args_of("llama-bench -fitt 1,2,3"), None),
        (args_of("llama-cli --rpc a:1 -ts 4,0,2,3"), ("--rpc a:1 -ts 4,2,3", {}, 0)),
        (args_of("llama-cli", "device = ROCm1"), ("--device ROCm0", {}, 0)),
        (args_of("llama-cli", "main-gpu = 2"), ("--main-gpu 1", {}, 0)),
        # ROCm2 will not exist, and llama.cpp refuses it even if an argument replaces it.
        (args_of("llama-cli", "device = ROCm2"), ("", {}, 1)),
        (args_of("llama-cli -dev ROCm1", "device = ROCm2"), ("-dev ROCm0", {}, 1)),
        (args_of("llama-cli", "ot = ffn=ROCm1"), ("", {}, 1)),
        (args_of("llama-cli", LLAMA_ARG_DEVICE="ROCm2"), ("", {"LLAMA_ARG_DEVICE": "ROCm1"}, 0)),
        (
            args_of("llama-cli", LLAMA_ARG_OVERRIDE_TENSOR="a=ROCm1"),
            ("", {"LLAMA_ARG_OVERRIDE_TENSOR": "a=ROCm0"}, 0),
        ),
        (args_of("llama-completion", MTMD_BACKEND_DEVICE="ROCm1"), None),
        (args_of("llama-server", preset="[a]\ndev = ROCm1\n[b]\nts = 0,1,2"), ("", {}, 2)),
        (args_of("llama-server", preset="[*]\ndev = ROCm1\n[a]\nc = 1\n[b]\nc = 2"), ("", {}, 1)),
        (args_of("llama-server -dev ROCm1", preset="[a]\ndev = ROCm2"), ("-dev ROCm0", {}, 0)),
    ],
)
def test_each_setting_is_corrected_in_its_own_place(args, expected):
    assert corrected(args) == expected


@pytest.mark.parametrize(
    ("arguments", "declines"),
    [
        ("", False),
        ("version", False),
        ("get -hf a/b", False),
        ("quantize a b", False),
        ("serve", True),
        ("bench", True),
    ],
)
def test_only_the_commands_of_llama_that_compute_are_declined(arguments, declines):
    program = replace(llama(), path="/bin/llama")
    facts = about_to_run(machine("gfx1201"), program, *arguments.split())
    assert assess(facts).decision.declines == declines
