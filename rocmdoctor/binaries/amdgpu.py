"""Reads the target and the format version from the header of an AMD code object."""

from rocmdoctor.binaries.elf import Header
from rocmdoctor.facts.program import Image
from rocmdoctor.facts.targets import chips, generics

MACHINE = 224
# A feature has two bits. The values 0 and 1 mean that the code needs no particular setting.
_FEATURE_SIGNS = {2: "-", 3: "+"}


def code_object_version(header: Header) -> int:
    return header.abi_version + 2


def image_of(header: Header) -> Image:
    number, version = header.flags & 0xFF, code_object_version(header)
    names = {chip.elf: name for name, chip in chips().items()}
    names |= {generic.elf: name for name, generic in generics().items()}
    target = names.get(number, f"amdgpu-{number:#04x}")
    for feature, shift, v3_bit in (("sramecc", 10, 0x200), ("xnack", 8, 0x100)):
        if version >= 4:
            sign = _FEATURE_SIGNS.get(header.flags >> shift & 3, "")
        else:
            sign = "+" if header.flags & v3_bit else ""
        if sign:
            target += f":{feature}{sign}"
    return Image(target, version)
