"""Values of the memory options that llama.cpp refuses, whatever the model is."""

import pytest

from tests.checks.test_model import WITH_FIT, WITHOUT_FIT, ids_and_severities, review
from tests.gguf.shapes import write_model

REFUSED = [
    *("-fa", "-fa --swa-full", "-fa ON", "--fit no", "-ctk Q8_0", "-ngl lots", "-c big"),
    *("-ncmoe -1", "-ot exps", "-ot exps=CPU,"),
    *("-ot *exps=CPU", "-ot (exps=CPU", "-ot blk.[0-3=CPU"),
]
ACCEPTED = [
    "-fa -1 --fit 1 -ngl all -c 8k -ncmoe 0",
    r"-fa true -ot blk\.([0-2]|3)\.ffn=CPU,\(|[)(]=ROCm0 -sm none -mg 0",
]


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("options") / "tiny.gguf")


def typed(path, line, program=WITH_FIT):
    return review(None, "-m", path, *line.split(), program=program)


@pytest.mark.parametrize("line", [*REFUSED, *ACCEPTED])
def test_a_value_is_an_error_if_llama_cpp_refuses_it(lab, tiny, line):
    real = lab.run("gfx1030", "llama-fit-params", "-m", tiny, "-fitp", "on", *line.split())
    assert (real.returncode != 0) == (line in REFUSED)
    result = typed(tiny, line)
    problems = [each for each in ids_and_severities(result) if each[1] != "info"]
    assert problems == ([("bad-input", "error")] if line in REFUSED else [])
    assert not result.declines
    assert line in ACCEPTED or not (result.fit and result.fit.fits)


@pytest.mark.parametrize("line", ["-ctk turbo3", "-sm graph"])
def test_a_value_that_a_fork_may_have_is_a_warning(tiny, line):
    assert ids_and_severities(typed(tiny, line))[0] == ("bad-input", "warning")


def test_flash_attention_is_a_switch_for_old_builds_and_for_check_itself(tiny):
    assert typed(tiny, "-fa -ngl 99", WITHOUT_FIT).findings == []
    assert review(tiny, "-fa", "-ngl", "99", program=WITH_FIT).findings == []


@pytest.mark.parametrize("device", ["cpu", "GPU", "CUDA0", "ROCm1", "rocm0", "Vulkan0", "ROCm0"])
def test_a_wrong_device_in_a_tensor_rule_is_reported_once(lab, tiny, device):
    words = ["-m", tiny, "-ot", f"ffn={device}"]
    is_refused = "unknown buffer type" in lab.run("gfx1030", "llama-fit-params", *words).stderr
    assert is_refused == (device != "ROCm0")
    report = lab.doctor("gfx1030", "check", "--json", "--", "llama-server", *words).json
    errors = [each["fix"] for each in report["findings"] if each["severity"] == "error"]
    assert ["CPU or ROCm0" in fix for fix in errors] == [True] * is_refused
    assert report["prediction"]["outcome"] == ("fails" if is_refused else "gpu")


def test_a_device_of_an_unchecked_backend_is_not_refused(lab, monkeypatch):
    monkeypatch.setenv("LAB_BACKENDS", "hip vulkan")
    assert (
        lab.doctor("gfx1030", "check", "--", "llama-server", "-ot", "ffn=Vulkan0").returncode == 0
    )


def test_main_gpu_does_not_count_an_integrated_gpu_beside_a_card(lab, tiny):
    gpus, words = "gfx1030 gfx1036", ["llama-fit-params", "-m", tiny, "-sm", "none", "-mg", "1"]
    assert "invalid value for main_gpu" in lab.run(gpus, *words).stderr
    checked = lab.doctor(gpus, "check", "--json", "--", "llama-server", *words[1:])
    assert checked.json["prediction"]["error"] == "invalid value for main_gpu: 1"
    assert [each["severity"] for each in checked.json["findings"]].count("error") == 1
