import re
import shutil
from collections import Counter

import psutil
import pytest

from rocmdoctor import probe
from rocmdoctor.binaries.tensile import hipblaslt_folder, indexed_targets, rocblas_folder
from rocmdoctor.probes import tools
from rocmdoctor.probes.nvidia import parse_nvidia_smi
from rocmdoctor.probes.rocminfo import parse_rocminfo
from tests.lab import mkroot
from tests.machines import make_root, write_files
from tests.support import REPO, doctor, is_gone, wait_until

KIB, GIB = 1 << 10, 1 << 30


def test_every_chip_of_the_lab_is_detected(tmp_path):
    found = probe(
        make_root(tmp_path, " ".join(mkroot.CHIPS)), {"HSA_OVERRIDE_GFX_VERSION": "9.0.0"}
    )
    assert [(gpu.target, gpu.integrated, gpu.vram_bytes >> 20) for gpu in found.gpus] == [
        (chip.target, chip.apu, chip.vram_mib) for chip in mkroot.CHIPS.values()
    ]
    assert {card.pci: card.target for card in found.cards} == {g.pci: g.target for g in found.gpus}


@pytest.mark.parametrize(
    ("name", "targets", "vram", "integrated"),
    [
        (
            "mixed-vega20-rdna2-3-4-mi300-mi350",
            "gfx906 gfx1102 gfx1032 gfx942 gfx950 gfx1201",
            {None: 6},
            0,
        ),
        ("mi300a-x4", "gfx942 " * 4, {None: 4}, 4),
        ("mi210-x8", "gfx90a " * 8, {None: 8}, 0),
        ("mi300x-cpx", "gfx942 " * 63, {None: 63}, 0),
        ("mi308-partitioned", "gfx942 " * 32, {51539607552: 24, 51522830336: 8}, 0),
        ("vega10-old-kernel", "gfx900 " * 2, {17163091968: 2}, 0),
    ],
)
def test_captured_kfd_trees(shared, tmp_path, name, targets, vram, integrated):
    nodes = next((shared / "captures/kfd" / name).rglob("0/properties")).parents[1]
    nodes = next(
        p for p in (nodes, *nodes.parents) if (p / "1/properties").exists() and (p / "0").exists()
    )
    shutil.copytree(nodes, tmp_path / "sys/class/kfd/kfd/topology/nodes")
    gpus = probe(tmp_path, {}).gpus
    assert [gpu.target for gpu in gpus] == targets.split()
    assert Counter(gpu.vram_bytes for gpu in gpus) == vram
    assert sum(gpu.integrated for gpu in gpus) == integrated
    assert [gpu.node for gpu in gpus] == sorted(gpu.node for gpu in gpus)


