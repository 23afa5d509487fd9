"""Detects a model whose download went wrong. llama.cpp loads such a file and writes garbage.

A "hole" is a range of a file that has no space on the disk, and reads as zeros. A "norm" is a
tensor of normalization weights.
"""

import bisect
import contextlib
import itertools
import math
import os
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rocmdoctor.binaries.blob import Blob
from rocmdoctor.facts.model import Tensor
from rocmdoctor.gguf.header import Header
from rocmdoctor.text.wording import file_name, size_text

# These tools download to the final file name. They keep a marker file until they have finished.
_MARKERS = {".aria2": "aria2", ".st": "axel", ".lftp-pget-status": "lftp"}
_RESUME = "Run the same download again to finish it, or delete the file and download it again."

_BLOCK = 4096  # A hole begins and ends at a multiple of this. There may be more zeros around it.
_MAX_HOLES = 100_000
_MAX_PROBED_HOLES = 2
_MAX_SAMPLES = 16
_SAMPLE_BYTES = 64
_MIN_ROWS = 4
_MIN_SUSPICIOUS_ZEROS = 32  # A row of real weights may begin or end with fewer zeros than this.


class Damage(NamedTuple):
    problem: str  # The rest of a sentence that begins with the file's name.
    fix: str


class _Hole(NamedTuple):
    start: int
    end: int

    @property
    def size(self) -> int:
        return self.end - self.start


def find_damage(path: str, file: Blob, header: Header) -> Damage | None:
    """This reads only 1 KB of the weights, and a few KB more around holes."""
    for stem, (ending, tool) in itertools.product((path, os.path.realpath(path)), _MARKERS.items()):
        if os.path.isfile(marker := stem + ending):
            return Damage(
                f"is an unfinished download: {tool} has left {file_name(marker)} next to it",
                f"{_RESUME} If the model's SHA-256 checksum already matches the published one, "
                f"delete {file_name(marker)}.",
            )
    if file.size > header.padded_bytes:
        return Damage(
            f"is damaged: it has {file.size:,} bytes, but its header describes only "
            f"{header.file_bytes:,}. This happens when a download is appended to an earlier one",
            "Delete the file and download it again.",
        )
    holes = list(_holes(file, header.offsets[0])) if header.offsets else []
    if _are_missing_weights(holes, file, header):
        return Damage(
            f"is an unfinished download: {size_text(sum(hole.size for hole in holes))} of its "
            "weights were never written",
            _RESUME,
        )
    if name := _norm_in_zeros(file, header):
        return Damage(
            f"is an unfinished download: its weights around {name} were never written", _RESUME
        )
    return None


def _norm_in_zeros(file: Blob, header: Header) -> str | None:
    """The name of a norm that lies in a long run of zeros, if there is one.

    This finds gaps that are not holes. Copying a file fills its holes, and ext4 hides some holes
    after they have been read.
    """

    def is_all_zeros(start: int) -> bool:
        return not any(file.after(min(start, file.size)).head(_SAMPLE_BYTES))

    if not header.offsets or is_all_zeros(header.offsets[0]):
        return None  # Zeros count as a gap only if the model begins with real weights.
    norms = [pair for pair in zip(header.tensors, header.offsets, strict=True) if _is_norm(pair[0])]
    step = max(math.ceil(len(norms) / _MAX_SAMPLES), 1)
    for norm, start in norms[::-step]:
        if all(map(is_all_zeros, (start, max(start - _SAMPLE_BYTES, 0), start + norm.size))):
            return norm.name
    return None


def _is_norm(tensor: Tensor) -> bool:
    """The weights of a norm scale a whole layer, so they are never all zero."""
    return tensor.name.endswith("norm.weight")


def _holes(file: Blob, start: int) -> Iterator[_Hole]:
    """Yields the holes after `start`, or nothing if the system cannot report holes."""
    descriptor = file.file.fileno()
    with contextlib.suppress(AttributeError, OSError):
        for _ in range(_MAX_HOLES):
            if (start := os.lseek(descriptor, start, os.SEEK_HOLE)) >= file.size:
                return
            end = file.size
            with contextlib.suppress(OSError):  # No data follows the last hole.
                end = os.lseek(descriptor, start, os.SEEK_DATA)
            yield _Hole(start, end)
            start = end


def _are_missing_weights(holes: Sequence[_Hole], file: Blob, header: Header) -> bool:
    """Whether the holes are parts of the model that were never downloaded.

    A file system may also store real zeros as holes. But real zeros fill whole rows and never
    fill a norm, while a download can stop at any byte.
    """
    largest_first = sorted(holes, key=lambda hole: -hole.size)
    if fatal := next(
        (hole for hole in largest_first if _covers_required_weights(hole, header)), None
    ):
        return _reads_as_zeros(fatal, file)
    doubtful = (hole for hole in largest_first if not _covers_whole_tensors(hole, header))
    return any(
        _splits_a_row(hole, file, header) and _reads_as_zeros(hole, file)
        for hole in itertools.islice(doubtful, _MAX_PROBED_HOLES)
    )


def _reads_as_zeros(hole: _Hole, file: Blob) -> bool:
    """A network file system may report a hole for a part that it has not fetched yet."""
    return not any(file.after(hole.start + hole.size // 2).head(min(hole.size // 2, 256)))


def _covers_required_weights(hole: _Hole, header: Header) -> bool:
    """Whether the hole covers all the weights of the model, or all the weights of a norm."""
    if hole.start < header.offsets[0] + _BLOCK and hole.end >= header.file_bytes:
        return True
    first = bisect.bisect_left(header.offsets, hole.start)
    last = bisect.bisect_left(header.offsets, hole.end)
    return any(
        _is_norm(tensor) and offset + tensor.size <= hole.end
        for tensor, offset in zip(
            header.tensors[first:last], header.offsets[first:last], strict=True
        )
    )


def _covers_whole_tensors(hole: _Hole, header: Header) -> bool:
    (_, first_at), (last, last_at) = (
        _tensor_at(hole.start, header),
        _tensor_at(hole.end - 1, header),
    )
    return hole.start - first_at < _BLOCK and last_at + last.size - hole.end < _BLOCK


def _splits_a_row(hole: _Hole, file: Blob, header: Header) -> bool:
    """Whether the run of zeros around the hole begins or ends in the middle of a row."""
    if hole.size < _MIN_ROWS * _row_bytes(_tensor_at(hole.start, header)[0]):
        return False
    if after := file.after(hole.end).head(_BLOCK):
        zeros = len(after) - len(after.lstrip(b"\0"))
        if (
            zeros < len(after)
            and _bytes_around_in_row(hole.end + zeros, header)[0] >= _MIN_SUSPICIOUS_ZEROS
        ):
            return True
    start = max(hole.start - _BLOCK, header.offsets[0])
    written = len(file.read(start, hole.start - start, "the weights").rstrip(b"\0"))
    return (
        written > 0
        and _bytes_around_in_row(start + written - 1, header)[1] >= _MIN_SUSPICIOUS_ZEROS
    )


def _bytes_around_in_row(position: int, header: Header) -> tuple[int, int]:
    """How many bytes of its row lie before the byte at that position, and how many after it."""
    tensor, offset = _tensor_at(position, header)
    before = (position - offset) % (row := _row_bytes(tensor))
    return before, row - before - 1


def _tensor_at(position: int, header: Header) -> tuple[Tensor, int]:
    index = bisect.bisect_right(header.offsets, position) - 1
    return header.tensors[index], header.offsets[index]


def _row_bytes(tensor: Tensor) -> int:
    return max(tensor.size // max(math.prod(tensor.shape[1:]), 1), 1)
