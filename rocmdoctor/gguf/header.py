"""Parses the header of one GGUF file: its metadata, and its table of tensors."""

import array
import math
import struct
from collections.abc import Sequence
from typing import NamedTuple

from rocmdoctor.binaries.blob import Blob
from rocmdoctor.facts.model import Tensor
from rocmdoctor.facts.tensor_types import tensor_types

MAGIC = b"GGUF"

MAX_HEADER_BYTES = 256 << 20
MAX_KEYS = 1 << 16
MAX_TENSORS = 1 << 18
MAX_ARRAY_ITEMS = 1 << 23  # This is the limit for all arrays together.

_MAX_KEY_BYTES = 65535
_GGML_NAME_BYTES = 63
_MAX_NAME_BYTES = 127  # Some programs are built with this limit for the names of tensors.
_MAX_DIMENSIONS = 4
_MAX_LENGTH = (1 << 63) - 1  # ggml reads the length of a dimension as a signed number.
_MAX_TYPE_NUMBER = 1023  # Forks give their own types numbers of three digits.
_OLLAMA_MXFP4 = 4
_KEPT_TEXT_BYTES = 256
_MIN_READ_BYTES = 4096
_MAX_READ_BYTES = 1 << 20

_NUMBER_CODES = dict(enumerate("BbHhIifB")) | {10: "Q", 11: "q", 12: "d"}
_STRING, _ARRAY = 8, 9
_VALUE_TYPES = (
    *("uint8", "int8", "uint16", "int16", "uint32", "int32", "float32", "bool"),
    *("string", "list", "uint64", "int64", "float64"),
)
_LENGTH = struct.Struct("<Q")

# An array of strings is not read. Its value is a `range` of the same length.
Value = int | float | str | Sequence[int] | Sequence[float]


class HeaderError(Exception):
    """The header is invalid. The text is the rest of a sentence that begins with the file name."""


class UnsupportedError(HeaderError):
    """The file is not damaged, but llama.cpp does not read its format."""


class OtherProgramError(HeaderError):
    """llama.cpp does not read the file, but the program that it was made for may read it."""


class Header(NamedTuple):
    metadata: dict[str, Value]
    value_types: dict[str, str]  # For each key, a type such as "uint32" or "list of string".
    tensors: list[Tensor]
    unknown_types: set[int]
    offsets: list[int]  # Where each tensor starts in the file.
    file_bytes: int  # The size that the complete file must have.
    padded_bytes: int  # The same size, plus the padding that may follow the last tensor.


class _Entry(NamedTuple):
    name: str
    shape: tuple[int, ...]
    type: int
    offset: int
    name_bytes: int


class _Cursor:
    """Reads a file in small pieces. mmap would need address space for the whole file."""

    def __init__(self, file: Blob) -> None:
        self.file = file
        self.at = 0
        self.items_left = MAX_ARRAY_ITEMS
        self._window, self._window_start = b"", 0

    def peek(self, start: int, size: int) -> bytes:
        """Returns `size` bytes, or fewer at the end of the file. The position does not change."""
        offset = start - self._window_start
        if offset + size > len(self._window):
            kept = self._window[offset:]
            more = self.file.after(start + len(kept)).head(max(size - len(kept), _MIN_READ_BYTES))
            self._window, self._window_start, offset = kept + more, start, 0
        return self._window[offset : offset + size]

    def take(self, size: int) -> bytes:
        return self.peek(self.skip(size), size)

    def skip(self, size: int) -> int:
        """Moves the position forward, and returns the previous position."""
        self.at += size
        if self.at > self.file.size:
            raise HeaderError("is incomplete or damaged: its header goes past the end of the file")
        if self.at > MAX_HEADER_BYTES:
            raise HeaderError(f"is damaged: its header is larger than {MAX_HEADER_BYTES >> 20} MiB")
        return self.at - size

    def numbers(self, code: str, count: int = 1) -> tuple[int, ...]:
        layout = f"<{count}{code}"
        return struct.unpack(layout, self.take(struct.calcsize(layout)))

    def count(self, what: str, limit: int, code: str = "Q") -> int:
        (count,) = self.numbers(code)
        if count > limit:
            raise HeaderError(f"is damaged: in its header, {what} is too large ({count:,})")
        return count

    def text(self, size: int, max_bytes: int) -> str:
        return self.peek(self.skip(size), min(size, max_bytes)).decode(errors="replace")

    def name(self, limit: int) -> str:
        if not (size := self.count("the length of a name", limit)):
            raise HeaderError("is damaged: its header contains an empty name")
        return self.text(size, limit)

    def value_and_type(self) -> tuple[Value, str]:
        (kind,) = self.numbers("I")
        if kind != _ARRAY:
            return self.single_value(kind), _VALUE_TYPES[kind]
        (kind,) = self.numbers("I")
        return self.list_value(kind), f"list of {_VALUE_TYPES[kind]}"

    def single_value(self, kind: int) -> Value:
        if kind == _STRING:
            return self.text(self.count("the length of a text", MAX_HEADER_BYTES), _KEPT_TEXT_BYTES)
        return self.numbers(_number_code(kind))[0]

    def list_value(self, kind: int) -> Value:
        count = self.count("the number of list items", self.items_left)
        self.items_left -= count
        if kind == _STRING:
            self.skip_strings(count)
            return range(count)
        items = array.array(_number_code(kind))
        items.frombytes(self.take(count * items.itemsize))
        return items

    def skip_strings(self, count: int) -> None:
        length_at = _LENGTH.unpack_from
        while count:
            # Each string has at least a length field, so this cannot read beyond the header.
            window, at = self.peek(self.at, min(count * _LENGTH.size, _MAX_READ_BYTES)), 0
            skipped = 0
            # This loop takes nearly all the time, so it has no bounds check. An exception
            # stops it at the end of the window.
            try:
                for skipped in range(count):  # noqa: B007 (it is read after the loop)
                    at += 8 + length_at(window, at)[0]
                count = 0
            except (struct.error, OverflowError):
                count -= skipped
            self.skip(at or _LENGTH.size)


