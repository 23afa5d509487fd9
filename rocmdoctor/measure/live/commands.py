"""The options with which a llama.cpp program computes one prompt on the tiny model, and ends."""

from collections.abc import Collection, Sequence
from pathlib import Path

from rocmdoctor.apps.llama_cpp import options
from rocmdoctor.apps.llama_cpp.arguments import LlamaArgs
from rocmdoctor.apps.llama_cpp.settings import OFF, ON
from rocmdoctor.measure.live.tiny_model import CONTEXT

SERVER, BENCH = "llama-server", "llama-bench"
TOOLS = (SERVER, "llama-cli", "llama-completion", BENCH)

# Each letter is one token. llama.cpp uses rocBLAS or cuBLAS only for more than 16 tokens.
PROMPT = "a" * 40
GENERATED_TOKENS = 2
MAX_DEVICES = 15  # llama.cpp refuses a longer --tensor-split.

# A config file can name these files and servers. An empty value cancels them.
_CANCELLED = ("-hf", "-mu", "-dr", "-md", "-hfd", "-mm", "-mmu", "--server-base", "--api-prefix")
# No later option cancels these. They would break the trial, write a file, or use the network.
_LASTING = (
    *("--lora", "--lora-scaled", "--control-vector", "--control-vector-scaled", "--override-kv"),
    *("--rpc", "--connect", "--log-file", "--prompt-cache", "--embedding", "--rerank"),
    *("--ssl-key-file", "--mcp-servers-config", "--mcp-servers-json"),
)


def obstacle(args: LlamaArgs) -> str | None:
    """Returns the place of a setting that makes a trial impossible, if there is one."""
    settings = (setting for name in _LASTING for setting in args.settings(name))
    return next((setting.place for setting in settings if setting.source == "config"), None)


def splits_tensors(args: LlamaArgs) -> bool:
    """The tiny model's tensors are too small to be split, so the trial splits its layers."""
    return bool({"tensor", "row"} & set(args.trials(options.SPLIT_MODE)))


def trial_arguments(
    args: LlamaArgs, known: Collection[str], model: Path, gpu_count: int, predicted: Sequence[str]
) -> list[str]:
    """`known` has the words of --help. `predicted` names the devices that get work."""
    words = ["-m", str(model), "-n", str(GENERATED_TOKENS), "-t", "1"]
    words += _device_options(args, known, gpu_count, predicted)
    if args.tool == BENCH:
        return [*words, "-p", str(len(PROMPT)), "-r", "1", "-v"]
    words += ["-c", str(CONTEXT)]
    # Current builds print the names of the devices only at this log level.
    wanted = [["--log-verbosity", "4"], ["--fit", OFF], ["--offline"]]
    if args.tool == SERVER:
        wanted.append(["-np", "1"])
    else:
        words += ["-p", PROMPT, "--temp", "0", "--ignore-eos"]
        wanted += [["--single-turn"], ["--simple-io"]]
    wanted += [
        [name, ""]
        for name in _CANCELLED
        if any(setting.source == "config" for setting in args.settings(name))
    ]
    # Old builds, which have --log-test, would write a log file into the current folder.
    if "--log-test" in known:
        wanted.append(["--log-disable"])
    return words + [word for option in wanted if option[0] in known for word in option]


def _device_options(
    args: LlamaArgs, known: Collection[str], gpu_count: int, predicted: Sequence[str]
) -> list[str]:
    """Keeps the user's choice of devices, and gives each of them an equal share of the layers."""
    words = ["-ngl", "0" if args.offloads_no_layers else "999"]
    separator = "/" if args.tool == BENCH else ","
    chosen = {
        option: ",".join(args.trials(option))
        for option in (options.DEVICE, options.SPLIT_MODE, options.MAIN_GPU)
    }
    if splits_tensors(args):
        chosen[options.SPLIT_MODE] = "layer"
        if "--device" in known:
            chosen[options.DEVICE] = chosen[options.DEVICE] or separator.join(predicted)
    shares = ["1"] * min(gpu_count, MAX_DEVICES)
    if typed := args.trials(options.TENSOR_SPLIT):
        parts = typed[-1].replace("/", ",").split(",")
        shares = ["1" if part.strip("0. ") else "0" for part in parts]
    if len(shares) > 1 and "--tensor-split" in known:
        chosen[options.TENSOR_SPLIT] = separator.join(shares)
    for option, value in chosen.items():
        words += [option.names[0], value] if value else []
    # In older builds, -fa takes no value. Those builds do not know "auto".
    if (flash_attention := args.value("-fa")) in (ON, OFF) and any("|auto" in w for w in known):
        words += ["-fa", flash_attention]
    return words
