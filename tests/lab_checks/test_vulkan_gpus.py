"""With LAB_BACKENDS, llama.cpp sees the lab's GPUs through Vulkan, and they compute."""

import re

import pytest

from tests.support import LAB_SCRIPT

RX_7900 = "AMD Radeon RX 7900 XTX"
RX_7900_VULKAN = f"{RX_7900} (RADV GFX1100)"


def listed_devices(lab, gpus, **options):
    result = lab.run(gpus, "llama-completion", "--list-devices", **options)
    assert result.returncode == 0, result.stderr
    return dict(re.findall(r"^ +(\w+): (.+) \(\d+ MiB,", result.stdout, re.MULTILINE))


def test_llama_cpp_has_no_vulkan_plugin_by_default(current_lab):
    result = current_lab.run("gfx1100", "find", "/usr/lib", "-name", "libggml-*.so")
    assert "libggml-hip.so" in result.stdout
    assert "vulkan" not in result.stdout
    assert listed_devices(current_lab, "gfx1100") == {"ROCm0": RX_7900}


@pytest.mark.parametrize(
    ("backends", "devices"),
    [
        ("vulkan", {"Vulkan0": RX_7900_VULKAN}),
        ("hip vulkan", {"ROCm0": RX_7900, "Vulkan0": RX_7900_VULKAN}),
    ],
)
def test_the_setting_chooses_the_plugins(current_lab, monkeypatch, backends, devices):
    monkeypatch.setenv("LAB_BACKENDS", backends)
    assert listed_devices(current_lab, "gfx1100") == devices


def test_a_misspelled_backend_is_refused(current_lab, monkeypatch):
    monkeypatch.setenv("LAB_BACKENDS", "vulcan")
    result = current_lab.run("gfx1100", "true")
    assert (result.returncode, "LAB_BACKENDS must be" in result.stderr) == (2, True)


def test_a_gpu_without_a_render_node_is_not_listed(current_lab, monkeypatch):
    monkeypatch.setenv("LAB_BACKENDS", "vulkan")
    assert listed_devices(current_lab, "gfx1031:norender gfx1100") == {"Vulkan0": RX_7900_VULKAN}


def test_a_driver_made_by_vksim_driver_replaces_the_labs_gpus(current_lab, monkeypatch, tmp_path):
    script = LAB_SCRIPT.with_name("vksim-driver")
    made = current_lab.run("", script, tmp_path, "intel", "name=Arc;vendor=0x8086;driver=intel")
    assert made.returncode == 0, made.stderr
    monkeypatch.setenv("LAB_BACKENDS", "vulkan")
    env = {"VK_DRIVER_FILES": made.stdout.strip()}
    assert listed_devices(current_lab, "gfx1100", env=env) == {"Vulkan0": "Arc"}


def test_two_gpus_at_their_pci_addresses_compute_the_right_text(current_lab, model, monkeypatch):
    monkeypatch.setenv("LAB_BACKENDS", "vulkan")
    gpus = "gfx1036 gfx1201"
    command = ["llama-completion", "-m", model, "-p", "The capital of France is", "-n", 1]
    command += ["--temp", 0, "-c", 256, "-no-cnv", "--no-warmup"]
    command += ["-dev", "Vulkan0,Vulkan1", "-lv", 4]
    result = current_lab.run(gpus, *command, env={"VKSIM_TRACE": 1})
    assert result.stdout.strip() == "The capital of France is Paris", result.stderr

    nodes = ("/sys/class/drm/renderD128/device", "/sys/class/drm/renderD129/device")
    paths = current_lab.run(gpus, "realpath", *nodes).stdout.split()
    integrated_address, discrete_address = (path.rpartition("/")[2] for path in paths)
    integrated = "AMD Radeon Graphics (RADV GFX1036)"
    discrete = "AMD Radeon RX 9070 XT (RADV GFX1201)"
    # Vulkan's loader puts discrete GPUs first, so its order differs from that of HIP.
    assert f"using device Vulkan0 ({discrete}) ({discrete_address})" in result.stderr
    assert f"using device Vulkan1 ({integrated}) ({integrated_address})" in result.stderr
    assert set(re.findall(r"submissions to (.+)", result.stderr)) == {integrated, discrete}