def _number_code(kind: int) -> str:
    if kind not in _NUMBER_CODES:
        raise HeaderError(f"is damaged: its header contains a value of the invalid type {kind}")
    return _NUMBER_CODES[kind]


def parse_header(file: Blob) -> Header:
    """Reads at most 4 KiB beyond the header."""
    cursor = _Cursor(file)
    cursor.skip(len(MAGIC))
    _check_version(cursor.numbers("I")[0])
    tensor_count = cursor.count("the number of tensors", MAX_TENSORS)
    metadata: dict[str, Value] = {}
    value_types: dict[str, str] = {}
    for _ in range(cursor.count("the number of settings", MAX_KEYS)):
        if (key := cursor.name(_MAX_KEY_BYTES)) in metadata:
            raise HeaderError(f"is damaged: its header sets {key[:80]} twice")
        metadata[key], value_types[key] = cursor.value_and_type()
    entries = [_read_entry(cursor) for _ in range(tensor_count)]

    alignment = metadata.get("general.alignment", 32)
    if (stored_as := value_types.get("general.alignment", "uint32")) != "uint32":
        raise UnsupportedError(
            f"stores its alignment as {stored_as}, but llama.cpp reads it only as uint32"
        )
    if not isinstance(alignment, int) or alignment < 1 or alignment.bit_count() != 1:
        raise HeaderError("is damaged: its alignment is not a power of two")
    data_start = _aligned(cursor.at, alignment)
    tensors = _tensors_with_sizes(entries, alignment, file.size - data_start)
    file_bytes = data_start + entries[-1].offset + tensors[-1].size if entries else cursor.at
    next_name_bytes = int.from_bytes(cursor.peek(cursor.at, 8), "little")
    if file.size > file_bytes + alignment and 0 < next_name_bytes <= _MAX_NAME_BYTES:
        raise HeaderError(
            f"is damaged: it contains more than the {tensor_count} tensors that its header lists"
        )
    if long_name := next((e.name for e in entries if e.name_bytes > _GGML_NAME_BYTES), None):
        raise OtherProgramError(
            f"has a tensor whose name is longer than llama.cpp's limit of {_GGML_NAME_BYTES} "
            f"bytes: {long_name}"
        )
    unknown = {entry.type for entry in entries} - tensor_types().keys()
    offsets = [data_start + entry.offset for entry in entries]
    padded_bytes = _aligned(file_bytes, alignment)
    return Header(metadata, value_types, tensors, unknown, offsets, file_bytes, padded_bytes)


def _check_version(version: int) -> None:
    if version in (2 << 24, 3 << 24):
        raise UnsupportedError("is a big-endian GGUF file, made for IBM mainframes")
    if version == 1:
        raise UnsupportedError("uses GGUF version 1, which llama.cpp no longer reads")
    if version not in (2, 3):
        raise UnsupportedError(f"uses GGUF version {version}, but only versions 2 and 3 are known")


def _aligned(size: int, alignment: int) -> int:
    return size + -size % alignment


def _read_entry(cursor: _Cursor) -> _Entry:
    start = cursor.at + _LENGTH.size
    name = cursor.name(_MAX_NAME_BYTES)
    name_bytes = cursor.at - start
    dimensions = cursor.count(f"the number of dimensions of {name}", _MAX_DIMENSIONS, "I")
    shape = cursor.numbers("Q", dimensions)
    if max(shape, default=0) > _MAX_LENGTH:
        raise HeaderError(f"is damaged: the tensor {name} has a negative size")
    kind = cursor.count(f"the type number of {name}", _MAX_TYPE_NUMBER, "I")
    return _Entry(name, shape or (1,), kind, cursor.numbers("Q")[0], name_bytes)


def _tensors_with_sizes(entries: list[_Entry], alignment: int, data_bytes: int) -> list[Tensor]:
    """Adds each tensor's size. ggml requires the tensors to follow each other in table order."""
    tensors, expected = [], 0
    for position, (name, shape, number, offset, _) in enumerate(entries, start=1):
        if offset != expected:
            raise HeaderError(
                f"is damaged: the tensor {name} does not start where the previous tensor ends"
            )
        kind = tensor_types().get(number)
        if kind is None:
            end = entries[position].offset if position < len(entries) else data_bytes
            tensors.append(Tensor(name, shape, f"type {number}", max(end - offset, 0)))
        elif not kind.size and number == _OLLAMA_MXFP4:
            raise OtherProgramError(
                f"contains weights of type {number}, which Ollama 0.11 to 0.13 used for MXFP4. "
                "llama.cpp has another number for MXFP4, and cannot read these weights"
            )
        elif not kind.size:
            raise UnsupportedError(f"contains {kind.name} weights, which llama.cpp no longer reads")
        elif shape[0] % kind.values:
            raise HeaderError(
                f"is damaged: the row size of the tensor {name} is not a multiple of the "
                f"{kind.name} block size"
            )
        else:
            tensors.append(Tensor(name, shape, kind.name, kind.bytes_of(math.prod(shape))))
        expected = _aligned(offset + tensors[-1].size, alignment)
    return tensors
