"""Reads AMD GPUs from KFD's files in sysfs. An override does not change these files."""

import os
import re
from pathlib import Path

from rocmdoctor.facts.machine import DeviceFile, Gpu, Reading
from rocmdoctor.facts.targets import UNKNOWN, chip_of_pci_id, is_integrated, target_of_version
from rocmdoctor.probes.linux.devices import device_file
from rocmdoctor.probes.linux.names import product_name
from rocmdoctor.probes.pci_address import pci_address
from rocmdoctor.system.small_files import numeric_names_in, read_number, read_properties

SOURCE = "KFD sysfs"
MAX_NODES = 4096
_SRAM_ECC = 0x04000000
_VRAM_HEAPS = (1, 2)


def nodes_folder(root: Path) -> Path | None:
    places = ("sys/class/kfd/kfd/topology/nodes", "sys/devices/virtual/kfd/kfd/topology/nodes")
    return next((root / place for place in places if os.path.isdir(root / place)), None)


def read_kfd(root: Path) -> tuple[list[Gpu], Reading]:
    nodes = nodes_folder(root)
    if nodes is None:
        return [], Reading(SOURCE, problem="/sys/class/kfd does not exist", absent=True)
    gpus, cpu_nodes, unreadable = [], 0, []
    for number in numeric_names_in(nodes)[:MAX_NODES]:
        node = nodes / str(number)
        properties = read_properties(node / "properties")
        if properties.get("simd_count"):
            gpus.append(_gpu_from_node(root, node, properties, cpu_nodes))
        elif "simd_count" in properties:
            cpu_nodes += 1
        elif not _is_withheld(node):
            unreadable.append(str(number))
    problem = f"node {', '.join(unreadable)} could not be read" if unreadable else None
    return gpus, Reading(SOURCE, tuple(gpu.target for gpu in gpus), problem)


def count_withheld_gpus(root: Path) -> int:
    """Counts the GPUs that a device cgroup hides from this process. Containers and Slurm do so."""
    nodes = nodes_folder(root)
    if nodes is None:
        return 0
    return sum(_is_withheld(nodes / str(n)) for n in numeric_names_in(nodes)[:MAX_NODES])


def _is_withheld(node: Path) -> bool:
    try:
        with open(os.open(node / "gpu_id", os.O_RDONLY | os.O_NONBLOCK), "rb", 0) as file:
            file.read(1)
    except OSError as error:
        return isinstance(error, PermissionError)
    return False


def _target(properties: dict[str, int]) -> str:
    if version := properties.get("gfx_target_version"):
        return target_of_version(version // 10000 % 100, version // 100 % 100, version % 100)
    # Old kernels do not report gfx_target_version.
    chip = chip_of_pci_id(properties.get("device_id", 0))
    return chip.name if chip else UNKNOWN


def _pci_address(properties: dict[str, int], device: Path) -> str | None:
    # Prefer the render node's link. On a partitioned GPU, location_id also contains the number of
    # the partition, so it gives a wrong address.
    linked = os.path.basename(os.path.realpath(device))
    if re.fullmatch(r"[0-9a-f]{4,}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]", linked):
        return linked
    if "location_id" not in properties:
        return None
    return pci_address(properties["location_id"], properties.get("domain", 0))


def _render_node(root: Path, minor: int) -> DeviceFile | None:
    # If a captured tree has no dev/ folder, access to the device is unknown.
    known = minor and os.path.isdir(root / "dev")
    return device_file(root, f"/dev/dri/renderD{minor}") if known else None


def _gpu_from_node(root: Path, node: Path, properties: dict[str, int], cpu_nodes: int) -> Gpu:
    target, device_id = _target(properties), properties.get("device_id", 0)
    minor, unique_id = properties.get("drm_render_minor", 0), properties.get("unique_id")
    device = root / f"sys/class/drm/renderD{minor}/device"
    banks = [
        read_properties(node / f"mem_banks/{bank}/properties")
        for bank in numeric_names_in(node / "mem_banks")[:MAX_NODES]
    ]
    pool = sum(b.get("size_in_bytes", 0) for b in banks if b.get("heap_type") in _VRAM_HEAPS)
    integrated = is_integrated(target, device_id) or bool(properties.get("cpu_cores_count"))
    total = read_number(device / "mem_info_vram_total")
    return Gpu(
        "amd",
        target,
        product_name(target, device_id, read_number(device / "revision")),
        _pci_address(properties, device),
        integrated,
        # The memory bank of an integrated GPU may be system RAM, so prefer the total. For other
        # GPUs prefer the bank, because a partition has less memory than its whole card.
        vram_bytes=(total or pool if integrated else pool or total) or None,
        vram_used_bytes=read_number(device / "mem_info_vram_used"),
        gtt_bytes=read_number(device / "mem_info_gtt_total"),
        gtt_used_bytes=read_number(device / "mem_info_gtt_used"),
        pool_bytes=pool or None,
        uuid=f"GPU-{unique_id:016x}" if unique_id else None,
        sramecc=bool(properties.get("capability", 0) & _SRAM_ECC),
        render=_render_node(root, minor),
        node=int(node.name),
        cpu_nodes_before=cpu_nodes,
    )
