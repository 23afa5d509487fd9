"""Reads the slices into which MIG divides NVIDIA's cards."""

import re
from collections.abc import Mapping
from dataclasses import replace

from rocmdoctor.facts.machine import Gpu, MigSlice
from rocmdoctor.probes.tools import query_tool
from rocmdoctor.text.wording import MIB

# These two are lines of nvidia-smi -L.
_CARD = re.compile(r"GPU ([0-9]{1,3}): .*\(UUID: (GPU-[\w-]+)\)")
_SLICE = re.compile(
    r"MIG \S{0,20}g\.(?P<gigabytes>[0-9]{1,4})gb\S* +Device +(?P<number>[0-9]{1,3}): "
    r"\(UUID: (?P<uuid>MIG-[\w/-]+)\)"
)
# A row of the table "MIG devices": the card, two ids, the slice's number, and its memory.
_TABLE_ROW = re.compile(
    r"\| +([0-9]{1,3}) +[0-9]+ +[0-9]+ +([0-9]{1,3}) +\| +([0-9]{1,9})MiB / +([0-9]{1,9})MiB"
)


def with_mig_slices(gpus: list[Gpu], tool: str, env: Mapping[str, str]) -> list[Gpu]:
    modes, _ = query_tool([tool, "--query-gpu=mig.mode.current", "--format=csv,noheader"], env)
    states = [line.strip() for line in modes.splitlines()]
    if states and set(states) <= {"Disabled", "[N/A]"}:
        return gpus
    listing, _ = query_tool([tool, "-L"], env)
    slices = parse_mig_slices(listing, query_tool([tool], env)[0] if "MIG" in listing else "")
    is_enabled = [state == "Enabled" for state in states] + [False] * len(gpus)
    return [
        replace(gpu, mig_slices=slices.get(gpu.uuid or "", () if enabled else None))
        for gpu, enabled in zip(gpus, is_enabled, strict=False)
    ]


def parse_mig_slices(listing: str, table: str) -> dict[str, tuple[MigSlice, ...]]:
    """Returns the slices of each divided card, by the card's UUID."""
    rows = (_TABLE_ROW.match(line[:200]) for line in table.splitlines())
    sizes = {(row[1], row[2]): (int(row[4]) * MIB, int(row[3]) * MIB) for row in rows if row}
    slices: dict[str, tuple[MigSlice, ...]] = {}
    card = None
    for line in (line[:300].strip() for line in listing.splitlines()):
        card = _CARD.match(line) or card
        if card and (found := _SLICE.match(line)):
            # A slice has a little less memory than its name says.
            by_name = (int(found["gigabytes"]) * 10**9, None)
            total, used = sizes.get((card[1], found["number"]), by_name)
            slices[card[2]] = (*slices.get(card[2], ()), MigSlice(found["uuid"], total, used))
    return slices
