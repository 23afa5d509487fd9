"""The types in which ggml stores weights and caches."""

import functools
from typing import NamedTuple

from rocmdoctor.data import load_rows


class TensorType(NamedTuple):
    number: int
    name: str
    values: int = 1  # The number of values in one block.
    size: int = 0  # The bytes in one block. It is 0 for a type that llama.cpp does not read.

    def bytes_of(self, count: int) -> int:
        return count * self.size // self.values


@functools.cache
def tensor_types() -> dict[int, TensorType]:
    return {row.number: row for row in reversed(load_rows("tensor_types", "type", TensorType))}


def type_named(name: str) -> TensorType:
    return next(row for row in tensor_types().values() if row.name == name.upper())
