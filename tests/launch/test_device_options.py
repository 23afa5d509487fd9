"""Under `run`, the real llama.cpp computes on the card that its options meant."""

import re
import shlex

import pytest

from tests.machines import write_files

CONFIG = "llama.cpp/config.ini"
# The build has no code for the first card, so the plan hides it and the others are renumbered.
GPUS = "gfx1201 gfx1100 gfx1030"


@pytest.fixture
def command(model):
    options = "-p Hi -n 1 -t 1 -c 64 -no-cnv --no-warmup -fit off -lv 4"
    return ["llama-completion", "-m", str(model), *options.split()]


def cards_in(log):
    return set(re.findall(r"using device \w+ \(AMD Radeon (RX \d+)", log))


@pytest.mark.parametrize(
    ("config", "env", "card"),
    [
        ("device = ROCm1", {}, "RX 7900"),
        ("device = ROCm2", {}, "RX 6800"),
        ("split-mode = none\nmain-gpu = 1", {}, "RX 7900"),
        ("", {"LLAMA_ARG_DEVICE": "ROCm2"}, "RX 6800"),
    ],
)
def test_the_command_or_its_correction_uses_the_same_card(
    lab, command, tmp_path, config, env, card
):
    env = {"XDG_CONFIG_HOME": write_files(tmp_path, {CONFIG: config}), **env}
    done = lab.doctor(GPUS, "run", "--", *command, env=env)
    if done.returncode == 125:
        if edit := re.search(r"key '(\S+)' in \S+ to: (\S+)", done.text):
            write_files(tmp_path, {CONFIG: f"{edit[1]} = {edit[2]}"})
        line = next(line for line in done.stderr.splitlines() if "rocmdoctor run --" in line)
        variables, _, rest = line.partition(" rocmdoctor ")
        env |= dict(word.split("=", 1) for word in variables.split())
        done = lab.doctor(GPUS, *shlex.split(rest), env=env)
    assert (done.returncode, cards_in(done.stderr)) == (0, {card})


def test_split_mode_tensor_needs_the_integrated_gpu_hidden(lab, command):
    gpus, command = "gfx1100 gfx1036", [*command, "-sm", "tensor"]
    assert lab.run(gpus, *command).returncode != 0
    assert (
        lab.doctor(gpus, "check", "--json", "--", *command).json["prediction"]["outcome"] == "fails"
    )
    assert lab.doctor(gpus, "run", "--", *command).returncode == 0


def test_a_check_without_a_command_line_reads_the_variables(lab, model):
    env = {"LLAMA_ARG_MODEL": model, "LLAMA_ARG_CTX_SIZE": 512}
    result = lab.doctor("gfx1030", "check", "llama-server", "--json", env=env)
    assert result.json["model"]["fit"]["context"] == 512


@pytest.mark.parametrize(
    ("options", "env", "error"),
    [
        ("-dev ROCm0,none", {}, "invalid device: none"),
        ("-dev auto", {}, "invalid device: auto"),
        ("-dev Vulkan0", {}, "invalid device: Vulkan0"),
        ("-dev ROCm0", {"LLAMA_ARG_DEVICE": ""}, "invalid device: "),
        ("-ot ffn=rocm0", {}, "unknown buffer type"),
        ("-sm none -mg 1", {}, "invalid value for main_gpu: 1"),
        ("--ctx-size=64", {}, "invalid argument: --ctx-size=64"),
    ],
)
def test_an_option_that_the_real_program_refuses_is_predicted(lab, command, options, env, error):
    words = ("--", *command, *options.split())
    real = lab.doctor("gfx1100", "run", *words, env=env)
    assert (real.returncode, error in real.stderr) == (1, True)
    assert "llama.cpp will stop" in real.text
    prediction = lab.doctor("gfx1100", "check", "--json", *words, env=env).json["prediction"]
    assert (prediction["outcome"], prediction["error"]) == ("fails", error)


def test_the_model_must_fit_on_the_main_gpu(lab, command):
    words = ("check", "--json", "--", *command, "-ngl", "99", "-sm", "none", "-mg")
    statuses = [lab.doctor("gfx1100 gfx1030:vram=100", *words, main).returncode for main in "01"]
    assert statuses == [0, 1]


def test_a_launch_without_layers_keeps_the_gpu_that_it_names(lab, command):
    done = lab.doctor("gfx1201", "run", "--", *command, "-ngl", "0", "-dev", "ROCm0")
    assert done.returncode == 0, done.stderr
