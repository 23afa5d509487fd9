import re
from dataclasses import replace

import pytest

from rocmdoctor.checks.assess import assess
from rocmdoctor.facts.launch import Facts, Launch
from rocmdoctor.facts.machine import Gpu, Host, Machine, Memory
from rocmdoctor.launch.model_files import read_model_file
from rocmdoctor.text.wording import GIB
from tests.gguf.shapes import SHAPES, write_model

HALO = Gpu(
    "amd", "gfx1151", integrated=True, vram_bytes=GIB // 2, gtt_bytes=62 * GIB, pool_bytes=62 * GIB
)
RAM = Memory(124 * GIB, 118 * GIB)
NEW_KERNEL = Host(kernel="6.19.0")


@pytest.fixture(scope="module")
def model_of_94_gib(tmp_path_factory):
    shape = replace(SHAPES["qwen3-moe"], layers=72, feed_forward=3072)
    return read_model_file(str(write_model(tmp_path_factory.mktemp("m") / "m.gguf", shape)), None)


def fix_for(file, gpu, memory=RAM, host=NEW_KERNEL):
    launch = Launch(model_options=("-ngl", "99", "-c", "8192"))
    verdict = assess(Facts(Machine((gpu,), host=host, memory=memory), None, launch, model=file))
    fix = "".join(finding.fix for finding in verdict.findings if finding.id == "out-of-memory")
    assert "UNIFIED_MEMORY" not in fix
    return fix


def test_the_first_cure_is_a_gtt_with_which_the_model_fits(model_of_94_gib):
    fix = fix_for(model_of_94_gib, HALO)
    size = int(re.search(r" ttm\.pages_limit=(\d+)", fix.splitlines()[0])[1]) * 4096
    assert "BIOS" not in fix
    assert size < 100 * GIB
    assert fix_for(model_of_94_gib, replace(HALO, gtt_bytes=size, pool_bytes=size)) == ""


def test_a_gtt_is_not_advised_if_it_cannot_help(model_of_94_gib):
    assert "pages_limit" not in fix_for(model_of_94_gib, HALO, Memory(64 * GIB, 60 * GIB))
    large = replace(HALO, gtt_bytes=120 * GIB, pool_bytes=120 * GIB)
    fix = fix_for(model_of_94_gib, large, Memory(124 * GIB, 40 * GIB))
    assert ("-ngl" in fix, "pages_limit" in fix) == (True, False)


def test_a_large_carve_out_must_shrink_to_make_room_for_the_gtt(model_of_94_gib):
    gpu = replace(HALO, vram_bytes=64 * GIB, pool_bytes=64 * GIB, gtt_bytes=31 * GIB)
    fix = fix_for(model_of_94_gib, gpu, Memory(62 * GIB, 58 * GIB))
    assert ("pages_limit" in fix, "smallest UMA" in fix, "ncrease" in fix) == (True, True, False)


@pytest.mark.parametrize(("target", "kernel"), [("gfx1151", "6.18.4"), ("gfx1103", "6.10")])
def test_an_old_kernel_is_replaced_by_one_that_works_on_the_chip(model_of_94_gib, target, kernel):
    gpu = replace(HALO, target=target, pool_bytes=GIB // 2)
    assert f"Linux {kernel} " in fix_for(model_of_94_gib, gpu, host=Host(kernel="6.8.0"))


def test_the_driver_from_amd_has_its_own_name_for_the_setting(model_of_94_gib):
    host = replace(NEW_KERNEL, amdgpu_is_dkms=True)
    assert "amdttm.pages_limit=" in fix_for(model_of_94_gib, HALO, host=host)
