import pytest

from rocmdoctor.builders.selection import Site, select
from rocmdoctor.errors import DoctorError, InputError
from rocmdoctor.facts.machine import DeviceFile, Gpu, Host, Machine
from rocmdoctor.facts.program import Program, TensileFolder

ROCBLAS = Program("librocblas.so", "installed", rocblas=TensileFolder("t", ("gfx1030", "gfx1100")))


def site(*targets, kfd="ok"):
    gpus = tuple(
        Gpu("nvidia" if t.startswith("sm") else "amd", t, integrated=t == "gfx1036")
        for t in targets
    )
    return Site(Machine(gpus, host=Host(kfd=DeviceFile("/dev/kfd", kfd))), ROCBLAS)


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
def test_choice(target, backend, gpus, expected):
    chosen = select(target, backend, site(*gpus), [], may_guess=False)
    assert (chosen.backend, chosen.targets, chosen.for_others) == expected


@pytest.mark.parametrize(
    "here",
    [site(), site("gfx1100", "sm_86"), site("gfx1100", kfd="missing")],
    ids=["login node", "both vendors", "docker build"],
)
def test_a_long_build_never_guesses(here):
    with pytest.raises(DoctorError) as stop:
        select("auto", None, here, [], may_guess=False)
    assert all(option in stop.value.finding.fix for option in ("--target", "--backend", "--from"))


def test_the_kernel_library_takes_the_cpu_or_the_discrete_gpu():
    assert select("auto", None, site(), [], may_guess=True).backend == "cpu"
    both = select("auto", None, site("gfx1036", "sm_86"), [], may_guess=True)
    assert both.backend == "cuda"
    assert "--backend hip" in both.notes[0].fix


def test_snapshots_decide_instead_of_this_machine():
    others = [site("gfx1100"), site("gfx1031"), site("gfx1032"), site()]
    chosen = select("auto", None, site("sm_86"), others, may_guess=False)
    assert (chosen.targets, chosen.for_others) == (("gfx1030", "gfx1100"), True)
    assert "1 of the 4" in chosen.notes[0].message


@pytest.mark.parametrize(
    ("target", "backend"),
    [("gfx1030,sm_86", None), ("gfx1030", "cuda"), ("cpu", "hip"), ("gfx1300x", None), ("", None)],
)
def test_contradictions_are_bad_usage(target, backend):
    with pytest.raises(InputError):
        select(target, backend, site(), [], may_guess=True)
