"""Reads the size of the RAM, the memory limit of the cgroup, and the size of /dev/shm."""

import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from rocmdoctor.facts.machine import Memory
from rocmdoctor.system.small_files import read_number, read_properties, read_text

# Each layout gives the mount point, the file with the limit, the file with the usage, and the key
# in memory.stat for the cache that the kernel can free.
_CGROUP_V2 = ("sys/fs/cgroup", "memory.max", "memory.current", "file")
_CGROUP_V1 = (
    "sys/fs/cgroup/memory",
    "memory.limit_in_bytes",
    "memory.usage_in_bytes",
    "total_cache",
)


def read_memory(root: Path) -> Memory:
    total, available = _system_memory(root)
    limits = [(limit, free) for limit, free in _cgroup_limits(root) if not total or limit < total]
    available = min([free for _, free in limits] + ([available] if available else []), default=None)
    limit = min((limit for limit, _ in limits), default=None)
    return Memory(total, available, limit, _shm_size(root))


def _system_memory(root: Path) -> tuple[int | None, int | None]:
    kibibytes = read_properties(root / "proc/meminfo")
    total, available = (kibibytes.get(key, 0) * 1024 for key in ("MemTotal", "MemAvailable"))
    return total or None, available or None


def _cgroup_limits(root: Path) -> Iterator[tuple[int, int]]:
    """Yields the limit and the free memory of this process's cgroup and of each parent."""
    groups = read_text(root / "proc/self/cgroup") or ""
    for pattern, layout in (
        (r"^0::/(.*)", _CGROUP_V2),
        (r"^\d+:[^:]*memory[^:]*:/(.*)", _CGROUP_V1),
    ):
        mount, limit_file, usage_file, cache_key = layout
        found = re.search(pattern, groups, re.MULTILINE)
        cgroup_path = PurePosixPath(found[1].replace("\0", "").lstrip("/")[:1024] if found else "")
        for folder in (root / mount / group for group in (cgroup_path, *cgroup_path.parents)):
            if limit := read_number(folder / limit_file):
                cache = read_properties(folder / "memory.stat").get(cache_key, 0)
                used = max((read_number(folder / usage_file) or 0) - cache, 0)
                yield limit, max(limit - used, 0)


def _shm_size(root: Path) -> int | None:
    if root == Path("/") and os.path.isdir("/dev/shm"):
        status = os.statvfs("/dev/shm")
        return status.f_blocks * status.f_frsize or None
    mounts = read_text(root / "proc/mounts") or ""
    found = re.search(r" /dev/shm tmpfs \S*\bsize=([0-9]{1,15})k", mounts)
    return int(found[1]) * 1024 if found else None
