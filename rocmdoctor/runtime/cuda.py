"""What the CUDA runtime will do with a program."""

import re
from collections.abc import Mapping

from rocmdoctor.facts.machine import Gpu, Machine
from rocmdoctor.facts.program import Bundle, CodeFile, Image, Program
from rocmdoctor.runtime import filters
from rocmdoctor.runtime.outcomes import Device, Gap, Outcome, Prediction
from rocmdoctor.versions import parse_version

ORDER = "CUDA_DEVICE_ORDER"
ONLY_PTX, NO_PTX = "CUDA_FORCE_PTX_JIT", "CUDA_DISABLE_PTX_JIT"

# The first driver branch for a toolkit's cubins, and for each version of PTX.
_DRIVER_FOR_TOOLKIT = {11: 450, 12: 525, 13: 580}
_DRIVER_FOR_PTX = {78: 520, 80: 525, 81: 530, 82: 535, 83: 545, 84: 550, 85: 555, 86: 565}
_DRIVER_FOR_PTX |= {87: 570, 88: 575, 90: 580, 91: 590, 92: 595, 93: 610}
_TEGRA = (53, 62, 72, 87)


def _split(target: str) -> tuple[str, int, str] | None:
    found = re.fullmatch(r"(sm|compute)_([0-9]{1,4})([af]?)", target)
    return (found[1], int(found[2]), found[3]) if found else None


def runs_on(code: str, gpu: str) -> bool:
    """Whether a cubin (sm_86) or PTX (compute_80) suits the GPU."""
    built, device = _split(code), _split(gpu)
    if not built or not device:
        return False
    (kind, number, suffix), sm = built, device[1]
    if suffix == "a" or number == sm:
        return number == sm
    if kind == "compute" and not suffix:
        return sm > number
    return sm // 10 == number // 10 and sm > number and not {sm, number} & {*_TEGRA}


def driver_for_ptx(version: int | None) -> int:
    """For a version past the table, the last known branch is a lower bound."""
    return max((b for ptx, b in _DRIVER_FOR_PTX.items() if ptx <= (version or 0)), default=0)


def _toolkit_of(image: Image) -> int:
    """The major version of the toolkit that wrote it; 0 where that does not show."""
    split, version = _split(image.target), image.version or 0
    if split and split[0] == "compute":
        return version // 10 + 4 if version else 0
    # CUDA 12 writes cubin format 1.8 from SM 100 on; CUDA 13 writes it for all.
    return 0 if not split or version != 18 else 13 if split[1] < 100 else 12


def driver_for_toolkit(program: Program) -> int:
    """A statically linked runtime shows its toolkit only through the code beside it."""
    if any("/compat/" in path for path in program.libraries):
        return 0  # NVIDIA's forward-compatibility package brings a newer libcuda.
    images = (i for file in program.code for bundle in file.bundles for i in bundle.images)
    linked = parse_version(program.cuda_version)
    return driver_for_release(linked[0] if linked else max(map(_toolkit_of, images), default=0))


def driver_for_release(major: int) -> int:
    return _DRIVER_FOR_TOOLKIT.get(min(major, max(_DRIVER_FOR_TOOLKIT)), 0)


def driver_branch(machine: Machine) -> int | None:
    return next(iter(parse_version(machine.nvidia.version)), None)


def order_is_known(machine: Machine, env: Mapping[str, str]) -> bool:
    """CUDA puts the fastest GPU first, by a measure of its own."""
    names = {gpu.name for gpu in machine.gpus_of("nvidia").values()}
    return env.get(ORDER) == "PCI_BUS_ID" or len(names) < 2


def listed_gpus(machine: Machine, env: Mapping[str, str]) -> list[int]:
    gpus = machine.gpus_of("nvidia")
    order = list(gpus)
    if not order_is_known(machine, env):
        order.sort(key=lambda index: _likely_speed(gpus[index]), reverse=True)
    if filters.CUDA not in env:
        return order
    positions = filters.cuda_selection(env[filters.CUDA], [gpus[index].uuid for index in order])
    return [order[position] for position in positions]


def _likely_speed(gpu: Gpu) -> tuple[int, int]:
    return (_split(gpu.target) or ("", 0, ""))[1], gpu.vram_bytes or 0


def _bundle_status(bundle: Bundle, target: str, driver: int | None, env: Mapping[str, str]) -> str:
    def is_allowed(image: Image) -> bool:
        is_ptx = image.target.startswith("compute")
        return env.get(NO_PTX if is_ptx else ONLY_PTX) != "1"

    usable = [
        image for image in bundle.images if runs_on(image.target, target) and is_allowed(image)
    ]
    if any(driver is None or driver >= driver_for_ptx(image.version) for image in usable):
        return "loads"
    return "driver" if usable else "absent"


def file_gap(file: CodeFile, target: str, driver: int | None, env: Mapping[str, str]) -> Gap | None:
    statuses = {_bundle_status(bundle, target, driver, env) for bundle in file.bundles}
    if statuses <= {"loads"} or ("loads" in statuses and file.role != "own"):
        return None
    if "loads" in statuses:
        return Gap(file, "partial")
    return Gap(file, "driver" if "driver" in statuses else "absent")


def predict_cuda(machine: Machine, program: Program | None, env: Mapping[str, str]) -> Prediction:
    driver = driver_branch(machine)
    if env.get(filters.CUDA, "").startswith("MIG-"):
        return Prediction("unknown", doubts=("MIG instances are not looked into",))
    if machine.nvidia.is_mismatched:
        return Prediction("cpu", error="unsupported display driver / cuda driver combination")
    listed = listed_gpus(machine, env)
    if not listed or not machine.nvidia.has_device_files:
        return Prediction("cpu", error="no CUDA-capable device is detected")
    if program and driver and driver < driver_for_toolkit(program):
        return Prediction(
            "cpu", error="CUDA driver version is insufficient for CUDA runtime version"
        )
    files = [file for file in program.code if file.vendor == "nvidia"] if program else []
    files = [file for file in files if file.role != "library"] or files
    devices = []
    for index in listed:
        target = machine.gpus[index].target
        gaps = tuple(gap for file in files if (gap := file_gap(file, target, driver, env)))
        is_unsure = not files or not _split(target)
        devices.append(
            Device(
                index, target, None if is_unsure else not gaps, gaps=gaps if _split(target) else ()
            )
        )
    doubts = () if order_is_known(machine, env) else ("the order of unlike NVIDIA GPUs is a guess",)
    if failing := next((device for device in devices if device.loads is False), None):
        error = "no kernel image is available for execution on the device"
        if failing.gaps[0].kind == "driver":
            error = "the provided PTX was compiled with an unsupported toolchain"
        return Prediction("fails", tuple(devices), error, doubts)
    outcome: Outcome = "gpu" if all(device.loads for device in devices) else "unknown"
    return Prediction(outcome, tuple(devices), doubts=doubts)
