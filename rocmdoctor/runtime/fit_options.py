"""The options of a llama.cpp command line that decide how much memory it takes."""

import re
from typing import NamedTuple

from rocmdoctor.errors import InputError
from rocmdoctor.facts.llama_args import LlamaArgs
from rocmdoctor.gguf.tensor_types import TensorType, type_named
from rocmdoctor.text import listing

ALL_LAYERS = 1 << 30
CACHE_TYPES = ("f32", "f16", "bf16", "q8_0", "q4_0", "q4_1", "iq4_nl", "q5_0", "q5_1")

_OFF = ("off", "disabled", "false", "0")
_SERVER_SEQUENCES = 4

# Each changes what is loaded, or where to, in a way that is not followed here.
_NOT_FOLLOWED = (
    *("-ot", "--override-tensor", "--override-kv", "--rpc", "-ncffn", "--n-cpu-ffn"),
    *("--moe-cache-mib", "-md", "--model-draft", "-mm", "--mmproj", "--lora", "--lora-scaled"),
)


class FitOptions(NamedTuple):
    key_type: TensorType
    value_type: TensorType
    context: int | None  # None: left to the program. 0: what the model was trained for.
    gpu_layers: int | None  # None: left to the program.
    batch: int  # Tokens computed at once.
    outputs: int  # Those of a batch that may need logits.
    sequences: int
    unified: bool  # The sequences share one cache.
    flash_attention: bool
    full_window: bool
    cache_on_gpu: bool
    cpu_expert_layers: int
    devices: tuple[int, ...] | None  # Places in the runtime's list; None: the program's choice.
    only_gpu: int | None  # A place among the devices in use.
    shares: tuple[float, ...]
    may_fit: bool  # --fit is not switched off.
    not_followed: tuple[str, ...]


def fit_options(args: LlamaArgs, program_name: str = "") -> FitOptions:
    """Raises InputError for a value that llama.cpp would not take either."""
    batch = min(
        _number(args, "BATCH", "-b", "--batch-size") or 2048,
        _number(args, "UBATCH", "-ub", "--ubatch-size") or 512,
    )
    sequences = _number(args, "N_PARALLEL", "-np", "--parallel")
    shared_slots = not sequences and program_name == "llama-server"
    sequences = _SERVER_SEQUENCES if shared_slots else sequences or 1
    split = _value(args, "SPLIT_MODE", "-sm", "--split-mode")
    all_experts = _switch(args, "CPU_MOE", "-cmoe", "--cpu-moe")
    some_experts = _number(args, "N_CPU_MOE", "-ncmoe", "--n-cpu-moe")
    return FitOptions(
        key_type=_cache_type(args, "CACHE_TYPE_K", "-ctk", "--cache-type-k"),
        value_type=_cache_type(args, "CACHE_TYPE_V", "-ctv", "--cache-type-v"),
        context=_number(args, "CTX_SIZE", "-c", "--ctx-size", "--n-ctx"),
        gpu_layers=_gpu_layers(args.gpu_layers),
        batch=batch,
        outputs=sequences if program_name in ("llama-server", "llama-cli") else batch,
        sequences=sequences,
        unified=shared_slots or _switch(args, "KV_UNIFIED", "-kvu", "--kv-unified"),
        flash_attention=_value(args, "FLASH_ATTN", "-fa", "--flash-attn") not in _OFF,
        full_window=_switch(args, "SWA_FULL", "--swa-full"),
        cache_on_gpu=not _switch(args, "NO_KV_OFFLOAD", "-nkvo", "--no-kv-offload")
        and args.env.get("LLAMA_ARG_KV_OFFLOAD") not in _OFF,
        cpu_expert_layers=ALL_LAYERS if all_experts else some_experts or 0,
        devices=None if (devices := args.device_lists[-1]) == "auto" else _places(devices),
        only_gpu=(_number(args, "MAIN_GPU", "-mg", "--main-gpu") or 0) if split == "none" else None,
        shares=_shares(_value(args, "TENSOR_SPLIT", "-ts", "--tensor-split") or ""),
        may_fit=_value(args, "FIT", "-fit", "--fit") not in _OFF,
        not_followed=(
            *(name for name in _NOT_FOLLOWED if args.has(name)),
            *([f"--split-mode {split}"] if split in ("row", "tensor") else []),
        ),
    )


def _value(args: LlamaArgs, variable: str, *names: str) -> str | None:
    return args.value(*names, variable=f"LLAMA_ARG_{variable}")


def _switch(args: LlamaArgs, variable: str, *names: str) -> bool:
    return args.has(*names) or args.env.get(f"LLAMA_ARG_{variable}", "off") not in _OFF


def _whole_number(text: str, name: str) -> int:
    if not re.fullmatch(r"\s*[+-]?[0-9]{1,10}\s*", text):
        raise InputError(f"{name} needs a whole number, not '{text}'.")
    return int(text)


def _number(args: LlamaArgs, variable: str, *names: str) -> int | None:
    """None also for a negative number, which asks for the default."""
    text = _value(args, variable, *names)
    return None if text is None or (number := _whole_number(text, names[0])) < 0 else number


def _gpu_layers(text: str | None) -> int | None:
    if text is None or text in ("auto", "-1"):
        return None
    return ALL_LAYERS if text == "all" or (count := _whole_number(text, "-ngl")) < 0 else count


def _cache_type(args: LlamaArgs, variable: str, *names: str) -> TensorType:
    name = _value(args, variable, *names) or ("f32" if args.has("--memory-f32") else "f16")
    if name.lower() not in CACHE_TYPES:
        raise InputError(
            f"'{name}' is not a cache type.", fix=f"{names[0]} takes {listing(CACHE_TYPES, 'or')}."
        )
    return type_named(name)


def _places(devices: str) -> tuple[int, ...]:
    """ROCm0,ROCm2 as (0, 2), and none as ()."""
    return tuple(dict.fromkeys(map(int, re.findall(r"[0-9]{1,3}", devices))))


def _shares(text: str) -> tuple[float, ...]:
    parts = [part.strip() for part in re.split(r"[,/]", text) if part]
    if not all(re.fullmatch(r"([0-9]{0,9}\.)?[0-9]{1,20}", part) for part in parts):
        raise InputError(f"-ts needs numbers such as 3,1, not '{text}'.")
    return tuple(map(float, parts))
