#!/usr/bin/env python3
"""Make a directory that looks like the root of a Linux machine with AMD GPUs.

Each GPU is TARGET[:OPTION...], for example gfx1031, gfx1036:apu, gfx906:sramecc+.

options after the target:
  apu, dgpu           integrated or discrete (default: what the chip is)
  sramecc+, sramecc-  whether the driver reports SRAM ECC
  xnack+, xnack-      XNACK on by default, or impossible
  vram=MIB            size of video memory
  uuid=HEX            unique_id (0: none, which the runtime shows as GPU-XX)
  norender            no /dev/dri/renderD* file, as in a container not given this GPU
"""

from __future__ import annotations

import argparse
import hashlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

MIB = 1 << 20
RAM = 32 * 1024 * MIB
AMD = 0x1002
CPU_THREADS = 16

# Bits of the "capability" property, from <linux/kfd_sysfs.h>.
CAP_WATCH_POINTS = 0x80 | 2 << 8
CAP_DOORBELL_1_0 = 1 << 12
CAP_DOORBELL_2_0 = 2 << 12
CAP_AQL_QUEUE_DOUBLE_MAP = 0x4000
CAP_ASIC_REVISION_1 = 1 << 22
CAP_SRAM_ECC = 0x0400_0000
CAP_SVM_API = 0x0800_0000


@dataclass(frozen=True)
class Gpu:
    target: str
    device_id: int
    family: int  # AMDGPU_FAMILY_* in <amdgpu_drm.h>
    codename: str
    name: str
    cus: int
    engines: int
    vram_mib: int
    mhz: int
    apu: bool = False
    sramecc: bool = False
    xnack: str = "never"  # ignored | never | optional | default; see kfdsim.c
    has_uuid: bool = True
    uuid: int | None = None
    render: bool = True

    @property
    def version(self) -> tuple[int, int, int]:
        digits = self.target.removeprefix("gfx")
        return int(digits[:-2]), int(digits[-2], 16), int(digits[-1], 16)


def _apu(
    target: str,
    device_id: int,
    family: int,
    codename: str,
    name: str,
    cus: int,
    mhz: int,
    xnack: str = "never",
) -> Gpu:
    engines = 2 if cus > 16 else 1
    return Gpu(
        target,
        device_id,
        family,
        codename,
        name,
        cus,
        engines,
        512,
        mhz,
        apu=True,
        xnack=xnack,
        has_uuid=False,
    )


