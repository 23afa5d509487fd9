"""NVIDIA GPUs from nvidia-smi, and the state of their driver."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from rocmdoctor.facts.machine import Gpu, NvidiaDriver, Reading
from rocmdoctor.probes.files import names_in, read_text
from rocmdoctor.probes.tools import ask, find_tool
from rocmdoctor.targets import UNKNOWN
from rocmdoctor.text import MIB

SOURCE = "nvidia-smi"
# Older drivers lack the last field, and refuse a query that names it.
FIELDS = ("name", "uuid", "pci.bus_id", "memory.total", "memory.used", "driver_version")
FIELDS_WITH_SM = (*FIELDS, "compute_cap")
_ROW = re.compile(
    # A Jetson's UUID has no prefix.
    r"(?P<name>[^\n]{1,200}?), *(?:(?P<uuid>GPU-[\w-]+)|[0-9a-f-]{36}|\[N/A\]), *(?P<pci>[^,]*), *"
    r"(?P<total>[^,]*), *(?P<used>[^,]*), *(?P<driver>[0-9.]{1,20})(?:, *(?P<sm>[^,]*))?"
)


def _bytes(mebibytes: str) -> int | None:
    found = re.match(r"[0-9]{1,12}", mebibytes)  # Else [N/A], where the GPU shares system RAM.
    return int(found[0]) * MIB if found else None


def parse_nvidia_smi(text: str) -> tuple[list[Gpu], str | None]:
    """The GPUs, and the driver's version."""
    gpus, driver = [], None
    for row in filter(None, (_ROW.fullmatch(line[:1000].strip()) for line in text.splitlines())):
        sm = re.fullmatch(r"([0-9]{1,2})\.([0-9])", row["sm"] or "")
        gpus.append(
            Gpu(
                "nvidia",
                f"sm_{sm[1]}{sm[2]}" if sm else UNKNOWN,
                row["name"],
                row["pci"].lower()[-12:] if ":" in row["pci"] else None,
                vram_bytes=_bytes(row["total"]),
                vram_used_bytes=_bytes(row["used"]),
                uuid=row["uuid"],
            )
        )
        driver = row["driver"]
    return gpus, driver


def read_nvidia(
    root: Path, env: Mapping[str, str] | None
) -> tuple[list[Gpu], NvidiaDriver, Reading]:
    """Without `env` no tool is run, and /proc gives names but no targets."""
    banner = read_text(root / "proc/driver/nvidia/version") or ""
    module = re.search(r"\b[0-9]{3}\.[0-9.]+", banner)
    version = module[0] if module else read_text(root / "sys/module/nvidia/version")
    has_files = any(os.path.exists(root / "dev" / name) for name in ("nvidiactl", "dxg"))
    tool = find_tool([SOURCE], env, ["/usr/lib/wsl/lib"]) if env is not None else None
    if env is None or not tool:
        reading = Reading(SOURCE, problem="not installed" if env else "not run", absent=True)
        return _from_proc(root), NvidiaDriver(version, None, has_files), reading
    for fields in (FIELDS_WITH_SM, FIELDS):
        query = [f"--query-gpu={','.join(fields)}", "--format=csv,noheader,nounits"]
        text, problem = ask([tool, *query], env)
        if "compute_cap" not in (problem or ""):
            break
    gpus, reported = parse_nvidia_smi(text)
    if not gpus:
        problem = problem or "its output lists no GPU"
    driver = NvidiaDriver(reported or version, None if gpus else problem, has_files or bool(gpus))
    return gpus or _from_proc(root), driver, Reading(SOURCE, tuple(g.target for g in gpus), problem)


def _from_proc(root: Path) -> list[Gpu]:
    folder, gpus = root / "proc/driver/nvidia/gpus", []
    for address in names_in(folder):
        model = re.search(r"Model:\s*(.+)", read_text(folder / address / "information") or "")
        gpus.append(Gpu("nvidia", UNKNOWN, model[1] if model else "NVIDIA GPU", address))
    return gpus
