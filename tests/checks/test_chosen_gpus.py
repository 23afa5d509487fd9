"""--gpu makes a program use exactly the named cards, or `run` declines."""

from dataclasses import replace

import pytest

from rocmdoctor.checks.assess import assess
from rocmdoctor.checks.gpu_names import gpus_named
from rocmdoctor.facts.errors import InputError
from rocmdoctor.facts.machine import NvidiaDriver
from rocmdoctor.facts.program import Program
from rocmdoctor.fixes.env_formats import FORMATS
from tests.machines import about_to_run, code_file, llama, machine

ROCR, HIP, CUDA = (f"{name}_VISIBLE_DEVICES" for name in ("ROCR", "HIP", "CUDA"))
OVERRIDE = "HSA_OVERRIDE_GFX_VERSION"
CUDA_CODE = code_file("libggml-cuda.so", "sm_86", packing="fatbin")
BOTH = llama(code=(*llama().code, CUDA_CODE))
NAMES = ("AMD Radeon Graphics", "Radeon RX 7900 XT", "Radeon RX 7900 XTX", "GeForce RTX 3090")


def named_machine():
    here = machine("gfx1036 gfx1100 gfx1100 sm_86")
    gpus = (
        replace(gpu, name=name, pci=f"0000:{10 + at:02x}:00.0")
        for at, (gpu, name) in enumerate(zip(here.gpus, NAMES, strict=True))
    )
    return replace(here, gpus=tuple(gpus))


@pytest.mark.parametrize(
    ("name", "gpu"),
    [
        *(("2", 2), ("0000:0B:00.0", 1), ("0c:00.0", 2), ("00000000:0D:00.0", 3), ("GFX1036", 0)),
        *(("sm_86", 3), ("GPU-a1", 1), ("a200000000000002", 2), ("xtx", 2), ("3090", 3)),
        *(("radeon rx 7900 xt", 1), ("7900XTX", 2)),
    ],
)
def test_each_way_to_name_a_gpu(name, gpu):
    assert gpus_named(named_machine(), [name]) == [gpu]


@pytest.mark.parametrize("name", ["4", "79", "-1", "", "gfx1100", "7900", "0e:00.0", "ROCm1", "²"])
def test_an_unknown_or_ambiguous_name_is_an_error_that_lists_the_gpus(name):
    with pytest.raises(InputError) as raised:
        gpus_named(named_machine(), [name])
    assert all(
        each in line for each, line in zip(NAMES, raised.value.finding.evidence, strict=True)
    )


def verdict_for(gpus, chosen, program=None, *arguments, **env):
    here = replace(machine(gpus, **env), nvidia=NvidiaDriver("580.65" if "sm" in gpus else None))
    facts = about_to_run(here, program or llama(), *arguments)
    return assess(facts._replace(launch=facts.launch._replace(gpus=tuple(chosen.split()))))


@pytest.mark.parametrize(
    ("gpus", "chosen", "program", "env", "sets"),
    [
        ("gfx1036 gfx1100", "1", None, {}, {ROCR: "1"}),
        ("gfx1036 gfx1100", "0", None, {}, {ROCR: "0", f"{OVERRIDE}_1": "10.3.0"}),
        ("gfx1100 gfx1201 gfx1030", "2 0", None, {}, {ROCR: "2,0"}),
        ("gfx1100 " * 4, "3", None, {ROCR: "2,3", CUDA: "2,3"}, {ROCR: "3", HIP: "0"}),
        ("gfx1100 gfx1100", "1", llama(other_backends=("vulkan",)), {}, None),
        ("gfx1100 gfx1036", "1 0", None, {}, None),
        ("gfx1100 sm_86 sm_86", "2", BOTH, {}, None),
        ("gfx1100 sm_86", "0", BOTH, {}, {CUDA: "-1", ROCR: "0", HIP: "0"}),
    ],
)
def test_the_program_gets_exactly_the_chosen_gpus(gpus, chosen, program, env, sets):
    verdict = verdict_for(gpus, chosen, program, **env)
    plan = verdict.decision.plan
    assert not verdict.decision.declines
    assert [str(device.gpu) for device in plan.prediction.used] == chosen.split()
    assert sets in (None, plan.set)
    assert verdict.plan == plan
    assert verdict.machine.env == env
    assert plan.set.get("GGML_VK_VISIBLE_DEVICES") == (
        "" if verdict.program.other_backends else None
    )


@pytest.mark.parametrize(
    ("gpus", "chosen", "program", "env", "id"),
    [
        ("gfx1100 gfx1100", "0", None, {ROCR: "1"}, "devices-hidden"),
        ("gfx1100 gfx1100", "0", None, {CUDA: "1"}, "devices-hidden"),
        ("gfx1100 gfx1100", "0", None, {HIP: "-1"}, "devices-hidden"),
        ("sm_86 sm_86", "0", BOTH, {CUDA: "1"}, "devices-hidden"),
        ("gfx1100 gfx1201", "1", None, {}, "binary-missing-arch"),
        ("gfx1100 gfx1201", "0 1", None, {}, "binary-missing-arch"),
        ("gfx1100 sm_86", "1", None, {}, "binary-missing-arch"),
        ("gfx1100", "0", Program("/bin/llama-cli", uses_ggml=True), {}, "cpu-only-build"),
        ("gfx1100 gfx1036", "0 1", replace(llama(), path="/bin/llama-bench"), {}, "igpu-selected"),
        ("gfx1100", "0", Program("/bin/x", other_backends=("vulkan",)), {}, "not-checked"),
    ],
)
def test_otherwise_run_declines_and_check_reports_an_error(gpus, chosen, program, env, id):
    verdict = verdict_for(gpus, chosen, program, **env)
    assert (verdict.decision.declines, verdict.plan) == (True, None)
    assert (verdict.findings[0].id, verdict.findings[0].severity) == (id, "error")


def test_the_fix_repeats_the_choice():
    assert "rocmdoctor run --gpu 1 --" in verdict_for("gfx1100 gfx1031", "1").findings[0].fix


def test_a_container_gets_only_the_chosen_gpus():
    verdict = verdict_for("gfx1100 gfx1100 gfx1036", "2 0")
    (line,) = FORMATS["docker"](verdict.machine, verdict.decision.plan)
    assert [word for word in line.split() if word[0] != "-"] == [
        *("/dev/kfd", "/dev/dri/renderD130", "/dev/dri/renderD128"),
        *(f"{OVERRIDE}_2=10.3.0", f"{HIP}=1,0", "LLAMA_ARG_DEVICE=ROCm0,ROCm1"),
    ]
