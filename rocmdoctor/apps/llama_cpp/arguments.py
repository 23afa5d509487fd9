"""The options on a llama.cpp command line."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

from rocmdoctor.apps.llama_cpp.names import PROGRAM_NAME
from rocmdoctor.facts.launch import Facts
from rocmdoctor.text.wording import file_name

# A package's launcher gets these lists too. See builders/package/launcher_options.py.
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
MAY_NAME_DEVICES = (
    *("-devd", "--device-draft", "--spec-draft-device"),
    *("-ot", "--override-tensor", "-otd", "--override-tensor-draft"),
)
# With any of these options, the program downloads its model. -m only says where to save it.
DOWNLOADS_MODEL = ("-hf", "-hfr", "--hf-repo", "-mu", "--model-url", "-dr", "--docker-repo")


class Option(NamedTuple):
    names: tuple[str, ...]
    variable: str  # The environment variable that holds the option's default value.


DEVICE = Option(("--device", "-dev"), "LLAMA_ARG_DEVICE")
MAIN_GPU = Option(("--main-gpu", "-mg"), "LLAMA_ARG_MAIN_GPU")
TENSOR_SPLIT = Option(("--tensor-split", "-ts"), "LLAMA_ARG_TENSOR_SPLIT")
SPLIT_MODE = Option(("--split-mode", "-sm"), "LLAMA_ARG_SPLIT_MODE")
GPU_LAYERS = Option(("-ngl", "--gpu-layers", "--n-gpu-layers"), "LLAMA_ARG_N_GPU_LAYERS")


class LlamaArgs(NamedTuple):
    words: tuple[str, ...] = ()
    env: Mapping[str, str] = MappingProxyType({})  # For the LLAMA_ARG_* defaults.
    start: int = 0  # The words before this position belong to a wrapper or to Python.
    # True for llama-bench, which runs one trial for each value of an option and reads no variables.
    has_trials: bool = False

    @classmethod
    def of(cls, argv: Sequence[str], env: Mapping[str, str], *, is_wrapped: bool) -> "LlamaArgs":
        names = [file_name(word) for word in argv]
        start = _wrapped_program_position(names) if is_wrapped else 0
        is_bench = names[start] == "llama-bench" or names[start : start + 2] == ["llama", "bench"]
        return cls(tuple(argv[1:]), {} if is_bench else env, start, is_bench)

    @classmethod
    def of_launch(cls, facts: Facts) -> "LlamaArgs":
        if not (command := facts.command):
            return cls(facts.launch.model_options)
        is_wrapped = not facts.program or facts.program.path != command.path
        return cls.of([command.path, *command.arguments], command.env, is_wrapped=is_wrapped)

    def positions(self, *names: str) -> list[int]:
        """Finds these options. llama.cpp reads --n_gpu_layers as --n-gpu-layers."""
        found, is_text = [], False
        for position, word in enumerate(self.words[self.start :], self.start):
            option = word.replace("_", "-") if word.startswith("--") else word
            if not is_text and option in names:
                found.append(position)
            is_text = not is_text and option in TEXT_OPTIONS
        return found

    def has(self, *names: str) -> bool:
        return bool(self.positions(*names))

    def value(self, *names: str, variable: str = "") -> str | None:
        """Returns the last value given, which is the one that llama.cpp keeps."""
        given = self._given_values(names)
        return given[-1] if given else self.env.get(variable)

    def trials(self, option: Option) -> list[str]:
        """Returns each value that the program will run with. It is empty without the option."""
        if self.has_trials:
            return [
                trial for value in self._given_values(option.names) for trial in value.split(",")
            ]
        return list(filter(None, [self.value(*option.names, variable=option.variable)]))

    def _given_values(self, names: tuple[str, ...]) -> list[str]:
        return [self.words[at + 1] for at in self.positions(*names) if at + 1 < len(self.words)]

    def replaced(self, names: tuple[str, ...], value: str) -> "LlamaArgs":
        """Returns the arguments with this option at the end. An empty value removes the option."""
        places = self.positions(*names)
        dropped = {at + offset for at in places for offset in (0, 1)}
        words = [word for at, word in enumerate(self.words) if at not in dropped]
        spelling = self.words[places[-1]] if places else names[0]
        return self._replace(words=(*words, *([spelling, value] if value else [])))

    @property
    def gpu_layers(self) -> str | None:
        return self.value(*GPU_LAYERS.names, variable=GPU_LAYERS.variable)

    @property
    def offloads_no_layers(self) -> bool:
        return set(self.trials(GPU_LAYERS)) == {"0"}

    @property
    def device_lists(self) -> list[str]:
        """The --device value of each trial: device names, "none", or "auto" if it is not given."""
        if set(self.trials(SPLIT_MODE)) == {"none"} and set(self.trials(MAIN_GPU)) == {"-1"}:
            return ["none"]
        return self.trials(DEVICE) or ["auto"]


def _wrapped_program_position(names: Sequence[str]) -> int:
    """Returns the position of the llama.cpp program or Python module in a wrapper's command."""
    follows_python = False
    for at, name in enumerate(names):
        if follows_python and name == "-m":
            return min(at + 1, len(names) - 1)
        if PROGRAM_NAME.fullmatch(name) and not (at and names[at - 1] in ("-m", "--model")):
            return at
        follows_python = name.startswith("python") or (follows_python and name.startswith("-"))
    return 0
