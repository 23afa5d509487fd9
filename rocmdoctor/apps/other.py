"""The records for a program that rocmdoctor does not know, and for the installed ROCm."""

from collections.abc import Sequence

from rocmdoctor.apps import engines
from rocmdoctor.apps.app import App
from rocmdoctor.apps.llama_cpp.app import LLAMA_CPP
from rocmdoctor.facts.fix import Fix
from rocmdoctor.text.wording import listing


def _get_build(targets: Sequence[str]) -> Fix:
    if not targets:
        return Fix.of("Install a build of the program for this GPU.")
    return Fix.of(
        f"Rebuild the program for {listing(targets)}, or install a build that has code for that "
        "target."
    )


OTHER_PROGRAM = App(
    "the program",
    recognises=lambda _program: True,
    engine=engines.device_zero,
    get_build=_get_build,
    use_vulkan=Fix.of(
        "Use the program's Vulkan backend, if it has one. Vulkan does not need ROCm."
    ),
)

# Most users who do not name a program use llama.cpp, so they get the advice for llama.cpp.
INSTALLED_ROCM = App(
    "ROCm",
    recognises=lambda program: program.kind == "installed",
    engine=engines.device_zero,
    get_build=LLAMA_CPP.get_build,
    use_vulkan=LLAMA_CPP.use_vulkan,
)
