"""Each problem with a machine gives exactly one error or warning."""

import re
import shutil
from dataclasses import replace

import pytest

from rocmdoctor import assess, probe
from rocmdoctor.checks import table
from rocmdoctor.facts.machine import DeviceFile, Host
from rocmdoctor.facts.program import MissingLibrary, Program, TensileFolder
from tests.machines import llama, machine, make_root, write_files
from tests.support import doctor

OVERRIDE = "HSA_OVERRIDE_GFX_VERSION"
CARD = "sys/bus/pci/devices/0000:03:00.0"
KFD = ["sys/class/kfd", "sys/devices/virtual", "dev/kfd"]
DRIVER = [*KFD, "sys/module", "proc/modules", f"{CARD}/driver"]
SECURE_BOOT = "sys/firmware/efi/efivars/SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c"
KERNEL = "proc/sys/kernel/osrelease"


def problems(findings):
    return [finding for finding in findings if finding.severity != "info"]


def broken_root(folder, gpus, removed, written):
    make_root(folder, gpus)
    for path in (folder / name for name in removed):
        shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()
    return write_files(folder, written)


@pytest.mark.parametrize(
    ("gpus", "removed", "written", "id", "expected_text"),
    [
        ("gfx1100", DRIVER, {}, "driver-not-loaded", "modprobe amdgpu"),
        (
            "gfx1100",
            DRIVER,
            {"etc/modprobe.d/x.conf": "blacklist amdgpu\r\n"},
            "driver-not-loaded",
            "x.conf",
        ),
        (
            "gfx1100",
            DRIVER,
            {"proc/cmdline": "ro modprobe.blacklist=a,amdgpu"},
            "driver-not-loaded",
            "modprobe.blacklist",
        ),
        ("gfx1100", DRIVER, {SECURE_BOOT: "\6\0\0\0\1"}, "driver-not-loaded", "Secure Boot"),
        ("gfx803", ["sys/class/kfd/kfd/topology/nodes/1"], {}, "driver-not-loaded", "KFD"),
        ("gfx803", KFD, {f"{CARD}/device": "0x6798"}, "gpu-unsupported", "--backend vulkan"),
        ("gfx1100 gfx1036", ["sys/class/kfd/kfd/topology/nodes/1"], {}, "driver-not-loaded", "KFD"),
        ("gfx1201", DRIVER, {KERNEL: "6.8.0-45-generic"}, "driver-too-old", "6.10"),
        ("gfx1030", [], {KERNEL: "5.15.0-1-generic"}, "driver-too-old", "5.15"),
        (
            "gfx1100",
            ["dev/kfd", "dev/dri"],
            {".dockerenv": ""},
            "device-not-passed",
            "--device /dev/kfd",
        ),
        (
            "gfx1100:norender",
            [],
            {"run/.containerenv": ""},
            "device-not-passed",
            "--device /dev/dri",
        ),
        ("", KFD, {KERNEL: "5.15.1-microsoft-standard-WSL2"}, "driver-not-loaded", "/dev/dxg"),
        ("", KFD, {"dev/dxg": ""}, "not-checked", "WSL2"),
        ("gfx1035", [], {}, "out-of-memory", "(GTT)"),
        (
            "gfx1100 gfx1100",
            [],
            {"proc/mounts": "shm /dev/shm tmpfs rw,size=65536k 0 0"},
            "shm-small",
            "--shm-size",
        ),
        ("gfx950", [], {}, "toolchain-too-old", "ROCm 7.0"),
    ],
)
def test_each_system_problem_gives_its_finding(tmp_path, gpus, removed, written, id, expected_text):
    env = {OVERRIDE: "10.3.0"} if gpus == "gfx1035" else {}
    (found,) = problems(
        assess(probe(broken_root(tmp_path, gpus, removed, written), env), llama()).findings
    )
    assert found.id == id
    assert expected_text in found.message + found.fix


@pytest.mark.parametrize(
    ("distribution", "hint"),
    [
        ("ID=linuxmint\nID_LIKE='ubuntu debian'", "ubuntu-drivers"),
        ("ID=arch", "pacman -S"),
        ("", "Install NVIDIA"),
    ],
)
def test_an_nvidia_card_without_its_driver(tmp_path, distribution, hint):
    root = broken_root(
        tmp_path, "gfx1100", DRIVER, {f"{CARD}/vendor": "0x10de", "etc/os-release": distribution}
    )
    result = doctor("check", "--root", root, "--json")
    assert (result.returncode, result.ids) == (1, ["driver-not-loaded"])
    assert hint in result.json["findings"][0]["fix"]


