"""What the header of an AMD code object says."""

from rocmdoctor.binaries.elf import Header
from rocmdoctor.facts.program import Image
from rocmdoctor.targets import chips, generics

MACHINE = 224


def code_object_version(header: Header) -> int:
    return header.abi_version + 2


def image_of(header: Header) -> Image:
    number, version = header.flags & 0xFF, code_object_version(header)
    names = {chip.elf: name for name, chip in chips().items()}
    names |= {generic.elf: name for name, generic in generics().items()}
    target = names.get(number, f"amdgpu-{number:#04x}")
    for feature, shift, v3_bit in (("sramecc", 10, 0x200), ("xnack", 8, 0x100)):
        if version >= 4:
            sign = ("", "", "-", "+")[header.flags >> shift & 3]
        else:
            sign = "+" if header.flags & v3_bit else ""
        target += f":{feature}{sign}" if sign else ""
    return Image(target, version)
