"""The launcher sees llama.cpp's options wherever the program does."""

from dataclasses import replace

import pytest

from tests.builders.package.test_launcher import install, start
from tests.machines import llama, write_files

CONFIG = "llama.cpp/config.ini"


@pytest.fixture
def launcher_of(tmp_path):
    def make(name, parser=b"/etc/llama.cpp/config.ini"):
        library = tmp_path / "libllama-common.so.0"
        library.write_bytes(parser)
        program = replace(llama(libraries=(str(library),)), path=f"/bin/{name}")
        return install(tmp_path, program, "gfx1030 gfx1100")

    return make


@pytest.mark.parametrize(
    ("arguments", "env", "config", "is_declined"),
    [
        ("-mmdev ROCm1", {}, "", True),
        ("-fitt 100,2000", {}, "", True),
        ("-fitt 2000", {}, "", False),
        ("", {"LLAMA_ARG_OVERRIDE_TENSOR": "ffn=ROCm1"}, "", True),
        ("", {"MTMD_BACKEND_DEVICE": "ROCm1"}, "", True),
        ("", {}, "device = ROCm1 ; the card\r\n", True),
        ("", {}, "[*]\nLLAMA_ARG_MAIN_GPU=1", True),
        ("", {}, "# device = ROCm1\n[other]\ndevice = ROCm1\n", False),
        ("", {}, "alias = $(exit 3) ROCm1\n", False),
        ("--models-preset {preset}", {}, "", True),
    ],
)
def test_the_launcher_never_renumbers_silently(
    lab, launcher_of, tmp_path, arguments, env, config, is_declined
):
    write_files(tmp_path, {CONFIG: config, "preset.ini": "[a]\nc = 8\n[b]\nts = 0,1\n"})
    words = arguments.format(preset=tmp_path / "preset.ini").split()
    env = {"XDG_CONFIG_HOME": tmp_path, **env}
    done = start(lab, "gfx1036 gfx1100", launcher_of("llama-server"), *words, env=env)
    assert done.returncode == (125 if is_declined else 0)
    assert ("devices-renumbered" in done.stderr) == is_declined


@pytest.mark.parametrize(
    ("arguments", "config", "status"),
    [
        ("", "", 0),
        ("version", "", 0),
        ("quantize a b", "", 0),
        ("serve", "", 125),
        ("serve", "device = none\r\n", 0),
        ("serve -dev ROCm0", "device = none\n", 125),
        ("bench", "device = none\n", 125),
        ("bench -ngl 99 -ngl 0", "", 125),
    ],
)
def test_the_llama_program_on_an_unsupported_gpu(
    lab, launcher_of, tmp_path, arguments, config, status
):
    env = {"XDG_CONFIG_HOME": write_files(tmp_path, {CONFIG: config})}
    done = start(lab, "gfx1201", launcher_of("llama"), *arguments.split(), env=env)
    assert done.returncode == status
