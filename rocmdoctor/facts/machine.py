"""A machine, as the probes found it. Snapshots store these fields: add, never rename."""

from dataclasses import dataclass, field
from typing import Literal

Vendor = Literal["amd", "nvidia"]


@dataclass(frozen=True)
class DeviceFile:
    """/dev/kfd or a render node. `denied` is by file mode; `blocked` is by a device cgroup."""

    path: str
    access: Literal["ok", "missing", "denied", "blocked"]
    group: str | None = None
    gid: int | None = None
    group_may_use: bool = True
    member_after_login: bool = False


@dataclass(frozen=True)
class Gpu:
    """A real chip, whatever the environment makes it claim."""

    vendor: Vendor
    target: str  # gfx1031 or sm_86; "unknown" where no source tells.
    name: str = ""
    pci: str | None = None
    integrated: bool = False
    vram_bytes: int | None = None  # For an APU, the carve-out.
    vram_used_bytes: int | None = None
    gtt_bytes: int | None = None
    gtt_used_bytes: int | None = None
    pool_bytes: int | None = None  # What KFD offers; above vram_bytes where an APU may use GTT.
    uuid: str | None = None  # GPU-..., as the vendor's runtime spells it.
    sramecc: bool = False
    render: DeviceFile | None = None  # None where unknown, as on WSL.
    node: int | None = None  # In KFD's sysfs.
    cpu_nodes_before: int = 1


@dataclass(frozen=True)
class PciCard:
    """A GPU on the bus, with or without a driver."""

    vendor: Vendor
    pci: str
    device_id: int
    driver: str | None = None
    name: str = ""
    target: str | None = None


@dataclass(frozen=True)
class RocmInstall:
    path: str
    version: str | None
    kind: Literal["amd", "distribution", "wheel"]


@dataclass(frozen=True)
class NvidiaDriver:
    version: str | None = None  # Of the kernel module.
    smi_error: str | None = None  # What nvidia-smi said where it failed.
    has_device_files: bool = True

    @property
    def is_mismatched(self) -> bool:
        return "version mismatch" in (self.smi_error or "")


@dataclass(frozen=True)
class Memory:
    """`available_bytes` already respects the cgroup's limit."""

    total_bytes: int | None = None
    available_bytes: int | None = None
    cgroup_limit_bytes: int | None = None
    shm_bytes: int | None = None


@dataclass(frozen=True)
class Host:
    system: Literal["linux", "wsl", "windows"] = "linux"
    kernel: str | None = None
    distribution: tuple[str, ...] = ()  # ID, then ID_LIKE, of os-release.
    container: str | None = None
    secure_boot: bool | None = None
    amdgpu_loaded: bool | None = None
    amdgpu_version: str | None = None  # Only AMD's out-of-tree module has one.
    amdgpu_is_dkms: bool = False
    amdgpu_blocked_by: str | None = None  # A modprobe.d file, or a kernel argument.
    amdgpu_noretry: int | None = None
    has_topology: bool = True
    kfd: DeviceFile | None = None
    has_dxg: bool = False
    has_dxcore: bool = False
    withheld_gpus: int = 0  # KFD nodes that a device cgroup keeps from this process.


@dataclass(frozen=True)
class Reading:
    """What one source said, or why it could not."""

    source: str
    targets: tuple[str, ...] = ()
    problem: str | None = None
    absent: bool = False  # The source is not there, which is no fault.


@dataclass(frozen=True)
class Machine:
    gpus: tuple[Gpu, ...] = ()  # AMD's in KFD order, then NVIDIA's.
    env: dict[str, str] = field(default_factory=dict)  # Only the variables that steer a GPU.
    host: Host = Host()
    cards: tuple[PciCard, ...] = ()
    installs: tuple[RocmInstall, ...] = ()
    nvidia: NvidiaDriver = NvidiaDriver()
    memory: Memory = Memory()
    readings: tuple[Reading, ...] = ()

    @property
    def has_gpu_hardware(self) -> bool:
        """Usable or not."""
        return bool(self.gpus or self.cards or self.host.withheld_gpus)

    @property
    def idle_amd_cards(self) -> list[PciCard]:
        """Those on the bus that KFD does not offer, where that can be told."""
        addresses = [gpu.pci for gpu in self.gpus if gpu.vendor == "amd"]
        if None in addresses or self.host.withheld_gpus or self.host.system != "linux":
            return []
        served = {address.rpartition(".")[0] for address in addresses if address}
        amd = (card for card in self.cards if card.vendor == "amd")
        return [card for card in amd if card.pci.rpartition(".")[0] not in served]

    def answer_of(self, source: str) -> Reading | None:
        """None where that source was not asked."""
        return next((r for r in self.readings if r.source == source and not r.absent), None)

    def gpus_of(self, vendor: Vendor) -> dict[int, Gpu]:
        """That vendor's GPUs, by their index in `gpus`."""
        return {index: gpu for index, gpu in enumerate(self.gpus) if gpu.vendor == vendor}
