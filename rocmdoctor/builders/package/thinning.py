"""Takes other GPUs' code out of a file's offload bundles, moving nothing that refers to them."""

import hashlib
import itertools
import struct
from collections.abc import Callable, Collection, Iterator, Sequence

import zstandard

from rocmdoctor.binaries import bundles, elf
from rocmdoctor.binaries.blob import Blob, CorruptError
from rocmdoctor.binaries.bundles import Entry, PlacedBundle
from rocmdoctor.binaries.code import HIP_SECTIONS
from rocmdoctor.builders.package.archive import Edit

MAX_UNPACKED_BYTES = (4 << 30) - 1
_PAGE = 4096
_CHUNK = 1 << 20
_ZSTD = 1
_HEADERS = {"ccob2": struct.Struct("<8sII8s"), "ccob3": struct.Struct("<8sQQ8s")}
_SKIPPABLE_FRAME = struct.Struct("<II")
_SKIPPABLE_MAGIC = 0x184D2A50

# Of one bundle's targets, those to keep.
Chooser = Callable[[Collection[str]], Collection[str]]


def thin(file: Blob, choose: Chooser) -> tuple[list[Edit], int]:
    """The edits, and how many bundles had to be left whole."""
    header = elf.read_header(file)
    sections = elf.read_sections(file, header) if header else {}
    edits: list[Edit] = []
    left_whole = 0
    for bundle in bundles.walk(sections.get(HIP_SECTIONS[0], Blob.of(b""))):
        wanted = choose([entry.target for entry in bundle.entries if entry.target])
        kept = [entry for entry in bundle.entries if not entry.target or entry.target in wanted]
        if len(kept) < len(bundle.entries):
            made = list((_plain if bundle.format == "plain" else _compressed)(bundle, kept))
            edits += made
            left_whole += not made
    return edits, left_whole


def _table(entries: Sequence[Entry]) -> bytes:
    rows = (
        struct.pack("<QQQ", entry.offset, entry.size, len(entry.id)) + entry.id.encode("latin-1")
        for entry in entries
    )
    return bundles.PLAIN_MAGIC + struct.pack("<Q", len(entries)) + b"".join(rows)


def _payloads(bundle: PlacedBundle, kept: Sequence[Entry]) -> list[Entry]:
    payloads = sorted((entry for entry in kept if entry.size), key=lambda entry: entry.offset)
    ends = (len(_table(bundle.entries)), *(entry.offset + entry.size for entry in payloads))
    if any(entry.offset < end for entry, end in zip(payloads, ends, strict=False)):
        raise CorruptError("the payloads of a bundle overlap")
    return payloads


def _plain(bundle: PlacedBundle, kept: Sequence[Entry]) -> Iterator[Edit]:
    # The host's empty entry moves to the old end, so a reader need not scan for the next bundle.
    place = bundle.place
    data = _table([entry if entry.size else entry._replace(offset=place.size) for entry in kept])
    start = 0
    for entry in (*_payloads(bundle, kept), Entry("", place.size, 0)):
        if entry.offset > start:
            yield Edit(place.start + start, entry.offset - start, data)
        start, data = entry.offset + entry.size, b""


def _compressed(bundle: PlacedBundle, kept: Sequence[Entry]) -> Iterator[Edit]:
    """Packed anew in the old one's place. A frame that decoders skip takes up the rest."""
    place, layout = bundle.place, _HEADERS.get(bundle.format)
    if not layout or place.unpack("<6xH", 0, "a compressed bundle") != (_ZSTD,):
        return
    start, _, plain_size, _ = layout.unpack(place.head(layout.size))
    if plain_size > MAX_UNPACKED_BYTES:
        return
    try:
        frame, new_size, digest = _repack(place.after(layout.size), _payloads(bundle, kept), kept)
    except zstandard.ZstdError as error:
        raise CorruptError(f"compressed data is damaged ({error})") from error
    room = place.size - layout.size - len(frame) - _SKIPPABLE_FRAME.size
    if 0 <= room < 1 << 32:
        head = layout.pack(start, place.size, new_size, digest)
        yield Edit(
            place.start, place.size, head + frame + _SKIPPABLE_FRAME.pack(_SKIPPABLE_MAGIC, room)
        )


def _repack(
    data: Blob, payloads: Sequence[Entry], kept: Sequence[Entry]
) -> tuple[bytes, int, bytes]:
    """A frame that holds a bundle of these entries alone, with that bundle's size and hash."""
    offsets, size = {}, len(_table(kept))
    for entry in payloads:
        offsets[entry] = size + -size % _PAGE
        size = offsets[entry] + entry.size
    table = _table([entry._replace(offset=offsets.get(entry, size)) for entry in kept])

    def pieces() -> Iterator[bytes]:
        data.file.seek(data.start)
        decoder = zstandard.ZstdDecompressor(max_window_size=1 << 30)
        reader, written = decoder.stream_reader(data.file, closefd=False), len(table)
        for entry in payloads:
            yield bytes(offsets[entry] - written)
            reader.seek(entry.offset)
            for left in range(entry.size, 0, -_CHUNK):
                yield reader.read(min(left, _CHUNK))
            written = offsets[entry] + entry.size

    compressor = zstandard.ZstdCompressor(level=9).compressobj(size)
    digest, frame = hashlib.md5(usedforsecurity=False), bytearray()
    for piece in itertools.chain([table], pieces()):
        digest.update(piece)
        frame += compressor.compress(piece)
    return bytes(frame + compressor.flush()), size, digest.digest()[:8]
