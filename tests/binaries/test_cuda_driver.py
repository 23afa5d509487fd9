"""What NVIDIA's driver needs, besides code for the GPU."""

from dataclasses import replace

import pytest

from rocmdoctor import assess
from rocmdoctor.binaries.program import load_program
from rocmdoctor.facts.launch import Launch
from rocmdoctor.facts.machine import NvidiaDriver
from rocmdoctor.facts.program import Program
from tests.machines import code_file, machine
from tests.support import execute


@pytest.mark.parametrize(("mode", "needs_550"), [("size", True), ("speed", False), ("none", False)])
def test_real_nvcc_output(nvcc, tmp_path, mode, needs_550):
    (tmp_path / "k.cu").write_text("__global__ void k(int *p) { *p = 1; }\nint main() {}\n")
    flags = ["-gencode", "arch=compute_86,code=sm_86", f"-compress-mode={mode}"]
    assert execute([nvcc, *flags, "k.cu", "-o", "k"], cwd=tmp_path).returncode == 0
    # CUDA 13 needs driver 580 for another reason, so the program is given the runtime of CUDA 12.
    program = replace(load_program(tmp_path / "k", Launch({})), cuda_version="12.9")

    def verdict(driver):
        return assess(replace(machine("sm_86"), nvidia=NvidiaDriver(driver)), program)

    assert (verdict("550.54").prediction.outcome, verdict("550.54").findings) == ("gpu", [])
    old = verdict("535.288")
    assert [finding.id for finding in old.findings] == ["driver-too-old"] * needs_550
    assert old.prediction.error == ("device kernel image is invalid" if needs_550 else None)
    assert ("550" if needs_550 else "525") in verdict("470.1").findings[0].fix


def test_a_card_with_mig_and_no_instance_is_not_called_fine():
    computer = replace(machine("sm_90"), nvidia=NvidiaDriver("580.65"))
    program = Program("/bin/app", code=(code_file("app", "sm_90", packing="fatbin"),))
    for slices, outcome in ((None, "gpu"), ((), "unknown")):
        gpus = (replace(computer.gpus[0], mig_slices=slices),)
        assert assess(replace(computer, gpus=gpus), program).prediction.outcome == outcome
