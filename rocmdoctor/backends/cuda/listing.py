"""The devices that the CUDA runtime offers to a program, and whether their code loads."""

import re
from collections.abc import Mapping

from rocmdoctor.backends.cuda.code import (
    DRIVER_FOR_ZSTD,
    driver_branch,
    driver_for_toolkit,
    file_gap,
    hardest_image,
    has_own_driver_library,
    split_target,
)
from rocmdoctor.backends.interface import Listing
from rocmdoctor.backends.uuids import Uuids, position_of_uuid
from rocmdoctor.facts.machine import Adapter, Gpu, Machine
from rocmdoctor.facts.outcomes import Device
from rocmdoctor.facts.program import CodeFile, Program
from rocmdoctor.facts.variables import CUDA_FILTER

ORDER = "CUDA_DEVICE_ORDER"


def order_is_known(machine: Machine, env: Mapping[str, str]) -> bool:
    """By default CUDA lists the fastest GPU first, and only CUDA knows how it measures speed."""
    names = {gpu.name for gpu in machine.gpus_of("nvidia").values()}
    return env.get(ORDER) == "PCI_BUS_ID" or len(names) < 2


def listed_gpus(machine: Machine, env: Mapping[str, str]) -> list[int]:
    gpus = machine.gpus_of("nvidia")
    order = list(gpus)
    if not order_is_known(machine, env):
        order.sort(key=lambda index: _likely_speed(gpus[index]), reverse=True)
    if CUDA_FILTER not in env:
        return order
    positions = _selected_positions(env[CUDA_FILTER], [gpus[index].uuid for index in order])
    return [order[position] for position in positions]


def _selected_positions(value: str, uuids: Uuids) -> list[int]:
    chosen: list[int] = []
    for entry in (entry.strip() for entry in value.split(",")):
        number = re.match(r"[0-9]{1,9}", entry)
        index: int | None = None
        if number:
            index = int(number[0])
        elif entry.startswith("GPU-"):
            index = position_of_uuid(entry, uuids)
        if index is None or index >= len(uuids):
            break
        if index in chosen:
            return []  # CUDA refuses the whole list.
        chosen.append(index)
    return chosen


def _likely_speed(gpu: Gpu) -> tuple[int, int]:
    return (split_target(gpu.target) or ("", 0, ""))[1], gpu.vram_bytes or 0


def list_cuda_devices(machine: Machine, program: Program | None, env: Mapping[str, str]) -> Listing:
    driver = None if program and has_own_driver_library(program) else driver_branch(machine)
    if env.get(CUDA_FILTER, "").startswith("MIG-"):
        return Listing(is_unknown=True, doubts=("rocmdoctor cannot check MIG instances",))
    if machine.nvidia.is_mismatched:
        return Listing(error="unsupported display driver / cuda driver combination")
    listed = listed_gpus(machine, env)
    if not listed or not machine.nvidia.has_device_files:
        return Listing(error="no CUDA-capable device is detected")
    if any(machine.gpus[gpu].mig_slices == () for gpu in listed):
        doubt = "MIG is switched on for a GPU, but rocmdoctor sees no MIG instance on it"
        return Listing(is_unknown=True, doubts=(doubt,))
    if program and driver and driver < driver_for_toolkit(program):
        return Listing(error="CUDA driver version is insufficient for CUDA runtime version")
    files = [file for file in program.code if file.backend == "cuda"] if program else []
    files = [file for file in files if file.role != "library"] or files
    devices = tuple(_checked_device(machine.adapters[gpu], files, driver, env) for gpu in listed)
    if order_is_known(machine, env):
        return Listing(devices)
    doubt = "the NVIDIA GPUs are different models, so rocmdoctor has to guess their order"
    return Listing(devices, doubts=(doubt,))


def _checked_device(
    adapter: Adapter, files: list[CodeFile], driver: int | None, env: Mapping[str, str]
) -> Device:
    target = adapter.target
    if not files or not split_target(target):
        return Device("cuda", adapter, target, loads=None)
    gaps = tuple(gap for file in files if (gap := file_gap(file, target, driver, env)))
    if not gaps:
        return Device("cuda", adapter, target, loads=True)
    error = "no kernel image is available for execution on the device"
    if gaps[0].kind == "driver":
        image = hardest_image(filter(None, [gaps[0].file]), target, env)
        error = "the provided PTX was compiled with an unsupported toolchain"
        if image and image.compression == "zstd" and (driver or 0) < DRIVER_FOR_ZSTD:
            error = "device kernel image is invalid"
    return Device("cuda", adapter, target, loads=False, gaps=gaps, error=error)
