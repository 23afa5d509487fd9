"""Reads GPU targets from LLVM's amdgpu-arch, which newer releases call offload-arch."""

import re
from collections.abc import Mapping, Sequence

from rocmdoctor.facts.machine import Gpu, Reading
from rocmdoctor.facts.targets import is_integrated
from rocmdoctor.probes.linux.names import product_name
from rocmdoctor.probes.tools import find_tool, query_tool

SOURCE = "amdgpu-arch"


def parse_offload_arch(text: str) -> list[Gpu]:
    targets = re.findall(r"^(gfx[0-9]{1,2}[0-9a-f]{2})(?:[:-]\S*)?\s*$", text, re.MULTILINE)
    real = (target for target in targets if target != "gfx000")
    return [Gpu("amd", t, product_name(t, 0, None), integrated=is_integrated(t)) for t in real]


def read_offload_arch(env: Mapping[str, str], folders: Sequence[str]) -> tuple[list[Gpu], Reading]:
    tool = find_tool(["amdgpu-arch", "offload-arch"], env, folders)
    if not tool:
        return [], Reading(SOURCE, problem="not installed", absent=True)
    text, problem = query_tool([tool], env)
    gpus = [] if problem else parse_offload_arch(text)
    if not gpus and not problem and re.sub(r"sm_\w+", "", text).strip():
        problem = "its output names no target"
    return gpus, Reading(SOURCE, tuple(gpu.target for gpu in gpus), problem)
