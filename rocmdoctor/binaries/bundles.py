"""Clang's offload bundles, plain and compressed, many to a section."""

import functools
import re
import struct
import zlib
from collections.abc import Iterator
from typing import NamedTuple

from rocmdoctor.binaries import amdgpu, elf
from rocmdoctor.binaries.blob import MAX_BUNDLES, Blob, CorruptError
from rocmdoctor.facts.program import Bundle, BundleFormat, Image
from rocmdoctor.targets import SPIRV

PLAIN_MAGIC = b"__CLANG_OFFLOAD_BUNDLE__"
COMPRESSED_MAGIC = b"CCOB"

MAX_ENTRIES = 256
MAX_ID_BYTES = 256
MAX_V1_ZLIB_BYTES = 1 << 30
_TABLE_BYTES = 32 + MAX_ENTRIES * (24 + MAX_ID_BYTES)
_ZLIB, _ZSTD = 0, 1
# By version: the format's name, the layout of its sizes, and where the data starts.
_COMPRESSED: dict[int, tuple[BundleFormat, str, int]] = {
    1: ("ccob1", "<8xI", 20),
    2: ("ccob2", "<8xII", 24),
    3: ("ccob3", "<8xQQ", 32),
}
_GPU_ENTRY = re.compile(r"(?:hip|hipv4|hcc)-.*?-(gfx[0-9a-z:+-]+|amdgcnspirv)")


class Entry(NamedTuple):
    id: str
    offset: int  # From the start of the (uncompressed) bundle.
    size: int

    @property
    def target(self) -> str | None:
        """None for the host's entry."""
        return target_of_entry(self.id)


class PlacedBundle(NamedTuple):
    """A bundle, and the bytes that it takes in its file."""

    format: BundleFormat
    place: Blob
    entries: tuple[Entry, ...]
    code_object_version: int | None

    def summary(self) -> Bundle:
        ids = tuple(entry.id for entry in self.entries if entry.size)
        return _summary(self.format, ids, self.code_object_version)


@functools.lru_cache(maxsize=64)  # The bundles of one file are nearly always alike.
def _summary(bundle_format: BundleFormat, ids: tuple[str, ...], version: int | None) -> Bundle:
    targets = filter(None, map(target_of_entry, ids))
    return Bundle(bundle_format, tuple(Image(t, None if t == SPIRV else version) for t in targets))


@functools.lru_cache(maxsize=MAX_ENTRIES)
def target_of_entry(entry_id: str) -> str | None:
    found = _GPU_ENTRY.fullmatch(entry_id)
    return found[1] if found else None


def walk(section: Blob) -> Iterator[PlacedBundle]:
    """Each header tells where its bundle ends; payloads are never searched for magic."""
    offset, count = section.skip_zeros(0), 0
    while offset < section.size:
        count += 1
        if count > MAX_BUNDLES:
            raise CorruptError(f"there are more than {MAX_BUNDLES:,} bundles")
        rest = section.after(offset)
        magic = rest.head(len(PLAIN_MAGIC))
        if magic == PLAIN_MAGIC:
            bundle = _read_plain(rest)
        elif magic.startswith(COMPRESSED_MAGIC):
            bundle = _read_compressed(rest)
        else:
            raise CorruptError(f"no bundle starts at byte {rest.start}")
        yield bundle
        offset = section.skip_zeros(offset + bundle.place.size)


def _read_entries(front: Blob, bundle_size: int) -> tuple[tuple[Entry, ...], int]:
    """The entry table, and where the bundle ends."""
    (count,) = front.unpack("<Q", len(PLAIN_MAGIC), "a bundle's header")
    if count > MAX_ENTRIES:
        raise CorruptError(f"a bundle claims {count:,} entries; the limit is {MAX_ENTRIES}")
    table = front.head(32 + count * (24 + MAX_ID_BYTES))
    entries, position = [], 32
    for _ in range(count):
        if position + 24 > len(table):
            raise CorruptError("a bundle's entry table is cut short")
        offset, size, id_size = struct.unpack_from("<QQQ", table, position)
        position += 24 + id_size
        if id_size > MAX_ID_BYTES or position > len(table):
            raise CorruptError(f"a bundle entry claims a name of {id_size:,} bytes")
        if size and offset + size > bundle_size:
            raise CorruptError("a bundle's payload reaches past the end of the data")
        entries.append(Entry(table[position - id_size : position].decode("latin-1"), offset, size))
    ends = (entry.offset + entry.size for entry in entries)
    return tuple(entries), max([position, *(end for end in ends if end <= bundle_size)])