_IP = "ip discovery"  # what the driver calls every chip from RDNA 3 on
CHIPS: Mapping[str, Gpu] = {
    gpu.target: gpu
    for gpu in (
        Gpu(
            "gfx803",
            0x67DF,
            130,
            "polaris10",
            "Radeon RX 580 Series",
            36,
            4,
            8192,
            1340,
            xnack="ignored",
            has_uuid=False,
        ),
        Gpu("gfx900", 0x687F, 141, "vega10", "Radeon RX Vega", 64, 4, 8176, 1630),
        _apu("gfx902", 0x15DD, 142, "raven", "AMD Radeon Vega 11 Graphics", 11, 1250, "default"),
        Gpu("gfx906", 0x66AF, 141, "vega20", "AMD Radeon VII", 60, 4, 16368, 1801),
        Gpu(
            "gfx908",
            0x738C,
            141,
            "arcturus",
            "AMD Instinct MI100",
            120,
            8,
            32752,
            1502,
            sramecc=True,
        ),
        Gpu(
            "gfx90a",
            0x740F,
            141,
            "aldebaran",
            "AMD Instinct MI210",
            104,
            8,
            65520,
            1700,
            sramecc=True,
            xnack="optional",
        ),
        _apu("gfx90c", 0x1638, 142, "renoir", "AMD Radeon Graphics", 8, 2000, "default"),
        Gpu(
            "gfx942",
            0x74A1,
            141,
            _IP,
            "AMD Instinct MI300X",
            304,
            32,
            196592,
            2100,
            sramecc=True,
            xnack="optional",
        ),
        Gpu(
            "gfx950",
            0x75A0,
            141,
            _IP,
            "AMD Instinct MI350X",
            256,
            32,
            294896,
            2200,
            sramecc=True,
            xnack="optional",
        ),
        Gpu(
            "gfx1010",
            0x731F,
            143,
            "navi10",
            "AMD Radeon RX 5700 XT",
            40,
            2,
            8176,
            2100,
            has_uuid=False,
        ),
        Gpu(
            "gfx1011",
            0x7360,
            143,
            "navi12",
            "AMD Radeon Pro V520",
            36,
            2,
            8176,
            1600,
            has_uuid=False,
        ),
        Gpu(
            "gfx1012",
            0x7340,
            143,
            "navi14",
            "AMD Radeon RX 5500 XT",
            22,
            1,
            8176,
            1900,
            has_uuid=False,
        ),
        Gpu("gfx1030", 0x73BF, 143, "sienna_cichlid", "AMD Radeon RX 6800 XT", 72, 4, 16368, 2575),
        Gpu(
            "gfx1031",
            0x73DF,
            143,
            "navy_flounder",
            "AMD Radeon RX 6700 XT",
            40,
            2,
            12272,
            2855,
            has_uuid=False,
        ),
        Gpu(
            "gfx1032",
            0x73FF,
            143,
            "dimgrey_cavefish",
            "AMD Radeon RX 6600",
            28,
            2,
            8176,
            2750,
            has_uuid=False,
        ),
        _apu("gfx1033", 0x163F, 144, "vangogh", "AMD Custom GPU 0405", 8, 1600),
        Gpu(
            "gfx1034",
            0x743F,
            143,
            "beige_goby",
            "AMD Radeon RX 6500 XT",
            16,
            1,
            4080,
            2975,
            has_uuid=False,
        ),
        _apu("gfx1035", 0x1681, 146, "yellow_carp", "AMD Radeon 680M", 12, 2200),
        _apu("gfx1036", 0x164E, 149, _IP, "AMD Radeon Graphics", 2, 2200),
        Gpu("gfx1100", 0x744C, 145, _IP, "AMD Radeon RX 7900 XTX", 96, 6, 24560, 2371),
        Gpu("gfx1101", 0x747E, 145, _IP, "AMD Radeon RX 7800 XT", 60, 3, 16368, 2124),
        Gpu("gfx1102", 0x7480, 145, _IP, "AMD Radeon RX 7600", 32, 2, 8176, 2250, has_uuid=False),
        _apu("gfx1103", 0x15BF, 148, _IP, "AMD Radeon 780M", 12, 2700),
        _apu("gfx1150", 0x150E, 150, _IP, "AMD Radeon 890M", 16, 2900),
        _apu("gfx1151", 0x1586, 150, _IP, "AMD Radeon 8060S", 40, 2900),
        _apu("gfx1152", 0x1114, 150, _IP, "AMD Radeon 860M", 8, 3000),
        Gpu("gfx1200", 0x7590, 152, _IP, "AMD Radeon RX 9060 XT", 32, 2, 16304, 2620),
        Gpu("gfx1201", 0x7550, 152, _IP, "AMD Radeon RX 9070 XT", 64, 4, 16304, 2400),
    )
}


def parse_gpu(spec: str) -> Gpu:
    target, *options = spec.split(":")
    if target not in CHIPS:
        raise ValueError(f"unknown target {target!r}; known: {' '.join(CHIPS)}")
    gpu = CHIPS[target]
    for option in options:
        key, _, value = option.partition("=")
        if option in ("apu", "dgpu"):
            gpu = replace(gpu, apu=option == "apu")
        elif option in ("sramecc+", "sramecc-"):
            gpu = replace(gpu, sramecc=option == "sramecc+")
        elif option in ("xnack+", "xnack-"):
            gpu = replace(gpu, xnack="default" if option == "xnack+" else "never")
        elif option == "norender":
            gpu = replace(gpu, render=False)
        elif key == "vram":
            gpu = replace(gpu, vram_mib=int(value))
        elif key == "uuid":
            gpu = replace(gpu, uuid=int(value, 16))
        else:
            raise ValueError(f"unknown option {option!r} in {spec!r}")
    return gpu


