"""The options of llama.cpp that rocmdoctor reads, with all their spellings.

The facts are those of common/arg.cpp in llama.cpp 0.9.0. A package's launcher gets them too; see
builders/package/launcher_options.py.
"""

from typing import NamedTuple


class Option(NamedTuple):
    names: tuple[str, ...]
    variable: str = ""  # The environment variable that holds the option's default value.
    is_flag: bool = False  # It takes no value.
    negations: tuple[str, ...] = ()  # The names that switch a flag off.
    tools: tuple[str, ...] = ()  # If it is not empty, the other tools do not have the option.

    @property
    def negated_variable(self) -> str:
        return self.variable.replace("LLAMA_ARG_", "LLAMA_ARG_NO_") if self.negations else ""

    @property
    def keys(self) -> tuple[str, ...]:
        """Its spellings in an INI file."""
        names = (name.lstrip("-") for name in (*self.names, *self.negations))
        return (*names, *filter(None, (self.variable, self.negated_variable)))

    def belongs_to(self, tool: str) -> bool:
        return not self.tools or tool in self.tools or tool not in _KNOWN_TOOLS


_BY_NAME: dict[str, Option] = {}


def option_named(name: str) -> Option | None:
    return _BY_NAME.get(name)


def _add(option: Option) -> Option:
    _BY_NAME.update(dict.fromkeys((*option.names, *option.negations), option))
    return option


def _option(names: str, variable: str = "", tools: tuple[str, ...] = ()) -> Option:
    return _add(Option(tuple(names.split()), variable and f"LLAMA_ARG_{variable}", tools=tools))


def _flag(
    names: str, variable: str = "", negations: str = "", tools: tuple[str, ...] = ()
) -> Option:
    flag = _option(names, variable, tools)
    return _add(flag._replace(is_flag=True, negations=tuple(negations.split())))


_SERVER = ("llama-server",)
_WITH_PROMPT = ("llama-cli", "llama-completion", "llama-perplexity", "llama-imatrix")
_WITH_DRAFT = ("llama-server", "llama-cli", "llama-speculative")
_WITH_PROJECTOR = ("llama-server", "llama-cli", "llama-mtmd-cli", "llama-tts")
_WITH_SEQUENCES = ("llama-server", "llama-perplexity", "llama-batched-bench", "llama-speculative")
# The tools for which the lists above are complete. Any other tool may have any option.
_KNOWN_TOOLS = frozenset((*_WITH_PROMPT, *_WITH_DRAFT, *_WITH_PROJECTOR, *_WITH_SEQUENCES))

# The options that choose devices.
DEVICE = _option("--device -dev", "DEVICE")
MAIN_GPU = _option("--main-gpu -mg", "MAIN_GPU")
TENSOR_SPLIT = _option("--tensor-split -ts", "TENSOR_SPLIT")
FIT_TARGET = _option("--fit-target -fitt", "FIT_TARGET")
SPLIT_MODE = _option("--split-mode -sm", "SPLIT_MODE")
GPU_LAYERS = _option("-ngl --gpu-layers --n-gpu-layers", "N_GPU_LAYERS")
OVERRIDE_TENSOR = _option("-ot --override-tensor", "OVERRIDE_TENSOR")
DRAFT_DEVICE = _option("-devd --device-draft --spec-draft-device", "", _WITH_DRAFT)
DRAFT_OVERRIDE_TENSOR = _option(
    "-otd --override-tensor-draft --spec-draft-override-tensor", "", _WITH_DRAFT
)
PROJECTOR_DEVICE = _add(
    Option(("-mmdev", "--mmproj-device"), "MTMD_BACKEND_DEVICE", tools=_WITH_PROJECTOR)
)
RPC = _option("--rpc", "RPC")

# The options that name files to load.
MODEL = _option("-m --model", "MODEL")
MODEL_URL = _option("-mu --model-url", "MODEL_URL")
DOCKER_REPO = _option("-dr --docker-repo", "DOCKER_REPO")
HF_REPO = _option("-hf -hfr --hf-repo", "HF_REPO")
HF_FILE = _option("-hff --hf-file", "HF_FILE")
DRAFT_MODEL = _option(
    "-md --model-draft --spec-draft-model", "SPEC_DRAFT_MODEL", (*_WITH_DRAFT, "llama-imatrix")
)
DRAFT_HF_REPO = _option(
    "-hfd -hfrd --hf-repo-draft --spec-draft-hf", "SPEC_DRAFT_HF_REPO", _WITH_DRAFT
)
PROJECTOR = _option("-mm --mmproj", "MMPROJ", _WITH_PROJECTOR)
PROJECTOR_URL = _option("-mmu --mmproj-url", "MMPROJ_URL", _WITH_PROJECTOR)
PROJECTOR_AUTO = _flag(
    "--mmproj-auto", "MMPROJ_AUTO", "--no-mmproj --no-mmproj-auto", _WITH_PROJECTOR
)
# Each of these flags chooses a model from Hugging Face, and sets other options for it.
BUILT_IN_MODEL = _flag(
    "--embd-gemma-default --fim-qwen-1.5b-default --fim-qwen-3b-default --fim-qwen-7b-default "
    "--fim-qwen-7b-spec --fim-qwen-14b-spec --fim-qwen-30b-default --gpt-oss-20b-default "
    "--gpt-oss-120b-default --vision-gemma-4b-default --vision-gemma-12b-default"
)
MODELS_DIR = _option("--models-dir", "MODELS_DIR", _SERVER)
MODELS_PRESET = _option("--models-preset", "MODELS_PRESET", _SERVER)
_option("--lora")
_option("--lora-scaled")
_option("--control-vector")
_option("--control-vector-scaled")
_option("--override-kv")
_option("-p --prompt", "", _WITH_PROMPT)
_option("-f --file", "", _WITH_PROMPT)
_flag("--offline", "OFFLINE")

