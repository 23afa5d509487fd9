"""Finds the GPU code in an ELF file whose section headers were removed, as sstrip does."""

import re
from collections.abc import Iterator

from rocmdoctor.binaries import bundles, fatbin
from rocmdoctor.binaries.blob import MAX_BUNDLES, Blob, CorruptError
from rocmdoctor.facts.program import Bundle

# The short magic numbers also occur in ordinary data, so their version numbers are matched too.
_START = re.compile(
    b"|".join(
        (
            bundles.PLAIN_MAGIC + b"[^\0]\0{7}",
            bundles.COMPRESSED_MAGIC + b"[\1-\3]\0[\0\1]\0",
            re.escape(fatbin.MAGIC) + b"\1\0\x10\0",
        )
    )
)
_CHUNK_BYTES = 64 << 10
_OVERLAP_BYTES = 32


def search(file: Blob) -> Iterator[Bundle]:
    """Each find is skipped as a whole, because its payload can contain the magic bytes too."""
    offset, count = 0, 0
    while offset < file.size:
        found = _START.search(file.after(offset).head(_CHUNK_BYTES + _OVERLAP_BYTES))
        if not found:
            offset += _CHUNK_BYTES
            continue
        count += 1
        if count > MAX_BUNDLES:
            raise CorruptError(f"there are more than {MAX_BUNDLES:,} offload bundles")
        offset += found.start()
        rest = file.after(offset)
        if found[0].startswith(fatbin.MAGIC):
            size = 16 + rest.unpack("<8xQ", 0, "the header of a fat binary")[0]
            yield from fatbin.walk(rest.part(0, size, "a fat binary"))
        else:
            bundle = next(bundles.walk(rest))
            size = bundle.place.size
            yield bundle.summary()
        offset += size
