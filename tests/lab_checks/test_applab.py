"""Real Ollama and a real systemd run on the lab's GPUs.

applab installs packages that other tests must not see, so these tests make a second tree. Its path
is that of the lab with "-apps" at the end.
"""

import shutil

import pytest

from tests.support import LAB_SCRIPT, LAB_TREE, execute

pytestmark = pytest.mark.slow

APPLAB_SCRIPT = LAB_SCRIPT.with_name("applab")
IN_APPS_TREE = {"ROCM_LAB": f"{LAB_TREE}-apps"}


def install(program):
    for command in ([LAB_SCRIPT, "setup"], [APPLAB_SCRIPT, "setup", program]):
        result = execute(command, env=IN_APPS_TREE, timeout=1800)
        assert result.returncode == 0, result.stderr


def test_ollama_writes_the_right_text_on_a_vulkan_gpu(lab, model, require):
    require(shutil.which("micromamba"), "no micromamba on PATH")
    install("ollama")
    script = f"""set -e
        printf 'FROM {model}\\nPARAMETER temperature 0\\nPARAMETER num_predict 2\\n' >/run/Modelfile
        ollama create smol -f /run/Modelfile
        ollama run smol 'The capital of France is'
        ollama ps
    """
    command = [APPLAB_SCRIPT, "ollama", "gfx1201", "OLLAMA_VULKAN=1", script]
    result = execute(command, env={**IN_APPS_TREE, "LAB_BACKENDS": "vulkan"}, timeout=600)
    assert result.returncode == 0, result.stderr
    assert "Paris" in result.stdout
    assert "100% GPU" in result.stdout


def test_a_systemd_service_sees_the_gpu_only_in_the_video_group(lab):
    install("systemd")
    service = "systemd-run --quiet --pipe --wait --uid=_llama-server"
    script = f"""
        {service} llama-completion --list-devices
        echo in the group
        {service} --property=SupplementaryGroups=video llama-completion --list-devices
    """
    result = execute([APPLAB_SCRIPT, "boot", "gfx1030", script], env=IN_APPS_TREE)
    assert result.returncode == 0, result.text
    without_group, with_group = result.stdout.split("in the group")
    assert "Available devices" in without_group
    assert "ROCm0" not in without_group
    assert "ROCm0: AMD Radeon RX 6800 XT" in with_group
