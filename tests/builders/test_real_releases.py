"""Real releases of llama-cpp-python, downloaded by pip."""

import re
import shutil
import sys

import pytest
from filelock import FileLock

from tests.builders.toys import compile_commands, contents
from tests.support import DOWNLOADS, doctor, execute

pytestmark = pytest.mark.slow

HOURS = 3600
# One release for each set of option names, and the newest release.
RELEASES = ["==0.2.11", "==0.2.64", "==0.2.90", "==0.3.2", ""]


def download_and_unpack(release):
    folder = DOWNLOADS / f"llama-cpp-python{release}"
    DOWNLOADS.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if not list(folder.glob("*/CMakeLists.txt")):
            pip = [sys.executable, "-m", "pip", "download", "--no-deps", "--dest", folder]
            assert execute([*pip, "--no-binary=llama-cpp-python", folder.name]).returncode == 0
            shutil.unpack_archive(next(folder.glob("*.tar.gz")), folder, filter="data")
    return next(folder.glob("*/CMakeLists.txt")).parent


@pytest.mark.parametrize("release", RELEASES)
def test_configure_with_hip(lab, release):
    tree = download_and_unpack(release)
    before = contents(tree)
    arguments = ("--source", tree, "--target", "gfx1030,gfx1100", "--configure-only", "--json")
    result = lab.doctor("", "build", *arguments)
    assert result.returncode == 0, result.stdout
    commands = compile_commands(result.json["artifact"])
    assert set(re.findall(r"--offload-arch=(\w+)", commands)) == {"gfx1030", "gfx1100"}
    assert "GGML_USE_HIP" in commands
    assert "-march=native" not in commands
    assert contents(tree) == before


def test_a_cpu_build_writes_text(cmake, model, tmp_path):
    built = doctor(
        "build", "--source", download_and_unpack("==0.2.90"), "--backend", "cpu", timeout=HOURS
    )
    assert built.returncode == 0, built.stdout
    prompt = ("-p", "The capital of France is", "-n", 4, "--temp", 0)
    # This release writes main.log where it is started.
    assert "Paris" in doctor("run", "--", "main", "-m", model, *prompt, cwd=tmp_path).stdout


def test_the_newest_wheel_launches_kernels(lab, model, tmp_path):
    """This test takes up to an hour of CPU time."""
    built = lab.doctor("gfx1031", "build", "--pip", "llama-cpp-python", "--json", timeout=3 * HOURS)
    wheel = built.json["artifact"]
    files = doctor("inspect", wheel, "--json").json["files"]
    assert {tuple(file["targets"]) for file in files} == {("gfx1030",)}
    python = tmp_path / "bin/python"
    assert lab.run("", "python3", "-m", "venv", tmp_path).returncode == 0
    assert lab.run("", python, "-m", "pip", "install", wheel).returncode == 0
    script = (
        "import llama_cpp, sys; llama_cpp.Llama(sys.argv[1], n_gpu_layers=99)('Hi', max_tokens=2)"
    )
    ran = lab.doctor("gfx1031", "run", "--", python, "-c", script, model, env={"KFDSIM_TRACE": 1})
    assert ran.returncode == 0, ran.stderr[-2000:]
    assert "dispatch" in ran.stderr
