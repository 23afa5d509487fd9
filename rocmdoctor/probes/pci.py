"""GPUs on the PCI bus, so that a card with no driver is still seen."""

import os
from pathlib import Path

from rocmdoctor.facts.machine import PciCard, Reading, Vendor
from rocmdoctor.probes.files import names_in, read_number
from rocmdoctor.probes.names import product_name
from rocmdoctor.targets import UNKNOWN, chip_of_pci_id

_VENDORS: dict[int | None, Vendor] = {0x1002: "amd", 0x10DE: "nvidia"}
_DISPLAY, _ACCELERATOR = 0x03, 0x12


def read_pci(root: Path) -> tuple[list[PciCard], Reading]:
    source, devices = _devices(root)
    cards = list(filter(None, (_card(path, model) for path, model in sorted(devices.items()))))
    return cards, Reading(source, tuple(c.target or UNKNOWN for c in cards if c.vendor == "amd"))


def _devices(root: Path) -> tuple[str, dict[str, str]]:
    """Each device's folder, with udev's name for it."""
    if root == Path("/"):  # libudev reads no other root.
        try:
            import pyudev

            found = pyudev.Context().list_devices(subsystem="pci")
            for vendor in _VENDORS:
                found = found.match_property("PCI_ID", f"{vendor:04X}:*")
            return "PCI (udev)", {
                d.sys_path: d.properties.get("ID_MODEL_FROM_DATABASE", "") for d in found
            }
        except (ImportError, OSError):  # Containers seldom have libudev.
            pass
    folder = root / "sys/bus/pci/devices"
    return "PCI (sysfs)", {str(folder / name): "" for name in names_in(folder)}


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
