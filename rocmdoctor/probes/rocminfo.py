"""AMD GPUs from rocminfo, for where there is no sysfs."""

import re
from collections.abc import Mapping, Sequence

from rocmdoctor.facts.machine import Gpu, Reading
from rocmdoctor.probes.tools import ask, find_tool
from rocmdoctor.targets import chip_of_pci_id, is_integrated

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
            gpus.append(_gpu(claimed[0], fields, "sramecc+" in agent, cpu_agents))
    return gpus


def _number(fields: Mapping[str, str], key: str) -> int:
    found = re.match(r"[0-9]{1,20}", fields.get(key, ""))
    return int(found[0]) if found else 0


def _gpu(claimed: str, fields: Mapping[str, str], sramecc: bool, cpu_agents: int) -> Gpu:
    device_id, place = _number(fields, "Chip ID"), _number(fields, "BDFID")
    # The chip's id shows through an override. Early MI300s share theirs with gfx942.
    chip = None if claimed.startswith("gfx94") else chip_of_pci_id(device_id)
    target = chip.name if chip else claimed
    uuid, size = fields.get("Uuid", ""), _number(fields, "Size") * 1024 or None
    return Gpu(
        "amd",
        target,
        fields.get("Marketing Name", "")[:200],
        f"0000:{place >> 8:02x}:{place >> 3 & 31:02x}.{place & 7}" if place else None,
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
    text, problem = ask([tool], env)
    gpus = parse_rocminfo(text)
    if not gpus and not problem and "HSA Agents" not in text:
        problem = "its output lists no agent"
    return gpus, Reading(SOURCE, tuple(gpu.target for gpu in gpus), problem)
