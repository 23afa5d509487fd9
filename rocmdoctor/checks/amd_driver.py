"""Whether the kernel offers each AMD card for compute."""

from collections.abc import Iterator

from rocmdoctor.checks.case import VULKAN_FIX, Case
from rocmdoctor.checks.packages import install_hint
from rocmdoctor.facts.machine import Host, PciCard
from rocmdoctor.finding import Finding, Severity, command, steps
from rocmdoctor.runtime.hip_devices import is_before_rocm, wanted_idle_cards
from rocmdoctor.targets import chips
from rocmdoctor.versions import parse_version

_KERNEL_LOG = command("sudo dmesg | grep -iE 'amdgpu|kfd'")


def cards_without_compute(case: Case) -> Iterator[Finding]:
    machine, gpus = case.machine, case.machine.gpus_of("amd").values()
    if not case.concerns("amd") or not machine.idle_amd_cards:
        return
    if wanted := wanted_idle_cards(machine):
        has_discrete = any(not gpu.integrated for gpu in gpus)
        yield _why_idle(wanted[0], machine.host, "warning" if has_discrete else "error")
    elif not machine.gpus:
        yield _why_idle(machine.idle_amd_cards[0], machine.host, "error")


def _why_idle(card: PciCard, host: Host, severity: Severity) -> Finding:
    evidence = (f"PCI {card.pci}: {card.name}, driver: {card.driver or 'none'}",)
    chip = chips().get(card.target or "")
    if is_before_rocm(card):
        message = f"ROCm has never run on the {card.name}."
        return Finding("gpu-unsupported", severity, message, evidence, steps(*VULKAN_FIX))
    is_unblocked = host.amdgpu_loaded or not host.amdgpu_blocked_by
    if chip and is_unblocked and _kernel_is_older(host, chip.linux):
        message = f"Linux {host.kernel} is too old for the {card.name}."
        fix = f"Install a kernel newer than {chip.linux}, or AMD's amdgpu-dkms, and reboot."
        return Finding("driver-too-old", severity, message, evidence, fix)
    message, *remedy = _driver_fault(card, host)
    where = ["On the host, not in this container:"] if host.container else []
    return Finding("driver-not-loaded", severity, message, evidence, steps(*where, *remedy))


def _driver_fault(card: PciCard, host: Host) -> tuple[str, ...]:
    """A message, then the lines of its fix."""
    if card.driver == "amdgpu":
        return (
            f"amdgpu drives the {card.name}, but KFD, its compute side, has no node for it.",
            "The kernel log says why. 'PCI rejects atomics' calls for a slot wired to the CPU; "
            "'not supported in kfd' for a newer kernel, or for Vulkan in place of ROCm.",
            _KERNEL_LOG,
        )
    if card.driver:
        return (
            f"The {card.name} is held by the {card.driver} driver, not by amdgpu.",
            "Remove what binds it, then reboot. This finds it:",
            command("grep -rE 'vfio|radeon|pci-stub' /etc/modprobe.d /proc/cmdline"),
        )
    blocker = host.amdgpu_blocked_by
    if blocker and blocker.startswith("/") and not host.amdgpu_loaded:
        return (
            f"The amdgpu driver is not loaded: it is blacklisted in {blocker}.",
            "Remove that line, rebuild the initramfs and reboot. To load it now:",
            command("sudo modprobe --ignore-install amdgpu"),
        )
    if blocker and not blocker.startswith("/"):
        return (
            f"The amdgpu driver is not running: the kernel was started with {blocker}.",
            "Remove that argument from the boot loader's configuration and reboot.",
        )
    if host.amdgpu_loaded:
        return (
            f"amdgpu is loaded but has not taken the {card.name}.",
            "The usual causes are missing firmware and a kernel older than the card. See:",
            _KERNEL_LOG,
        )
    if host.secure_boot:
        sure = "refuses the unsigned" if host.amdgpu_is_dkms else "would refuse an unsigned"
        return (
            f"The amdgpu driver is not loaded. Secure Boot is on, and {sure} DKMS module.",
            "If this says 'Key was rejected', enrol DKMS's key with mokutil, or turn "
            "Secure Boot off:",
            command("sudo modprobe amdgpu"),
        )
    return "The amdgpu driver is not loaded.", command("sudo modprobe amdgpu")


def _kernel_is_older(host: Host, first: str) -> bool:
    """AMD's own module and enterprise kernels bring new drivers to old version numbers."""
    if (
        not host.kernel
        or host.amdgpu_version
        or ".el" in host.kernel
        or "suse" in host.distribution
    ):
        return False
    return () < parse_version(host.kernel)[:2] < parse_version(first)


def kernel_too_old(case: Case) -> Iterator[Finding]:
    host, hip = case.machine.host, case.program.hip if case.program else None
    if not hip or not case.concerns("amd") or host.system != "linux" or not case.hip.opened:
        return
    # From 6.4 HIP asks the driver for free memory, by a call that came with Linux 6.0.
    if case.rules.version >= (6, 4) and _kernel_is_older(host, "6.0"):
        yield Finding(
            "driver-too-old",
            "error",
            f"The amdgpu driver of Linux {host.kernel} is too old for HIP {hip.version}: asking "
            'for free memory is expected to fail with "invalid argument".',
            fix="Install a 6.x or later kernel, or AMD's amdgpu-dkms, and reboot.",
        )


def wsl(case: Case) -> Iterator[Finding]:
    machine, host = case.machine, case.machine.host
    if host.system != "wsl" or machine.gpus or machine.nvidia.smi_error:
        return
    if not host.has_dxg and host.container:
        flags = "--device /dev/dxg -v /usr/lib/wsl/lib/libdxcore.so:/usr/lib/libdxcore.so"
        message = "This container on WSL2 was not given /dev/dxg."
        yield Finding("device-not-passed", "error", message, fix=f"Start it with: {flags}")
    elif not host.has_dxg or not (host.has_dxcore or host.container):
        lacking = "/usr/lib/wsl/lib/libdxcore.so" if host.has_dxg else "/dev/dxg"
        fix = steps(
            "Install the GPU's Windows driver, then in PowerShell:", command("wsl --update")
        )
        message = f"This is WSL, and without {lacking} no GPU can be reached."
        yield Finding("driver-not-loaded", "error", message, fix=fix)
    else:
        yield _wsl_without_agent(case)


def _wsl_without_agent(case: Case) -> Finding:
    machine = case.machine
    asked = machine.answer_of("rocminfo")
    if not asked:
        message = "On WSL2 only rocminfo can name an AMD GPU, and it could not be asked."
        return Finding(
            "not-checked", "warning", message, fix=install_hint(machine.host, "rocminfo")
        )
    detects = machine.env.get("HSA_ENABLE_DXG_DETECTION") == "1"
    return Finding(
        "driver-not-loaded",
        "error",
        "WSL2 offers a GPU through /dev/dxg, but this ROCm finds none there. WSL has no amdgpu "
        "module; do not install one.",
        tuple(filter(None, [asked.problem])),
        steps(
            "Install AMD's Windows driver, and ROCm 7.1 or later with librocdxg.",
            *(() if detects else (command("export HSA_ENABLE_DXG_DETECTION=1"),)),
        ),
    )