def test_an_nvidia_driver_that_was_updated_without_a_reboot(tmp_path):
    script = "#!/bin/sh\necho 'Failed to initialize NVML: Driver/library version mismatch'; exit 18"
    result = doctor(
        "check", "--json", env={"PATH": write_files(tmp_path, {"nvidia-smi": script}, 0o755)}
    )
    assert (result.returncode, result.ids) == (1, ["driver-too-old"])


@pytest.mark.parametrize(
    ("gpus", "env", "id", "severity"),
    [
        ("gfx1031", {}, "binary-missing-arch", "error"),
        ("gfx1201 gfx1036", {}, "binary-missing-arch", "error"),
        ("gfx1036 gfx1100", {}, "igpu-selected", "error"),
        ("gfx1100", {OVERRIDE: ""}, "override-malformed", "error"),
        ("gfx1031", {OVERRIDE: "11.0.0"}, "override-wrong", "error"),
        ("gfx1031", {OVERRIDE: "10.3.2"}, "override-wrong", "error"),
        ("gfx1031", {OVERRIDE: "10.3.9"}, "override-wrong", "error"),
        ("gfx1102", {OVERRIDE: "11.0.0"}, "override-wrong", "error"),
        ("gfx1100 gfx1036", {OVERRIDE: "11.0.0"}, "override-wrong", "error"),
        ("gfx1101", {OVERRIDE: "11.0.0"}, "override-wrong", "warning"),
        ("gfx1100", {f"{OVERRIDE}_0": "11.0.0"}, "override-wrong", "warning"),
        ("gfx1103", {OVERRIDE: "11.0.2"}, "override-unproven", "warning"),
        ("gfx1100", {"CUDA_VISIBLE_DEVICES": "-1"}, "devices-hidden", "error"),
        (
            "gfx1100 gfx1100",
            {"ROCR_VISIBLE_DEVICES": "1", "HIP_VISIBLE_DEVICES": "1"},
            "devices-hidden",
            "error",
        ),
    ],
)
def test_one_cause_gives_one_finding(gpus, env, id, severity):
    (found,) = problems(assess(machine(gpus, **env), llama()).findings)
    assert (found.id, found.severity) == (id, severity)
    assert found.fix


@pytest.mark.parametrize(
    ("program", "id"),
    [
        (llama("gfx1201", blas="gfx1100"), "blas-missing-arch"),
        (
            llama("gfx1201", hipblaslt=TensileFolder("/lib/hipblaslt/library", ("gfx942",))),
            "blas-missing-arch",
        ),
        (
            llama("gfx1201", rocm_files=("/opt/rocm-6.1/lib/libhsa.so", "/usr/lib/libamdhip64.so")),
            "libraries-mixed",
        ),
        (Program("/bin/llama-cli", uses_ggml=True), "cpu-only-build"),
    ],
)
def test_each_program_problem_gives_its_finding(program, id):
    assert [found.id for found in problems(assess(machine("gfx1201"), program).findings)] == [id]


@pytest.mark.parametrize("gpus", ["gfx1100 gfx1036", "gfx1036 sm_86"])
def test_an_unused_integrated_gpu_is_no_problem_for_the_installed_rocm(gpus):
    found = assess(machine(gpus), llama(kind="installed", uses_ggml=False, skips_igpus=False))
    assert problems(found.findings) == []
    assert not found.plan or not found.plan.changes


def test_the_fix_for_hidden_devices_unsets_every_filter_that_hides_all_gpus():
    here = machine(
        "gfx1100", HIP_VISIBLE_DEVICES="-1", CUDA_VISIBLE_DEVICES="-1", ROCR_VISIBLE_DEVICES="0"
    )
    assert (
        assess(here, llama())
        .findings[0]
        .fix.endswith("$ unset HIP_VISIBLE_DEVICES\n$ unset CUDA_VISIBLE_DEVICES")
    )


@pytest.mark.parametrize(
    ("value", "unset"), [("", (OVERRIDE,)), ("11.0.0", (OVERRIDE,)), ("10.3.0", ())]
)
def test_only_a_harmful_override_is_unset_for_a_program_that_compiles_kernels_later(value, unset):
    found = assess(machine("gfx1031", **{OVERRIDE: value}), llama(code=(), rocblas=None))
    assert (found.plan.outcome, found.plan.unset) == ("unknown", unset)


