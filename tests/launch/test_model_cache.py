"""A model that llama.cpp downloaded is found where llama.cpp itself looks for it."""

import json
import os
import re
from dataclasses import replace

import pytest

from rocmdoctor.apps.llama_cpp.arguments import LlamaArgs
from rocmdoctor.launch.model_cache import cached_download, cached_projector
from tests.machines import llama, write_files

COMMIT = "a" * 40
FILES = (
    *("m-BF16.gguf", "m-F16.gguf", "m-Q4_K_M.gguf", "mmproj-m-Q8_0.gguf", "mmproj-m-F16.gguf"),
    *("Q2_K/m-Q2_K-00002-of-00002.gguf", "Q2_K/m-Q2_K-00001-of-00002.gguf"),
)


def write_repository(cache):
    files = {f"snapshots/{COMMIT}/{name}": "" for name in FILES}
    older = {f"snapshots/{'b' * 40}/m-Q5_0.gguf": "", "refs/a-branch": "b" * 40}
    write_files(cache / "models--user--m", {**files, **older, "refs/main": COMMIT})


def find(line, env, program=None, **options):
    env = {name: str(value) for name, value in env.items()}
    return cached_download(LlamaArgs.of(line.split(), env, is_wrapped=False), program, **options)


@pytest.mark.parametrize(
    ("variable", "below", "arguments"),
    [
        ("HOME", ".cache/huggingface/hub", "-hf user/m"),
        ("XDG_CACHE_HOME", "huggingface/hub", "-hf user/m:f16"),
        ("HF_HOME", "hub", "-hf user/m:Q2_K"),
        ("HF_HUB_CACHE", "", "-hf user/m -hff m-BF16.gguf"),
        ("LLAMA_CACHE", "", "-hf user/m:Q5_0"),
    ],
)
def test_the_real_program_opens_the_same_file(lab, tmp_path, variable, below, arguments):
    write_repository(tmp_path / below)
    env = {"HOME": tmp_path / "home", variable: tmp_path}
    settings = [f"{name}={value}" for name, value in env.items()]
    line = f"llama-completion --offline {arguments}"
    log = lab.run("", "env", "-i", *settings, *f"/usr/bin/{line}".split()).stderr
    opened = re.search(rf"{re.escape(str(tmp_path))}\S*\.gguf", log)
    assert find(line, env).path == (opened and opened[0])
    assert bool(opened) == ("Q5_0" not in arguments)


@pytest.mark.parametrize(
    ("line", "projector"),
    [
        ("llama serve -hf user/m", "mmproj-m-Q8_0.gguf"),
        ("llama-server -hf user/m:BF16", "mmproj-m-F16.gguf"),
        ("llama-server -hf user/m --no-mmproj", ""),
        ("llama-server -hf user/m --mmproj own.gguf", ""),
        ("llama-completion -hf user/m", ""),
    ],
)
def test_the_projector_that_is_loaded_by_itself(tmp_path, line, projector):
    write_repository(tmp_path)
    assert os.path.basename(find(line, {"LLAMA_CACHE": tmp_path}).projector or "") == projector


def test_a_draft_model_and_a_model_that_is_no_download(tmp_path):
    write_repository(tmp_path)
    line, env = "llama-server -m a.gguf -hfd user/m -md m-F16.gguf", {"LLAMA_CACHE": tmp_path}
    assert find(line, env) is None
    assert find(line, env, draft=True).path.endswith("/m-F16.gguf")


def test_an_older_build_uses_only_its_flat_cache(tmp_path):
    write_repository(tmp_path)
    manifest = json.dumps({"ggufFile": {"rfilename": "sub/old.gguf"}})
    files = {"manifest=user=m=latest.json": manifest, "manifest=user=m=F16.json": "[[", "cli": ""}
    write_files(tmp_path, {**files, "user_m_sub_old.gguf": ""})
    env, old = {"LLAMA_CACHE": tmp_path}, replace(llama(), path=str(tmp_path / "cli"))
    assert find("llama-cli -hf user/m", env, old).path == str(tmp_path / "user_m_sub_old.gguf")
    assert find("llama-cli -hf user/m:F16", env, old).path is None


def test_an_address_is_found_by_its_file_name_and_keeps_its_secrets(tmp_path):
    address, env = (
        "https://me:secret@example.org/a.gguf?token=secret",
        {"LLAMA_CACHE": str(tmp_path)},
    )
    write_files(tmp_path, {"a.gguf": ""})
    found = find(f"llama-cli -mu {address}", env)
    assert found.path == str(tmp_path / "a.gguf")
    assert "secret" not in found.name
    assert cached_projector(LlamaArgs(("-mmu", address), env)) == found
