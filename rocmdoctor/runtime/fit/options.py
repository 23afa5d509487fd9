"""The options of a llama.cpp command line that decide how much memory it takes."""

import re
from typing import NamedTuple

from rocmdoctor.apps.llama_cpp.arguments import LlamaArgs
from rocmdoctor.facts.errors import InputError
from rocmdoctor.facts.tensor_types import TensorType, type_named
from rocmdoctor.text.wording import listing

ALL_LAYERS = 1 << 30
CACHE_TYPES = ("f32", "f16", "bf16", "q8_0", "q4_0", "q4_1", "iq4_nl", "q5_0", "q5_1")

_OFF = ("off", "disabled", "false", "0")
_SERVER_SEQUENCES = 4

# These options change what is loaded, or on which device. The estimate ignores their effect.
_NOT_FOLLOWED = (
    *("-ot", "--override-tensor", "--override-kv", "--rpc", "-ncffn", "--n-cpu-ffn"),
    *("--moe-cache-mib", "-md", "--model-draft", "-mm", "--mmproj", "--lora", "--lora-scaled"),
)


class FitOptions(NamedTuple):
    key_type: TensorType
    value_type: TensorType
    context: int | None  # None lets the program choose. 0 means the model's trained context size.
    gpu_layers: int | None  # None lets the program choose.
    batch: int  # The number of tokens that are computed at once.
    outputs: int  # The number of tokens in a batch that may need logits.
    sequences: int
    unified: bool  # The sequences share one cache.
    flash_attention: bool
    full_window: bool
    cache_on_gpu: bool
    cpu_expert_layers: int
    devices: tuple[tuple[str, int], ...] | None  # None lets the program choose.
    only_gpu: int | None  # The position of the only GPU to use, among the devices in use.
    shares: tuple[float, ...]  # The values of --tensor-split.
    may_fit: bool  # --fit is not switched off.
    not_followed: tuple[str, ...]  # The given options whose effect the estimate ignores.


def fit_options(args: LlamaArgs, program_name: str = "") -> FitOptions:
    """Raises InputError for a value that llama.cpp would also reject."""
    batch = min(
        _number(args, "BATCH", "-b", "--batch-size") or 2048,
        _number(args, "UBATCH", "-ub", "--ubatch-size") or 512,
    )
    sequences = _number(args, "N_PARALLEL", "-np", "--parallel")
    shared_slots = not sequences and program_name == "llama-server"
    sequences = _SERVER_SEQUENCES if shared_slots else sequences or 1
    split = _value(args, "SPLIT_MODE", "-sm", "--split-mode")
    all_experts = _is_switched_on(args, "CPU_MOE", "-cmoe", "--cpu-moe")
    some_experts = _number(args, "N_CPU_MOE", "-ncmoe", "--n-cpu-moe")
    return FitOptions(
        key_type=_cache_type(args, "CACHE_TYPE_K", "-ctk", "--cache-type-k"),
        value_type=_cache_type(args, "CACHE_TYPE_V", "-ctv", "--cache-type-v"),
        context=_number(args, "CTX_SIZE", "-c", "--ctx-size", "--n-ctx"),
        gpu_layers=_gpu_layers(args.gpu_layers),
        batch=batch,
        outputs=sequences if program_name in ("llama-server", "llama-cli") else batch,
        sequences=sequences,
        unified=shared_slots or _is_switched_on(args, "KV_UNIFIED", "-kvu", "--kv-unified"),
        flash_attention=_value(args, "FLASH_ATTN", "-fa", "--flash-attn") not in _OFF,
        full_window=_is_switched_on(args, "SWA_FULL", "--swa-full"),
        cache_on_gpu=not _is_switched_on(args, "NO_KV_OFFLOAD", "-nkvo", "--no-kv-offload")
        and args.env.get("LLAMA_ARG_KV_OFFLOAD") not in _OFF,
        cpu_expert_layers=ALL_LAYERS if all_experts else some_experts or 0,
        devices=None if (devices := args.device_lists[-1]) == "auto" else _device_names(devices),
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


def _is_switched_on(args: LlamaArgs, variable: str, *names: str) -> bool:
    return args.has(*names) or args.env.get(f"LLAMA_ARG_{variable}", "off") not in _OFF


def _whole_number(text: str, name: str) -> int:
    if not re.fullmatch(r"\s*[+-]?[0-9]{1,10}\s*", text):
        raise InputError(f"The option {name} needs a whole number, but its value is '{text}'.")
    return int(text)


def _number(args: LlamaArgs, variable: str, *names: str) -> int | None:
    """The option's value. None if it is missing or negative, which both mean the default."""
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
            f"'{name}' is not a KV cache type.",
            fix=f"Set {names[0]} to {listing(CACHE_TYPES, 'or')}.",
        )
    return type_named(name)


def _device_names(devices: str) -> tuple[tuple[str, int], ...]:
    """Turns "CUDA0,ROCm2" into (("cuda", 0), ("rocm", 2)), and "none" into ()."""
    names = re.findall(r"([a-z]{0,20})([0-9]{1,3})", devices.lower())
    return tuple(dict.fromkeys((prefix, int(number)) for prefix, number in names))


def _shares(text: str) -> tuple[float, ...]:
    parts = [part.strip() for part in re.split(r"[,/]", text) if part]
    if not all(re.fullmatch(r"([0-9]{0,9}\.)?[0-9]{1,20}", part) for part in parts):
        raise InputError(f"The option -ts needs numbers such as 3,1, but its value is '{text}'.")
    return tuple(map(float, parts))
