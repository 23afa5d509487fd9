"""Writes the location that KFD and rocminfo report as a PCI address, such as 0000:03:00.0."""


def pci_address(location: int, domain: int = 0) -> str:
    return f"{domain:04x}:{location >> 8:02x}:{location >> 3 & 31:02x}.{location & 7}"
