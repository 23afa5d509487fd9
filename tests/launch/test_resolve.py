import shutil

import pytest

from rocmdoctor.errors import ProgramNotFoundError
from rocmdoctor.launch.resolve import find_program
from tests.builders.package.bundling import compile_c, library
from tests.builders.toys import write_tree
from tests.gguf.shapes import write_model
from tests.machines import write_files
from tests.support import doctor


@pytest.mark.parametrize(
    ("name", "files", "chosen"),
    [
        ("main", ["path/main", "main", "path/llama-completion"], "path/main"),
        ("main", ["main", "build/bin/main", "path/llama-completion"], "path/llama-completion"),
        ("server", ["server"], None),
        ("main", ["path/llama-cli", "path/llama-completion"], "path/llama-completion"),
        ("main", ["build/bin/llama-cli"], "build/bin/llama-cli"),
        ("server", ["server/readme", "llama-server"], "llama-server"),
        ("llama-bench", ["build/bin/llama-bench"], "build/bin/llama-bench"),
        ("other", ["other", "build/bin/other"], None),
    ],
)
def test_lookup(tmp_path, monkeypatch, name, files, chosen):
    monkeypatch.chdir(write_files(tmp_path, dict.fromkeys(files, ""), 0o755))
    env = {"PATH": str(tmp_path / "path")}
    if chosen:
        assert find_program(name, env) == tmp_path / chosen
    else:
        with pytest.raises(ProgramNotFoundError):
            find_program(name, env)


def printing(text):
    return f'#include <stdio.h>\nint main(void) {{ puts("{text}"); }}'


@pytest.mark.parametrize("command", ["run --", "run -- nice", "check", "package -o b.tar.zst"])
@pytest.mark.parametrize("text", ["deploying", "GGML_ASSERT whisper_model_load"])
def test_another_projects_main_is_never_taken(cc, tmp_path, command, text):
    compile_c(cc, tmp_path / "main", printing(text))
    result = doctor(*command.split(), "main", cwd=tmp_path)
    assert result.returncode in (2, 127)
    assert text not in result.stdout
    assert "write ./main" in result.text or command.endswith("nice")


@pytest.mark.parametrize("is_static", [True, False])
def test_llama_cpps_own_main_is_found_behind_another(cc, tmp_path, is_static):
    compile_c(cc, tmp_path / "main", printing("deploying"))
    linked = ["-Wl,--no-as-needed", library(cc, tmp_path / "libllama.so")]
    text, options = ("llama_model_load", []) if is_static else ("hello", linked)
    compile_c(cc, tmp_path / "build/bin/main", printing(text), *options)
    for wrapper in ([], ["timeout", "60"]):
        assert doctor("run", "--", *wrapper, "main", cwd=tmp_path).stdout == f"{text}\n"


def test_the_newest_build_that_suits_the_gpu_is_taken(lab, tmp_path):
    tree = write_tree(tmp_path / "tree")
    folders = {
        target: lab.doctor(
            "", "build", "--source", tree, "--target", target, "--no-smoke", "--json"
        )
        for target in ("gfx1030", "gfx1100", "cpu")
    }
    folders = {target: result.json["artifact"] for target, result in folders.items()}

    def taken(gpus, **env):
        said = lab.doctor(gpus, "run", "--dry-run", "--force", "--", "main", env=env).stderr
        return next((target for target, folder in folders.items() if folder in said), "installed")

    assert taken("gfx1031") == "gfx1030"
    assert taken("gfx1036 gfx1100") == "gfx1100"
    assert taken("gfx1031 gfx1100", ROCR_VISIBLE_DEVICES=0) == "gfx1030"
    assert taken("gfx906") == "installed"
    assert taken("gfx1201") == taken("") == "cpu"
    for folder in folders.values():
        shutil.copy(f"{folder}/llama-completion", f"{folder}/llama-perplexity")
    verify = ("verify", "hip", "--model", write_model(tmp_path / "m.gguf"))
    assert folders["gfx1030"] in lab.doctor("gfx1031", *verify).text