def _write(path: Path, text: object) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"{text}\n")


def _write_properties(path: Path, properties: Mapping[str, object]) -> None:
    _write(path, "\n".join(f"{key} {value}" for key, value in properties.items()))


def _link(path: Path, target: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(os.path.relpath(target, path.parent))


def _device_file(path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch()
    path.chmod(0o660)


def _node_properties(**values: int) -> dict[str, int]:
    """The lines every node has, in the driver's order, then the given extra ones."""
    common = """cpu_cores_count simd_count mem_banks_count caches_count io_links_count
        p2p_links_count cpu_core_id_base simd_id_base max_waves_per_simd lds_size_in_kb
        gds_size_in_kb num_gws wave_front_size array_count simd_arrays_per_engine
        cu_per_simd_array simd_per_cu max_slots_scratch_cu gfx_target_version vendor_id
        device_id location_id domain drm_render_minor hive_id num_sdma_engines
        num_sdma_xgmi_engines num_sdma_queues_per_engine num_cp_queues"""
    return dict.fromkeys(common.split(), 0) | values


def _write_node(node: Path, gpu_id: int, name: str, properties: Mapping[str, int]) -> None:
    _write(node / "gpu_id", gpu_id)
    _write(node / "name", name)
    _write_properties(node / "properties", properties)
    for folder in ("caches", "io_links", "mem_banks", "p2p_links", "perf"):
        (node / folder).mkdir(exist_ok=True)


def _write_bank(node: Path, heap_type: int, size: int, width: int, mhz: int) -> None:
    _write_properties(
        node / "mem_banks/0/properties",
        {
            "heap_type": heap_type,
            "size_in_bytes": size,
            "flags": 0,
            "width": width,
            "mem_clk_max": mhz,
        },
    )


def _write_pcie_link(nodes: Path, source: int, index: int, to: int) -> None:
    _write_properties(
        nodes / f"{source}/io_links/{index}/properties",
        {
            "type": 2,
            "version_major": 0,
            "version_minor": 0,
            "node_from": source,
            "node_to": to,
            "weight": 20,
            "min_latency": 0,
            "max_latency": 0,
            "min_bandwidth": 312,
            "max_bandwidth": 32000,
            "recommended_transfer_size": 0,
            "flags": 1 if source else 3,
        },
    )


def _pci_bus(index: int) -> int:
    return 3 * (index + 1)


def _write_pci(root: Path, index: int, gpu: Gpu, bus: int, uuid: int) -> None:
    slot = f"0000:{bus:02x}:00.0"
    device = root / f"sys/devices/pci0000:00/0000:00:{index + 1:02x}.1" / slot
    driver = root / "sys/bus/pci/drivers/amdgpu"
    pci_class = {
        "gfx908": 0x038000,
        "gfx90a": 0x038000,
        "gfx942": 0x120000,
        "gfx950": 0x120000,
    }.get(gpu.target, 0x030000)
    vram = gpu.vram_mib * MIB
    for name, value in {
        "vendor": f"{AMD:#06x}",
        "device": f"{gpu.device_id:#06x}",
        "class": f"{pci_class:#08x}",
        "subsystem_vendor": f"{AMD:#06x}",
        "subsystem_device": "0x0000",
        "revision": "0xc1",
        "numa_node": -1,
        "mem_info_vram_total": vram,
        "mem_info_vram_used": 16 * MIB,
        "mem_info_vis_vram_total": vram,
        "mem_info_vis_vram_used": 16 * MIB,
        "mem_info_gtt_total": RAM // 2,
        "mem_info_gtt_used": 16 * MIB,
        "uevent": f"DRIVER=amdgpu\nPCI_CLASS={pci_class:X}\n"
        f"PCI_ID={AMD:04X}:{gpu.device_id:04X}\nPCI_SLOT_NAME={slot}",
    }.items():
        _write(device / name, value)
    if uuid:
        _write(device / "unique_id", f"{uuid:016x}")
    _link(device / "driver", driver)
    _link(device / "subsystem", root / "sys/bus/pci")
    _link(driver / slot, device)
    _link(root / "sys/bus/pci/devices" / slot, device)
    for name, minor in ((f"card{index}", index), (f"renderD{128 + index}", 128 + index)):
        _write(device / "drm" / name / "dev", f"226:{minor}")
        _write(
            device / "drm" / name / "uevent",
            f"MAJOR=226\nMINOR={minor}\nDEVNAME=dri/{name}\nDEVTYPE=drm_minor",
        )
        _link(device / "drm" / name / "subsystem", root / "sys/class/drm")
        _link(device / "drm" / name / "device", device)
        _link(root / "sys/class/drm" / name, device / "drm" / name)
        if gpu.render:
            _device_file(root / "dev/dri" / name)


def _write_gpu(root: Path, nodes: Path, index: int, gpu: Gpu) -> None:
    major, minor, step = gpu.version
    rdna = major >= 10
    cdna = gpu.target in ("gfx908", "gfx90a", "gfx942", "gfx950")
    digest = int(hashlib.sha256(f"{index} {gpu.target}".encode()).hexdigest()[:16], 16)
    uuid = gpu.uuid if gpu.uuid is not None else digest * gpu.has_uuid
    gpu_id = 1000 + 2000 * index + digest % 2000
    bus = _pci_bus(index)
    arrays_per_engine = 2 if rdna and gpu.cus > 8 else 1
    arrays = gpu.engines * arrays_per_engine
    simd_per_cu = 2 if rdna else 4
    simd_id_base = 0x8000_1000 + 0x1000 * index
    capability = (
        CAP_WATCH_POINTS
        | (CAP_SRAM_ECC if gpu.sramecc else 0)
        | (
            CAP_DOORBELL_2_0 | CAP_SVM_API
            if major >= 9
            else CAP_DOORBELL_1_0 | CAP_AQL_QUEUE_DOUBLE_MAP
        )
    )
    if gpu.target in ("gfx1033", "gfx1035"):  # the runtime's image library asserts on revision 0
        capability |= CAP_ASIC_REVISION_1
    waves = {"gfx90a": 8, "gfx942": 8, "gfx950": 8}.get(
        gpu.target, 10 if not rdna else 20 if (major, minor) == (10, 1) else 16
    )

    node = nodes / str(index + 1)
    _write_node(
        node,
        gpu_id,
        gpu.codename,
        _node_properties(
            simd_count=gpu.cus * simd_per_cu,
            mem_banks_count=1,
            caches_count=2,
            io_links_count=1,
            simd_id_base=simd_id_base,
            max_waves_per_simd=waves,
            lds_size_in_kb=64,
            wave_front_size=32 if rdna else 64,
            array_count=arrays,
            simd_arrays_per_engine=arrays_per_engine,
            cu_per_simd_array=-(-gpu.cus // arrays),
            simd_per_cu=simd_per_cu,
            max_slots_scratch_cu=32,
            gfx_target_version=major * 10000 + minor * 100 + step,
            vendor_id=AMD,
            device_id=gpu.device_id,
            location_id=bus << 8,
            drm_render_minor=128 + index,
            num_sdma_engines=1 if gpu.apu else 2,
            num_sdma_queues_per_engine=8 if rdna or cdna else 2,
            num_cp_queues=8 if rdna else 24,
            max_engine_clk_fcompute=gpu.mhz,
            local_mem_size=0,
            fw_version=730 if major == 8 else 118 if major == 10 else 550,
            capability=capability,
            debug_prop=0,
            sdma_fw_version=80,
            unique_id=uuid,
            num_xcc=8 if gpu.target in ("gfx942", "gfx950") else 1,
            max_engine_clk_ccompute=4200,
        ),
    )
    _write_bank(node, 1, gpu.vram_mib * MIB, 128 if gpu.apu else 256, 1000)
    for number, kib in enumerate((16, 256 if gpu.apu else 4096)):
        _write_properties(
            node / f"caches/{number}/properties",
            {
                "processor_id_low": simd_id_base,
                "level": number + 1,
                "size": kib,
                "cache_line_size": 128 if rdna else 64,
                "cache_lines_per_tag": 0,
                "association": 0,
                "latency": 0,
                "type": 9,
                "sibling_map": ",".join("1" + "0" * 31),
            },
        )
    _write_pcie_link(nodes, index + 1, 0, 0)
    _write_pcie_link(nodes, 0, index, index + 1)
    _write_pci(root, index, gpu, bus, uuid)
    # Not part of a real root: what the driver would tell only through ioctls.
    _write_properties(
        root / f"kfdsim/renderD{128 + index}",
        {
            "gpu_id": gpu_id,
            "device_id": gpu.device_id,
            "family": gpu.family,
            "gfx_major": major,
            "apu": int(gpu.apu),
            "vram": gpu.vram_mib * MIB,
            "xnack": gpu.xnack,
            "name": gpu.name,
        },
    )


def _vulkan_device(index: int, gpu: Gpu) -> str:
    """Return the line that describes this GPU to vksim.c."""
    fields = {
        "name": f"{gpu.name} (RADV {gpu.target.upper()})",
        "type": "integrated" if gpu.apu else "discrete",
        "device": f"{gpu.device_id:#x}",
        "vram": RAM // 2 // MIB if gpu.apu else gpu.vram_mib,
        "pci": f"0000:{_pci_bus(index):02x}:00.0",
        "node": f"/dev/dri/renderD{128 + index}",
    }
    return ";".join(f"{key}={value}" for key, value in fields.items())


def make_root(root: Path, gpus: Sequence[Gpu]) -> None:
    """Fill root, which must be empty or absent. KFD node 0 is the CPU; the GPUs follow."""
    if root.exists() and any(root.iterdir()):
        raise ValueError(f"{root} is not empty")
    if len(gpus) > 31:
        raise ValueError("at most 31 GPUs")
    kfd = root / "sys/devices/virtual/kfd/kfd"
    nodes = kfd / "topology/nodes"
    _write(kfd / "dev", "235:0")
    _write(kfd / "topology/generation_id", len(gpus) + 1)
    _write_properties(
        kfd / "topology/system_properties", {"platform_oem": 0, "platform_id": 0, "platform_rev": 0}
    )
    _link(root / "sys/class/kfd/kfd", kfd)
    _device_file(root / "dev/kfd")
    _write_node(
        nodes / "0",
        0,
        "",
        _node_properties(
            cpu_cores_count=CPU_THREADS,
            mem_banks_count=1,
            io_links_count=len(gpus),
            max_engine_clk_ccompute=4200,
        ),
    )
    _write_bank(nodes / "0", 0, RAM, 64, 3200)

    module = root / "sys/module/amdgpu"
    for name, value in {
        "initstate": "live",
        "refcnt": 0,
        "coresize": 15_000_000,
        "parameters/noretry": -1,
    }.items():
        _write(module / name, value)
    (module / "holders").mkdir()
    _link(root / "sys/bus/pci/drivers/amdgpu/module", module)
    _write(root / "proc/modules", "amdgpu 15000000 0 - Live 0x0000000000000000")
    _write(
        root / "proc/meminfo",
        "\n".join(
            f"{key + ':':<16}{size // 1024:>8} kB"
            for key, size in (
                ("MemTotal", RAM),
                ("MemFree", RAM // 2),
                ("MemAvailable", RAM * 3 // 4),
                ("SwapTotal", 0),
                ("SwapFree", 0),
            )
        ),
    )
    for index, gpu in enumerate(gpus):
        _write_gpu(root, nodes, index, gpu)
    vulkan_devices = [_vulkan_device(index, gpu) for index, gpu in enumerate(gpus)]
    _write(root / "kfdsim/vulkan", "\n".join(vulkan_devices))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog=f"targets: {' '.join(CHIPS)}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("dir", type=Path, metavar="DIR", help="must be empty or absent")
    parser.add_argument("gpus", nargs="*", metavar="GPU")
    args = parser.parse_args()
    try:
        make_root(args.dir, [parse_gpu(spec) for spec in args.gpus])
    except (ValueError, OSError) as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
