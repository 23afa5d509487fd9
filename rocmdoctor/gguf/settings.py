"""Finds the settings for which llama.cpp refuses a model, whatever its architecture is.

Each problem is the rest of a sentence that begins with the file's name.
"""

from collections.abc import Iterator, Mapping

from rocmdoctor.facts.model import Model
from rocmdoctor.gguf.header import Header

_MAX_LAYERS = 512
_MAX_EXPERTS = 1024

_REQUIRED = ("context_length", "embedding_length", "block_count")
_PER_LAYER = (
    *("feed_forward_length", "expert_used_count"),
    *("attention.head_count", "attention.head_count_kv"),
)
_SPECIAL_TOKENS = ("bos", "eos", "eot", "eom", "unknown", "seperator", "padding", "mask")

# llama.cpp does not convert a value. It refuses every type other than these.
_TYPES_OF_SETTINGS = {
    **dict.fromkeys(_REQUIRED, ("uint32",)),
    **dict.fromkeys(_PER_LAYER, ("uint32", "list of uint32", "list of int32", "list of bool")),
    **dict.fromkeys(("expert_count", "nextn_predict_layers", "pooling_type"), ("uint32",)),
    **dict.fromkeys(("attention.key_length", "attention.value_length"), ("uint32",)),
    **dict.fromkeys(("rope.dimension_count", "rope.scaling.original_context_length"), ("uint32",)),
    **dict.fromkeys(("rope.freq_base", "rope.scaling.factor"), ("float32",)),
    "rope.scaling.type": ("string",),
    "attention.causal": ("bool",),
}
_TYPES_OF_GENERAL_KEYS = {
    **dict.fromkeys(("general.name", "tokenizer.ggml.model", "tokenizer.ggml.pre"), ("string",)),
    "split.count": ("uint16",),
}
_TYPES_OF_VOCABULARY = {
    **{f"tokenizer.ggml.{name}_token_id": ("uint32",) for name in _SPECIAL_TOKENS},
    **dict.fromkeys(("tokenizer.ggml.add_bos_token", "tokenizer.ggml.add_eos_token"), ("bool",)),
    "tokenizer.ggml.tokens": ("list of string",),
    "tokenizer.ggml.token_type": ("list of int32",),
    "tokenizer.ggml.scores": ("list of float32", "list of int32"),
}
_TYPES_OF_SHARD_KEYS = {"split.no": ("uint16",), "split.tensors.count": ("int32",)}


def settings_problems(header: Header, model: Model) -> Iterator[str]:
    """`header` is that of the model's first file."""
    prefix = f"{model.architecture}."
    yield from _wrong_types(header, _TYPES_OF_GENERAL_KEYS)
    yield from _wrong_types(header, {prefix + k: types for k, types in _TYPES_OF_SETTINGS.items()})
    required = ["tokenizer.ggml.model", *(prefix + key for key in _REQUIRED)]
    if model.tokenizer not in ("none", "no_vocab"):
        required.append("tokenizer.ggml.tokens")
        yield from _wrong_types(header, _TYPES_OF_VOCABULARY)
        yield from _short_token_lists(header, model)
    if model.files[1:]:
        required += _TYPES_OF_SHARD_KEYS
        yield from _wrong_types(header, _TYPES_OF_SHARD_KEYS)
    yield from (f"lacks the setting {key}" for key in required if key not in header.metadata)
    yield from _impossible_counts(model)


def _wrong_types(header: Header, allowed: Mapping[str, tuple[str, ...]]) -> Iterator[str]:
    for key, types in allowed.items():
        if (found := header.value_types.get(key)) and found not in types:
            yield f"stores the setting {key} as {found}, but llama.cpp reads it only as {types[0]}"


def _short_token_lists(header: Header, model: Model) -> Iterator[str]:
    for key in ("tokenizer.ggml.token_type", "tokenizer.ggml.scores"):
        items = header.metadata.get(key, 0)
        if not isinstance(items, int | float) and len(items) < model.vocabulary:
            yield f"has {model.vocabulary:,} tokens, but only {len(items):,} values in {key}"


def _impossible_counts(model: Model) -> Iterator[str]:
    layers, experts = model.layers, model.setting("expert_count")
    if not 0 < layers <= _MAX_LAYERS:
        yield f"has {layers:,} layers, but llama.cpp needs 1 to {_MAX_LAYERS}"
    if model.setting("nextn_predict_layers") > layers:
        yield f"has {layers} layers, but lists a larger number of them for predicting tokens"
    for key in _PER_LAYER:
        if not isinstance(values := model.settings.get(key, 0), int) and len(values) != layers:
            yield f"has {layers} layers, but {len(values):,} values in {model.architecture}.{key}"
    used = max((model.setting("expert_used_count", layer=n) for n in range(layers)), default=0)
    if model.architecture in ("hunyuan-dense", "hunyuan_vl") and experts <= 1:
        return  # llama.cpp ignores the single expert of these models.
    if experts > _MAX_EXPERTS:
        yield f"has {experts:,} experts, but llama.cpp allows at most {_MAX_EXPERTS:,}"
    if used > experts or (experts and not used):
        yield f"says that each token uses {used} of its {experts} experts, which is impossible"
