"""Reads AMD GPUs from rocminfo. This is needed on systems that have no KFD sysfs."""

import re
from collections.abc import Mapping, Sequence

from rocmdoctor.facts.machine import Gpu, Reading
from rocmdoctor.facts.targets import chip_of_pci_id, is_integrated
from rocmdoctor.probes.pci_address import pci_address
from rocmdoctor.probes.tools import find_tool, query_tool

SOURCE = "rocminfo"


def parse_rocminfo(text: str) -> list[Gpu]:
    gpus, cpu_agents = [], 0
    for agent in re.split(r"^[ \t]*Agent [0-9]+[ \t\r]*$", text, flags=re.MULTILINE)[1:]:
        fields: dict[str, str] = {}
        for line in agent.splitlines():
            key, _, value = line.partition(":")
            fields.setdefault(key.strip(), value.strip())
        if fields.get("Device Type") == "CPU":
            cpu_agents += 1
        elif claimed := re.match(r"gfx[0-9]{1,2}[0-9a-f]{2}\b", fields.get("Name", "")):
            gpus.append(_gpu_from_agent(claimed[0], fields, "sramecc+" in agent, cpu_agents))
    return gpus


def _number(fields: Mapping[str, str], key: str) -> int:
    found = re.match(r"[0-9]{1,20}", fields.get(key, ""))
    return int(found[0]) if found else 0


def _gpu_from_agent(claimed: str, fields: Mapping[str, str], sramecc: bool, cpu_agents: int) -> Gpu:
    device_id, location = _number(fields, "Chip ID"), _number(fields, "BDFID")
    # An override does not change the chip id, so the id gives the real target. The exception is
    # early MI300 chips, which have the same id as gfx942.
    chip = None if claimed.startswith("gfx94") else chip_of_pci_id(device_id)
    target = chip.name if chip else claimed
    uuid, size = fields.get("Uuid", ""), _number(fields, "Size") * 1024 or None
    return Gpu(
        "amd",
        target,
        fields.get("Marketing Name", "")[:200],
        pci_address(location) if location else None,
        "APU" in fields.get("Memory Properties", "") or is_integrated(target, device_id),
        vram_bytes=size,
        pool_bytes=size,
        uuid=uuid if re.fullmatch(r"GPU-[0-9a-f]{16}", uuid) else None,
        sramecc=sramecc,
        cpu_nodes_before=cpu_agents,
    )


def read_rocminfo(env: Mapping[str, str], folders: Sequence[str]) -> tuple[list[Gpu], Reading]:
    tool = find_tool(["rocminfo"], env, folders)
    if not tool:
        return [], Reading(SOURCE, problem="not installed", absent=True)
    text, problem = query_tool([tool], env)
    gpus = parse_rocminfo(text)
    if not gpus and not problem and "HSA Agents" not in text:
        problem = "its output lists no agent"
    return gpus, Reading(SOURCE, tuple(gpu.target for gpu in gpus), problem)
