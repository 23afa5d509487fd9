"""The options of a llama.cpp command line that decide how much memory it takes."""

import re
from typing import Literal, NamedTuple

from rocmdoctor.apps.llama_cpp.arguments import LlamaArgs
from rocmdoctor.apps.llama_cpp.settings import FALSE_WORDS, Setting
from rocmdoctor.facts.errors import InputError
from rocmdoctor.facts.tensor_types import TensorType, type_named
from rocmdoctor.runtime.fit.bench_trial import CACHE_TYPES, largest_trial
from rocmdoctor.text.wording import MIB, listing

__all__ = ["ALL_LAYERS", "CACHE_TYPES", "Defaults", "FitOptions", "Override", "fit_options"]

ALL_LAYERS = 1 << 30
# This was llama.cpp's default. It is also the smallest context size that --fit chooses by default.
USUAL_CONTEXT = 4096

# What a program does if -ngl is not given. "probably fit" is for a program that was not named.
Defaults = Literal["fit", "probably fit", "all layers", "no layers"]

_SERVER_SEQUENCES = 4
# For these tools, -c is the size of a chunk of text. They read as many at once as -b holds.
_TOOLS_THAT_READ_CHUNKS = ("llama-perplexity", "llama-imatrix")
_CHUNK_TOKENS = 512
_FIT_MARGIN_MIB = 1024
_MAX_LAYERS = 4096
_SOURCES_IN_ORDER = ("config", "variable", "preset", "argument")

# These options change what is loaded, or on which device. The estimate ignores their effect.
_NOT_FOLLOWED = ("--override-kv", "--rpc", "--moe-cache-mib")


class Override(NamedTuple):
    """One rule of -ot. The first rule that matches a tensor's name decides its place."""

    pattern: str
    device: str  # Such as CPU or ROCm1.
    precedes_cpu_moe: bool = True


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
    overrides: tuple[Override, ...]
    devices: tuple[str, ...] | None  # Names such as ROCm1. None lets the program choose.
    split_mode: str
    only_gpu: int | None  # The position of the only GPU to use, among the devices in use.
    shares: tuple[float, ...]  # The values of --tensor-split.
    defaults: Defaults
    may_fit: bool  # --fit is not switched off.
    margins: tuple[int, ...]  # The values of --fit-target, in bytes.
    min_context: int  # The value of --fit-ctx.
    projector_devices: tuple[str, ...] | None  # The same form as `devices`.
    not_followed: tuple[str, ...]  # The given options whose effect the estimate ignores.
    draft: "FitOptions | None" = None  # The options for the draft model, if there is one.

    @property
    def streams(self) -> int:
        """The number of separate caches."""
        return 1 if self.unified else self.sequences

    @property
    def uses_fit(self) -> bool:
        has_option = self.defaults in ("fit", "probably fit")
        return has_option and self.may_fit and self.split_mode != "tensor"

    def margin(self, position: int) -> int:
        """The memory that --fit keeps free on this GPU. A single value applies to all GPUs."""
        given = self.margins if len(self.margins) == 1 else self.margins[position:]
        return given[0] if given else _FIT_MARGIN_MIB * MIB

    def lets_fit_move_layers(self, gpus: int) -> bool:
        """--fit leaves the layers alone once the user has placed any of them."""
        is_placed = self.gpu_layers is not None or self.cpu_expert_layers or self.overrides
        is_split = gpus > 1 and (any(self.shares) or self.split_mode == "row")
        return self.uses_fit and not is_placed and not is_split


