"""The files of a launch other than -m: drafts, projectors, adapters, downloads and folders."""

import os
from dataclasses import replace

import pytest

from rocmdoctor.text.wording import MIB
from tests.checks.test_model import WITH_FIT, ids_and_severities, review
from tests.gguf.companions import write_adapter, write_projector
from tests.gguf.shapes import SHAPES, Shape, write_model

SERVER = replace(WITH_FIT, path="/new/llama-server")
INVALID = [("model-invalid", "error")]


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_model("model.gguf")
    write_model("draft.gguf", Shape(layers=2))
    write_adapter("lora.gguf")
    write_projector("mmproj.gguf")
    return tmp_path


def serve(line):
    return review(None, *line.split(), program=SERVER)


@pytest.mark.parametrize(
    ("option", "good"),
    [
        ("-md {}", "draft.gguf"),
        ("--mmproj {}", "mmproj.gguf"),
        ("--lora {}", "lora.gguf"),
        ("--lora lora.gguf,{}", "lora.gguf"),
        ("--lora-scaled {}:0.5", "lora.gguf"),
        ("--lora-scaled {} 0.5", "lora.gguf"),
    ],
)
def test_a_missing_cut_or_wrong_kind_of_file_is_an_error(files, option, good):
    def problems(name):
        found = ids_and_severities(serve(f"-m model.gguf {option.format(name)}"))
        return [each for each in found if each[1] != "info"]

    (files / "cut.gguf").write_bytes((files / good).read_bytes()[:-999])
    assert problems(good) == []
    for name in {"absent.gguf", "cut.gguf", "draft.gguf", "mmproj.gguf", "lora.gguf"} - {good}:
        assert problems(name) == INVALID, name


def test_run_declines_only_for_damage_that_changes_the_answer(files):
    for name in ("lora.gguf", "draft.gguf"):
        (files / f"{name}.aria2").touch()
    results = [serve(f"-m model.gguf {each}") for each in ("--lora lora.gguf", "-md draft.gguf")]
    assert [ids_and_severities(result) for result in results] == [INVALID, INVALID]
    assert [result.declines for result in results] == [True, False]
    assert not serve("-m model.gguf --lora absent.gguf").declines


@pytest.mark.parametrize(
    "change", [{}, {"architecture": "qwen2"}, {"tensor": "blk.9.attn_q.weight"}, {"width": 128}]
)
def test_an_adapter_is_refused_where_llama_cpp_refuses_it(lab, tmp_path, change):
    words = ["-m", write_model(tmp_path / "m.gguf"), "--lora", tmp_path / "lora.gguf"]
    write_adapter(words[-1], **change)
    real = lab.run("", "llama-completion", *words, "-n", 0, "-p", "a", "-no-cnv", "--no-warmup")
    assert ("failed to apply lora" in real.stderr) == bool(change)
    assert ids_and_severities(review(None, *words)) == (INVALID if change else [])


def test_a_draft_or_a_projector_of_another_model_is_a_warning(files):
    write_model("draft.gguf", Shape(vocabulary=2000))
    write_projector("mmproj.gguf", width=512)
    for option in ("-md draft.gguf", "--mmproj mmproj.gguf"):
        assert ids_and_severities(serve(f"-m model.gguf {option}")) == [
            ("model-invalid", "warning")
        ]


def test_each_file_is_counted_on_its_own_device(files):
    alone = serve("-m model.gguf").fit.devices

    def added(line):
        pairs = zip(serve(f"-m model.gguf {line}").fit.devices, alone, strict=True)
        return [device.total_bytes - without.total_bytes for device, without in pairs]

    assert added("--mmproj mmproj.gguf") == [MIB, 0]
    assert added("--mmproj mmproj.gguf --no-mmproj-offload") == [0, MIB]
    assert added("--lora lora.gguf") == [2 * 256 * 4 * 4, 0]
    assert added("-md draft.gguf") == [
        each.total_bytes for each in serve("-m draft.gguf").fit.devices
    ]
    assert added("-md draft.gguf -devd none")[0] == 0


def test_a_draft_model_can_be_what_does_not_fit(files):
    write_model("draft.gguf", replace(SHAPES["llama-7b"], vocabulary=1000))
    assert serve("-m model.gguf -ngl 99").findings == []
    assert ids_and_severities(serve("-m model.gguf -ngl 99 -md draft.gguf")) == [
        ("out-of-memory", "error")
    ]


def test_fit_does_not_make_room_for_a_draft_model(files):
    write_model("draft.gguf", replace(SHAPES["llama-7b"], vocabulary=1000))
    result = serve("-m model.gguf -md draft.gguf")
    assert ids_and_severities(result) == [("out-of-memory", "error")]
    assert "--device-draft none" in result.findings[0].fix.splitlines()[0]
    assert serve("-m model.gguf -md draft.gguf --device-draft none").findings == []


def test_each_model_of_a_folder_is_checked_but_cannot_stop_the_server(files):
    assert {severity for _, severity in ids_and_severities(serve("--models-dir ."))} == {
        "warning",  # llama-server offers the adapter as a model.
        "info",
    }
    os.remove("lora.gguf")
    assert ids_and_severities(serve("--models-dir .")) == [("not-checked", "info")]
    os.mkdir("vision")
    write_model("vision/large.gguf", SHAPES["llama-8b"])
    (files / "vision/mmproj-f16.gguf").write_text("<html>")
    result = serve("--models-dir . -ngl 99")
    assert ids_and_severities(result)[:2] == [
        ("model-invalid", "warning"),
        ("out-of-memory", "warning"),
    ]
    assert ids_and_severities(serve("--models-dir absent")) == INVALID
    assert serve("--models-dir absent -m model.gguf").findings == []


def test_a_cached_download_is_checked_and_an_absent_one_is_not(lab, tmp_path):
    def checked():
        command = ["llama-server", "-hf", "some/model", "-ngl", "2"]
        return lab.doctor(
            "gfx1030", "check", "--json", "--", *command, env={"LLAMA_CACHE": tmp_path}
        )

    absent = checked()
    assert (absent.returncode, absent.ids) == (0, ["not-checked"])
    repository = tmp_path / "models--some--model"
    snapshot = repository / "snapshots" / ("a" * 40)
    snapshot.mkdir(parents=True)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text("a" * 40)
    write_model(snapshot / "model-Q4_K_M.gguf")
    write_projector(snapshot / "mmproj-model.gguf")
    cached = checked()
    assert cached.ids == ["partial-offload"]
    assert [file["role"] for file in cached.json["model"]["other_files"]] == ["projector"]


def test_the_models_of_presets_are_checked_with_their_own_options(lab, tmp_path):
    model = write_model(tmp_path / "m.gguf")
    (tmp_path / "presets.ini").write_text(
        f"[whole]\nmodel = {model}\n[part]\nmodel = {model}\nngl = 2\n[lost]\nmodel = /a.gguf\n"
    )
    command = ["llama-server", "--models-preset", tmp_path / "presets.ini"]
    checked = lab.doctor("gfx1030", "check", "--json", "--", *command)
    assert checked.returncode == 0
    assert sorted(checked.ids) == ["model-invalid", "not-checked", "partial-offload"]


def test_llama_bench_has_each_of_its_models_checked(files):
    bench = replace(WITH_FIT, path="/new/llama-bench")
    assert review(None, "-m", "model.gguf,draft.gguf", program=bench).findings == []
    assert ids_and_severities(review(None, "-m", "a.gguf,model.gguf", program=bench)) == INVALID
