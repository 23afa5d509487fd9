"""Asks ggml's own header, through the preprocessor, whether it recognises a HIP target."""

import re
from collections.abc import Mapping
from pathlib import Path

from rocmdoctor.builders.llama.tree import Tree
from rocmdoctor.builders.toolchain import ANSWER_SECONDS, Toolchain
from rocmdoctor.facts.targets import chips, processor, version_of_target
from rocmdoctor.system import processes

HEADER = "ggml/src/ggml-cuda/vendors/hip.h"

_LARGEST_HEADER = 4 << 20
_FAMILY_DEFINITION = re.compile(r"(?m)^[ \t]*#[ \t]*define[ \t]+(GCN|CDNA|RDNA[0-9]\w*)")
# On the CPU, ggml finds a GPU's family by its number. These are the first numbers of the families.
# A tree that does not have a family's first macro treats the GPU as the next one.
_FAMILIES = (
    ((12, 0, 0), ("RDNA4",)),
    ((11, 7, 0), ("RDNA4_M", "RDNA3_5", "RDNA3")),
    ((11, 5, 0), ("RDNA3_5", "RDNA3")),
    ((11, 0, 0), ("RDNA3",)),
    ((10, 3, 0), ("RDNA2",)),
    ((10, 1, 0), ("RDNA1",)),
    ((9, 0, 13), ("CDNA",)),
    ((9, 0, 12), ("GCN",)),
    ((9, 0, 10), ("CDNA",)),
    ((9, 0, 9), ("GCN",)),
    ((9, 0, 8), ("CDNA",)),
    ((0, 0, 0), ("GCN",)),
)


def chips_that_run(target: str) -> list[str]:
    """The chips that a generic target is for. Any other target is for one chip."""
    name = processor(target)
    return [chip.name for chip in chips().values() if chip.generic == name] or [name]


class HipHeader:
    """The header of one source tree. Each target is asked about only once."""

    def __init__(self, tree: Tree, toolchain: Toolchain, env: Mapping[str, str]) -> None:
        self._path, self._toolchain, self._env = tree.folder / HEADER, toolchain, env
        self._families = _families_defined_in(_text_of(self._path))
        self._answers: dict[str, set[str] | None] = {}

    @property
    def has_families(self) -> bool:
        """Old versions of llama.cpp have no such header, or no GPU families in it."""
        return bool(self._families)

    def unrecognised_chips(self, target: str) -> list[str] | None:
        """The chips for which code for this target lacks the macro of their family.

        None means that the header gave no answer.
        """
        if target not in self._answers:
            self._answers[target] = self._preprocess(target) if self.has_families else None
        if (defined := self._answers[target]) is None:
            return None
        return [chip for chip in chips_that_run(target) if self._family_of(chip) not in defined]

    def _family_of(self, chip: str) -> str | None:
        number = version_of_target(chip) or (0, 0, 0)
        names = next(names for first, names in _FAMILIES if number >= first)
        return next((name for name in names if name in self._families), None)

    def _preprocess(self, target: str) -> set[str] | None:
        toolchain = self._toolchain
        # The compiler finds /usr/include by itself, and must keep it last in its search.
        is_separate = toolchain.root and toolchain.root != Path("/usr")
        includes = [f"-isystem{toolchain.root}/include"] if is_separate else []
        argv = [
            *(str(toolchain.llvm_bin / "clang++"), "-x", "hip", "--cuda-device-only", "-nogpulib"),
            *(f"--offload-arch={target}", *includes, "-D__HIP_PLATFORM_AMD__", "-DGGML_USE_HIP"),
            *("-w", "-E", "-dM", "-o", "-", str(self._path)),
        ]
        env = {**self._env, **toolchain.variables}
        done = processes.run_tool(argv, timeout=ANSWER_SECONDS, env=env)
        return _families_defined_in(done.stdout) if done.ok else None


def _families_defined_in(text: str) -> set[str]:
    return set(_FAMILY_DEFINITION.findall(text))


def _text_of(path: Path) -> str:
    try:
        is_readable = path.is_file() and path.stat().st_size <= _LARGEST_HEADER
        return path.read_text(encoding="utf-8-sig", errors="replace") if is_readable else ""
    except OSError:
        return ""