# The options that decide how much memory is needed.
_option("-c --ctx-size", "CTX_SIZE")
_option("--kv-unified-per-slot", "KV_UNIFIED_PER_SLOT", _SERVER)
_option("-b --batch-size", "BATCH")
_option("-ub --ubatch-size", "UBATCH")
_option("-np --parallel", "N_PARALLEL")
_option("-fa --flash-attn", "FLASH_ATTN")
_option("-ctk --cache-type-k", "CACHE_TYPE_K")
_option("-ctv --cache-type-v", "CACHE_TYPE_V")
_option("-ncmoe --n-cpu-moe", "N_CPU_MOE")
_option("-ncffn --n-cpu-ffn", "N_CPU_FFN")
_option("--moe-cache-mib", "MOE_CACHE_MIB")
_option("-fit --fit", "FIT")
_option("-fitc --fit-ctx", "FIT_CTX")
_option("-lm --load-mode", "LOAD_MODE")
_option("--models-max", "MODELS_MAX", _SERVER)
_flag("-cmoe --cpu-moe", "CPU_MOE")
_flag("--swa-full", "SWA_FULL")
_flag("--embedding --embeddings", "EMBEDDINGS", "", _SERVER)
_flag("--rerank --reranking", "RERANKING", "", _SERVER)
_flag("-kvu --kv-unified", "KV_UNIFIED", "-no-kvu --no-kv-unified", _WITH_SEQUENCES)
_flag("-kvo --kv-offload", "KV_OFFLOAD", "-nkvo --no-kv-offload")
_flag("--op-offload", "", "--no-op-offload")
_flag("--mmproj-offload", "MMPROJ_OFFLOAD", "--no-mmproj-offload", _WITH_PROJECTOR)
_option("--spec-type", "SPEC_TYPE", _WITH_DRAFT)
_option(
    "-ngld --gpu-layers-draft --n-gpu-layers-draft --spec-draft-ngl",
    "N_GPU_LAYERS_DRAFT",
    _WITH_DRAFT,
)
_option("-ctkd --cache-type-k-draft --spec-draft-type-k", "SPEC_DRAFT_CACHE_TYPE_K")
_option("-ctvd --cache-type-v-draft --spec-draft-type-v", "SPEC_DRAFT_CACHE_TYPE_V")
_option(
    "-ncmoed --n-cpu-moe-draft --spec-draft-n-cpu-moe --spec-draft-ncmoe",
    "SPEC_DRAFT_N_CPU_MOE",
    _WITH_DRAFT,
)
_flag("-cmoed --cpu-moe-draft --spec-draft-cpu-moe", "SPEC_DRAFT_CPU_MOE", "", _WITH_DRAFT)

# The value of these options is free text, which may itself look like an option.
TEXT_OPTIONS = (
    *("-p", "--prompt", "-sys", "--system-prompt", "-r", "--reverse-prompt"),
    *("--in-prefix", "--in-suffix", "--grammar", "--chat-template"),
)
# With any of these options, the program only prints something and exits.
ONLY_PRINTS = (
    *("-h", "--help", "--usage", "--version", "--list-devices"),
    *("--completion-bash", "--license", "-cl", "--cache-list"),
)
# The value of these options may contain the name of a device, such as ROCm1.
OTHER_DEVICE_LISTS = (DRAFT_DEVICE, PROJECTOR_DEVICE)
PLACING_TENSORS = (OVERRIDE_TENSOR, DRAFT_OVERRIDE_TENSOR)  # All their values add up.
NAMING_DEVICES = (*OTHER_DEVICE_LISTS, *PLACING_TENSORS)
MAY_NAME_DEVICES = tuple(name for option in NAMING_DEVICES for name in option.names)
# With any of these options, the program downloads its model. -m only says where to save it.
DOWNLOADS_MODEL = (*HF_REPO.names, *MODEL_URL.names, *DOCKER_REPO.names, *BUILT_IN_MODEL.names)
