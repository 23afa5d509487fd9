"""Reads what was built, to confirm that it holds the GPU code that was asked for."""

from collections.abc import Sequence
from pathlib import Path

from rocmdoctor.binaries.loader import read_dynamic
from rocmdoctor.builders.selection import BACKEND_NAMES, VENDORS, Backend, Selection
from rocmdoctor.errors import DoctorError
from rocmdoctor.facts.program import CodeFile
from rocmdoctor.text import listing


def confirm_targets(files: Sequence[CodeFile], selection: Selection, fix: str) -> None:
    if not selection.targets:
        return
    own = [file for file in files if file.vendor == VENDORS[selection.backend]]
    if not own:
        raise _cpu_only(selection.backend, fix)
    for file in own:
        # llama.cpp turns sm_120 into sm_120a, which serves the same GPU.
        if lacking := [t for t in selection.targets if not {t, f"{t}a"} & set(file.targets)]:
            raise DoctorError(
                f"{file.name} was built for {listing(file.targets)}, not for {listing(lacking)}.",
                id="binary-missing-arch",
                fix=fix,
            )


def confirm_vulkan(folder: Path, fix: str) -> None:
    """Shaders name no target. The back end is a library of its own, or links Vulkan's loader."""
    if any(folder.rglob("libggml-vulkan.so*")):
        return
    linked = (read_dynamic(str(path)) for path in folder.rglob("*") if path.is_file())
    if not any(n.startswith("libvulkan.") for each in linked if each for n in each.needed):
        raise _cpu_only("vulkan", fix)


def _cpu_only(backend: Backend, fix: str) -> DoctorError:
    return DoctorError(
        f"The build ended without error, but holds no {BACKEND_NAMES[backend]} code: it would "
        "run on the CPU only.",
        id="cpu-only-build",
        fix=fix,
    )
