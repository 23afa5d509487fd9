"""A model, as read from the headers of its GGUF files."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple


class Tensor(NamedTuple):
    name: str
    shape: tuple[int, ...]  # The length of a row comes first.
    type: str
    size: int

    @property
    def layer(self) -> int | None:
        block, _, rest = self.name.partition(".")
        number = rest.partition(".")[0]
        return int(number) if block == "blk" and number.isdecimal() else None

    @property
    def is_experts(self) -> bool:
        return "_exps." in self.name or "_chexps." in self.name

    @property
    def is_input(self) -> bool:
        """A table that tokens are looked up in. llama.cpp never moves one to a GPU."""
        stem = self.name.partition(".")[0]
        return stem in ("token_embd", "position_embd", "token_types", "per_layer_token_embd")


@dataclass(frozen=True)
class Model:
    files: tuple[str, ...]
    architecture: str
    name: str
    tensors: tuple[Tensor, ...]
    settings: Mapping[str, int | Sequence[int]]  # Those under the architecture's name, without it.
    tokenizer: str = ""
    vocabulary: int = 0
    eos_token: int | None = None
    eos_type: int | None = None
    unknown_types: tuple[int, ...] = ()

    def setting(self, key: str, default: int = 0, *, layer: int = 0) -> int:
        """A setting, which the file may give for each layer apart."""
        value = self.settings.get(key, default)
        if not isinstance(value, int):
            value = value[layer] if layer < len(value) else default
        return max(value, 0)

    @property
    def path(self) -> str:
        return self.files[0]

    @property
    def layers(self) -> int:
        return self.setting("block_count")

    @property
    def trained_context(self) -> int:
        return self.setting("context_length")

    @property
    def weights_bytes(self) -> int:
        return sum(tensor.size for tensor in self.tensors)

    @property
    def tied_output(self) -> Tensor | None:
        """The input table, where it serves as the output matrix too."""
        ends = {t.name: t for t in self.tensors if t.name in ("token_embd.weight", "output.weight")}
        return None if "output.weight" in ends else ends.get("token_embd.weight")
