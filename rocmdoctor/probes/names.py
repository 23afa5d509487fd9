"""Product names of AMD GPUs, which the kernel does not give."""

import functools
import re

from rocmdoctor.probes.files import read_text
from rocmdoctor.targets import chips

_LIBDRM_TABLES = ("/usr/share/libdrm/amdgpu.ids", "/opt/amdgpu/share/libdrm/amdgpu.ids")


@functools.cache
def product_name(target: str | None, device_id: int, revision: int | None) -> str:
    """libdrm's name for this very card, else the family's."""
    if revision is not None:
        row = rf"\n{device_id:04X},\s*{revision:02X},\s*(.+)"
        for table in _LIBDRM_TABLES:
            if found := re.search(row, read_text(table) or ""):
                return found[1].strip()
    chip = chips().get(target or "")
    return (
        f"AMD {chip.products}{' series' * (not chip.integrated)}"
        if chip
        else f"AMD GPU {device_id:#06x}"
    )