def test_a_vulkan_plugin_that_lacks_its_library():
    lost = MissingLibrary("libvulkan.so.1", "/lib/libggml-vulkan.so", fatal=False)
    program = Program("/bin/llama-cli", missing=(lost,), uses_ggml=True)
    assert [found.id for found in assess(machine("gfx1100"), program).findings] == [
        "library-not-found"
    ]


def test_a_vulkan_build_is_not_cpu_only():
    found = assess(machine("gfx1201"), Program("/bin/llama-cli", other_backends=("vulkan",)))
    assert (found.prediction.outcome, problems(found.findings)) == ("unknown", [])


def test_the_fix_for_a_container_uses_the_group_number():
    host = Host(container="docker", kfd=DeviceFile("/dev/kfd", "denied", None, 992))
    (found,) = assess(machine("gfx1100", host), llama()).findings
    assert found.id == "device-permission"
    assert re.findall(r"--[a-z-]+ \S+", found.fix) == ["--group-add 992"]
    assert len(found.fix.splitlines()) == 1


def test_a_job_that_was_given_no_gpu():
    here = replace(machine(""), host=Host(withheld_gpus=8, kfd=DeviceFile("/dev/kfd", "ok")))
    assert [found.id for found in assess(here, llama()).findings] == ["device-not-passed"]


def test_a_check_that_crashes_does_not_stop_the_other_checks(monkeypatch):
    monkeypatch.setattr(table, "CHECKS", (lambda case: 1 / 0, *table.CHECKS))
    ids = [found.id for found in assess(machine("gfx1031"), llama()).findings]
    assert ids == ["binary-missing-arch", "not-checked"]


@pytest.mark.parametrize("gpus", ["gfx1100", "gfx1100 gfx1036", "gfx90a " * 8, ""])
def test_a_healthy_lab_machine(lab, gpus):
    result = lab.doctor(gpus, "check", "llama-completion", "--json")
    assert (result.returncode, result.ids) == (0, [] if gpus else ["no-gpu"])


@pytest.mark.parametrize(
    ("before", "unset"),
    [
        ("mount -t tmpfs none /usr/lib/*/rocblas", None),
        ("export ROCBLAS_TENSILE_LIBPATH=", ["ROCBLAS_TENSILE_LIBPATH"]),
    ],
)
def test_without_tensile_files_the_real_rocblas_aborts(lab, model, before, unset):
    llama_cpp = [
        "llama-completion",
        "-m",
        model,
        "-p",
        "word " * 200 + ".",
        "-n",
        "1",
        "-no-cnv",
        "-c",
        "512",
    ]
    assert "rocBLAS error" in lab.run("gfx1030", *llama_cpp, before=before).stderr
    result = lab.doctor("gfx1030", "check", "llama-completion", "--json", before=before)
    assert (result.ids, result.json["prediction"]["outcome"]) == (["blas-library-missing"], "fails")
    assert (result.json["plan"] and result.json["plan"]["unset"]) == unset
    assert lab.doctor("gfx1030", "run", "--", *llama_cpp, before=before).returncode == (
        0 if unset else 125
    )


@pytest.mark.parametrize(
    ("groups", "setup", "fix_command"),
    [
        ("--groups=video", "", None),
        ("--clear-groups", "", "sudo usermod -aG video "),
        (
            "--clear-groups",
            "sed 's/^video:.*/&nobody/' /etc/group >/run/g; mount --bind /run/g /etc/group",
            "newgrp video",
        ),
        ("--groups=video", "chgrp audio /dev/dri/renderD129", "sudo usermod -aG audio "),
    ],
)
def test_permissions_as_an_ordinary_user(lab, groups, setup, fix_command):
    before = f"chgrp video /dev/kfd /dev/dri/*\n{setup}"
    # The user may read all files, because this Python may be in root's home folder. That does not
    # give access to a GPU, which also needs write permission.
    may_read = ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]
    user = ["setpriv", "--reuid=65534", "--regid=65534", groups, *may_read, "env", "HOME=/none"]
    seen = lab.run("gfx1100 gfx1030", *user, "llama-completion", "--list-devices", before=before)
    assert ("ROCm0" in seen.stdout) == (fix_command is None)
    check = [lab.python, "-m", "rocmdoctor", "check", "llama-completion", "--json"]
    result = lab.run("gfx1100 gfx1030", *user, *check, before=before)
    assert result.ids == (["device-permission"] if fix_command else [])
    assert result.json["prediction"]["outcome"] == ("cpu" if fix_command else "gpu")
    if fix_command:
        assert f"$ {fix_command}" in result.json["findings"][0]["fix"]
