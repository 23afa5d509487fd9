"""AMD GPUs from KFD's sysfs, which no override changes."""

import os
import re
from pathlib import Path

from rocmdoctor.facts.machine import DeviceFile, Gpu, Reading
from rocmdoctor.probes.devices import device_file
from rocmdoctor.probes.files import numbered_in, read_number, read_properties
from rocmdoctor.probes.names import product_name
from rocmdoctor.targets import UNKNOWN, chip_of_pci_id, is_integrated, target_of_version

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
        return [], Reading(SOURCE, problem="there is no /sys/class/kfd", absent=True)
    gpus, cpu_nodes, unreadable = [], 0, []
    for number in numbered_in(nodes)[:MAX_NODES]:
        node = nodes / str(number)
        properties = read_properties(node / "properties")
        if properties.get("simd_count"):
            gpus.append(_gpu(root, node, properties, cpu_nodes))
        elif "simd_count" in properties:
            cpu_nodes += 1
        elif not _is_withheld(node):
            unreadable.append(str(number))
    problem = f"node {', '.join(unreadable)} could not be read" if unreadable else None
    return gpus, Reading(SOURCE, tuple(gpu.target for gpu in gpus), problem)


def withheld_nodes(root: Path) -> int:
    """How many GPUs a device cgroup keeps from this process, as a container's or Slurm's does."""
    nodes = nodes_folder(root)
    return sum(_is_withheld(nodes / str(n)) for n in numbered_in(nodes)[:MAX_NODES]) if nodes else 0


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
    chip = chip_of_pci_id(properties.get("device_id", 0))  # Old kernels lack that line.
    return chip.name if chip else UNKNOWN


def _pci_address(properties: dict[str, int], device: Path) -> str | None:
    # The render node's link is exact; a partition's number spoils location_id.
    linked = os.path.basename(os.path.realpath(device))
    if re.fullmatch(r"[0-9a-f]{4,}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]", linked):
        return linked
    if "location_id" not in properties:
        return None
    place, domain = properties["location_id"], properties.get("domain", 0)
    return f"{domain:04x}:{place >> 8:02x}:{place >> 3 & 31:02x}.{place & 7}"


def _render_node(root: Path, minor: int) -> DeviceFile | None:
    # A captured tree with no dev/ folder says nothing about access.
    known = minor and os.path.isdir(root / "dev")
    return device_file(root, f"/dev/dri/renderD{minor}") if known else None


def _gpu(root: Path, node: Path, properties: dict[str, int], cpu_nodes: int) -> Gpu:
    target, device_id = _target(properties), properties.get("device_id", 0)
    minor, unique_id = properties.get("drm_render_minor", 0), properties.get("unique_id")
    device = root / f"sys/class/drm/renderD{minor}/device"
    banks = [
        read_properties(node / f"mem_banks/{bank}/properties")
        for bank in numbered_in(node / "mem_banks")[:MAX_NODES]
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
        # An APU's bank may be system RAM; a partition's bank is smaller than its card.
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
