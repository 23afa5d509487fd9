import shutil

import pytest

from rocmdoctor.facts.errors import ProgramNotFoundError
from rocmdoctor.facts.launch import Launch
from rocmdoctor.launch.reader import Reader
from rocmdoctor.launch.resolve import find_program
from tests.builders.package.helpers import compile_c, library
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
def test_a_name_is_searched_for_in_the_right_order(tmp_path, monkeypatch, name, files, chosen):
    monkeypatch.chdir(write_files(tmp_path, dict.fromkeys(files, ""), 0o755))
    env = {"PATH": str(tmp_path / "path")}
    if chosen:
        assert find_program(name, Launch(env), Reader()) == tmp_path / chosen
    else:
        with pytest.raises(ProgramNotFoundError):
            find_program(name, Launch(env), Reader())


def c_program_that_prints(text):
    return f'#include <stdio.h>\nint main(void) {{ puts("{text}"); }}'


@pytest.mark.parametrize("command", ["run --", "run -- nice", "check", "package -o b.tar.zst"])
@pytest.mark.parametrize("text", ["deploying", "GGML_ASSERT whisper_model_load"])
def test_another_projects_main_is_never_used(cc, tmp_path, command, text):
    compile_c(cc, tmp_path / "main", c_program_that_prints(text))
    result = doctor(*command.split(), "main", cwd=tmp_path)
    assert result.returncode in (2, 127)
    assert text not in result.stdout
    assert "./main" in result.text.split() or command.endswith("nice")


@pytest.mark.parametrize("is_static", [True, False])
def test_llama_cpps_main_is_found_although_another_main_comes_first(cc, tmp_path, is_static):
    compile_c(cc, tmp_path / "main", c_program_that_prints("deploying"))
    linked = ["-Wl,--no-as-needed", library(cc, tmp_path / "libllama.so")]
    text, options = ("llama_model_load", []) if is_static else ("hello", linked)
    compile_c(cc, tmp_path / "build/bin/main", c_program_that_prints(text), *options)
    for wrapper in ([], ["timeout", "60"]):
        assert doctor("run", "--", *wrapper, "main", cwd=tmp_path).stdout == f"{text}\n"


def test_the_newest_build_that_suits_the_gpu_is_chosen(lab, tmp_path):
    tree = write_tree(tmp_path / "tree")
    folders = {
        target: lab.doctor(
            "", "build", "--source", tree, "--target", target, "--no-smoke", "--json"
        )
        for target in ("gfx1030", "gfx1100", "cpu")
    }
    folders = {target: result.json["artifact"] for target, result in folders.items()}

    def chosen_build(gpus, **env):
        stderr = lab.doctor(gpus, "run", "--dry-run", "--force", "--", "main", env=env).stderr
        return next((target for target, folder in folders.items() if folder in stderr), "installed")

    assert chosen_build("gfx1031") == "gfx1030"
    assert chosen_build("gfx1036 gfx1100") == "gfx1100"
    assert chosen_build("gfx1031 gfx1100", ROCR_VISIBLE_DEVICES=0) == "gfx1030"
    assert chosen_build("gfx906") == "installed"
    assert chosen_build("gfx1201") == chosen_build("") == "cpu"
    for folder in folders.values():
        shutil.copy(f"{folder}/llama-completion", f"{folder}/llama-perplexity")
    verify = ("verify", "hip", "--model", write_model(tmp_path / "m.gguf"))
    assert folders["gfx1030"] in lab.doctor("gfx1031", *verify).text
