"""The folder that contains the sources of the kernel library."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parents[2]
_IN_WHEEL = _PACKAGE / "llama_kernels"

SOURCES = _IN_WHEEL if _IN_WHEEL.is_dir() else _PACKAGE.parent / "vendor" / "llama_kernels"
