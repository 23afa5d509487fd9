"""Whether a file has code that HIP will load for a device."""

import functools
from collections.abc import Mapping
from itertools import permutations
from typing import Literal

from rocmdoctor.facts.program import Bundle, CodeFile, Program, TensileFolder
from rocmdoctor.runtime.hip_rules import HipRules
from rocmdoctor.runtime.outcomes import Gap
from rocmdoctor.targets import SPIRV, chips, processor

# AMD builds these for few targets, and rocBLAS and PyTorch do without them on the others.
OPTIONAL_LIBRARIES = ("libhipblaslt", "libhipsparselt", "libaotriton")


def has_generic(bundle: Bundle) -> bool:
    return any("-generic" in image.target for image in bundle.images)


def processors_for(target: str, rules: HipRules) -> set[str]:
    """What code may be built for, to be given to a device that claims the target."""
    processors = {target, *rules.siblings_for(target)}
    generic = chips()[target].generic if target in chips() and rules.has_generic_targets else ""
    if generic and not (target == "gfx906" and rules.generic_fails_on_gfx906):
        processors.add(generic)
    return processors


@functools.lru_cache(maxsize=1024)
def _matching_names(target: str, features: tuple[str, ...], rules: HipRules) -> frozenset[str]:
    """Every spelling of code that suits the device. A feature left out suits either sign."""
    processors = processors_for(target, rules)
    stated = [each for n in range(len(features) + 1) for each in permutations(features, n)]
    return frozenset(":".join((name, *each)) for name in processors for each in stated)


def bundle_status(
    bundle: Bundle, target: str, features: tuple[str, ...], rules: HipRules
) -> Literal["loads", "absent", "format"]:
    if not rules.unpacks(bundle.format):
        return "format"
    names = _matching_names(target, features, rules)
    for image in bundle.images:
        if image.target in names:
            return "loads" if (image.version or 0) <= rules.newest_code_object else "format"
    has_spirv = SPIRV in [image.target for image in bundle.images]
    usable = has_spirv and rules.takes_spirv(bundle.format, has_generic(bundle))
    return "loads" if usable else "absent"


def is_shared_by_sramecc(bundle: Bundle, target: str) -> bool:
    """Whether one entry serves the target with SRAM ECC on and off."""
    own = [image.target for image in bundle.images if processor(image.target) == target]
    return bool(own) and not any("sramecc" in name for name in own)


def file_gap(file: CodeFile, target: str, features: tuple[str, ...], rules: HipRules) -> Gap | None:
    statuses = {bundle_status(bundle, target, features, rules) for bundle in file.bundles}
    if statuses <= {"loads"} or ("loads" in statuses and file.role in ("framework", "library")):
        return None
    if "format" in statuses:
        return Gap(file, "format")
    return Gap(file, "partial" if "loads" in statuses else "absent")


def folder_in_use(folder: TensileFolder | None, env: Mapping[str, str]) -> TensileFolder | None:
    """The folder goes back to its default where a plan unsets the variable."""
    is_unset = folder and folder.default and folder.variable not in env
    return folder.default if folder and is_unset else folder


def tensile_covers(folder: TensileFolder, target: str, rules: HipRules) -> bool:
    if folder.shared_index and not folder.targets:
        return True  # Nothing tells what that index holds.
    return not {target, *rules.siblings_for(target)}.isdisjoint(folder.targets)


def needed_files(program: Program, env: Mapping[str, str], rules: HipRules) -> list[CodeFile]:
    """A library whose kernels are never called matters only where all code is loaded at once."""
    loads_everything = rules.loads_all_or_nothing or loads_eagerly(env)
    files = [file for file in program.code if file.vendor == "amd"]
    needed = [file for file in files if file.role != "library"]
    if loads_everything or not needed:
        return [file for file in files if not file.name.startswith(OPTIONAL_LIBRARIES)]
    return needed


def loads_eagerly(env: Mapping[str, str]) -> bool:
    return env.get("HIP_ENABLE_DEFERRED_LOADING") == "0"


def uses_own_unbundler(env: Mapping[str, str]) -> bool:
    return env.get("HIP_USE_RUNTIME_UNBUNDLER") == "1"
