"""The size of the state that a recurrent layer keeps for one sequence, in place of a KV cache."""

from typing import Literal

from rocmdoctor.facts.model import Model

StateKind = Literal[
    "by-settings", "none", "mamba", "mamba2", "rwkv", "convolution", "kda", "lightning"
]

_F32 = 4
_TELLING_SETTINGS: dict[str, StateKind] = {
    "wkv.head_size": "rwkv",
    "shortconv.l_cache": "convolution",
    "kda.head_dim": "kda",
}


def state_bytes(model: Model, kind: StateKind, layer: int) -> int:
    if kind == "by-settings":
        kinds = (kind for key, kind in _TELLING_SETTINGS.items() if key in model.settings)
        kind = next(kinds, "mamba2")
    return _F32 * (_state_elements(model, kind) + _ngram_history_elements(model, layer))


def _state_elements(model: Model, kind: StateKind) -> int:
    width, heads = model.setting("embedding_length"), model.setting("attention.head_count")
    # A convolution remembers the inputs of the tokens before the current one.
    past_tokens = max(model.setting("ssm.conv_kernel") - 1, 0)
    match kind:
        case "none":
            return 0
        case "rwkv":
            return width * (model.setting("token_shift_count", 2) + model.setting("wkv.head_size"))
        case "convolution":
            return width * max(model.setting("shortconv.l_cache") - 1, 0)
        case "kda":  # The queries, the keys and the values each have a convolution.
            head = model.setting("kda.head_dim")
            return heads * head * (head + 3 * past_tokens)
        case "lightning":
            head = model.setting("attention.key_length", width // (heads or 1))
            return heads * head * head
    inner, state = model.setting("ssm.inner_size"), model.setting("ssm.state_size")
    groups = model.setting("ssm.group_count") if kind == "mamba2" else 0
    return past_tokens * (inner + 2 * groups * state) + state * inner


def _ngram_history_elements(model: Model, layer: int) -> int:
    """One layer of qwen4exp looks up embeddings of n-grams, and has a convolution over them."""
    if "ple.layers" not in model.settings or model.setting("ple.layers") != layer:
        return 0
    past_tokens = max(model.setting("ple.conv_kernel") - 1, 0) * model.setting("ple.ngram_size")
    return past_tokens * model.setting("hyper_connection.count") * model.setting("embedding_length")