def fit_options(args: LlamaArgs, defaults: Defaults = "all layers") -> FitOptions:
    """Raises InputError for a value that llama.cpp would also reject."""
    tool = args.tool
    if args.has_trials:
        args = largest_trial(args)
    logical_batch = _number(args, "-b") or 2048
    batch = min(logical_batch, _number(args, "-ub") or 512)
    sequences = _number(args, "-np")
    shared_slots = not sequences and tool == "llama-server"
    sequences = _SERVER_SEQUENCES if shared_slots else sequences or 1
    context = _number(args, "-c", "--n-ctx")
    if context is None and (per_slot := _number(args, "--kv-unified-per-slot")):
        context = sequences * per_slot
    if tool in _TOOLS_THAT_READ_CHUNKS:
        chunk = context or _CHUNK_TOKENS
        sequences = max(logical_batch // chunk, 1)
        context = sequences * chunk
    split = args.value("-sm") or "layer"
    is_chat = tool in ("llama-server", "llama-cli") and not args.has("--embeddings", "--rerank")
    min_context = _number(args, "-fitc")
    options = FitOptions(
        key_type=_cache_type(args, "-ctk"),
        value_type=_cache_type(args, "-ctv"),
        context=context,
        gpu_layers=_gpu_layers(args, "-ngl"),
        batch=batch,
        outputs=sequences if is_chat else batch,
        sequences=sequences,
        unified=shared_slots or args.has("-kvu"),
        flash_attention=args.value("-fa") not in FALSE_WORDS,
        full_window=args.has("--swa-full"),
        cache_on_gpu=not args.has("-nkvo"),
        cpu_expert_layers=_cpu_expert_layers(args, "-cmoe", "-ncmoe"),
        overrides=_overrides(args, ("-ot", "-ncffn"), ("-cmoe", "-ncmoe")),
        devices=_device_names(args.device_lists[-1]),
        split_mode=split,
        only_gpu=(_number(args, "-mg") or 0) if split == "none" else None,
        shares=_numbers(args, "-ts"),
        defaults=defaults,
        may_fit=args.value("-fit") not in FALSE_WORDS,
        margins=tuple(int(size) * MIB for size in _numbers(args, "-fitt")),
        min_context=USUAL_CONTEXT if min_context is None else min_context,
        projector_devices=(
            () if args.has("--no-mmproj-offload") else _device_names(args.value("-mmdev"))
        ),
        not_followed=(
            *(name for name in _NOT_FOLLOWED if args.has(name)),
            *([f"--split-mode {split}"] if split in ("row", "tensor") else []),
            *(["--spec-type draft-mtp"] if "mtp" in "".join(args.values("--spec-type")) else []),
        ),
    )
    return options._replace(
        draft=_draft_options(args, options) if args.has("-md", "-hfd") else None
    )


def _draft_options(args: LlamaArgs, main: FitOptions) -> FitOptions:
    return main._replace(
        key_type=_cache_type(args, "-ctkd"),
        value_type=_cache_type(args, "-ctvd"),
        gpu_layers=_gpu_layers(args, "-ngld"),
        outputs=main.sequences,
        cpu_expert_layers=_cpu_expert_layers(args, "-cmoed", "-ncmoed"),
        overrides=_overrides(args, ("-otd",), ("-cmoed", "-ncmoed")),
        devices=_device_names(args.value("-devd")),
    )


def _whole_number(text: str, name: str) -> int:
    if not re.fullmatch(r"\s*[+-]?[0-9]{1,10}\s*", text):
        raise InputError(f"The option {name} needs a whole number, but its value is '{text}'.")
    return int(text)


def _number(args: LlamaArgs, *names: str) -> int | None:
    """The option's value. None if it is missing or negative, which both mean the default."""
    text = args.value(*names)
    return None if text is None or (number := _whole_number(text, names[0])) < 0 else number


def _numbers(args: LlamaArgs, name: str) -> tuple[float, ...]:
    text = args.value(name) or ""
    parts = [part.strip() for part in re.split(r"[,/]", text) if part]
    if not all(re.fullmatch(r"([0-9]{0,9}\.)?[0-9]{1,20}", part) for part in parts):
        raise InputError(f"The option {name} needs a list of numbers, but its value is '{text}'.")
    return tuple(map(float, parts))


def _gpu_layers(args: LlamaArgs, name: str) -> int | None:
    text = args.value(name)
    if text is None or text in ("auto", "-1"):
        return None
    return ALL_LAYERS if text == "all" or (count := _whole_number(text, name)) < 0 else count


def _cpu_expert_layers(args: LlamaArgs, for_all: str, for_some: str) -> int:
    counts = [_whole_number(text, for_some) for text in args.values(for_some)]
    return ALL_LAYERS if args.has(for_all) else max([0, *counts])


def _overrides(
    args: LlamaArgs, names: tuple[str, ...], cpu_moe_names: tuple[str, str]
) -> tuple[Override, ...]:
    """Repeated options add up, in the order in which llama.cpp reads them."""
    cpu_moe = [_order(setting) for name in cpu_moe_names for setting in args.settings(name)]
    given = [(setting, name) for name in names for setting in args.settings(name)]
    return tuple(
        Override(pattern, device, all(_order(setting) <= later for later in cpu_moe))
        for setting, name in sorted(given, key=lambda pair: _order(pair[0]))
        for pattern, device in _rules(name, setting.value)
    )


def _order(setting: Setting) -> tuple[int, int]:
    return _SOURCES_IN_ORDER.index(setting.source), setting.position


def _rules(name: str, text: str) -> list[tuple[str, str]]:
    if name == "-ncffn":
        layers = "|".join(map(str, range(min(_whole_number(text, name), _MAX_LAYERS))))
        return [(rf"blk\.({layers})\.ffn_(up|down|gate)\.", "CPU")] if layers else []
    rules = [rule.partition("=") for rule in text.split(",")]
    if not all(has_device for _, has_device, _ in rules):
        raise InputError(f"The option {name} needs rules such as exps=CPU, but it has '{text}'.")
    return [(pattern, device) for pattern, _, device in rules]


def _cache_type(args: LlamaArgs, option: str) -> TensorType:
    name = args.value(option) or ("f32" if args.has("--memory-f32") else "f16")
    if name.lower() not in CACHE_TYPES:
        raise InputError(
            f"'{name}' is not a KV cache type.",
            fix=f"Set {option} to {listing(CACHE_TYPES, 'or')}.",
        )
    return type_named(name)


def _device_names(devices: str | None) -> tuple[str, ...] | None:
    """Turns "CUDA0,ROCm2" into ("CUDA0", "ROCm2"), and "none" into ()."""
    if devices is None or devices == "auto":
        return None
    return tuple(dict.fromkeys(re.findall(r"[A-Za-z]{0,20}[0-9]{1,3}", devices)))
