"""How a program chooses among the devices that its backends list."""

from collections.abc import Callable, Sequence
from typing import Literal

from rocmdoctor.facts.outcomes import Device
from rocmdoctor.facts.program import Program

Use = Literal["used", "unused", "perhaps"]

# An engine gets the devices of all backends, and says for each whether the program uses it.
Engine = Callable[[Program | None, Sequence[Device]], list[Use]]


def ggml(program: Program | None, devices: Sequence[Device]) -> list[Use]:
    """ggml spreads a model over all GPUs.

    Newer releases leave out the integrated GPUs if any backend lists a discrete one. A card
    that two backends list is used only through the first of them.
    """
    integrated: Use = "used"
    if program and any(not device.adapter.integrated for device in devices):
        use_by_skips_igpus: dict[bool | None, Use] = {
            True: "unused",
            False: "used",
            None: "perhaps",
        }
        integrated = use_by_skips_igpus[program.skips_igpus]
    first_backend = {device.adapter: device.backend for device in reversed(devices)}

    def use_of(device: Device) -> Use:
        if device.adapter.integrated:
            return integrated
        return "used" if device.backend == first_backend[device.adapter] else "unused"

    return [use_of(device) for device in devices]


def device_zero(_program: Program | None, devices: Sequence[Device]) -> list[Use]:
    """PyTorch and most other programs use device 0, unless the user asks for other GPUs.

    The user may ask for any discrete GPU, so all of them count as used. A user who has a discrete
    GPU rarely asks for the integrated GPU.
    """

    def is_used(device: Device) -> bool:
        same_backend = [other for other in devices if other.backend == device.backend]
        has_discrete = any(not other.adapter.integrated for other in same_backend)
        return not device.adapter.integrated or not has_discrete or device is same_backend[0]

    return ["used" if is_used(device) else "unused" for device in devices]
