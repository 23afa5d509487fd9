"""A snapshot gives the same verdict on the command line and in the Python interface."""

import json
from dataclasses import replace

import pytest

import rocmdoctor
from rocmdoctor.snapshots.files import Snapshot, read_snapshot, snapshot_text
from tests.gguf.shapes import SHAPES, write_model
from tests.machines import llama, machine
from tests.support import doctor

OVERRIDE = "HSA_OVERRIDE_GFX_VERSION"
INSTALLED = llama(kind="installed", uses_ggml=False, skips_igpus=False)


def write_snapshot(folder, gpu_machine, program):
    folder.mkdir()
    (folder / "a.json").write_text(snapshot_text(Snapshot("", gpu_machine, program, INSTALLED), {}))
    return folder / "a.json"


@pytest.mark.parametrize(
    ("gpu_machine", "program", "outcome"),
    [
        (machine("gfx1031"), llama(has_launcher=True), "gpu"),
        (machine("gfx1036 gfx1100"), llama(has_launcher=True), "gpu"),
        (machine("gfx1201"), llama(has_launcher=True), "fails"),
        (machine("gfx1031"), llama(), "fails"),
        (machine("gfx1031", **{OVERRIDE: "10.3"}), llama(), "cpu"),
        (machine("gfx1100"), llama(wrong_results_on=("gfx1100",)), "gpu"),
        (machine("gfx1031"), None, "fails"),
        (machine("gfx1036 sm_86"), None, "unknown"),
        (machine(""), llama(), "cpu"),
    ],
)
def test_a_file_a_folder_and_python_agree(tmp_path, gpu_machine, program, outcome):
    file = write_snapshot(tmp_path / "fleet", gpu_machine, program)
    alone, in_folder = (doctor("check", "--from", each, "--json") for each in (file, file.parent))
    assert alone.json["prediction"]["outcome"] == outcome
    assert in_folder.json["machines"] == [{"source": str(file), **alone.json}]
    assert in_folder.returncode == alone.returncode
    assert f"Prediction: {outcome}" in doctor("check", "--from", file, "--markdown").stdout

    stored = read_snapshot(file)
    machine_and_program = (stored.machine, stored.program or stored.installed)
    verdict = rocmdoctor.assess(*machine_and_program)
    assert [[f.id, f.severity, f.message, f.fix] for f in verdict.findings] == [
        [f["id"], f["severity"], f["message"], f["fix"]] for f in alone.json["findings"]
    ]
    assert rocmdoctor.predict(*machine_and_program) == verdict.prediction
    assert verdict.prediction.outcome == outcome
    if not (program and program.has_launcher):
        assert rocmdoctor.plan(*machine_and_program) == verdict.plan
    assert (verdict.plan and verdict.plan.set) == (alone.json["plan"] and alone.json["plan"]["set"])


@pytest.mark.parametrize("is_fleet", [False, True])
def test_a_local_file_is_not_mistaken_for_the_program_of_a_snapshot(tmp_path, is_fleet):
    """If the local file were read, its --fit option would turn the error into a warning."""
    model = write_model(tmp_path / "large.gguf", SHAPES["llama-8b"])
    local = tmp_path / "llama-cli"
    gpu_machine = machine("gfx1100")
    small = replace(gpu_machine, gpus=(replace(gpu_machine.gpus[0], vram_bytes=2 << 30),))
    file = write_snapshot(tmp_path / "fleet", small, llama())
    stored = json.loads(file.read_text())
    stored["program"]["path"] = str(local)
    file.write_text(json.dumps(stored))
    check = ("check", "--from", file.parent if is_fleet else file, "--model", model, "--json")
    without_file = doctor(*check)
    local.write_bytes(b"\0LLAMA_ARG_FIT\0")
    assert (without_file.returncode, without_file.ids) == (1, ["out-of-memory"])
    assert doctor(*check).json == without_file.json


def test_the_plan_for_a_package_also_works_without_its_launcher():
    """The documented recipe starts `program.path`, which is the program behind the launcher."""
    plan = rocmdoctor.plan(machine("gfx1031"), llama(has_launcher=True))
    assert (plan.outcome, plan.set) == ("gpu", {OVERRIDE: "10.3.0"})
