import pytest

from rocmdoctor.errors import ProgramNotFoundError
from rocmdoctor.launch.resolve import find_program
from tests.machines import write_files


@pytest.mark.parametrize(
    ("name", "files", "chosen"),
    [
        ("main", ["path/main", "main", "path/llama-completion"], "path/main"),
        ("main", ["build/bin/main", "path/llama-completion"], "build/bin/main"),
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
