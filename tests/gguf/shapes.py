"""Writes models of any shape that llama.cpp can load. The sparse files use little disk space."""

import math
import os
from dataclasses import dataclass, field

import gguf
import numpy as np

Type = gguf.GGMLQuantizationType


@dataclass(frozen=True)
class Shape:
    architecture: str = "llama"
    layers: int = 4
    embedding: int = 256
    feed_forward: int = 512
    heads: int = 4
    kv_heads: int = 2
    head_size: int = 64
    vocabulary: int = 1000
    context: int = 4096
    experts: int = 0
    experts_used: int = 0
    tied: bool = False
    type: Type = Type.F16
    eos: int | None = 2
    keys: dict = field(default_factory=dict)  # More metadata. Keys get the architecture's prefix.


def write_model(path, shape=Shape(), *, merges=0, more=None):
    """`more` is called with the writer, to add to the metadata."""
    writer = gguf.GGUFWriter(path, shape.architecture)
    for key, value in {**_sizes(shape), **shape.keys}.items():
        add = {int: writer.add_uint32, float: writer.add_float32, list: writer.add_array}
        add[type(value)](f"{shape.architecture}.{key}", value)
    _add_vocabulary(writer, shape, merges)
    if more:
        more(writer)
    data_bytes, norms = 0, {}
    for name, dims in _tensors(shape).items():
        plain = len(dims) == 1 or "gate_inp" in name or "bias" in name or "conv1d" in name
        kind = Type.F32 if plain else shape.type
        block, block_bytes = gguf.GGML_QUANT_SIZES[kind]
        size = math.prod(dims) // block * block_bytes
        writer.add_tensor_info(name, dims[::-1], np.dtype("float32"), size, kind)
        if name.endswith("norm.weight"):
            norms[data_bytes] = np.ones(dims, "<f4").tobytes()
        data_bytes += size + -size % 32
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    writer.close()
    header_bytes = os.path.getsize(path)
    data_start = header_bytes + -header_bytes % 32
    os.truncate(path, data_start + data_bytes)
    # Without normalization weights, the file would look like an unfinished download.
    with open(path, "r+b") as file:
        for offset, weights in norms.items():
            os.pwrite(file.fileno(), weights, data_start + offset)
    return path


def _sizes(shape):
    sizes = {
        "block_count": shape.layers,
        "context_length": shape.context,
        "embedding_length": shape.embedding,
        "feed_forward_length": shape.feed_forward,
        "attention.head_count": shape.heads,
        "attention.head_count_kv": shape.kv_heads,
        "attention.key_length": shape.head_size,
        "attention.value_length": shape.head_size,
        "attention.layer_norm_rms_epsilon": 1e-5,
    }
    if shape.experts:
        sizes["expert_count"] = shape.experts
        sizes["expert_used_count"] = shape.experts_used
        sizes["expert_feed_forward_length"] = shape.feed_forward
    return sizes


def _add_vocabulary(writer, shape, merges):
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    types = [2, 3, 3, *[6] * 256]
    words = range(shape.vocabulary - len(tokens))
    writer.add_tokenizer_model("llama")
    writer.add_token_list([*tokens, *(f"w{number}" for number in words)])
    writer.add_token_types([*types, *(1 for _ in words)])
    writer.add_token_scores([0.0] * shape.vocabulary)
    if merges:
        writer.add_token_merges([f"w {number}" for number in range(merges)])
    if shape.eos is not None:
        writer.add_eos_token_id(shape.eos)


def _tensors(shape):
    width = shape.embedding
    tensors = {"token_embd.weight": (width, shape.vocabulary), "output_norm.weight": (width,)}
    if not shape.tied:
        tensors["output.weight"] = (width, shape.vocabulary)
    for layer in range(shape.layers):
        for name, dims in {**_attention(shape, layer), **_feed_forward(shape)}.items():
            suffix = "" if name.endswith(("bias", "ssm_a")) else ".weight"
            tensors[f"blk.{layer}.{name}{suffix}"] = dims
    return tensors


