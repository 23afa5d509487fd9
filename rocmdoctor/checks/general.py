"""Checks that belong to no one vendor."""

from collections.abc import Iterator

from rocmdoctor.checks.case import Case
from rocmdoctor.checks.packages import install_hint
from rocmdoctor.facts.machine import Machine
from rocmdoctor.facts.program import Program
from rocmdoctor.finding import Finding, Severity, command, steps
from rocmdoctor.targets import UNKNOWN
from rocmdoctor.text import GIB, MIB, file_name, listing, size_text
from rocmdoctor.versions import parse_version

_VENDOR_NAMES = {"amd": "AMD", "nvidia": "NVIDIA"}
_SMALL_CARVE_OUT = 2 * GIB
_SMALL_SHM = 256 * MIB


def no_gpu(case: Case) -> Iterator[Finding]:
    machine = case.machine
    # nvidia-smi speaks of a mismatch only where a card has its module loaded.
    has_nvidia = machine.nvidia.version or machine.nvidia.is_mismatched
    if machine.has_gpu_hardware or has_nvidia or machine.host.system == "wsl":
        return
    fix = ""
    if machine.host.container:
        fix = (
            "If the host has one, start the container with --device /dev/kfd --device /dev/dri, "
            "or --gpus all."
        )
    message = "This machine has no AMD or NVIDIA GPU. Programs will run on the CPU."
    yield Finding("no-gpu", "info", message, fix=fix)


def wrong_kind_of_build(case: Case) -> Iterator[Finding]:
    program, gpus = case.named_program, case.machine.gpus
    if (
        not program
        or not gpus
        or program.unread
        or any(m.fatal or not m.vendor for m in program.missing)
    ):
        return
    if any(case.concerns(gpu.vendor) for gpu in gpus):
        return
    if program.other_backends:
        message = (
            f"{program.name} uses {listing(program.other_backends)}, which rocmdoctor does "
            "not look into."
        )
        yield Finding("not-checked", "info", message)
        return
    if program.may_load_more:
        message = (
            f"{program.name} shows no GPU code, but it opens libraries or starts "
            "programs by itself, "
            "and those cannot be seen. Check the one that has the code."
        )
        yield Finding("not-checked", "info", message)
        return
    source = "--pip llama-cpp-python" if program.kind == "package" else "--source ."
    fix = "Install a build of it for this GPU."
    if program.uses_ggml:
        where = "" if program.kind == "package" else " In a llama.cpp checkout:"
        fix = steps(f"Build it for this GPU.{where}", command(f"rocmdoctor build {source}"))
    here = case.label(range(len(gpus)))
    if built_for := program.vendors:
        message = (
            f"{program.name} was built for {_VENDOR_NAMES[built_for[0]]} GPUs, and has no "
            f"code for {here}."
        )
        yield Finding("binary-missing-arch", "error", message, fix=fix)
    else:
        severity: Severity = "warning" if all(gpu.integrated for gpu in gpus) else "error"
        message = f"{program.name} has no GPU code, so it runs on the CPU and leaves {here} idle."
        yield Finding("cpu-only-build", severity, message, fix=fix)


def small_carve_out(case: Case) -> Iterator[Finding]:
    devices = (case.plan.prediction if case.plan else case.prediction).devices
    gpus = [case.machine.gpus[device.gpu] for device in devices]
    if not gpus or not all(gpu.integrated for gpu in gpus) or case.awaits_card:
        return
    # Newer kernels let an APU allocate from system RAM, and then offer that as its pool.
    usable = max(gpus[0].pool_bytes or 0, gpus[0].vram_bytes or 0)
    is_old = () < parse_version(case.machine.host.kernel) < (6, 10)
    newer = ", or use Linux 6.10 or later" if is_old else ""
    if 0 < usable < _SMALL_CARVE_OUT and "GGML_CUDA_ENABLE_UNIFIED_MEMORY" not in case.machine.env:
        yield Finding(
            "out-of-memory",
            "warning",
            f"This APU's carve-out is only {size_text(usable)}, and ROCm can allocate no more.",
            fix=steps(
                f"Raise the UMA frame buffer size in the firmware{newer}. Or let llama.cpp use "
                "system RAM:",
                command("export GGML_CUDA_ENABLE_UNIFIED_MEMORY=1"),
            ),
        )


def small_shm(case: Case) -> Iterator[Finding]:
    size, devices = case.machine.memory.shm_bytes, case.prediction.devices
    if not size or size >= _SMALL_SHM or not devices:
        return
    is_harmless = case.program and case.program.uses_ggml and sum(d.used for d in devices) == 1
    fix = command("sudo mount -o remount,size=8G /dev/shm")
    yield Finding(
        "shm-small",
        "info" if is_harmless else "warning",
        f"/dev/shm is only {size_text(size)}. PyTorch's workers and RCCL or NCCL need more; "
        "llama.cpp on one GPU does not.",
        fix=steps("In a container, start it with --shm-size 8g. Otherwise:", fix),
    )


def not_checked(case: Case) -> Iterator[Finding]:
    machine, program = case.machine, case.program
    for reason in program.unread if program else ():
        yield Finding("not-checked", "warning", f"{reason} So the outcome is unknown.")
    for reading in machine.readings:
        is_about_amd = reading.source != "nvidia-smi" and machine.host.system == "linux"
        if (
            reading.problem
            and not reading.absent
            and is_about_amd
            and (case.hardware("amd") or "no answer" in reading.problem)
        ):
            yield Finding("not-checked", "info", f"{reading.source}: {reading.problem}")
    if any(gpu.target == UNKNOWN for gpu in machine.gpus_of("amd").values()):
        yield Finding(
            "not-checked", "warning", "The kernel does not say which target an AMD GPU is."
        )
    if (
        machine.gpus_of("amd")
        and case.concerns("amd")
        and not case.named_program
        and not (program and program.rocblas)
    ):
        message = (
            "No rocBLAS is installed, so no GPU code was checked. Name a program that brings "
            "its own, or:"
        )
        yield Finding("not-checked", "info", message, fix=install_hint(machine.host, "rocblas"))
    if not program and any(gpu.target != UNKNOWN for gpu in machine.gpus_of("nvidia").values()):
        message = "No CUDA code was checked. Name the program, library or package that holds it."
        yield Finding("not-checked", "info", message)
    doubts = (*case.prediction.doubts, *(case.plan.prediction.doubts if case.plan else ()))
    if doubts:
        yield Finding(
            "not-checked",
            "info",
            f"This prediction is less sure: {'; '.join(dict.fromkeys(doubts))}.",
        )


def guess(case: Case) -> Iterator[Finding]:
    return guess_note(case.machine, case.program)


def guess_note(machine: Machine, program: Program | None) -> Iterator[Finding]:
    if program and program.guessed_for and machine.gpus_of("amd"):
        message = (
            f"What {file_name(program.guessed_for)} will load cannot be seen, so this is a guess "
            "from the installed rocBLAS. --for PATH names the real program or package."
        )
        yield Finding("not-checked", "info", message)
