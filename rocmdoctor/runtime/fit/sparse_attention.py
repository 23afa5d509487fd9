"""The caches that sparse attention keeps beside a layer's KV cache.

An indexer has small keys of its own, with which it chooses the tokens to attend to. A compressed
cache has one cell for several tokens.
"""

from typing import Literal, NamedTuple

from rocmdoctor.facts.model import Model
from rocmdoctor.runtime.fit.options import FitOptions

SparseKind = Literal[
    "none",
    "deepseek32",
    "listed",
    "glm-dsa",
    "glm5-next",
    "qwen4exp",
    "minimax-m3",
    "deepseek4",
    "deepseek41",
]

_F32 = 4
_GLM_5_2_CONTEXT = 1 << 20
_GLM_5_2_LAYERS = 78


class SideCache(NamedTuple):
    keys: int  # The number of key elements in one cell.
    values: int = 0
    tokens_per_cell: int = 1
    state_bytes: int = 0  # The tokens of a sequence that wait to be compressed.

    def cell_bytes(self, options: FitOptions) -> int:
        return options.key_type.bytes_of(self.keys) + options.value_type.bytes_of(self.values)


def side_caches(
    model: Model, kind: SparseKind, layer: int, key_size: int, value_size: int
) -> tuple[SideCache, ...]:
    """`key_size` and `value_size` are the sizes of the layer's own heads."""
    indexer = model.setting("attention.indexer.key_length")
    ratio = model.setting("attention.compress_ratios", layer=layer)
    match kind:
        case "deepseek32":
            return (SideCache(indexer),)
        case "listed" | "glm-dsa" if _has_own_indexer(model, kind, layer):
            return (SideCache(indexer),)
        case "glm5-next" if _has_own_indexer(model, kind, layer):
            return (SideCache(3 * indexer),)  # A cell holds a key, a gate and a pooled key.
        case "qwen4exp":
            ratios = model.settings.get("attention.compress_ratios", 0)
            is_pooled = ratios if isinstance(ratios, int) else any(ratios[: model.layers])
            return (SideCache(2 * indexer if is_pooled else indexer),)
        case "minimax-m3" if layer >= model.setting("leading_dense_block_count"):
            return (SideCache(indexer, value_size),)
        case "deepseek4" if ratio == 4:
            # Neighbouring groups of tokens overlap, so the state is twice as long and as wide.
            return tuple(_compressed(size, ratio, 4 * size) for size in (key_size, indexer))
        case "deepseek4" if ratio:
            return (_compressed(key_size, ratio, key_size),)
        case "deepseek41" if ratio and layer in _source_layers(model):
            return (_compressed(key_size + indexer, ratio, key_size),)
    return ()


def _has_own_indexer(model: Model, kind: SparseKind, layer: int) -> bool:
    """False for a layer that uses the choice of an earlier layer's indexer."""
    usual = True
    # The first files of GLM 5.2 do not list their indexers. Only the context size tells them apart.
    if kind == "glm-dsa" and model.trained_context >= _GLM_5_2_CONTEXT:
        usual = layer < 2 or (layer % 4 == 2 and layer < _GLM_5_2_LAYERS)
    is_sparse = model.setting("attention.indexer.top_k")
    return bool(is_sparse and model.setting("attention.indexer.types", usual, layer=layer))


def _compressed(keys: int, ratio: int, waiting_elements: int) -> SideCache:
    """Each waiting element is kept with a score."""
    return SideCache(keys, 0, ratio, state_bytes=2 * _F32 * ratio * waiting_elements)


def _source_layers(model: Model) -> list[int]:
    layers = model.settings.get("attention.kv_source_layers", 0)
    return [] if isinstance(layers, int) else list(layers[: model.layers])
