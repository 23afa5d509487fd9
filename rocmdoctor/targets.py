"""GPU targets: the table of chips, and the ways that a target is spelt."""

import functools
import re
from collections.abc import Sequence
from dataclasses import dataclass

from rocmdoctor.data import load_rows
from rocmdoctor.errors import InputError

SPIRV = "amdgcnspirv"
UNKNOWN = "unknown"

# Every SM that a CUDA toolkit from 11 to 13 can build for.
_SM_NUMBERS = (35, 37, 50, 52, 53, 60, 61, 62, 70, 72, 75, 80, 86, 87, 88, 89, 90)
_SM_NUMBERS_WITH_FAMILY = (100, 101, 103, 107, 110, 120, 121)


@dataclass(frozen=True)
class Chip:
    name: str
    generation: str
    products: str
    elf: int  # The processor field of a code object's e_flags.
    llvm: int  # The first LLVM that builds for it; 13 stands for any older one too.
    rocr: str = "4.5"  # The first ROCm whose HSA runtime knows it, "never" or "unconfirmed".
    hip: str = ""  # The same for HIP, where that differs.
    last: str = ""  # The last ROCm that knows it.
    rocblas: str = ""  # The first ROCm known to ship rocBLAS for it, where older ones do not.
    linux: str = ""  # No older kernel drives it.
    integrated: bool = False
    features: Sequence[str] = ()
    generic: str = ""  # The generic target that the runtimes accept for it.
    pci: str = ""  # Device ids and ranges, in hex.
    integrated_pci: str = ""  # The APUs among them, where the target has both kinds.
    pattern: str = ""  # Matches its product names.


@dataclass(frozen=True)
class Generic:
    name: str
    elf: int
    llvm: int


@functools.cache
def chips() -> dict[str, Chip]:
    found: dict[str, Chip] = {}
    for chip in load_rows("targets", "chip", Chip):
        found.setdefault(chip.name, chip)
    return found


@functools.cache
def generics() -> dict[str, Generic]:
    found: dict[str, Generic] = {}
    for generic in load_rows("targets", "generic", Generic):
        found.setdefault(generic.name, generic)
    return found


def target_of_version(major: int, minor: int, step: int) -> str:
    """The last two digits are hex: 9.0.10 is gfx90a."""
    return f"gfx{major}{minor:x}{step:x}" if max(minor, step) < 16 else f"gfx{major}.{minor}.{step}"


def version_of_target(target: str) -> tuple[int, int, int] | None:
    found = re.fullmatch(r"gfx([0-9]{1,2})([0-9a-f])([0-9a-f])", target)
    return (int(found[1]), int(found[2], 16), int(found[3], 16)) if found else None


def override_value(target: str) -> str:
    """What HSA_OVERRIDE_GFX_VERSION must be for a GPU to claim the target."""
    return ".".join(map(str, version_of_target(target) or ()))


def processor(target: str) -> str:
    """The target without its features: gfx90a for gfx90a:xnack-."""
    return target.partition(":")[0]


def target_order(target: str) -> tuple[str, int, str]:
    """A sort key that puts gfx90a before gfx1030, and sm_90a before sm_100."""
    found = re.match(r"(gfx)([0-9a-f]+)|([a-z]+_)([0-9]+)", target)
    return (found[1] or found[3], len(found[2] or found[4]), target) if found else (target, 0, "")


def _lists_id(ranges: str, device_id: int) -> bool:
    return any(int(span[:4], 16) <= device_id <= int(span[-4:], 16) for span in ranges.split())


@functools.cache
def chip_of_pci_id(device_id: int) -> Chip | None:
    return next((chip for chip in chips().values() if _lists_id(chip.pci, device_id)), None)


def chip_of_product(name: str) -> Chip | None:
    """The chip in a product such as 'AMD Radeon RX 6700 XT'; None for a name that does not tell."""
    named = (chip for chip in chips().values() if chip.pattern)
    return next((chip for chip in named if re.search(chip.pattern, name, re.IGNORECASE)), None)


def is_integrated(target: str, device_id: int | None = None) -> bool:
    chip = chips().get(target)
    return bool(chip and (chip.integrated or _lists_id(chip.integrated_pci, device_id or 0)))


def parse_targets(typed: str) -> tuple[str, ...]:
    """Targets as people type them: GFX1030, 10.3.0, 1030, 'gfx1030;gfx1100', sm86, 8.6."""
    words = [word for word in re.split(r"""[\s,;"']+""", typed.lower()) if word]
    if not words:
        raise InputError("No target was given.", fix="Name one, such as gfx1030 or sm_86.")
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

        near = difflib.get_close_matches(name, known, n=3)
        fix = f"Did you mean {', '.join(near)}?" if near else "Name one such as gfx1030 or sm_86."
        raise InputError(f"{word} is not a known target.", fix=fix)
    allowed = (
        chips()[name].features if name in chips() else ("sramecc", "xnack") * (name in generics())
    )
    for feature in features:
        if feature[:-1] not in allowed or feature[-1] not in "+-":
            raise InputError(f"{name} has no feature '{feature}'.", fix=f"Use plain {name}.")
    return ":".join([name, *sorted(features)])


def _nvidia_targets() -> list[str]:
    numbers = [*map(str, _SM_NUMBERS), "90a"]
    numbers += [f"{sm}{suffix}" for sm in _SM_NUMBERS_WITH_FAMILY for suffix in ("", "a", "f")]
    return [f"{kind}_{number}" for kind in ("sm", "compute") for number in numbers]
