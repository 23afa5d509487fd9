"""A launch that works directly works under `run`, and kernels go to the cards that were meant."""

import re

import pytest

from tests.machines import write_files

ROCR, HIP, CUDA = (f"{name}_VISIBLE_DEVICES" for name in ("ROCR", "HIP", "CUDA"))
OVERRIDE = "HSA_OVERRIDE_GFX_VERSION"
PLUGIN = "/usr/lib/x86_64-linux-gnu/ggml/backends0/libggml-hip.so"


@pytest.fixture
def llama(model):
    options = "-p Hi -n 1 -ngl 99 -c 256 -no-cnv --no-warmup -fit off"
    return ["llama-completion", "-m", model, *options.split()]


@pytest.fixture
def cards_used(lab):
    """Starts a command under `run`, and returns the positions of the GPUs that get kernels."""

    def start(gpus, *arguments, env=None):
        ids = "cat /sys/class/kfd/kfd/topology/nodes/[1-9]/gpu_id"
        env = {"KFDSIM_TRACE": 1, **(env or {})}
        done = lab.doctor(gpus, "run", *arguments, env=env, before=ids)
        assert done.returncode == 0, done.stderr[-2000:]
        order = done.stdout.split()[: len(gpus.split())]
        return sorted(map(order.index, set(re.findall(r"gpu (\d+): kernel dispatch", done.stderr))))

    return start


@pytest.mark.parametrize(
    ("gpus", "code", "options"),
    [
        ("gfx1036 gfx1100", f'export {ROCR}=1\nexec "$@"', ""),
        ("gfx1036 gfx1031", f'export {HIP}=1\nexec "$@"', ""),
        ("gfx1036 gfx1100", f'if true; then export {ROCR}=1; fi\n"$@"', ""),
        ("gfx1150 gfx1100", f'if true; then export {HIP}=1; fi\n"$@"', "--for llama-cli"),
        ("gfx1150 gfx1100", 'if true; then "$@"; fi', "--for llama-cli"),
        ("gfx1100 gfx1031", 'exec "$@"', "--gpu 1"),
    ],
)
def test_a_script_gets_its_card(cards_used, llama, tmp_path, gpus, code, options):
    write_files(tmp_path, {"start": f"#!/bin/sh\n{code}\n"}, 0o755)
    assert cards_used(gpus, *options.split(), "--", tmp_path / "start", *llama) == [1]


def test_env_on_the_command_line_gets_its_card(cards_used, llama):
    assert cards_used("gfx1036 gfx1100", "--", "env", f"{ROCR}=1", *llama) == [1]


@pytest.mark.parametrize("code", ["exec {}", "if true; then {}; fi"])
def test_a_script_that_starts_a_native_build_gets_no_override(lab, hip_probe, code):
    done = lab.doctor("gfx1031", "run", "--", "sh", "-c", code.format(hip_probe("gfx1031")))
    assert (done.returncode, "gfx1031" in done.stdout) == (0, True), done.text


def test_python_gets_a_plan_only_for_what_it_imports(lab, tmp_path):
    package = tmp_path / "lib/python3.12/site-packages/llama_cpp"
    files = {"pyvenv.cfg": "", "hello.py": "print(1)", "app.py": "import llama_cpp"}
    write_files(tmp_path, files)
    for link, target in ((package / "lib/libllama.so", PLUGIN), ("bin/python", "/usr/bin/python3")):
        (tmp_path / link).parent.mkdir(parents=True)
        (tmp_path / link).symlink_to(target)
    (tmp_path / "libllama.so").symlink_to("/usr/lib/x86_64-linux-gnu/libm.so.6")

    def status(script, **env):
        words = ("run", "--dry-run", "--", tmp_path / "bin/python", tmp_path / script)
        return lab.doctor("gfx1201", *words, env=env).returncode

    assert (status("hello.py"), status("app.py")) == (0, 125)
    assert status("app.py", LLAMA_CPP_LIB_PATH=tmp_path) == 0


@pytest.mark.parametrize("numbers", ["2,3", "1,2"])
def test_a_job_gets_all_its_cards_although_two_filters_stack(cards_used, llama, numbers):
    used = cards_used("gfx1100 " * 4, "--", *llama, env={ROCR: numbers, CUDA: numbers})
    assert ",".join(map(str, used)) == numbers


@pytest.mark.parametrize("gpus", ["gfx1036 gfx1100 gfx1030", "gfx1036 gfx1201 gfx1030"])
def test_a_listed_name_selects_that_card(lab, cards_used, llama, gpus):
    listing = lab.doctor(gpus, "run", "--", "llama-completion", "--list-devices").stdout
    (name,) = re.findall(r"(ROCm\d): .*RX 6[89]", listing)
    assert cards_used(gpus, "--", *llama, "--device", name) == [2]


@pytest.mark.parametrize(
    ("options", "cards"), [("--gpu gfx1036", [0]), ("--gpu 2 --gpu 0", [0, 2])]
)
def test_a_chosen_integrated_gpu_is_used(cards_used, llama, options, cards):
    gpus = "gfx1036:vram=8192 gfx1100 gfx1030"  # llama.cpp splits a model by the free memory.
    assert cards_used(gpus, *options.split(), "--", *llama) == cards


def test_gpu_is_refused_for_a_script_that_sets_a_filter_and_for_an_unknown_card(lab):
    script = ("--", "sh", "-c", f"true; export {ROCR}=0; true")
    assert lab.doctor("gfx1100 gfx1100", "run", "--gpu", "1", *script).returncode == 125
    assert lab.doctor("gfx1100 gfx1100", "env", "--gpu", "2").returncode == 2


def test_a_script_that_would_undo_the_plan_is_started_and_gets_a_fix_for_its_own_text(lab):
    script = ("--", "sh", "-c", f"export {OVERRIDE}=11.0.0; llama-completion")
    started = lab.doctor("gfx1031", "run", "--dry-run", *script)
    assert (started.returncode, "changes nothing" in started.text) == (0, True)
    report = lab.doctor("gfx1031", "check", "--json", *script).json
    assert report["plan"] is None
    assert report["findings"][0]["fix"].endswith(f"$ export {OVERRIDE}=10.3.0")