def _attention(shape, layer):
    width, keys = shape.embedding, shape.keys
    queries, kv = shape.heads * shape.head_size, shape.kv_heads * shape.head_size
    tensors = {"attn_norm": (width,)}
    if shape.architecture == "deepseek2":
        rank, rope = keys["attention.kv_lora_rank"], keys["rope.dimension_count"]
        key, value = keys["attention.key_length_mla"], keys["attention.value_length_mla"]
        return tensors | {
            "attn_q": (width, shape.heads * key),
            "attn_kv_a_norm": (rank,),
            "attn_kv_a_mqa": (width, rank + rope),
            "attn_k_b": (key - rope, rank, shape.heads),
            "attn_v_b": (rank, value, shape.heads),
            "attn_output": (shape.heads * value, width),
        }
    if shape.architecture == "qwen35" and (layer + 1) % 4:
        inner, heads = keys["ssm.inner_size"], keys["ssm.time_step_rank"]
        mixed = inner + 2 * keys["ssm.group_count"] * keys["ssm.state_size"]
        return tensors | {
            "attn_qkv": (width, mixed),
            "attn_gate": (width, inner),
            "ssm_conv1d": (keys["ssm.conv_kernel"], mixed),
            "ssm_dt.bias": (heads,),
            "ssm_a": (heads,),
            "ssm_beta": (width, heads),
            "ssm_alpha": (width, heads),
            "ssm_norm": (keys["ssm.state_size"],),
            "ssm_out": (inner, width),
        }
    tensors |= {
        "attn_q": (width, queries * (2 if shape.architecture == "qwen35" else 1)),
        "attn_k": (width, kv),
        "attn_v": (width, kv),
        "attn_output": (queries, width),
    }
    if shape.architecture.startswith(("qwen3", "gemma3")):
        tensors |= {"attn_q_norm": (shape.head_size,), "attn_k_norm": (shape.head_size,)}
    return tensors


def _feed_forward(shape):
    width, inner, experts = shape.embedding, shape.feed_forward, shape.experts
    tensors = {"post_attention_norm" if shape.architecture == "qwen35" else "ffn_norm": (width,)}
    if shape.architecture.startswith("gemma"):
        tensors |= {"post_attention_norm": (width,), "post_ffw_norm": (width,)}
    matrices = {"gate": (width, inner), "up": (width, inner), "down": (inner, width)}
    if not experts:
        return tensors | {f"ffn_{name}": dims for name, dims in matrices.items()}
    tensors["ffn_gate_inp"] = (width, experts)
    return tensors | {f"ffn_{name}_exps": (*dims, experts) for name, dims in matrices.items()}


_LARGE = {"head_size": 128, "context": 32768, "type": Type.Q4_0}
_MLA = {
    "leading_dense_block_count": 27,
    "attention.kv_lora_rank": 512,
    "attention.key_length": 576,
    "attention.value_length": 512,
    "attention.key_length_mla": 192,
    "attention.value_length_mla": 128,
    "rope.dimension_count": 64,
    "expert_feed_forward_length": 1408,
    "expert_shared_count": 2,
}
_GATED_DELTA = {
    "rope.dimension_sections": [11, 11, 10, 0],
    "rope.dimension_count": 64,
    "ssm.conv_kernel": 4,
    "ssm.inner_size": 4096,
    "ssm.state_size": 128,
    "ssm.time_step_rank": 32,
    "ssm.group_count": 16,
}

# Most shapes copy well-known models. In the small ones, the compute buffer has a larger share.
SHAPES = {
    "tiny": Shape(),
    "tiny-moe": Shape(experts=8, experts_used=2),
    "small": Shape("llama", 8, 1024, 2816, 16, 4, 64, 49152, tied=True, type=Type.Q8_0),
    "llama-7b": Shape("llama", 32, 4096, 11008, 32, 32, vocabulary=32000, **_LARGE),
    "llama-8b": Shape("llama", 32, 4096, 14336, 32, 8, vocabulary=128256, **_LARGE),
    "mixtral": Shape(
        "llama", 8, 4096, 14336, 32, 8, vocabulary=32000, experts=8, experts_used=2, **_LARGE
    ),
    "qwen3-moe": Shape(
        "qwen3moe", 24, 2048, 768, 32, 4, vocabulary=151936, experts=128, experts_used=8, **_LARGE
    ),
    "gemma3": Shape(
        *("gemma3", 34, 2560, 10240, 8, 4, 256, 262144, 32768),
        tied=True,
        type=Type.Q4_K,
        keys={"attention.sliding_window": 1024},
    ),
    "deepseek": Shape("deepseek2", 27, 2048, 10944, 16, 1, vocabulary=102400, keys=_MLA, **_LARGE),
    "qwen35": Shape(
        "qwen35", 32, 4096, 12288, 16, 4, 256, 248320, 32768, type=Type.Q4_0, keys=_GATED_DELTA
    ),
}
