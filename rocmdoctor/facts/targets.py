"""GPU targets: the table of chips, and the ways to write a target."""

import functools
import re
from collections.abc import Sequence
from typing import NamedTuple, TypeVar

from rocmdoctor.data import load_rows
from rocmdoctor.facts.errors import InputError
from rocmdoctor.text.wording import listing

SPIRV = "amdgcnspirv"
UNKNOWN = "unknown"

# Every SM that a CUDA toolkit from 11 to 13 can build for.
_SM_NUMBERS = (35, 37, 50, 52, 53, 60, 61, 62, 70, 72, 75, 80, 86, 87, 88, 89, 90)
_SM_NUMBERS_WITH_FAMILY = (100, 101, 103, 107, 110, 120, 121)
_NAME_A_TARGET = "Name a GPU target, such as gfx1030 or sm_86."


class Chip(NamedTuple):
    """A [[chip]] row of data/targets.toml."""

    name: str
    generation: str
    products: str
    elf: int  # The processor field of a code object's e_flags.
    llvm: int  # The first LLVM that can compile for the chip. 13 means 13 or older.
    rocr: str = "4.5"  # The first ROCm whose HSA runtime knows it, or "never" or "unconfirmed".
    hip: str = ""  # The first ROCm whose HIP knows it, if that differs from `rocr`.
    last: str = ""  # The last ROCm that knows it.
    rocblas: str = ""  # The first ROCm known to ship rocBLAS for it, if older ones do not.
    linux: str = ""  # Linux kernels that are older than this version do not support it.
    integrated: bool = False
    features: Sequence[str] = ()
    generic: str = ""  # The generic target that the runtimes accept for it.
    pci: str = ""  # PCI device ids and ranges of ids, in hex.
    integrated_pci: str = ""  # The ids of integrated GPUs, if the target has discrete ones too.
    pattern: str = ""  # A regular expression that matches its product names.


class Generic(NamedTuple):
    """A [[generic]] row of data/targets.toml, such as gfx11-generic."""

    name: str
    elf: int
    llvm: int


_Row = TypeVar("_Row", Chip, Generic)


def _first_row_of_each_name(table: str, row_type: type[_Row]) -> dict[str, _Row]:
    found: dict[str, _Row] = {}
    for row in load_rows("targets", table, row_type):
        found.setdefault(row.name, row)
    return found


@functools.cache
def chips() -> dict[str, Chip]:
    return _first_row_of_each_name("chip", Chip)


@functools.cache
def generics() -> dict[str, Generic]:
    return _first_row_of_each_name("generic", Generic)


def target_of_version(major: int, minor: int, step: int) -> str:
    """The target for a version. The last two digits are hex, so 9.0.10 gives gfx90a."""
    return f"gfx{major}{minor:x}{step:x}" if max(minor, step) < 16 else f"gfx{major}.{minor}.{step}"


def version_of_target(target: str) -> tuple[int, int, int] | None:
    found = re.fullmatch(r"gfx([0-9]{1,2})([0-9a-f])([0-9a-f])", target)
    return (int(found[1]), int(found[2], 16), int(found[3], 16)) if found else None


def override_value(target: str) -> str:
    """The value of HSA_OVERRIDE_GFX_VERSION that makes a GPU report this target."""
    return ".".join(map(str, version_of_target(target) or ()))


def processor(target: str) -> str:
    """The target without its features: gfx90a for gfx90a:xnack-."""
    return target.partition(":")[0]


def target_order(target: str) -> tuple[str, int, str]:
    """A sort key that puts gfx90a before gfx1030, and sm_90a before sm_100."""
    found = re.match(r"(gfx)([0-9a-f]+)|([a-z]+_)([0-9]+)", target)
    return (found[1] or found[3], len(found[2] or found[4]), target) if found else (target, 0, "")


def _ranges_contain(ranges: str, device_id: int) -> bool:
    return any(int(span[:4], 16) <= device_id <= int(span[-4:], 16) for span in ranges.split())


@functools.cache
def chip_of_pci_id(device_id: int) -> Chip | None:
    return next((chip for chip in chips().values() if _ranges_contain(chip.pci, device_id)), None)


def chip_of_product(name: str) -> Chip | None:
    """The chip in a product such as 'AMD Radeon RX 6700 XT'. None if the name does not show it."""
    named = (chip for chip in chips().values() if chip.pattern)
    return next((chip for chip in named if re.search(chip.pattern, name, re.IGNORECASE)), None)


def is_integrated(target: str, device_id: int | None = None) -> bool:
    chip = chips().get(target)
    return bool(chip and (chip.integrated or _ranges_contain(chip.integrated_pci, device_id or 0)))


def parse_targets(typed: str) -> tuple[str, ...]:
    """Parses targets as people type them: GFX1030, 10.3.0, 1030, 'gfx1030;gfx1100', sm86, 8.6."""
    words = [word for word in re.split(r"""[\s,;"']+""", typed.lower()) if word]
    if not words:
        raise InputError("No target was given.", fix=_NAME_A_TARGET)
    return tuple(dict.fromkeys(map(_parse_target, words)))


def _parse_target(word: str) -> str:
    name, *features = word.split(":")
    if dotted := re.fullmatch(r"([0-9]{1,2})\.([0-9]{1,2})\.([0-9]{1,2})", name):
        name = target_of_version(*map(int, dotted.groups()))
    elif f"gfx{name}" in chips():
        name = f"gfx{name}"
    elif sm := re.fullmatch(r"(sm|compute)?[_-]?([0-9]{1,2})\.?([0-9][af]?)", name):
        name = f"{sm[1] or 'sm'}_{sm[2]}{sm[3]}"
    known = [*chips(), *generics(), SPIRV, *_nvidia_targets()]
    if name not in known:
        import difflib

        similar = difflib.get_close_matches(name, known, n=3)
        fix = f"Did you mean {listing(similar, 'or')}?" if similar else _NAME_A_TARGET
        raise InputError(f"{word} is not a known GPU target.", fix=fix)
    for feature in features:
        if feature[:-1] not in _allowed_features(name) or feature[-1] not in "+-":
            raise InputError(
                f"The target {name} has no feature '{feature}'.",
                fix=f"Use the plain target {name}, without a feature.",
            )
    return ":".join([name, *sorted(features)])


def _allowed_features(name: str) -> Sequence[str]:
    if name in chips():
        return chips()[name].features
    return ("sramecc", "xnack") if name in generics() else ()


def _nvidia_targets() -> list[str]:
    numbers = [*map(str, _SM_NUMBERS), "90a"]
    numbers += [f"{sm}{suffix}" for sm in _SM_NUMBERS_WITH_FAMILY for suffix in ("", "a", "f")]
    return [f"{kind}_{number}" for kind in ("sm", "compute") for number in numbers]
