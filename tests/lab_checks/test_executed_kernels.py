"""With LAB_EXECUTE=1, HIP kernels are executed as the real chip would decode them."""

from pathlib import Path

import pytest

RIGHT_SUM = sum(number**2 for number in range(1, 257))
AS_GFX1030 = {"HSA_OVERRIDE_GFX_VERSION": "10.3.0"}


@pytest.fixture(scope="module")
def program(current_lab, tmp_path_factory):
    path = tmp_path_factory.mktemp("hip") / "sum_of_squares"
    source = Path(__file__).with_name("sum_of_squares.hip")
    targets = ("--offload-arch=gfx906", "--offload-arch=gfx1030")
    compiled = current_lab.run("", "hipcc", *targets, source, "-o", path)
    assert compiled.returncode == 0, compiled.stderr
    return path


@pytest.mark.parametrize(("gpu", "env"), [("gfx906", {}), ("gfx1031", AS_GFX1030)])
def test_a_kernel_computes_the_right_sum(current_lab, program, monkeypatch, gpu, env):
    monkeypatch.setenv("LAB_EXECUTE", "1")
    result = current_lab.run(gpu, program, env=env)
    assert (result.returncode, result.stdout) == (0, f"{RIGHT_SUM}\n"), result.stderr


@pytest.mark.parametrize("setting", [None, "0"])
def test_kernels_are_skipped_by_default(current_lab, program, monkeypatch, setting):
    if setting is not None:
        monkeypatch.setenv("LAB_EXECUTE", setting)
    result = current_lab.run("gfx1030", program)
    assert result.returncode == 0, result.stderr
    assert int(result.stdout) != RIGHT_SUM


def test_code_of_another_generation_stops_the_program(current_lab, program, monkeypatch):
    monkeypatch.setenv("LAB_EXECUTE", "1")
    result = current_lab.run("gfx1100", program, env=AS_GFX1030)
    assert result.returncode != 0
    assert "gpuexec: gfx1100: ILLEGAL INSTRUCTION" in result.stderr
