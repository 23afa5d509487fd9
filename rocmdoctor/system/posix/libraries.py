"""Finds the folders and the cache that hold this system's shared libraries."""

import functools
import os
import struct

_CACHE_MAGIC = b"glibc-ld.so.cache1.1"


@functools.cache
def linker_cache(path: str = "/etc/ld.so.cache") -> dict[str, list[str]]:
    try:
        with open(path, "rb") as file:
            data = file.read()
        data = data[data.index(_CACHE_MAGIC) :]
        (count,) = struct.unpack_from("<I", data, len(_CACHE_MAGIC))
        rows = list(struct.iter_unpack("<4xII4xQ", data[48 : 48 + 24 * count]))
    except (OSError, ValueError, struct.error):
        return {}  # The dynamic linker also continues if it cannot read the cache.
    paths: dict[str, list[str]] = {}
    for name_offset, path_offset, needs_cpu_features in rows:
        if not needs_cpu_features:
            paths.setdefault(_string_at(data, name_offset), []).append(
                _string_at(data, path_offset)
            )
    return paths


def system_folders() -> list[str]:
    multiarch = f"{os.uname().machine}-linux-gnu"
    return [
        f"{root}/{lib}" for lib in (f"lib/{multiarch}", "lib64", "lib") for root in ("/usr", "")
    ]


def cached_libraries(prefix: str) -> list[str]:
    return [
        path for name, paths in linker_cache().items() if name.startswith(prefix) for path in paths
    ]


def library_folders(prefix: str) -> list[str]:
    names = (f"lib/{os.uname().machine}-linux-gnu", "lib64", "lib")
    return [folder for name in names if os.path.isdir(folder := os.path.join(prefix, name))]


def _string_at(data: bytes, start: int) -> str:
    end = data.find(b"\0", start)
    return os.fsdecode(data[start : end if end >= 0 else None])
