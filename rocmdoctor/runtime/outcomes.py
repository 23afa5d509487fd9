"""What the predictor and the planner answer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from rocmdoctor.facts.program import CodeFile
from rocmdoctor.text import listing, shell_line, shell_word

Outcome = Literal["gpu", "cpu", "fails", "unknown"]


@dataclass(frozen=True)
class Gap:
    """What keeps one device from running one file's code. No file: the Tensile files."""

    file: CodeFile | None
    # absent: in no bundle; partial: not in all; format: the runtime is too old to load it;
    # driver: NVIDIA's driver is too old to compile its PTX; taken: it goes to another GPU.
    kind: Literal["absent", "partial", "format", "driver", "taken"] = "absent"

    @property
    def name(self) -> str:
        return self.file.name if self.file else "the Tensile files"


@dataclass(frozen=True)
class Device:
    """A device as the runtime lists it. One with no gaps may still be cut off by another."""

    gpu: int  # An index into Machine.gpus.
    target: str  # The one that it claims.
    loads: bool | None  # None where that could not be checked.
    used: bool = True  # Whether the program will put work on it.
    features: tuple[str, ...] = ()  # Such as xnack-.
    gaps: tuple[Gap, ...] = ()


@dataclass(frozen=True)
class Prediction:
    outcome: Outcome
    devices: tuple[Device, ...] = ()
    error: str | None = None  # What the user will see.
    doubts: tuple[str, ...] = ()  # Why this is less sure than usual.


@dataclass(frozen=True)
class Plan:
    outcome: Outcome
    set: dict[str, str] = field(default_factory=dict)
    unset: tuple[str, ...] = ()
    prediction: Prediction = Prediction("unknown")

    @classmethod
    def between(
        cls, before: Mapping[str, str], after: Mapping[str, str], prediction: Prediction
    ) -> "Plan":
        changed = {name: value for name, value in after.items() if before.get(name) != value}
        gone = tuple(name for name in before if name not in after)
        return cls(prediction.outcome, changed, gone, prediction)

    @property
    def change_count(self) -> int:
        return len(self.set) + len(self.unset)

    def apply(self, environ: Mapping[str, str]) -> dict[str, str]:
        return {k: v for k, v in environ.items() if k not in self.unset} | self.set

    def command(self, argv: Sequence[str]) -> str:
        """That command under this plan, ready to paste."""
        unset = [word for name in self.unset for word in ("-u", name)]
        return (f"{shell_line(['env', *unset])} " if unset else "") + shell_line(argv, self.set)

    def describe(self) -> str:
        """Such as 'sets A=1 and unsets B'."""
        sets = " ".join(f"{name}={shell_word(value)}" for name, value in self.set.items())
        parts = [f"sets {sets}"] * bool(sets) + [f"unsets {' '.join(self.unset)}"] * bool(
            self.unset
        )
        return listing(parts) if parts else "changes nothing"


@dataclass(frozen=True)
class Rejection:
    """An option that the planner turned down."""

    option: str
    reason: str
