"""The record for PyTorch."""

from collections.abc import Sequence

from rocmdoctor.apps import engines
from rocmdoctor.apps.app import App
from rocmdoctor.facts.fix import NO_FIX, Fix
from rocmdoctor.facts.program import Program
from rocmdoctor.text.wording import file_name, listing


def _is_pytorch(program: Program) -> bool:
    files = (program.path, *program.libraries, *(file.path for file in program.code))
    return any(file_name(path).startswith("libtorch") for path in files)


def _get_build(targets: Sequence[str]) -> Fix:
    wanted = listing(targets) if targets else "this GPU"
    return Fix.of(f"Install a build of PyTorch that has code for {wanted}.")


PYTORCH = App(
    "PyTorch",
    recognises=_is_pytorch,
    engine=engines.device_zero,
    get_build=_get_build,
    use_vulkan=NO_FIX,
)