def _first_version(front: Blob, entries: tuple[Entry, ...]) -> int | None:
    """One compiler run writes a bundle, so its first code object speaks for the rest."""
    code = (e for e in entries if e.size >= 64 and e.target not in (None, SPIRV))
    offset = min((entry.offset for entry in code), default=front.size)
    header = elf.read_header(front.after(offset)) if offset + 64 <= front.size else None
    return amdgpu.code_object_version(header) if header else None


def _read_plain(rest: Blob) -> PlacedBundle:
    entries, end = _read_entries(rest, rest.size)
    place = rest.part(0, end, "a bundle")
    return PlacedBundle("plain", place, entries, _first_version(place, entries))


def _read_compressed(rest: Blob) -> PlacedBundle:
    version, method = rest.unpack("<4xHH", 0, "a compressed bundle's header")
    if version not in _COMPRESSED or method not in (_ZLIB, _ZSTD):
        raise CorruptError(f"compressed bundle version {version}, method {method}, is unknown")
    name, layout, data_at = _COMPRESSED[version]
    *total, plain_size = rest.unpack(layout, 0, "a compressed bundle's header")
    if total:
        size = total[0] - data_at
    elif method == _ZSTD:
        size = _zstd_frame_size(rest.after(data_at))
    else:
        size = _zlib_stream_size(rest.after(data_at), plain_size)
    data = rest.part(data_at, size, "a compressed bundle")
    front = Blob.of(
        zstd_front(data, _TABLE_BYTES) if method == _ZSTD else _zlib_front(data, _TABLE_BYTES)
    )
    if front.head(len(PLAIN_MAGIC)) != PLAIN_MAGIC:
        raise CorruptError("a compressed bundle does not hold a bundle")
    entries, _ = _read_entries(front, plain_size)
    place = rest.part(0, data_at + size, "a compressed bundle")
    return PlacedBundle(name, place, entries, _first_version(front, entries))


def zstd_front(data: Blob, size: int) -> bytes:
    """The first bytes only, so the size of the whole does not matter."""
    import zstandard

    try:
        decoder = zstandard.ZstdDecompressor(max_window_size=1 << 30)
        # A block holds at most 128 KiB, so twice that always yields the first one.
        return decoder.stream_reader(data.head(256 << 10)).read(size)
    except zstandard.ZstdError as error:
        raise CorruptError(f"compressed data is damaged ({error})") from error


def _zlib_front(data: Blob, size: int) -> bytes:
    try:
        return zlib.decompressobj().decompress(data.head(2 * size), size)
    except zlib.error as error:
        raise CorruptError(f"compressed data is damaged ({error})") from error


def _zstd_frame_size(data: Blob) -> int:
    """Version 1 records no size, but a frame's block headers lead to its end."""
    import zstandard

    try:
        offset = zstandard.frame_header_size(data.head(18))
        has_checksum = zstandard.get_frame_parameters(data.head(18)).has_checksum
    except zstandard.ZstdError as error:
        raise CorruptError(f"compressed data is damaged ({error})") from error
    for _ in range(1 << 17):  # Four times the blocks of the largest version 1 bundle.
        block = int.from_bytes(data.read(offset, 3, "a compressed block"), "little")
        is_last, is_run, size = block & 1, block >> 1 & 3 == 1, block >> 3
        offset += 3 + (1 if is_run else size)
        if is_last:
            return offset + 4 * has_checksum
    raise CorruptError("a compressed bundle has no end")


def _zlib_stream_size(data: Blob, plain_size: int) -> int:
    decoder, offset, room = zlib.decompressobj(), 0, plain_size
    if plain_size > MAX_V1_ZLIB_BYTES:
        raise CorruptError(f"a zlib bundle is larger than {MAX_V1_ZLIB_BYTES >> 30} GiB")
    while not decoder.eof:
        chunk = data.after(offset).head(4096)  # Expands to 4 MiB at most.
        offset += len(chunk)
        try:
            room -= len(decoder.decompress(chunk))
        except zlib.error as error:
            raise CorruptError(f"compressed data is damaged ({error})") from error
        if not chunk or room < 0:
            raise CorruptError("a compressed bundle is not the size that it claims")
    return offset - len(decoder.unused_data)
