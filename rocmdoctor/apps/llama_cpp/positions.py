"""New values for the options that refer to a device by its position, when devices are hidden."""

import re
from collections.abc import Sequence

# A device that llama.cpp uses: a GPU's number in the machine, or the name of another device.
Slot = int | str
DEFAULT_FIT_TARGET = "1024"


class Positions:
    """`used` are the devices that llama.cpp uses without the plan, and `kept` those under the plan.

    `listed` holds all the devices that a number can refer to.
    """

    def __init__(
        self, used: list[Slot], kept: list[Slot], listed: list[Slot], separator: str
    ) -> None:
        self._used, self._kept, self._listed, self._separator = used, kept, listed, separator

    def _numbered(self, highest: int) -> list[Slot]:
        """If a number is too high for the used GPUs, it must refer to the listed GPUs."""
        return self._used if highest < len(self._used) else self._listed

    def new_main_gpu(self, main: str) -> str:
        if not re.fullmatch(r"[0-9]{1,4}", main) or int(main) >= len(self._listed):
            return main
        intended = self._numbered(int(main))[int(main)]
        return str(self._kept.index(intended)) if intended in self._kept else ""

    def new_split(self, split: str) -> str:
        shares = re.split(r"[,/]+", split)
        intended = nonzero_shares(self._numbered(len(shares) - 1), shares)
        if nonzero_shares(self._kept, shares) == intended:
            return split
        new = [intended.get(slot, "0") for slot in self._kept]
        return ("/" if "/" in split else self._separator).join(new) if set(new) != {"0"} else ""

    def new_fit_target(self, target: str) -> str:
        margins = re.split(r"[,/]+", target)
        if len(margins) == 1:  # One value applies to every device.
            return target
        intended = dict(zip(self._numbered(len(margins) - 1), margins, strict=False))
        as_typed = dict(zip(self._kept, margins, strict=False))
        if all(as_typed.get(slot) == intended.get(slot) for slot in self._kept):
            return target
        return ",".join(intended.get(slot, DEFAULT_FIT_TARGET) for slot in self._kept)


def nonzero_shares(slots: Sequence[Slot], shares: Sequence[str]) -> dict[Slot, str]:
    return {slot: share for slot, share in zip(slots, shares, strict=False) if share.strip("0. ")}
