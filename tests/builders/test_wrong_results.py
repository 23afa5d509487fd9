"""If the smoke test of a build gave wrong results, every command that uses the build says so."""

import shutil
import sys
from pathlib import Path

from tests.builders.toys import write_package, write_tool, write_tree
from tests.gguf.shapes import write_model
from tests.support import doctor, execute


def test_on_a_gpu(lab, warm_kernels, tmp_path):
    """Simulated GPUs execute nothing, so their results are always wrong."""
    build = ("build", "--source", write_tree(tmp_path / "tree"), "--json")
    built = lab.doctor("gfx1031", *build)
    assert (built.returncode, built.ids, built.json["next"]) == (1, ["wrong-results"], [])

    def status_with_finding(*arguments, gpu="gfx1031"):
        result = lab.doctor(gpu, *arguments)
        assert "wrong-results" in result.text, arguments
        return result.returncode

    assert status_with_finding("builds") == 0
    assert status_with_finding("check", "main") == 1
    assert status_with_finding("check", "main", gpu="gfx1030") == 0
    assert (
        status_with_finding("run", "--", "main")
        == status_with_finding("run", "--", "nice", "main")
        == 125
    )
    assert status_with_finding("env", "main") == 0
    assert status_with_finding("package", "main", "-o", tmp_path / "b.tar.zst") == 1
    assert status_with_finding(*build, "--no-smoke") == 1
    forced = lab.doctor("gfx1031", "run", "--force", "--", "main")
    assert (forced.stdout, "=10.3.0" in forced.stderr) == ("42\n", True)
    assert lab.doctor("gfx1031", "run", "--", "main", "--version").stdout == "42\n"
    lab.doctor("gfx1031", "snapshot", "main", "-o", tmp_path / "s.json")
    assert status_with_finding("check", "--from", tmp_path / "s.json") == 1

    folder = Path(built.json["artifact"])
    shutil.copy(folder / "llama-completion", folder / "llama-bench")
    assert (
        status_with_finding("bench", "hip", "-m", write_model(tmp_path / "m.gguf"), "--no-ceiling")
        == 1
    )

    write_tree(tmp_path / "tree", answer=43)
    assert lab.doctor("gfx1031", *build, "--no-smoke").ids == ["wrong-results"]


def faulty_compiler(folder):
    """Writes a compiler that computes wrong square roots until the file `fault` is emptied."""
    write_tool(folder, "c++", f'exec {shutil.which("c++")} -include {folder}/fault "$@"')
    (folder / "fault").write_text("#include <math.h>\n#include <cmath>\n#define sqrtf(x) (x)\n")
    return {"CXX": folder / "c++"}


def test_on_the_cpu_until_the_smoke_test_passes(cmake, tmp_path):
    env = faulty_compiler(tmp_path)
    build = ("build", "--source", write_tree(tmp_path / "tree"), "--backend", "cpu", "--json")
    wrong = doctor(*build, env=env)
    assert (wrong.returncode, wrong.ids) == (1, ["wrong-results"])
    assert doctor("builds", "--json").json["builds"][0]["wrong_results_on"] == ["cpu"]
    assert doctor("run", "--", "main", cwd=tmp_path).returncode == 125
    (tmp_path / "fault").write_text("")
    right = doctor(*build, env=env)
    assert (right.returncode, right.json["artifact"]) == (0, wrong.json["artifact"])
    assert doctor("run", "--", "main", cwd=tmp_path).stdout == "42\n"


def test_an_installed_wheel_is_still_marked_for_wrong_results(cmake, tmp_path):
    arguments = ("--pip", write_package(tmp_path / "package"), "--backend", "cpu", "--json")
    built = doctor("build", *arguments, env=faulty_compiler(tmp_path))
    assert built.returncode == 1
    install = ("pip", "install", "--no-index", "--target", tmp_path / "site")
    assert execute([sys.executable, "-m", *install, built.json["artifact"]]).returncode == 0
    assert "wrong-results" in doctor("check", tmp_path / "site/llama_cpp", "--json").ids
