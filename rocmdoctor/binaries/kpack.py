"""Reads kpack, a format that moves a library's GPU code into one archive for each target."""

import glob
import os
from collections.abc import Mapping
from typing import Any

from rocmdoctor.binaries.blob import Blob, CorruptError, open_blob
from rocmdoctor.facts.program import Bundle, Image

MAGIC = b"KPAK"
_MAX_SEARCH_PATHS = 256


def _unpack_map(blob: Blob, what: str) -> dict[Any, Any]:
    import msgpack

    unpacker = msgpack.Unpacker()  # Unlike unpackb, this accepts padding after the value.
    unpacker.feed(blob.read(0, blob.size, what))
    try:
        value = unpacker.unpack()
    except (ValueError, msgpack.UnpackException) as error:
        raise CorruptError(f"{what} is not valid MessagePack data") from error
    if not isinstance(value, dict):
        raise CorruptError(f"{what} is not a MessagePack map")
    return value


def archive_contents(archive: Blob) -> dict[str, list[str]]:
    """The targets of each offload bundle. The keys have the form NAME#INDEX."""
    version, contents_at = archive.unpack("<4xIQ", 0, "the kpack header")
    if version != 1:
        raise CorruptError(f"kpack version {version} is unknown")
    contents = _unpack_map(archive.after(contents_at), "the kpack table").get("toc")
    if not isinstance(contents, dict) or not all(isinstance(v, dict) for v in contents.values()):
        raise CorruptError("the kpack table has no list of contents")
    return {str(key): [str(target) for target in targets] for key, targets in contents.items()}


def bundles_of(contents: Mapping[str, list[str]]) -> list[Bundle]:
    return [Bundle("kpack", tuple(map(Image, sorted(set(t))))) for t in contents.values()]


def referenced_bundles(marker: Blob, library: str, env: Mapping[str, str]) -> list[Bundle]:
    """The library's code in its kpack archives. If there is none, one bundle without images."""
    reference = _unpack_map(marker, "the kpack reference")
    name, paths = reference.get("kernel_name"), reference.get("kpack_search_paths")
    if not isinstance(name, str) or not isinstance(paths, list) or len(paths) > _MAX_SEARCH_PATHS:
        raise CorruptError("the kpack reference has no valid name or no valid search paths")
    contents: dict[str, list[str]] = {}
    for path in _archive_paths(
        [p for p in paths if isinstance(p, str) and "\0" not in p], library, env
    ):
        with open_blob(path) as archive:
            in_archive = archive_contents(archive) if archive.head(4) == MAGIC else {}
        for key, targets in in_archive.items():
            if name in (key, key.rpartition("#")[0]):
                contents.setdefault(key, []).extend(targets)
    return bundles_of(contents) or [Bundle("kpack", ())]


def _archive_paths(search_paths: list[str], library: str, env: Mapping[str, str]) -> list[str]:
    if env.get("ROCM_KPACK_DISABLE", "0")[:1] not in ("", "0"):
        return []
    folder = os.path.dirname(os.path.realpath(library))
    paths = [os.path.join(folder, path) for path in search_paths]
    if replacement := env.get("ROCM_KPACK_PATH"):
        paths = replacement.split(os.pathsep)
    elif prefix := env.get("ROCM_KPACK_PATH_PREFIX"):
        paths = prefix.split(os.pathsep) + paths
    patterns = (glob.escape(path).replace("@GFXARCH@", "gfx*") for path in paths)
    found = (match for pattern in patterns for match in sorted(glob.glob(pattern)))
    return [path for path in dict.fromkeys(found) if os.path.isfile(path)]
