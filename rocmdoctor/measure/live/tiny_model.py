"""Writes a very small llama model with random weights, so that a trial needs no user's model.

The same arguments always give the same file. Its text is nonsense, but all its numbers are finite.
"""

import math
import random
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

CONTEXT = 512
_WIDTH, _HEADS = 256, 2
_ALIGNMENT = 32
_UINT32, _INT32, _FLOAT32, _STRING, _ARRAY = 4, 5, 6, 8, 9  # GGUF's types of values.
_NORMAL, _UNKNOWN, _CONTROL, _BYTE = 1, 2, 3, 6  # GGUF's types of tokens.
_VOCABULARY_SIZE = 256


class _Type(NamedTuple):
    """A type of ggml's tensors. Each block is `before`, then random bytes, then `after`."""

    number: int
    block_weights: int
    random_bytes: int
    before: bytes = b""
    after: bytes = b""


# The scales are chosen so that a weight is about 0.05 in size.
_ONES = _Type(0, 1, 0, struct.pack("<f", 1))
_F16 = _Type(1, 1, 2)
_Q4_0 = _Type(2, 32, 16, struct.pack("<e", 0.01))
_Q8_0 = _Type(8, 32, 32, struct.pack("<e", 0.0007))
_Q4_K = _Type(12, 256, 140, struct.pack("<ee", 0.0002, 0.0015))
_Q6_K = _Type(14, 256, 208, after=struct.pack("<e", 0.00004))

# Each type has its own GPU kernels. A long prompt on F16 weights is computed by rocBLAS or cuBLAS.
_LAYER = {
    "attn_norm": _ONES,
    "attn_q": _F16,
    "attn_k": _F16,
    "attn_v": _Q8_0,
    "attn_output": _F16,
    "ffn_norm": _ONES,
    "ffn_gate": _Q4_0,
    "ffn_up": _Q4_K,
    "ffn_down": _Q6_K,
}
# This keeps the sign of an F16 number's high byte, and limits the number to between 1/64 and 1/8.
_SMALL_HIGH_BYTES = bytes(byte & 0x80 | 0x24 + byte % 12 for byte in range(256))


def write_tiny_model(path: Path, layers: int = 2, *, only_f16: bool = False) -> None:
    """Each layer adds less than 1 MB to the file."""
    source = random.Random(0)
    rows, data = [], bytearray()
    for name, usual_kind, shape in _tensors(layers):
        kind = _F16 if only_f16 and usual_kind is not _ONES else usual_kind
        sizes = struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape, kind.number, len(data))
        rows.append(_string(name) + sizes)
        data += _padded(_weights(kind, math.prod(shape), source))
    settings = [_string(key) + value for key, value in _settings(layers).items()]
    start = b"GGUF" + struct.pack("<IQQ", 3, len(rows), len(settings))
    path.write_bytes(_padded(b"".join([start, *settings, *rows])) + data)


def _tensors(layers: int) -> Iterator[tuple[str, _Type, tuple[int, ...]]]:
    yield "token_embd.weight", _F16, (_WIDTH, _VOCABULARY_SIZE)
    yield "output_norm.weight", _ONES, (_WIDTH,)
    yield "output.weight", _F16, (_WIDTH, _VOCABULARY_SIZE)
    for layer in range(layers):
        for name, kind in _LAYER.items():
            yield f"blk.{layer}.{name}.weight", kind, (_WIDTH,) if kind is _ONES else (_WIDTH,) * 2


def _weights(kind: _Type, count: int, source: random.Random) -> bytes:
    if kind is _F16:
        numbers = bytearray(source.randbytes(2 * count))
        numbers[1::2] = numbers[1::2].translate(_SMALL_HIGH_BYTES)
        return bytes(numbers)
    return b"".join(
        kind.before + source.randbytes(kind.random_bytes) + kind.after
        for _ in range(count // kind.block_weights)
    )


def _vocabulary() -> dict[str, int]:
    """Every token is valid text by itself, because llama-server rejects an answer that is not."""
    tokens = {"<unk>": _UNKNOWN, "<s>": _CONTROL, "</s>": _CONTROL}
    tokens |= {f"<0x{byte:02X}>": _BYTE for byte in (9, 10, *range(32, 127))}
    tokens["\N{LOWER ONE EIGHTH BLOCK}"] = _NORMAL  # The tokenizer writes a space like this.
    return tokens | {f"word{number}": _NORMAL for number in range(len(tokens), _VOCABULARY_SIZE)}


def _settings(layers: int) -> dict[str, bytes]:
    counts = {
        "llama.context_length": CONTEXT,
        "llama.embedding_length": _WIDTH,
        "llama.feed_forward_length": _WIDTH,
        "llama.block_count": layers,
        "llama.attention.head_count": _HEADS,
        "llama.attention.head_count_kv": _HEADS,
        "llama.rope.dimension_count": _WIDTH // _HEADS,
        "tokenizer.ggml.unknown_token_id": 0,
        "tokenizer.ggml.bos_token_id": 1,
        "tokenizer.ggml.eos_token_id": 2,
    }
    texts = {
        "general.architecture": "llama",
        "general.name": "rocmdoctor-trial",
        "tokenizer.ggml.model": "llama",
    }
    tokens = _vocabulary()
    return {
        **{key: struct.pack("<I", _STRING) + _string(text) for key, text in texts.items()},
        **{key: struct.pack("<II", _UINT32, count) for key, count in counts.items()},
        "llama.attention.layer_norm_rms_epsilon": struct.pack("<If", _FLOAT32, 1e-5),
        "tokenizer.ggml.tokens": _array(_STRING, [*map(_string, tokens)]),
        "tokenizer.ggml.scores": _array(_FLOAT32, [struct.pack("<f", 0)] * len(tokens)),
        "tokenizer.ggml.token_type": _array(
            _INT32, [struct.pack("<i", kind) for kind in tokens.values()]
        ),
    }


def _string(text: str) -> bytes:
    encoded = text.encode()
    return struct.pack("<Q", len(encoded)) + encoded


def _array(kind: int, items: list[bytes]) -> bytes:
    return struct.pack("<IIQ", _ARRAY, kind, len(items)) + b"".join(items)


def _padded(data: bytes) -> bytes:
    return data + bytes(-len(data) % _ALIGNMENT)