@pytest.mark.parametrize(
    ("name", "gpus"),
    [
        (
            "rx5700xt-plus-igpu-rocm642",
            [
                ("gfx1010", "AMD Radeon RX 5700 XT", 8372224, False),
                ("gfx1036", "AMD Radeon Graphics", 524288, True),
            ],
        ),
        ("wsl-rx7900xtx-rocm642", [("gfx1100", "AMD Radeon RX 7900 XTX", 25149440, False)]),
        ("rx6700xt-overridden", [("gfx1031", "AMD Radeon RX 6700 XT", 12566528, False)]),
        ("v520-gfx1011", [("gfx1011", "AMD Radeon Pro V520", 8241152, False)]),
        ("mi25-x7", [("gfx900", "Radeon Instinct MI25", 16760832, False)] * 7),
        ("2019-vega20-multi", [("gfx906", "Vega 20", 33538048, False)] * 8),
        ("mi300x-docs", [("gfx941", "AMD Instinct MI300X", 134201344, False)]),
    ],
)
def test_captured_rocminfo(shared, name, gpus):
    found = parse_rocminfo((shared / f"captures/rocminfo/{name}.txt").read_text())
    assert [(gpu.target, gpu.name, gpu.vram_bytes // KIB, gpu.integrated) for gpu in found] == gpus


@pytest.mark.parametrize(
    ("name", "targets"),
    [
        ("frugalware-6.4.1", "900 906 908 90a 942 1010 1012 1030 1100 1101 1102 1151 1200 1201"),
        ("amd-6.4.0-error-list", "908 90a 942 1030 1100 1101 1102 1200 1201"),
        ("amd-6.0-error-list", "900 906 908 90a 940 941 942 1030 1100 1101 1102"),
    ],
)
def test_captured_tensile_listings(shared, name, targets):
    names = re.findall(
        r'([^/"\n]+)"?$', (shared / f"captures/rocblas/{name}.txt").read_text(), re.M
    )
    assert indexed_targets(names) == {f"gfx{target}" for target in targets.split()}


def test_tensile_lookup(tmp_path):
    names = [
        "TensileLibrary_lazy_gfx1030.dat",
        "Kernels.so-000-gfx1010.hsaco",
        "gfx90a-xnack-/TensileLibrary_lazy_gfx90a.dat",
    ]
    files = [f"lib/rocblas/library/{name}" for name in names]
    files += ["lib/hipblaslt/library/gfx1201/TensileLibrary_lazy_gfx1201.dat.zlib"]
    write_files(tmp_path, dict.fromkeys(files, ""))
    lib = str(tmp_path / "lib")
    assert rocblas_folder(lib, "rocblas/library", {}).targets == ("gfx90a", "gfx1030")
    emptied = rocblas_folder(lib, "rocblas/library", {"ROCBLAS_TENSILE_LIBPATH": ""})
    assert (emptied.exists, emptied.targets, emptied.default.exists) == (False, (), True)
    assert hipblaslt_folder(lib, {}).targets == ("gfx1201",)
    assert (
        hipblaslt_folder(lib, {"HIPBLASLT_TENSILE_LIBPATH": f"{lib}/hipblaslt/library"}).targets
        == ()
    )


def test_installs_and_their_versions(tmp_path):
    site = "venv/lib/python3.12/site-packages"
    files = {"amd/.info/version": "6.2.4-139", f"{site}/torch/lib/libamdhip64.so": ""}
    write_files(tmp_path, files | {f"{site}/torch-2.8.0+rocm6.4.dist-info/METADATA": ""})
    env = {"ROCM_PATH": f"{tmp_path}/amd/", "VIRTUAL_ENV": f"{tmp_path}/venv"}
    found = probe(make_root(tmp_path / "root", ""), env).installs
    ours = [(install.version, install.kind) for install in found if str(tmp_path) in install.path]
    assert ours == [("6.2.4", "amd"), ("6.4", "wheel")]


def test_available_memory_respects_the_cgroup(tmp_path):
    files = {"proc/self/cgroup": "0::/job/step", "sys/fs/cgroup/job/step/memory.max": "max"}
    limits = {"max": 4 * GIB, "current": 3 * GIB, "stat": f"anon 1\nfile {2 * GIB}"}
    files |= {f"sys/fs/cgroup/job/memory.{name}": value for name, value in limits.items()}
    memory = probe(write_files(make_root(tmp_path, ""), files), {}).memory
    assert (memory.total_bytes, memory.available_bytes) == (32 * GIB, 3 * GIB)


def test_nvidia_smi():
    gpus, driver = parse_nvidia_smi((REPO / "tests/samples/nvidia-smi.csv").read_text())
    assert driver == "580.65.06"
    assert [(gpu.target, gpu.pci, gpu.vram_bytes) for gpu in gpus] == [
        ("sm_86", "0000:01:00.0", 24 * GIB),
        ("sm_121", "000f:01:00.0", None),
    ]


@pytest.mark.parametrize("tool", ["rocminfo", "amdgpu-arch-19", "nvidia-smi"])
@pytest.mark.parametrize(
    ("script", "problem"),
    [
        ("sleep 987 & wait", "no answer"),
        ("head -c 99999 /dev/zero | tr '\\0' '\\377'", "its output"),
        ("kill -SEGV $$", "-11"),
    ],
)
def test_a_tool_that_hangs_crashes_or_prints_garbage_is_reported(
    tmp_path, monkeypatch, tool, script, problem
):
    monkeypatch.setattr(tools, "TIME_LIMIT_SECONDS", 1 if "sleep" in script else 30)
    write_files(tmp_path, {tool: f"#!/bin/sh\nPATH=/usr/bin:/bin\n{script}"}, 0o755)
    readings = probe(env={"PATH": str(tmp_path), "MARK": str(tmp_path)}, thorough=True).readings
    assert problem in next(each.problem for each in readings if tool.startswith(each.source))
    marked = [
        p
        for p in psutil.process_iter(["environ"])
        if (p.info["environ"] or {}).get("MARK") == str(tmp_path)
    ]
    wait_until(lambda: all(map(is_gone, marked)), seconds=30)


def test_the_root_option_runs_no_tool_of_this_host(tmp_path):
    spies = dict.fromkeys(("rocminfo", "nvidia-smi"), f"#!/bin/sh\n: > {tmp_path}/ran")
    write_files(tmp_path / "bin", spies, 0o755)
    (tmp_path / "root/sys").mkdir(parents=True)
    result = doctor(
        "check", "--root", tmp_path / "root", "-v", "--json", env={"PATH": tmp_path / "bin"}
    )
    assert result.ids == ["no-gpu"]
    assert not (tmp_path / "ran").exists()


def test_every_source_gives_the_real_targets_under_an_override_and_a_filter(lab):
    env = {"HSA_OVERRIDE_GFX_VERSION": "10.3.0", "ROCR_VISIBLE_DEVICES": "1"}
    report = lab.doctor("gfx1031 gfx1036", "check", "--verbose", "--json", env=env).json
    assert {
        each["source"]: each["targets"] for each in report["sources"] if not each["absent"]
    } == {
        source: ["gfx1031", "gfx1036"]
        for source in ("KFD sysfs", "PCI (udev)", "rocminfo", "amdgpu-arch")
    }


def test_on_wsl_the_gpus_come_from_rocminfo(lab, tmp_path):
    write_files(tmp_path, {"rocminfo": f"#!/bin/sh\ncat {REPO}/tests/samples/rocminfo.txt"}, 0o755)
    wsl = f"mount -t tmpfs none /sys; mv /dev/kfd /dev/dxg; PATH={tmp_path}:$PATH"
    report = lab.doctor(
        "", "check", "llama-completion", "--json", before=f"unset LD_PRELOAD; {wsl}"
    ).json
    assert [gpu["target"] for gpu in report["gpus"]] == ["gfx1031", "gfx1036"]
    assert report["plan"]["set"] == {"HSA_OVERRIDE_GFX_VERSION": "10.3.0"}


def test_a_jetsons_uuid_has_no_prefix():
    row = "Orin (nvgpu), 0a1b2c3d-0000-1111-2222-333344445555, [N/A], [N/A], [N/A], 540.4.0, 8.7"
    (gpu,), driver = parse_nvidia_smi(row)
    assert (gpu.target, gpu.pci, driver) == ("sm_87", None, "540.4.0")
