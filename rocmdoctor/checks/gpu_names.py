"""Finds the GPUs that the user means by the values of --gpu."""

import re
from collections.abc import Callable, Sequence

from rocmdoctor.facts.errors import InputError
from rocmdoctor.facts.machine import Gpu, Machine
from rocmdoctor.facts.targets import UNKNOWN

_PCI_ADDRESS = re.compile(r"(?:([0-9a-f]{1,8}):)?([0-9a-f]{1,2}):([0-9a-f]{1,2})(?:\.([0-7]))?")
_MIN_UUID_DIGITS = 8  # A shorter value without GPU- in front is taken as a part of a name.


def gpus_named(machine: Machine, names: Sequence[str]) -> list[int]:
    """The numbers of the GPUs, in the order given. Raises InputError unless each name is clear."""
    return list(dict.fromkeys(_gpu_named(machine, name) for name in names))


def _gpu_named(machine: Machine, name: str) -> int:
    found = _matches(machine, " ".join(name.lower().split()))
    if len(found) == 1:
        return found[0]
    if not machine.gpus:
        raise InputError(
            f"--gpu {name!r} cannot be used, because this machine has no usable AMD or NVIDIA GPU.",
            fix="Run rocmdoctor check without --gpu to see why.",
        )
    problem = f"fits {len(found)} GPUs" if found else "fits no GPU of this machine"
    raise InputError(
        f"--gpu {name!r} {problem}.",
        evidence=[_description(number, gpu) for number, gpu in enumerate(machine.gpus)],
        fix="Give the number or the PCI address of one of these GPUs. Repeat --gpu to use several.",
    )


def _matches(machine: Machine, name: str) -> list[int]:
    """A short number is only ever a GPU's number. A longer one may be a model, such as 7900."""
    if re.fullmatch(r"[0-9]{1,2}", name):
        return [int(name)] if int(name) < len(machine.gpus) else []
    tests: tuple[Callable[[Gpu], bool], ...] = (
        lambda gpu: _is_address_of(name, gpu),
        lambda gpu: name == gpu.target != UNKNOWN,
        lambda gpu: _is_uuid_of(name, gpu),
        lambda gpu: name == gpu.name.lower(),
        lambda gpu: name.replace(" ", "") in gpu.name.lower().replace(" ", ""),
    )
    found = ([at for at, gpu in enumerate(machine.gpus) if fits(gpu)] for fits in tests)
    return next(filter(None, found), []) if name else []


def _is_address_of(name: str, gpu: Gpu) -> bool:
    given, real = (_PCI_ADDRESS.fullmatch(text) for text in (name, (gpu.pci or "").lower()))
    if not given or not real:
        return False
    parts = zip(given.groups(), real.groups("0"), strict=True)
    return all(part is None or int(part, 16) == int(own, 16) for part, own in parts)


def _is_uuid_of(name: str, gpu: Gpu) -> bool:
    digits = name.removeprefix("gpu-").removeprefix("0x")
    is_long_enough = len(digits) >= (1 if name.startswith("gpu-") else _MIN_UUID_DIGITS)
    return is_long_enough and (gpu.uuid or "").lower().startswith(f"gpu-{digits}")


def _description(number: int, gpu: Gpu) -> str:
    return f"GPU {number}: {', '.join(filter(None, (gpu.name, gpu.target, gpu.pci, gpu.uuid)))}"
