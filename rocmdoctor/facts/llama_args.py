"""The options on a llama.cpp command line."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from rocmdoctor.text import file_name

# Options whose value is free text, which may itself look like an option.
_TEXT_OPTIONS = frozenset(
    {"-p", "--prompt", "-sys", "--system-prompt", "-r", "--reverse-prompt"}
    | {"--in-prefix", "--in-suffix", "--grammar", "--chat-template"}
)
DEVICE = ("--device", "-dev")
MAIN_GPU = ("--main-gpu", "-mg")
TENSOR_SPLIT = ("--tensor-split", "-ts")
_GPU_LAYERS = ("-ngl", "--gpu-layers", "--n-gpu-layers")
LLAMA_PROGRAM = re.compile(r"llama(-[a-z]+)*")


@dataclass(frozen=True)
class LlamaArgs:
    words: tuple[str, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)  # For the LLAMA_ARG_* defaults.
    start: int = 0  # The words before this one are a wrapper's, or Python's.
    has_trials: bool = False  # llama-bench tries every value of an option, and reads no variables.

    @classmethod
    def of(cls, argv: Sequence[str], env: Mapping[str, str], *, is_wrapped: bool) -> "LlamaArgs":
        names = [file_name(word) for word in argv]
        start = _wrapped_program(names) if is_wrapped else 0
        is_bench = names[start] == "llama-bench" or names[start : start + 2] == ["llama", "bench"]
        return cls(tuple(argv[1:]), {} if is_bench else env, start, is_bench)

    def positions(self, *names: str) -> list[int]:
        """Where these options stand. llama.cpp reads --n_gpu_layers as --n-gpu-layers."""
        found, is_text = [], False
        for position, word in enumerate(self.words[self.start :], self.start):
            option = word.replace("_", "-") if word.startswith("--") else word
            if not is_text and option in names:
                found.append(position)
            is_text = not is_text and option in _TEXT_OPTIONS
        return found

    def has(self, *names: str) -> bool:
        return bool(self.positions(*names))

    def value(self, *names: str, variable: str = "") -> str | None:
        """The last value given, which is the one that llama.cpp keeps."""
        given = self._given(names)
        return given[-1] if given else self.env.get(variable)

    def trials(self, *names: str, variable: str = "") -> list[str]:
        """Each value that the program will run with; none where the option is not given."""
        if self.has_trials:
            return [trial for value in self._given(names) for trial in value.split(",")]
        return list(filter(None, [self.value(*names, variable=variable)]))

    def _given(self, names: tuple[str, ...]) -> list[str]:
        return [self.words[at + 1] for at in self.positions(*names) if at + 1 < len(self.words)]

    def replaced(self, names: tuple[str, ...], value: str) -> "LlamaArgs":
        """With that option at the end, or left out where the value is empty."""
        places = self.positions(*names)
        dropped = {at + offset for at in places for offset in (0, 1)}
        words = [word for at, word in enumerate(self.words) if at not in dropped]
        spelt = self.words[places[-1]] if places else names[0]
        return replace(self, words=(*words, *([spelt, value] if value else [])))

    @property
    def may_name_model(self) -> bool:
        return bool(self.words) or "LLAMA_ARG_MODEL" in self.env

    @property
    def gpu_layers(self) -> str | None:
        return self.value(*_GPU_LAYERS, variable="LLAMA_ARG_N_GPU_LAYERS")

    @property
    def offloads_no_layers(self) -> bool:
        return set(self.trials(*_GPU_LAYERS, variable="LLAMA_ARG_N_GPU_LAYERS")) == {"0"}

    @property
    def device_lists(self) -> list[str]:
        """One for each trial: names, "none", or "auto" where the program chooses."""
        splits = self.trials("-sm", "--split-mode", variable="LLAMA_ARG_SPLIT_MODE")
        mains = self.trials(*MAIN_GPU, variable="LLAMA_ARG_MAIN_GPU")
        if set(splits) == {"none"} and set(mains) == {"-1"}:
            return ["none"]
        return self.trials(*DEVICE, variable="LLAMA_ARG_DEVICE") or ["auto"]


def _wrapped_program(names: Sequence[str]) -> int:
    """The place of llama.cpp's program, or of Python's module, on a wrapper's command line."""
    follows_python = False
    for at, name in enumerate(names):
        if follows_python and name == "-m":
            return min(at + 1, len(names) - 1)
        if LLAMA_PROGRAM.fullmatch(name) and not (at and names[at - 1] in ("-m", "--model")):
            return at
        follows_python = name.startswith("python") or (follows_python and name.startswith("-"))
    return 0
