"""Writes a .tar.zst whose bytes depend on nothing but its members, with holes kept as holes."""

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
from rocmdoctor.errors import DoctorError

_CHUNK = 1 << 20
_PAGE = 4096
_TIME = 946_684_800  # The year 2000; GNU tar warns of 1970.
# The output is the same for any number of threads above none.
_COMPRESSION = zstandard.ZstdCompressionParameters.from_level(
    9, window_log=25, enable_ldm=True, threads=2, job_size=16 << 20, overlap_log=5, write_checksum=1
)

Span = tuple[int, int]  # A start and an end.


@dataclass(frozen=True)
class Edit:
    """`size` bytes at `offset` become `data` and then zeros."""

    offset: int
    size: int
    data: bytes = b""


@dataclass(frozen=True)
class Stored:
    """A file in the archive. `stored_bytes` leaves out its holes."""

    path: str
    bytes: int
    stored_bytes: int
    sha256: str


def data_spans(size: int, edits: Sequence[Edit]) -> list[Span]:
    """All but the whole pages that the edits turn to zeros."""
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
    waiting = sorted(edits, key=lambda edit: edit.offset, reverse=True)
    for span_start, span_end in spans:
        for start in range(span_start, span_end, _CHUNK):
            end = min(start + _CHUNK, span_end)
            chunk = bytearray(source.after(start).head(end - start))
            if len(chunk) != end - start:
                raise DoctorError(f"{name} changed while it was being packed.", fix="Try again.")
            while waiting and waiting[-1].offset + waiting[-1].size <= start:
                waiting.pop()
            for edit in reversed(waiting):
                if edit.offset >= end:
                    break
                first, last = max(edit.offset, start), min(edit.offset + edit.size, end)
                data = edit.data[first - edit.offset : last - edit.offset]
                chunk[first - start : last - start] = data.ljust(last - first, b"\0")
            yield start, chunk


class Archive:
    """Every member stands under one top folder."""

    def __init__(self, write: Callable[[bytes | bytearray], object], top: str) -> None:
        self.files: list[Stored] = []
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
        digest, hashed, zeros = hashlib.sha256(), 0, memoryview(bytes(_CHUNK))
        chunks = _edited_chunks(source, edits, spans, path)
        for start, chunk in itertools.chain(chunks, [(source.size, bytearray())]):
            for hole in range(hashed, start, _CHUNK):
                digest.update(zeros[: start - hole])
            digest.update(chunk)
            hashed = start + len(chunk)
            self._write(chunk)
        self._write(bytes(-stored % tarfile.BLOCKSIZE))
        self.files.append(Stored(path, source.size, stored, digest.hexdigest()))

    def _member(self, path: str, mode: int) -> tarfile.TarInfo:
        if path and (parent := posixpath.dirname(path)) not in self._folders:
            self._folders.add(parent)
            folder = self._member(parent, 0o755)
            folder.type = tarfile.DIRTYPE
            self._write_header(folder)
        member = tarfile.TarInfo(posixpath.join(self._top, path))
        member.mode, member.mtime = mode, _TIME
        return member

    def _write_header(self, member: tarfile.TarInfo) -> None:
        self._write(member.tobuf(tarfile.PAX_FORMAT, "utf-8", "surrogateescape"))


def _make_sparse(member: tarfile.TarInfo, spans: Sequence[Span], size: int) -> bytes:
    """GNU's sparse format 1.0, which tarfile reads but cannot write. Returns the map."""
    member.pax_headers = {
        "GNU.sparse.major": "1",
        "GNU.sparse.minor": "0",
        "GNU.sparse.name": member.name,
        "GNU.sparse.realsize": str(size),
    }
    member.name = "GNUSparseFile.0/unpack-with-gnu-tar"  # What a tar without the format makes.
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


def is_bundle(path: Path) -> bool:
    """Whether `writing` made the file, and nothing was added: all members have our fixed date."""
    with path.open("rb") as file:
        plain = zstandard.ZstdDecompressor().stream_reader(file, read_across_frames=True)
        try:
            with tarfile.open(fileobj=plain, mode="r|", bufsize=_CHUNK) as tar:
                first = tar.next()
                return bool(first and first.isdir()) and all(each.mtime == _TIME for each in tar)
        except (zstandard.ZstdError, tarfile.TarError):
            return False
