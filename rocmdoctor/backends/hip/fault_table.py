"""The rows of known_faults.toml and kernel_faults.toml, and which releases have a fault."""

import functools
from collections.abc import Sequence
from typing import Literal, NamedTuple

from rocmdoctor.data import load_rows
from rocmdoctor.facts.ggml_release import GgmlRelease
from rocmdoctor.text.versions import Version, parse_version

# One version of ggml lasts for a few hundred builds. A number that is further away than this comes
# from a shallow clone or from a fork.
_BUILDS_PER_VERSION = 1000


class Fault(NamedTuple):
    """A [[fault]] row. docs/known-faults.md describes the fields."""

    cause: str
    source: str
    fix: str = ""
    hip: str = ""
    target: str = ""
    chips: Sequence[str] = ()
    reported_as: Sequence[str] = ()
    code: Sequence[str] = ()
    first_version: str = ""
    last_version: str = ""
    fixed_build: int = 0
    checked_version: str = ""
    evidence: Literal["hint", "source", "report"] = "hint"

    def concerns(self, real: str, reported: str, code: str) -> bool:
        """Whether the row is about this chip, when it reports that target and runs that code."""
        return (
            self.target in ("", real)
            and real in (self.chips or [real])
            and reported in (self.reported_as or [reported])
            and code in (self.code or [code])
        )

    def is_in(self, release: GgmlRelease | None) -> bool | None:
        """Whether this release has the fault. None if that cannot be told."""
        if not (self.first_version or self.last_version or self.checked_version):
            return True
        version = _three_numbers(release.version if release else None)
        if not version:
            return None
        last = _three_numbers(self.last_version)
        if version < _three_numbers(self.first_version) or () < last < version:
            return False
        if version == last and self.fixed_build:
            # llama.cpp got the fix while it still had this version of ggml.
            builds_since_fix = (release.build or 0 if release else 0) - self.fixed_build
            return builds_since_fix < 0 if abs(builds_since_fix) < _BUILDS_PER_VERSION else None
        checked = parse_version(self.checked_version)
        return None if version[: len(checked)] > checked else True


class KernelFault(NamedTuple):
    """A [[kernel]] row. docs/known-faults.md describes the fields."""

    chips: Sequence[str]
    cause: str
    source: str
    fixed_in: str = ""
    ubuntu: Sequence[str] = ()
    hip_for_fixed_kernel: str = ""


def _three_numbers(text: str | None) -> Version:
    version = parse_version(text)
    return (*version, 0, 0)[:3] if version else ()


@functools.cache
def faults() -> list[Fault]:
    return load_rows("known_faults", "fault", Fault)


@functools.cache
def kernel_faults() -> list[KernelFault]:
    return load_rows("kernel_faults", "kernel", KernelFault)
