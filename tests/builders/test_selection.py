import re

import pytest

from rocmdoctor.builders.selection import BuildMachine, select
from rocmdoctor.facts.errors import DoctorError, InputError
from rocmdoctor.facts.machine import DeviceFile, Gpu, Host, Machine
from rocmdoctor.facts.program import Program, TensileFolder

ROCBLAS = Program("librocblas.so", "installed", rocblas=TensileFolder("t", ("gfx1030", "gfx1100")))


def machine_with(*targets, kfd="ok"):
    gpus = tuple(
        Gpu("nvidia" if t.startswith("sm") else "amd", t, integrated=t == "gfx1036")
        for t in targets
    )
    return BuildMachine(Machine(gpus, host=Host(kfd=DeviceFile("/dev/kfd", kfd))), ROCBLAS)


@pytest.mark.parametrize(
    ("target", "backend", "gpus", "expected"),
    [
        ("auto", None, ["gfx1031"], ("hip", ("gfx1030",), False)),
        ("auto", None, ["gfx1036", "gfx1100"], ("hip", ("gfx1100",), False)),
        ("AUTO", "cuda", ["gfx1100", "sm_86"], ("cuda", ("sm_86",), False)),
        ("auto", "vulkan", ["gfx1100"], ("vulkan", (), False)),
        ("auto", "vulkan", [], ("vulkan", (), True)),
        ("cpu", None, ["gfx1100"], ("cpu", (), False)),
        ("10.3.0", None, ["gfx1031"], ("hip", ("gfx1030",), False)),
        ("GFX1030;gfx1100", None, ["gfx1100"], ("hip", ("gfx1030", "gfx1100"), True)),
        ("sm_86", "cuda", [], ("cuda", ("sm_86",), True)),
    ],
)
def test_the_backend_and_targets_that_are_chosen(target, backend, gpus, expected):
    chosen = select(target, backend, machine_with(*gpus), [], may_guess=False)
    assert (chosen.backend, chosen.targets, chosen.for_other_machines) == expected


@pytest.mark.parametrize(
    "here",
    [machine_with(), machine_with("gfx1100", "sm_86"), machine_with("gfx1100", kfd="missing")],
    ids=["login node", "both vendors", "docker build"],
)
def test_a_long_build_never_guesses(here):
    with pytest.raises(DoctorError) as error:
        select("auto", None, here, [], may_guess=False)
    assert all(option in error.value.finding.fix for option in ("--target", "--backend", "--from"))


def test_the_kernel_library_is_built_for_the_cpu_or_the_discrete_gpu():
    assert select("auto", None, machine_with(), [], may_guess=True).backend == "cpu"
    both = select("auto", None, machine_with("gfx1036", "sm_86"), [], may_guess=True)
    assert both.backend == "cuda"
    assert "--backend hip" in both.notes[0].fix


def test_snapshots_decide_instead_of_this_machine():
    others = [
        machine_with("gfx1100"),
        machine_with("gfx1031"),
        machine_with("gfx1032"),
        machine_with(),
    ]
    chosen = select("auto", None, machine_with("sm_86"), others, may_guess=False)
    assert (chosen.targets, chosen.for_other_machines) == (("gfx1030", "gfx1100"), True)
    assert chosen.notes[0].id == "no-gpu"
    assert re.findall(r"\d+", chosen.notes[0].message) == ["1", "4"]


@pytest.mark.parametrize(
    ("target", "backend"),
    [("gfx1030,sm_86", None), ("gfx1030", "cuda"), ("cpu", "hip"), ("gfx1300x", None), ("", None)],
)
def test_contradictions_are_bad_usage(target, backend):
    with pytest.raises(InputError):
        select(target, backend, machine_with(), [], may_guess=True)
