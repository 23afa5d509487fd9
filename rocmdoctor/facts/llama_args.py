"""The options on a llama.cpp command line."""

from collections.abc import Mapping
from dataclasses import dataclass, field

# Options whose value is free text, which may itself look like an option.
_TEXT_OPTIONS = frozenset(
    {"-p", "--prompt", "-sys", "--system-prompt", "-r", "--reverse-prompt"}
    | {"--in-prefix", "--in-suffix", "--grammar", "--chat-template"}
)
DEVICE = ("--device", "-dev")
MAIN_GPU = ("--main-gpu", "-mg")
TENSOR_SPLIT = ("--tensor-split", "-ts")


@dataclass(frozen=True)
class LlamaArgs:
    words: tuple[str, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)  # For the LLAMA_ARG_* defaults.

    def positions(self, *names: str) -> list[int]:
        """Where these options stand. llama.cpp reads --n_gpu_layers as --n-gpu-layers."""
        found, is_text = [], False
        for position, word in enumerate(self.words):
            option = word.replace("_", "-") if word.startswith("--") else word
            if not is_text and option in names:
                found.append(position)
            is_text = not is_text and option in _TEXT_OPTIONS
        return found

    def has(self, *names: str) -> bool:
        return bool(self.positions(*names))

    def value(self, *names: str, variable: str = "") -> str | None:
        """The last value given, which is the one that llama.cpp keeps."""
        given = [self.words[at + 1] for at in self.positions(*names) if at + 1 < len(self.words)]
        return given[-1] if given else self.env.get(variable)

    def replaced(self, names: tuple[str, ...], value: str) -> "LlamaArgs":
        """With that option at the end, or left out where the value is empty."""
        places = self.positions(*names)
        dropped = {at + offset for at in places for offset in (0, 1)}
        words = [word for at, word in enumerate(self.words) if at not in dropped]
        spelt = self.words[places[-1]] if places else names[0]
        return LlamaArgs((*words, *([spelt, value] if value else [])), self.env)

    @property
    def gpu_layers(self) -> str | None:
        return self.value(
            "-ngl", "--gpu-layers", "--n-gpu-layers", variable="LLAMA_ARG_N_GPU_LAYERS"
        )

    @property
    def devices(self) -> str | None:
        return self.value(*DEVICE, variable="LLAMA_ARG_DEVICE")
