"""What rocmdoctor concludes about shell scripts and Python commands."""

import json
import shutil
import sys

import pytest

from rocmdoctor.facts.launch import CommandLine
from rocmdoctor.launch.python_imports import imported_packages
from rocmdoctor.launch.scripts import command_in_script, unknown_script
from tests.machines import write_files
from tests.support import execute

SHOW = f"""#!{sys.executable} -S
import json, os, sys
print(json.dumps([sys.argv[1:], [os.environ.get(name) for name in "ABC"], os.getcwd()]))
"""


def command(folder, *words, **env):
    env = {"PATH": f"{folder}/bin:/usr/bin:/bin", "HOME": str(folder), "A": "x  y", **env}
    path = shutil.which(words[0], path=env["PATH"])
    return CommandLine(tuple(map(str, words)), str(path), env, folder=str(folder))


@pytest.mark.parametrize("shell", ["/bin/sh", "/usr/bin/env bash"])
@pytest.mark.parametrize(
    "code",
    [
        'show "$@"',
        "set -eu\n# It's a comment; really\nexport B=1 C='a b'\nexec show $A \"$A\" $1 '$A' ''",
        'B=hidden; A="$B/z"; unset C; C=3 show \\\n  -m ~/m.gguf "${4:-none}" 2>&1',
        'cd "$(dirname "$0")/bin" && echo "$A" && ./show $@ # done',
        "export B=1\nexport B=2 C=$B\nshow a=$C ${UNSET_PATH}",
    ],
)
def test_a_simple_script_is_read_as_the_shell_reads_it(tmp_path, shell, code):
    write_files(tmp_path, {"start": f"#!{shell}\n{code}\n", "bin/show": SHOW}, 0o755)
    outer = command(tmp_path, tmp_path / "start", "one two", "three")
    inner = command_in_script(outer)
    printed = execute(outer.words, env=outer.env, cwd=tmp_path).stdout.splitlines()[-1]
    assert inner.path == str(tmp_path / "bin/show")
    assert json.loads(printed) == [[*inner.arguments], [*map(inner.env.get, "ABC")], inner.folder]
    assert inner.argv_with_changes(()) == list(outer.words)


@pytest.mark.parametrize(
    "code",
    [
        *("show; show", "show | cat", "show &", "false || show", ". ./env; show", "show *.gguf"),
        *("if true; then show; fi", "B=$(date) show", "show `date`", "show $RANDOM", "sh\\\now"),
        *("alias show=ls\nshow", "cd ..; show", "IFS=x; show $A", "set -- a; show", "show\r"),
        *("show <<E\nE", "export $A; show", "exec -a b show", "echo 'a\nshow'", "absent", ""),
        "show " + "a" * 9000 + "(",
    ],
    ids=lambda code: code[:20],
)
def test_any_other_script_is_not_understood(tmp_path, code):
    write_files(tmp_path, {"bin/show": SHOW}, 0o755)
    assert command_in_script(command(tmp_path, "sh", "-c", code)) is None


@pytest.mark.parametrize(
    ("code", "may_set_filter", "may_steer"),
    [
        ("for n in 1 2; do llama-cli -n $n; done", False, False),
        ('echo "HIP_VISIBLE_DEVICES=$HIP_VISIBLE_DEVICES"; run', False, False),
        ("true; llama-cli --device ROCm1", False, True),
        ("true; XDG_CONFIG_HOME=/srv llama-cli", False, True),
        ("true && export ROCR_VISIBLE_DEVICES=1; run", True, True),
        ('. "$HERE/settings"; run', True, True),
        (". /absent/file; run", True, True),
        ('"$HERE/inner.sh" | tee log', True, True),
        ("srun llama-cli", True, True),
    ],
)
def test_signs_that_a_script_chooses_gpus(tmp_path, code, may_set_filter, may_steer):
    setting = "export HIP_VISIBLE_DEVICES=1"
    write_files(tmp_path, {"start": code, "settings": setting, "inner.sh": setting})
    for words in (("sh", "-c", code), ("bash", "-e", "start")):
        script = unknown_script(command(tmp_path, *words))
        assert (script.may_set_filter, script.may_steer) == (may_set_filter, may_steer)


@pytest.mark.parametrize(
    ("arguments", "imported"),
    [
        (["hello.py", "llama_cpp"], {}),
        (["-u", "app.py"], {"llama_cpp": True}),
        (["-m", "llama_cpp.server"], {"llama_cpp": True}),
        (["-m", "tool"], {"torch": True}),
        (["-c", "import os, torch.nn"], {"torch": True}),
        (["-c", "def f():\n import torch"], {"torch": False}),
        (["-c", "import torch ("], {}),
        (["-I", "app.py"], {}),
        ([], {}),
    ],
)
def test_python_is_judged_by_what_it_imports(tmp_path, arguments, imported):
    files = {
        "hello.py": '"""\nimport llama_cpp\n"""\nprint("torch")  # import torch',
        "app.py": "\ufeffimport engine\r\n",
        "engine.py": "from llama_cpp import Llama",
        "tool/__init__.py": "",
        "tool/__main__.py": "from . import models",
        "tool/models.py": "import torch",
    }
    write_files(tmp_path, files)
    python = CommandLine(("python3", *arguments), "/absent/bin/python3", {}, folder=str(tmp_path))
    assert imported_packages(python) == imported
