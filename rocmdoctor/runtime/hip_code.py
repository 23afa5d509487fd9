"""Whether a file has code that HIP will load for a device."""

from collections.abc import Mapping
from typing import Literal

from rocmdoctor.facts.program import Bundle, CodeFile, Image, Program, TensileFolder
from rocmdoctor.runtime.hip_rules import HipRules
from rocmdoctor.runtime.outcomes import Gap
from rocmdoctor.targets import SPIRV, chips

# AMD builds these for few targets, and rocBLAS and PyTorch do without them on the others.
OPTIONAL_LIBRARIES = ("libhipblaslt", "libhipsparselt", "libaotriton")


def has_generic(bundle: Bundle) -> bool:
    return any("-generic" in image.target for image in bundle.images)


def _matches(image: Image, target: str, features: tuple[str, ...], rules: HipRules) -> bool:
    built_for, *required = image.target.split(":")
    if not set(required) <= set(features):
        return False
    if built_for == target or rules.falls_back(built_for, target):
        return True
    if target == "gfx906" and rules.generic_fails_on_gfx906:
        return False
    return rules.has_generic_targets and target in chips() and built_for == chips()[target].generic


def bundle_status(
    bundle: Bundle, target: str, features: tuple[str, ...], rules: HipRules
) -> Literal["loads", "absent", "format"]:
    if not rules.unpacks(bundle.format):
        return "format"
    for image in bundle.images:
        if _matches(image, target, features, rules):
            return "loads" if (image.version or 0) <= rules.newest_code_object else "format"
    has_spirv = any(image.target == SPIRV for image in bundle.images)
    usable = has_spirv and rules.takes_spirv(bundle.format, has_generic(bundle))
    return "loads" if usable else "absent"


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
    return any(built == target or rules.falls_back(built, target) for built in folder.targets)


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
