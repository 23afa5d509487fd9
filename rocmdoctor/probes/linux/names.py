"""Finds the product names of AMD GPUs, because the kernel does not report them."""

import functools
import re

from rocmdoctor.facts.targets import chips
from rocmdoctor.system.small_files import read_text

_LIBDRM_TABLES = ("/usr/share/libdrm/amdgpu.ids", "/opt/amdgpu/share/libdrm/amdgpu.ids")


@functools.cache
def product_name(target: str | None, device_id: int, revision: int | None) -> str:
    """Returns libdrm's name for this exact card, or else the name of the product family."""
    if revision is not None:
        row = rf"\n{device_id:04X},\s*{revision:02X},\s*(.+)"
        for table in _LIBDRM_TABLES:
            if found := re.search(row, read_text(table) or ""):
                return found[1].strip()
    chip = chips().get(target or "")
    if not chip:
        return f"AMD GPU {device_id:#06x}"
    return f"AMD {chip.products}" if chip.integrated else f"AMD {chip.products} series"
