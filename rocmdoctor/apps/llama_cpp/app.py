"""The records for llama.cpp and for its Python package."""

from collections.abc import Sequence

from rocmdoctor.apps import engines
from rocmdoctor.apps.app import App
from rocmdoctor.apps.llama_cpp.names import launches_kernels
from rocmdoctor.facts.fix import Command, Fix
from rocmdoctor.facts.program import Program
from rocmdoctor.text.shells import shell_line

_FROM_CHECKOUT = ("rocmdoctor", "build", "--source", ".")
_FROM_PIP = ("rocmdoctor", "build", "--pip", "llama-cpp-python")


def _build_command(build: Sequence[str], targets: Sequence[str]) -> Command:
    options = ["--target", ",".join(dict.fromkeys(targets))] if targets else []
    return Command(shell_line([*build, *options]))


def _launches_kernels(program: Program, arguments: tuple[str, ...]) -> bool:
    return launches_kernels(program.name, arguments)


LLAMA_CPP = App(
    "llama.cpp",
    recognises=lambda program: program.uses_ggml,
    engine=engines.ggml,
    get_build=lambda targets: Fix.of(
        "Build llama.cpp for this GPU. Run this command in the llama.cpp source folder:",
        _build_command(_FROM_CHECKOUT, targets),
    ),
    use_vulkan=Fix.of(
        "Use Vulkan, which does not need ROCm. Run this command in the llama.cpp source folder:",
        Command(shell_line([*_FROM_CHECKOUT, "--backend", "vulkan"])),
    ),
    launches_kernels=_launches_kernels,
)

LLAMA_CPP_PYTHON = App(
    "llama-cpp-python",
    recognises=lambda program: program.uses_ggml and program.kind == "package",
    engine=engines.ggml,
    get_build=lambda targets: Fix.of(
        "Build the Python package for this GPU:", _build_command(_FROM_PIP, targets)
    ),
    use_vulkan=Fix.of(
        "Use Vulkan, which does not need ROCm:",
        Command(shell_line([*_FROM_PIP, "--backend", "vulkan"])),
    ),
)
