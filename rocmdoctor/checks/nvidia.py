"""The NVIDIA driver, against the cards and against the program."""

from collections.abc import Iterator

from rocmdoctor.checks.case import Case
from rocmdoctor.checks.packages import install_hint
from rocmdoctor.finding import Finding, Severity, command, steps
from rocmdoctor.runtime import cuda
from rocmdoctor.targets import UNKNOWN


def driver_state(case: Case) -> Iterator[Finding]:
    machine, driver, host = case.machine, case.machine.nvidia, case.machine.host
    cards = [
        c
        for c in machine.cards
        if c.vendor == "nvidia" and (c.driver != "vfio-pci" or not machine.gpus)
    ]
    gpus = machine.gpus_of("nvidia").values()
    answered = any(gpu.target != UNKNOWN for gpu in gpus)
    if not case.concerns("nvidia") or answered or not (cards or gpus or driver.smi_error):
        return
    # Beside a working AMD card, the NVIDIA one may be idle on purpose.
    has_other = any(not gpu.integrated for gpu in machine.gpus_of("amd").values())
    severity: Severity = "warning" if has_other else "error"
    evidence = (f"nvidia-smi: {driver.smi_error}",) if driver.smi_error else ()
    is_loaded = bool(driver.version or gpus) or any(card.driver == "nvidia" for card in cards)
    if driver.is_mismatched:
        message = (
            "NVIDIA's kernel module and its libraries are different versions, as after an update."
        )
        yield Finding(
            "driver-too-old", severity, message, evidence, "Reboot, to load the new module."
        )
    elif "Insufficient Permissions" in (driver.smi_error or ""):
        fix = steps(
            "Join the group that owns them, then log in again:", command("ls -l /dev/nvidia*")
        )
        yield Finding(
            "device-permission", severity, "You may not open /dev/nvidia*.", evidence, fix
        )
    elif is_loaded and not driver.has_device_files and host.container:
        message = "This container was not given the NVIDIA GPU."
        yield Finding("device-not-passed", severity, message, evidence, "Start it with: --gpus all")
    elif not is_loaded and (
        cards or "communicate with the NVIDIA driver" in (driver.smi_error or "")
    ):
        holder = next((f"; {card.driver} holds the card" for card in cards if card.driver), "")
        signing = "Secure Boot is on, so its module must be signed." if host.secure_boot else ""
        fix = steps(signing, "Install it and reboot.", install_hint(host, "nvidia-driver"))
        if any(card.driver == "vfio-pci" for card in cards):
            fix = "It is kept for a virtual machine. Take it out of vfio-pci's ids, and reboot."
        message = f"NVIDIA's driver is not loaded{holder}."
        yield Finding("driver-not-loaded", severity if cards else "warning", message, evidence, fix)
    else:
        message = "nvidia-smi gave no answer, so an NVIDIA GPU's target and memory are unknown."
        yield Finding("not-checked", "warning" if driver.smi_error else "info", message, evidence)


def driver_too_old(case: Case) -> Iterator[Finding]:
    machine, program, branch = case.machine, case.program, cuda.driver_branch(case.machine)
    if (
        not program
        or "nvidia" not in program.vendors
        or not branch
        or not machine.gpus_of("nvidia")
    ):
        return
    needed, what = cuda.driver_for_toolkit(program), "CUDA runtime"
    gaps = (gap for device in case.prediction.devices for gap in device.gaps)
    if file := next((gap.file for gap in gaps if gap.kind == "driver"), None):
        versions = (image.version for bundle in file.bundles for image in bundle.images)
        needed, what = max(map(cuda.driver_for_ptx, versions)), "PTX"
    if branch < needed:
        yield Finding(
            "driver-too-old",
            "error",
            f"The {what} in {program.name} needs NVIDIA driver {needed} or later, and this is "
            f'{machine.nvidia.version}: "{case.prediction.error}".',
            fix=steps(
                f"Update the driver to {needed} or later, or rebuild with a toolkit that "
                "it supports.",
                install_hint(machine.host, "nvidia-driver"),
            ),
        )
