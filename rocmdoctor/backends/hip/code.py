"""Whether a file has code that HIP will load for a device."""

import functools
from collections.abc import Mapping
from itertools import permutations
from typing import Literal

from rocmdoctor.backends.hip.rules import HipRules
from rocmdoctor.facts.outcomes import Gap
from rocmdoctor.facts.program import Bundle, CodeFile, Image, Program, TensileFolder
from rocmdoctor.facts.targets import SPIRV, chips, processor

# AMD builds these for only a few targets. On other targets, rocBLAS and PyTorch work without them.
OPTIONAL_LIBRARIES = ("libhipblaslt", "libhipsparselt", "libaotriton")


def has_generic(bundle: Bundle) -> bool:
    return any("-generic" in image.target for image in bundle.images)


def processors_for(target: str, rules: HipRules) -> set[str]:
    """The targets whose code the runtime accepts for a device that reports `target`."""
    processors = {target, *rules.siblings_for(target)}
    generic = chips()[target].generic if target in chips() and rules.has_generic_targets else ""
    if generic and not (target == "gfx906" and rules.generic_fails_on_gfx906):
        processors.add(generic)
    return processors


@functools.lru_cache(maxsize=1024)
def _matching_names(target: str, features: tuple[str, ...], rules: HipRules) -> frozenset[str]:
    """All the target names under which code for this device can be stored.

    If a name leaves out a feature, the code runs whether that feature is on or off.
    """
    processors = processors_for(target, rules)
    suffixes = [each for n in range(len(features) + 1) for each in permutations(features, n)]
    return frozenset(":".join((name, *each)) for name in processors for each in suffixes)


def loaded_image(
    bundle: Bundle, target: str, features: tuple[str, ...], rules: HipRules
) -> Image | None:
    """The image that HIP takes from the bundle, if more than one of them suits the device."""
    names = _matching_names(target, features, rules)
    images = [image for image in bundle.images if image.target in names]
    if not rules.takes_first_suitable_image(bundle.format):
        images.sort(key=lambda image: processor(image.target) != target)
    return images[0] if images else None


def bundle_status(
    bundle: Bundle, target: str, features: tuple[str, ...], rules: HipRules
) -> Literal["loads", "absent", "format"]:
    if not rules.can_unpack(bundle.format):
        return "format"
    names = _matching_names(target, features, rules)
    for image in bundle.images:
        if image.target in names:
            return "loads" if (image.version or 0) <= rules.newest_code_object else "format"
    has_spirv = SPIRV in [image.target for image in bundle.images]
    usable = has_spirv and rules.accepts_spirv(bundle.format, has_generic(bundle))
    return "loads" if usable else "absent"


def is_shared_by_sramecc(bundle: Bundle, target: str) -> bool:
    """Whether the same image is meant for GPUs of this target with SRAM ECC on and with it off."""
    names = [image.target for image in bundle.images if processor(image.target) == target]
    return bool(names) and not any("sramecc" in name for name in names)


def file_gap(file: CodeFile, target: str, features: tuple[str, ...], rules: HipRules) -> Gap | None:
    statuses = {bundle_status(bundle, target, features, rules) for bundle in file.bundles}
    if statuses <= {"loads"} or ("loads" in statuses and file.role in ("framework", "library")):
        return None
    if "format" in statuses:
        return Gap(file, "format")
    return Gap(file, "partial" if "loads" in statuses else "absent")


def files_without_code(
    program: Program, target: str, features: tuple[str, ...], rules: HipRules
) -> list[str]:
    """The names of the files that have no code for a device, even if they may never be called."""
    return [
        file.name
        for file in program.code
        if file.backend == "hip"
        and not file.name.startswith(OPTIONAL_LIBRARIES)
        and file_gap(file, target, features, rules)
    ]


def folder_in_use(folder: TensileFolder | None, env: Mapping[str, str]) -> TensileFolder | None:
    """The Tensile folder for `env`. It is the default folder if a plan has unset the variable."""
    is_unset = folder and folder.default and folder.variable not in env
    return folder.default if folder and is_unset else folder


def tensile_covers(folder: TensileFolder, target: str, rules: HipRules) -> bool:
    if folder.shared_index and not folder.targets:
        return True  # The targets in that index are unknown, so assume that it has this one.
    return not {target, *rules.siblings_for(target)}.isdisjoint(folder.targets)


def needed_files(program: Program, env: Mapping[str, str], rules: HipRules) -> list[CodeFile]:
    """The files whose GPU code must load.

    A library whose kernels are never called counts only if HIP loads all code at once.
    """
    loads_everything = rules.loads_all_or_nothing or loads_eagerly(env)
    files = [file for file in program.code if file.backend == "hip"]
    needed = [file for file in files if file.role != "library"]
    if loads_everything or not needed:
        return [file for file in files if not file.name.startswith(OPTIONAL_LIBRARIES)]
    return needed


def loads_eagerly(env: Mapping[str, str]) -> bool:
    return env.get("HIP_ENABLE_DEFERRED_LOADING") == "0"


def uses_own_unbundler(env: Mapping[str, str]) -> bool:
    return env.get("HIP_USE_RUNTIME_UNBUNDLER") == "1"
