"""A model, as read from the headers of its GGUF files."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from rocmdoctor.facts.finding import Finding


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
        """Whether this is a lookup table for tokens. llama.cpp never moves those to a GPU."""
        stem = self.name.partition(".")[0]
        return stem in ("token_embd", "position_embd", "token_types", "per_layer_token_embd")


class Model(NamedTuple):
    files: tuple[str, ...]
    architecture: str
    name: str
    tensors: tuple[Tensor, ...]
    # The keys that start with the architecture's name. That prefix is removed from them.
    settings: Mapping[str, int | Sequence[int]]
    tokenizer: str = ""
    vocabulary: int = 0
    eos_token: int | None = None
    eos_type: int | None = None
    unknown_types: tuple[int, ...] = ()

    def setting(self, key: str, default: int = 0, *, layer: int = 0) -> int:
        """The value of a setting. The file may give a separate value for each layer."""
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
        """The token embedding table, if the model also uses it as the output matrix."""
        by_name = {tensor.name: tensor for tensor in self.tensors}
        return None if "output.weight" in by_name else by_name.get("token_embd.weight")


Role = Literal["draft", "projector", "adapter"]


class Companion(NamedTuple):
    """A file that is loaded together with the model."""

    role: Role
    model: Model | None  # None if it cannot be loaded, or was not found in the cache.
    problem: Finding | None = None


class ModelFile(NamedTuple):
    """What was read about the model of a launch, and about the program's support for it."""

    model: Model | None  # None if llama.cpp cannot load it.
    # Why llama.cpp cannot load the model, or else damage that llama.cpp would not notice.
    problem: Finding | None = None
    program_mentions_fit: bool = False  # The program's file contains the name of --fit's variable.
    program_lacks_architecture: bool = False
    program_starts_on_cpu: bool = False  # The program is so old that its default is -ngl 0.
    companions: tuple[Companion, ...] = ()
    is_cached: bool = False  # llama.cpp downloaded it, and may download it again.
    # The models of a launch that loads one after another, each with the name of its preset.
    offered: tuple[tuple[str, "ModelFile"], ...] = ()
