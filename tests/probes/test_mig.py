"""nvidia-smi is a script here. Its output has the layout of the real tool's."""

import pytest

from tests.gguf.shapes import SHAPES, write_model
from tests.support import doctor

MIB = 1 << 20
CARD = "NVIDIA H100 80GB HBM3, GPU-aaaa, 00000000:01:00.0, 81559, 0, 580.65.06, 9.0"
LISTING = """GPU 0: NVIDIA H100 80GB HBM3 (UUID: GPU-aaaa)
  MIG 3g.40gb     Device  0: (UUID: MIG-bbbb)
  MIG 1g.10gb+me  Device  1: (UUID: MIG-cccc)"""
TABLE = """\
|  0    2   0   0  |              44MiB / 40448MiB    | 60      0 |  3   0    3    0    3 |
|                  |               0MiB / 65535MiB    |           |                       |
|  0    9   0   1  |            6000MiB /  9984MiB    | 16      0 |  1   0    1    0    1 |"""


@pytest.fixture
def fit_with(tmp_path):
    model = write_model(tmp_path / "m.gguf", SHAPES["llama-8b"])

    def run(mode="Enabled", listing=LISTING, table=TABLE, from_snapshot=False, **env):
        (tmp_path / "nvidia-smi").write_text(
            f'#!/bin/sh\ncase "$*" in\n*mig.mode*) echo "{mode}";;\n*query-gpu*) echo "{CARD}";;\n'
            f'-L) echo "{listing}";;\n*) echo "{table}";;\nesac\n'
        )
        (tmp_path / "nvidia-smi").chmod(0o755)
        env, source = {"PATH": tmp_path, **env}, []
        if from_snapshot:
            source = ["--from", tmp_path / "snapshot.json"]
            assert doctor("snapshot", "-o", source[1], env=env).returncode == 0
            env = {}
        report = doctor("check", *source, "--model", model, "-c", 4096, "--json", env=env).json
        return report["model"]["fit"]["fits"], report["model"]["fit"]["devices"][0]["free_bytes"]

    return run


def test_a_program_gets_the_memory_of_the_first_slice(fit_with):
    assert fit_with() == (True, (40448 - 44) * MIB)


@pytest.mark.parametrize("from_snapshot", [False, True])
def test_the_filter_chooses_the_slice(fit_with, from_snapshot):
    found = fit_with(CUDA_VISIBLE_DEVICES="MIG-cccc", from_snapshot=from_snapshot)
    assert found == (False, (9984 - 6000) * MIB)


def test_without_the_table_the_size_comes_from_the_name_of_the_slice(fit_with):
    assert fit_with(table="") == (True, 40 * 10**9)


def test_an_unknown_slice_gets_no_answer(fit_with):
    assert fit_with(CUDA_VISIBLE_DEVICES="MIG-dddd") == (None, None)
    assert fit_with(listing=LISTING.splitlines()[0]) == (None, None)


def test_a_whole_card_has_all_its_memory(fit_with):
    assert fit_with(mode="Disabled") == (True, 81559 * MIB)
