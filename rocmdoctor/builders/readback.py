"""Reads the built files, to confirm that they contain the requested GPU code."""

from collections.abc import Sequence
from pathlib import Path

from rocmdoctor.binaries.glibc_linker import read_dynamic
from rocmdoctor.builders.selection import BACKEND_TITLES, BackendName, Selection
from rocmdoctor.facts.errors import DoctorError
from rocmdoctor.facts.fix import Fix
from rocmdoctor.facts.program import CodeFile
from rocmdoctor.text.wording import listing


def confirm_targets(files: Sequence[CodeFile], selection: Selection, fix: Fix) -> None:
    if not selection.targets:
        return
    backend_files = [file for file in files if file.backend == selection.backend]
    if not backend_files:
        raise _cpu_only_error(selection.backend, fix)
    for file in backend_files:
        # llama.cpp changes sm_120 to sm_120a, which runs on the same GPU.
        if missing := [t for t in selection.targets if not {t, f"{t}a"} & set(file.targets)]:
            raise DoctorError(
                f"{file.name} was built for {listing(file.targets)}, but not for "
                f"{listing(missing)}.",
                id="binary-missing-arch",
                fix=fix,
            )


def confirm_vulkan(folder: Path, fix: Fix) -> None:
    """Checks for the Vulkan library of ggml, or for a file that links the Vulkan loader.

    Vulkan shaders have no target, so there are no targets to check.
    """
    if any(folder.rglob("libggml-vulkan.so*")):
        return
    linked = (read_dynamic(str(path)) for path in folder.rglob("*") if path.is_file())
    if not any(n.startswith("libvulkan.") for each in linked if each for n in each.needed):
        raise _cpu_only_error("vulkan", fix)


def _cpu_only_error(backend: BackendName, fix: Fix) -> DoctorError:
    return DoctorError(
        f"The build finished without an error, but it contains no {BACKEND_TITLES[backend]} code. "
        "It would run only on the CPU.",
        id="cpu-only-build",
        fix=fix,
    )
