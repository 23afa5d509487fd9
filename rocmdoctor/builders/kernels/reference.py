"""Computes the expected results of the kernels in plain Python. It shares no code with them."""

import math
import random
import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Format:
    name: str
    block_values: int
    block_bytes: int
    leading_halves: int  # A block starts with this many 16-bit floats.
    decode_block: Callable[[bytes], list[float]]

    def size(self, values: int) -> int:
        return values // self.block_values * self.block_bytes

    def dequantize(self, data: bytes) -> list[float]:
        starts = range(0, len(data), self.block_bytes)
        return [
            v for index in starts for v in self.decode_block(data[index : index + self.block_bytes])
        ]

    def random_weights(self, values: int, generator: random.Random) -> bytes:
        """Returns blocks of random bits, in which the scales are between -1 and 1."""
        blocks = []
        for _ in range(values // self.block_values):
            halves = [
                struct.pack("<e", generator.uniform(-1, 1)) for _ in range(self.leading_halves)
            ]
            blocks += [*halves, generator.randbytes(self.block_bytes - 2 * self.leading_halves)]
        return b"".join(blocks)


def _f16(block: bytes) -> list[float]:
    return list(struct.unpack("<e", block))


def _nibbles(data: bytes) -> list[int]:
    return [byte & 15 for byte in data] + [byte >> 4 for byte in data]


def _q4_0(block: bytes) -> list[float]:
    scale, data = struct.unpack("<e16s", block)
    return [scale * (level - 8) for level in _nibbles(data)]


def _q8_0(block: bytes) -> list[float]:
    scale, *levels = struct.unpack("<e32b", block)
    return [scale * level for level in levels]


def _six_bit_numbers(packed: bytes, low_bits: Sequence[int]) -> list[int]:
    return [byte & 63 for byte in packed] + [
        byte // 64 * 16 + low for byte, low in zip(packed, low_bits, strict=True)
    ]


def _q4_k(block: bytes) -> list[float]:
    step, minimum_step, first, second, shared, *rows = struct.unpack("<ee4s4s4s" + "32s" * 4, block)
    scales = _six_bit_numbers(first, _nibbles(shared)[:4])
    minimums = _six_bit_numbers(second, _nibbles(shared)[4:])
    levels = [level for row in rows for level in _nibbles(row)]
    return [
        step * scales[index // 32] * level - minimum_step * minimums[index // 32]
        for index, level in enumerate(levels)
    ]


FORMATS = (
    Format("F16", 1, 2, 1, _f16),
    Format("Q4_0", 32, 18, 1, _q4_0),
    Format("Q8_0", 32, 34, 1, _q8_0),
    Format("Q4_K", 256, 144, 2, _q4_k),
)


def rows_of(values: Sequence[float], columns: int) -> list[Sequence[float]]:
    return [values[start : start + columns] for start in range(0, len(values), columns)]


def matvec(weights: Sequence[float], x: Sequence[float]) -> list[float]:
    return [
        math.fsum(w * v for w, v in zip(row, x, strict=True)) for row in rows_of(weights, len(x))
    ]


def rms_norm(row: Sequence[float], epsilon: float) -> list[float]:
    root = math.sqrt(math.fsum(value * value for value in row) / len(row) + epsilon)
    return [value / root for value in row]


def softmax(row: Sequence[float]) -> list[float]:
    largest = max(row)
    powers = [math.exp(value - largest) for value in row]
    total = math.fsum(powers)
    return [power / total for power in powers]
