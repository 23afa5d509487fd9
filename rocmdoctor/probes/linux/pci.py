"""Lists the GPUs on the PCI bus. This also finds cards that have no driver."""

import os
from pathlib import Path

from rocmdoctor.facts.machine import PciCard, Reading, Vendor
from rocmdoctor.facts.targets import UNKNOWN, chip_of_pci_id
from rocmdoctor.probes.linux.names import product_name
from rocmdoctor.system.small_files import names_in, read_number

_VENDORS: dict[int | None, Vendor] = {0x1002: "amd", 0x10DE: "nvidia"}
_DISPLAY, _ACCELERATOR = 0x03, 0x12


def read_pci(root: Path, *, thorough: bool) -> tuple[list[PciCard], Reading]:
    """Uses udev only if needed. It is slow to load, and only adds the names of NVIDIA cards."""
    folder, source = root / "sys/bus/pci/devices", "PCI (sysfs)"
    cards = _cards({str(folder / name): "" for name in names_in(folder)})
    wants_udev = thorough or any(card.vendor == "nvidia" for card in cards)
    # libudev cannot read another root.
    if wants_udev and root == Path("/") and (named := _udev_names()) is not None:
        cards, source = _cards(named), "PCI (udev)"
    return cards, Reading(source, tuple(c.target or UNKNOWN for c in cards if c.vendor == "amd"))


def _udev_names() -> dict[str, str] | None:
    """Maps each device's folder to its name. Returns None if libudev is not available."""
    try:
        import pyudev

        found = pyudev.Context().list_devices(subsystem="pci")
        for vendor in _VENDORS:
            found = found.match_property("PCI_ID", f"{vendor:04X}:*")
        return {d.sys_path: d.properties.get("ID_MODEL_FROM_DATABASE", "") for d in found}
    except (ImportError, OSError):
        return None


def _cards(names: dict[str, str]) -> list[PciCard]:
    return list(filter(None, (_card(folder, model) for folder, model in sorted(names.items()))))


def _card(folder: str, model: str) -> PciCard | None:
    vendor = _VENDORS.get(read_number(f"{folder}/vendor"))
    if not vendor or (read_number(f"{folder}/class") or 0) >> 16 not in (_DISPLAY, _ACCELERATOR):
        return None
    device_id = read_number(f"{folder}/device") or 0
    link = f"{folder}/driver"
    driver = os.path.basename(os.readlink(link)) if os.path.islink(link) else None
    address = os.path.basename(folder)
    if vendor == "nvidia":
        return PciCard(vendor, address, device_id, driver, f"NVIDIA {model or 'GPU'}")
    chip = chip_of_pci_id(device_id)
    target = chip.name if chip else None
    name = product_name(target, device_id, read_number(f"{folder}/revision"))
    return PciCard(vendor, address, device_id, driver, name, target)
