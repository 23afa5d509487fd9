"""Writes a .tar.zst archive with sparse files. The same members always give the same bytes."""

import contextlib
import hashlib
import itertools
import posixpath
import tarfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import zstandard

from rocmdoctor.binaries.blob import Blob
from rocmdoctor.facts.errors import DoctorError

_CHUNK = 1 << 20
_PAGE = 4096
_FIXED_TIME = 946_684_800  # This is the year 2000. GNU tar warns about dates in 1970.
# zstd gives the same output for any number of threads, if that number is at least 1.
_COMPRESSION = zstandard.ZstdCompressionParameters.from_level(
    9, window_log=25, enable_ldm=True, threads=2, job_size=16 << 20, overlap_log=5, write_checksum=1
)

Span = tuple[int, int]  # The start offset and the end offset.


@dataclass(frozen=True)
class Edit:
    """Replaces `size` bytes at `offset` with `data`, padded with zeros."""

    offset: int
    size: int
    data: bytes = b""


@dataclass(frozen=True)
class StoredFile:
    """A file in the archive. `stored_bytes` does not count the holes of a sparse file."""

    path: str
    bytes: int
    stored_bytes: int
    sha256: str


def data_spans(size: int, edits: Sequence[Edit]) -> list[Span]:
    """The parts of a file that must be stored. Whole pages that the edits zero become holes."""
    zeroed: list[Span] = []
    for edit in sorted(edits, key=lambda edit: edit.offset):
        start = edit.offset + len(edit.data)
        if zeroed and zeroed[-1][1] == start:
            start = zeroed.pop()[0]
        zeroed.append((start, edit.offset + edit.size))
    pages = ((start + -start % _PAGE, end - end % _PAGE) for start, end in zeroed)
    bounds = [0, *(bound for start, end in pages if start < end for bound in (start, end)), size]
    return [(start, end) for start, end in zip(bounds[::2], bounds[1::2], strict=True)]


def _edited_chunks(
    source: Blob, edits: Sequence[Edit], spans: Sequence[Span], name: str
) -> Iterator[tuple[int, bytearray]]:
    pending_edits = sorted(edits, key=lambda edit: edit.offset, reverse=True)
    for span_start, span_end in spans:
        for start in range(span_start, span_end, _CHUNK):
            end = min(start + _CHUNK, span_end)
            chunk = bytearray(source.after(start).head(end - start))
            if len(chunk) != end - start:
                raise DoctorError(
                    f"{name} changed while rocmdoctor was adding it to the package.",
                    fix="Run the command again.",
                )
            while pending_edits and pending_edits[-1].offset + pending_edits[-1].size <= start:
                pending_edits.pop()
            for edit in reversed(pending_edits):
                if edit.offset >= end:
                    break
                first, last = max(edit.offset, start), min(edit.offset + edit.size, end)
                data = edit.data[first - edit.offset : last - edit.offset]
                chunk[first - start : last - start] = data.ljust(last - first, b"\0")
            yield start, chunk


class Archive:
    """A tar archive that is being written. All its members are inside the folder `top`."""

    def __init__(self, write: Callable[[bytes | bytearray], object], top: str) -> None:
        self.files: list[StoredFile] = []
        self.compressed_bytes = 0
        self._write, self._top = write, top
        self._folders: set[str] = set()

    def add_link(self, path: str, target: str) -> None:
        member = self._member(path, 0o777)
        member.type, member.linkname = tarfile.SYMTYPE, target
        self._write_header(member)

    def add_bytes(self, path: str, data: bytes, *, executable: bool = False) -> None:
        self.add_file(path, Blob.of(data), executable=executable)

    def add_file(
        self, path: str, source: Blob, edits: Sequence[Edit] = (), *, executable: bool = False
    ) -> None:
        """The edits must not overlap."""
        spans = data_spans(source.size, edits)
        stored = sum(end - start for start, end in spans)
        member = self._member(path, 0o755 if executable else 0o644)
        sparse_map = _make_sparse(member, spans, source.size) if stored < source.size else b""
        member.size = len(sparse_map) + stored
        self._write_header(member)
        self._write(sparse_map)
        digest, hashed_bytes, zeros = hashlib.sha256(), 0, memoryview(bytes(_CHUNK))
        chunks = _edited_chunks(source, edits, spans, path)
        for start, chunk in itertools.chain(chunks, [(source.size, bytearray())]):
            for hole in range(hashed_bytes, start, _CHUNK):
                digest.update(zeros[: start - hole])
            digest.update(chunk)
            hashed_bytes = start + len(chunk)
            self._write(chunk)
        self._write(bytes(-stored % tarfile.BLOCKSIZE))
        self.files.append(StoredFile(path, source.size, stored, digest.hexdigest()))

    def _member(self, path: str, mode: int) -> tarfile.TarInfo:
        if path and (parent := posixpath.dirname(path)) not in self._folders:
            self._folders.add(parent)
            folder = self._member(parent, 0o755)
            folder.type = tarfile.DIRTYPE
            self._write_header(folder)
        member = tarfile.TarInfo(posixpath.join(self._top, path))
        member.mode, member.mtime = mode, _FIXED_TIME
        return member

    def _write_header(self, member: tarfile.TarInfo) -> None:
        self._write(member.tobuf(tarfile.PAX_FORMAT, "utf-8", "surrogateescape"))


def _make_sparse(member: tarfile.TarInfo, spans: Sequence[Span], size: int) -> bytes:
    """Marks the member as sparse, and returns the map that must precede its data.

    This is GNU's sparse format 1.0, which tarfile can read but cannot write.
    """
    member.pax_headers = {
        "GNU.sparse.major": "1",
        "GNU.sparse.minor": "0",
        "GNU.sparse.name": member.name,
        "GNU.sparse.realsize": str(size),
    }
    # A tar program that does not know the format creates a file with this name.
    member.name = "GNUSparseFile.0/unpack-with-gnu-tar"
    numbers = [len(spans), *(number for start, end in spans for number in (start, end - start))]
    text = "".join(f"{number}\n" for number in numbers).encode()
    return text + bytes(-len(text) % tarfile.BLOCKSIZE)


@contextlib.contextmanager
def writing(stream: IO[bytes], top: str) -> Iterator[Archive]:
    compressor = zstandard.ZstdCompressor(compression_params=_COMPRESSION).compressobj()

    def write(compressed: bytes) -> None:
        archive.compressed_bytes += stream.write(compressed)

    archive = Archive(lambda data: write(compressor.compress(data)), top)
    yield archive
    write(compressor.compress(bytes(2 * tarfile.BLOCKSIZE)) + compressor.flush())


def is_package_archive(path: Path) -> bool:
    """Whether `writing` made this file. A member that was added later would have another date."""
    with path.open("rb") as file:
        decompressed = zstandard.ZstdDecompressor().stream_reader(file, read_across_frames=True)
        try:
            with tarfile.open(fileobj=decompressed, mode="r|", bufsize=_CHUNK) as tar:
                first = tar.next()
                return bool(first and first.isdir()) and all(
                    each.mtime == _FIXED_TIME for each in tar
                )
        except (zstandard.ZstdError, tarfile.TarError):
            return False
