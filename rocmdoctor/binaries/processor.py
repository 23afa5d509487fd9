"""Which variants of a library this machine's processor can run."""

import functools
import os

_HWCAPS_FLAGS = {"x86-64-v4": "avx512vl", "x86-64-v3": "avx2", "x86-64-v2": "sse4_2"}
# The newest instructions that each variant needs, by their names in /proc/cpuinfo.
_PLUGIN_FLAGS = {
    "sse42": {"sse4_2"},
    "sandybridge": {"avx"},
    "ivybridge": {"f16c"},
    "piledriver": {"fma"},
    "haswell": {"avx2"},
    "alderlake": {"avx_vnni"},
    "skylakex": {"avx512f"},
    "cannonlake": {"avx512vbmi"},
    "cascadelake": {"avx512_vnni"},
    "icelake": {"avx512vbmi", "avx512_vnni"},
    "cooperlake": {"avx512_bf16"},
    "zen4": {"avx512vbmi", "avx512_bf16"},
    "sapphirerapids": {"amx_int8"},
}


@functools.cache
def _flags() -> frozenset[str]:
    """Empty if they are unknown."""
    try:
        with open("/proc/cpuinfo", errors="replace") as file:
            return frozenset(next((line.split() for line in file if line.startswith("flags")), ()))
    except OSError:
        return frozenset()


def hwcaps_levels() -> list[str]:
    """The subfolders of glibc-hwcaps that this processor may use, best first."""
    return [level for level, flag in _HWCAPS_FLAGS.items() if flag in _flags()]


def is_for_newer_processor(plugin: str) -> bool:
    """Whether ggml skips this variant of its CPU plugin, such as libggml-cpu-zen4.so."""
    variant = os.path.basename(plugin).removeprefix("libggml-cpu-").removesuffix(".so")
    return bool(_flags() and _PLUGIN_FLAGS.get(variant, set()) - _flags())
