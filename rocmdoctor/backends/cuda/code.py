"""Whether CUDA code runs on a GPU, and which driver it needs."""

import re
from collections.abc import Iterable, Mapping

from rocmdoctor.facts.machine import Machine
from rocmdoctor.facts.outcomes import Gap
from rocmdoctor.facts.program import Bundle, CodeFile, Image, Program
from rocmdoctor.text.versions import parse_version

ONLY_PTX, NO_PTX = "CUDA_FORCE_PTX_JIT", "CUDA_DISABLE_PTX_JIT"

# The oldest driver branch that can run the cubins of each toolkit, and each version of PTX.
_DRIVER_FOR_TOOLKIT = {11: 450, 12: 525, 13: 580}
_DRIVER_FOR_PTX = {78: 520, 80: 525, 81: 530, 82: 535, 83: 545, 84: 550, 85: 555, 86: 565}
_DRIVER_FOR_PTX |= {87: 570, 88: 575, 90: 580, 91: 590, 92: 595, 93: 610}
# nvcc's manual says that --compress-mode, which selects zstd, needs the driver of CUDA 12.4.
DRIVER_FOR_ZSTD = 550
_TEGRA = (53, 62, 72, 87)


def split_target(target: str) -> tuple[str, int, str] | None:
    found = re.fullmatch(r"(sm|compute)_([0-9]{1,4})([af]?)", target)
    return (found[1], int(found[2]), found[3]) if found else None


def runs_on(code: str, gpu: str) -> bool:
    """Whether a cubin (sm_86) or PTX (compute_80) can run on the GPU."""
    built, device = split_target(code), split_target(gpu)
    if not built or not device:
        return False
    (kind, number, suffix), sm = built, device[1]
    if suffix == "a" or number == sm:
        return number == sm
    if kind == "compute" and not suffix:
        return sm > number
    return sm // 10 == number // 10 and sm > number and not {sm, number} & {*_TEGRA}


def driver_for_ptx(version: int | None) -> int:
    """The oldest driver branch that can compile this version of PTX.

    If the version is newer than the table, the last known branch is returned as a lower bound.
    """
    return max((b for ptx, b in _DRIVER_FOR_PTX.items() if ptx <= (version or 0)), default=0)


def driver_for_image(image: Image) -> int:
    return max(driver_for_ptx(image.version), DRIVER_FOR_ZSTD if image.compression == "zstd" else 0)


def has_own_driver_library(program: Program) -> bool:
    """NVIDIA's forward-compatibility package brings a newer libcuda than the installed driver."""
    return any("/compat/" in path for path in program.libraries)


def _toolkit_of(image: Image) -> int:
    """The major version of the toolkit that compiled the image, or 0 if it is unknown."""
    split, version = split_target(image.target), image.version or 0
    if split and split[0] == "compute":
        return version // 10 + 4 if version else 0
    if not split or version != 18:
        return 0
    # CUDA 12 writes cubin format 1.8 only for SM 100 and later. CUDA 13 writes it for every SM.
    return 13 if split[1] < 100 else 12


def driver_for_toolkit(program: Program) -> int:
    """The oldest driver branch that supports the toolkit that the program was built with.

    If the CUDA runtime is linked statically, only the GPU code shows which toolkit that was.
    """
    if has_own_driver_library(program):
        return 0
    images = (i for file in program.code for bundle in file.bundles for i in bundle.images)
    linked = parse_version(program.cuda_version)
    return driver_for_release(linked[0] if linked else max(map(_toolkit_of, images), default=0))


def driver_for_release(major: int) -> int:
    return _DRIVER_FOR_TOOLKIT.get(min(major, max(_DRIVER_FOR_TOOLKIT)), 0)


def driver_branch(machine: Machine) -> int | None:
    return next(iter(parse_version(machine.nvidia.version)), None)


def _easiest_image(bundle: Bundle, target: str, env: Mapping[str, str]) -> Image | None:
    """Of the images that suit the GPU, the one that works with the oldest driver."""

    def is_allowed(image: Image) -> bool:
        is_ptx = image.target.startswith("compute")
        return env.get(NO_PTX if is_ptx else ONLY_PTX) != "1"

    usable = [
        image for image in bundle.images if runs_on(image.target, target) and is_allowed(image)
    ]
    return min(usable, key=driver_for_image, default=None)


def hardest_image(files: Iterable[CodeFile], target: str, env: Mapping[str, str]) -> Image | None:
    """The image that decides which driver these files need on the GPU."""
    images = (_easiest_image(bundle, target, env) for file in files for bundle in file.bundles)
    return max(filter(None, images), key=driver_for_image, default=None)


def _bundle_status(bundle: Bundle, target: str, driver: int | None, env: Mapping[str, str]) -> str:
    if not (image := _easiest_image(bundle, target, env)):
        return "absent"
    return "loads" if driver is None or driver >= driver_for_image(image) else "driver"


def file_gap(file: CodeFile, target: str, driver: int | None, env: Mapping[str, str]) -> Gap | None:
    statuses = {_bundle_status(bundle, target, driver, env) for bundle in file.bundles}
    if statuses <= {"loads"} or ("loads" in statuses and file.role != "own"):
        return None
    if "loads" in statuses and "absent" in statuses:
        return Gap(file, "partial")
    return Gap(file, "driver" if "driver" in statuses else "absent")
