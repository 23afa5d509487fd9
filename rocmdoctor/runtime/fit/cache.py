"""The memory that each layer keeps between tokens: a full or sliding KV cache, or a state."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

from rocmdoctor.data import load_rows
from rocmdoctor.facts.model import Model
from rocmdoctor.runtime.fit.options import FitOptions

CELL_STEP = 256  # llama.cpp rounds a cache up to a multiple of this.


class Architecture(NamedTuple):
    """A row of data/architectures.toml, which explains the fields."""

    names: Sequence[str] = ()
    window_period: int = 0
    window: int = 0
    attention_period: int = 0
    cached_layers: int = 0


class LayerCache(NamedTuple):
    """The size of one layer's cache."""

    keys: int = 0  # The number of key elements for each token.
    values: int = 0  # The number of value elements for each token.
    window: int = 0  # The length of the sliding window. 0 means the whole context.
    state_bytes: int = 0  # The size of the recurrent state for each sequence.

    def bytes_per_token(self, options: FitOptions) -> int:
        return options.key_type.bytes_of(self.keys) + options.value_type.bytes_of(self.values)

    def size(self, context: int, options: FitOptions) -> int:
        streams = 1 if options.unified else options.sequences
        cells = cells_per_stream(context, options)
        if self.window and not options.full_window:
            needed = self.window * options.sequences // streams + options.batch
            cells = min(cells, _padded(needed))
        cache = cells * streams * self.bytes_per_token(options)
        return cache + self.state_bytes * options.sequences


def cells_per_stream(context: int, options: FitOptions) -> int:
    return _padded(_padded(context) // (1 if options.unified else options.sequences))


def _padded(cells: int) -> int:
    return cells + -cells % CELL_STEP


@functools.cache
def architectures() -> dict[str, Architecture]:
    rows = load_rows("architectures", "architecture", Architecture)
    return {name: row for row in reversed(rows) for name in row.names}


def has_exact_cache_size(model: Model) -> bool:
    """Whether rocmdoctor knows enough about the model to compute the exact size of its cache."""
    needed = ("block_count", "embedding_length", "attention.head_count")
    return model.architecture in architectures() and all(key in model.settings for key in needed)


def running_layers(model: Model) -> int:
    """The number of layers that are loaded by default. Later layers only predict further tokens."""
    return max(model.layers - model.setting("nextn_predict_layers"), 0)


def layer_caches(model: Model) -> list[LayerCache]:
    row = architectures().get(model.architecture, Architecture())
    cached = row.cached_layers or model.layers - model.setting("attention.shared_kv_layers")
    cached = min(cached, running_layers(model))
    return [
        _layer_cache(model, row, layer) if layer < cached else LayerCache()
        for layer in range(model.layers)
    ]


def _layer_cache(model: Model, row: Architecture, layer: int) -> LayerCache:
    heads = model.setting("attention.head_count", layer=layer)
    kv_heads = model.setting("attention.head_count_kv", heads, layer=layer)
    period = model.setting("full_attention_interval", row.attention_period) or 1
    recurrent = model.setting("attention.recurrent_layers", (layer + 1) % period, layer=layer)
    if recurrent or not kv_heads:
        return LayerCache(state_bytes=_state_bytes(model))

    window = _window(model, row, layer)
    head_size = model.setting("embedding_length") // (model.setting("attention.head_count") or 1)
    key, value = (model.setting(f"attention.{part}_length", head_size) for part in ("key", "value"))
    if window:
        key = model.setting("attention.key_length_swa", key)
        value = model.setting("attention.value_length_swa", value)
    if model.setting("attention.key_length_mla"):  # Latent attention reads values from the keys.
        value = 0
    return LayerCache(kv_heads * key, kv_heads * value, window)


def _window(model: Model, row: Architecture, layer: int) -> int:
    if not row.window_period:
        return 0
    pattern = model.settings.get("attention.sliding_window_pattern", row.window_period)
    if isinstance(pattern, int):
        slides = not pattern or (layer + 1) % pattern
    else:
        slides = model.setting("attention.sliding_window_pattern", layer=layer)
    return model.setting("attention.sliding_window", row.window) if slides else 0


def _state_bytes(model: Model) -> int:
    inner, state = model.setting("ssm.inner_size"), model.setting("ssm.state_size")
    channels = inner + 2 * model.setting("ssm.group_count") * state
    return 4 * (max(model.setting("ssm.conv_kernel") - 1, 0) * channels + state * inner)
