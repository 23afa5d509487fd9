"""Writes shell functions with which a launcher reads llama.cpp's options in the way `run` does."""

from collections.abc import Iterator

from rocmdoctor.apps.llama_cpp import arguments
from rocmdoctor.backends.table import BACKENDS

# launcher.sh stores the value of each of these options in the shell variable that the key names.
_KEPT_OPTIONS = {
    "layers": arguments.GPU_LAYERS,
    "devices": arguments.DEVICE,
    "main_gpu": arguments.MAIN_GPU,
    "tensor_split": arguments.TENSOR_SPLIT,
    "split_mode": arguments.SPLIT_MODE,
}
_OTHER_OPTIONS = {
    "text": arguments.TEXT_OPTIONS,
    "only_prints": arguments.ONLY_PRINTS,
    "may_name_devices": arguments.MAY_NAME_DEVICES,
}


def option_functions(program_name: str) -> Iterator[str]:
    has_trials = arguments.LlamaArgs.of([program_name], {}, is_wrapped=False).has_trials
    yield "# Sets the default value of each option."
    yield "read_defaults() {"
    yield f"    has_trials={'yes' if has_trials else ''}"
    for role, option in _KEPT_OPTIONS.items():
        yield f"    {role}=" if has_trials else f"    {role}=${{{option.variable}-}}"
    yield "}\n"

    yield "# Sets `role` to the purpose of the option $1."
    yield "find_role() {"
    yield "    case $1 in"
    kept_names = {role: option.names for role, option in _KEPT_OPTIONS.items()}
    for role, names in (kept_names | _OTHER_OPTIONS).items():
        yield f"    {' | '.join(map(_option_pattern, names))}) role={role} ;;"
    yield "    *) role= ;;"
    yield "    esac"
    yield "}\n"

    patterns = (f"*{_in_any_case(backend.device_prefix)}[0-9]*" for backend in BACKENDS.values())
    yield "# Succeeds if $1 contains the name of a device, such as ROCm1."
    yield "holds_device_name() {"
    yield f"    case $1 in {' | '.join(patterns)}) return 0 ;; esac"
    yield "    return 1"
    yield "}\n"


def _option_pattern(name: str) -> str:
    """A shell pattern for the option. llama.cpp accepts --n_gpu_layers for --n-gpu-layers."""
    return "--" + name[2:].replace("-", "[-_]") if name.startswith("--") else name


def _in_any_case(word: str) -> str:
    return "".join(f"[{letter.upper()}{letter.lower()}]" for letter in word)
