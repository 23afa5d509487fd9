"""Explains aborts of real llama.cpp whose error message points to the wrong cause."""

import pytest

from rocmdoctor.logs.diagnose import diagnose
from rocmdoctor.logs.signatures import signatures


def completion(model, *more):
    return ["llama-completion", "-m", model, "-p", "Hi", "-n", "1", "-no-cnv", "-c", "256", *more]


@pytest.mark.parametrize(("options", "env"), [([], {}), ([], {"AMD_LOG_LEVEL": 1}), (["-v"], {})])
def test_a_missing_temporary_folder_is_not_a_lack_of_memory(lab, model, tmp_path, options, env):
    env = {"TMPDIR": tmp_path / "absent", **env}
    done = lab.run("gfx1030", *completion(model, *options), env=env)
    assert "out of memory" in done.stderr
    (finding,) = diagnose([done.stderr])
    assert finding.id == "step-failed"
    assert "TMPDIR" in finding.fix
    assert "(-c)" not in finding.fix and "BIOS" not in finding.fix


@pytest.mark.parametrize(
    ("gpus", "cards"), [("gfx1036 gfx1100 gfx1100", "1,2"), ("gfx1100 gfx1036 gfx1100", "0,2")]
)
def test_the_advice_hides_only_the_integrated_gpu(lab, model, gpus, cards):
    command = completion(model, "-lv", "4")
    finding = diagnose([lab.run(gpus, *command).stderr])[0]
    assert finding.fix.splitlines()[-1] == f"$ export ROCR_VISIBLE_DEVICES={cards}"
    cured = lab.run(gpus, *command, env={"ROCR_VISIBLE_DEVICES": cards})
    assert cured.returncode == 0
    assert "using device ROCm0" in cured.stderr and "using device ROCm1" in cured.stderr


def test_no_fix_advises_unified_memory():
    """Users have tied that variable to wrong results on APUs."""
    assert not [row.name for row in signatures() if "UNIFIED_MEMORY=1" in " ".join(row.fix)]
