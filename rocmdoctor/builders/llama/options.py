"""The CMake variables for a build, in the spelling that the tree reads."""

import re
from collections.abc import Mapping, Sequence

from rocmdoctor.builders.llama.tree import SWITCHES, Tree
from rocmdoctor.builders.selection import Selection
from rocmdoctor.builders.toolchain import Toolchain
from rocmdoctor.errors import InputError
from rocmdoctor.finding import Finding

# Each period of llama.cpp, CMake and ROCm reads another of these.
_HIP_TARGETS = ("CMAKE_HIP_ARCHITECTURES", "GPU_TARGETS", "AMDGPU_TARGETS")
_CUDA_TARGETS = "CMAKE_CUDA_ARCHITECTURES"
_LAUNCHED_LANGUAGES = ("C", "CXX", "HIP", "CUDA")
_TWIN_PREFIXES = {"LLAMA": "GGML", "GGML": "LLAMA"}


def parse_defines(typed: Sequence[str]) -> dict[str, str]:
    """-D NAME=VALUE or NAME:TYPE=VALUE. The keys keep the type; the last of a name wins."""
    by_name = {}
    for define in typed:
        found = re.fullmatch(r"(?s)(([A-Za-z_][\w.+-]*)(?::[A-Z]+)?)=(.*)", define)
        if not found:
            raise InputError(
                f"-D {define} is not of the form NAME=VALUE.",
                fix="Write it as in -D GGML_CUDA_FORCE_MMQ=ON.",
            )
        by_name[found[2]] = (found[1], found[3])
    return dict(by_name.values())


def name_of(define: str) -> str:
    return define.partition(":")[0]


def cmake_variables(
    tree: Tree, selection: Selection, toolchain: Toolchain, launcher: str | None
) -> dict[str, str]:
    """What any build of the tree needs, be it of programs or of a wheel."""
    variables = {}
    if selection.backend in SWITCHES:
        variables[tree.switch(selection.backend)] = "ON"
    if selection.backend == "hip":
        variables |= dict.fromkeys(_HIP_TARGETS, ";".join(selection.targets))
        # Older trees compile HIP as C++, which gcc cannot; CMake refuses hipcc for newer ones.
        variables["CMAKE_C_COMPILER"] = str(toolchain.llvm_bin / "clang")
        variables["CMAKE_CXX_COMPILER"] = str(toolchain.llvm_bin / "clang++")
        variables["CMAKE_HIP_COMPILER"] = str(toolchain.llvm_bin / "clang++")
    elif selection.backend == "cuda":
        variables[_CUDA_TARGETS] = ";".join(map(_cuda_architecture, selection.targets))
        variables["CMAKE_CUDA_COMPILER"] = str(toolchain.compiler)
        # llama.cpp looks for the libraries first, and would take those of the nvcc on PATH.
        if toolchain.compiler.parent.name == "bin":
            variables["CUDAToolkit_ROOT"] = str(toolchain.compiler.parent.parent)
    else:
        variables["CMAKE_CXX_COMPILER"] = str(toolchain.compiler)
    if selection.for_others:
        variables |= dict.fromkeys(tree.declared("GGML_NATIVE", "LLAMA_NATIVE"), "OFF")
    if launcher:
        variables |= {f"CMAKE_{name}_COMPILER_LAUNCHER": launcher for name in _LAUNCHED_LANGUAGES}
        # The tree's own use of ccache would come on top of this one.
        variables |= dict.fromkeys(tree.declared("GGML_CCACHE", "LLAMA_CCACHE"), "OFF")
    return variables


def _cuda_architecture(target: str) -> str:
    kind, _, number = target.partition("_")
    return f"{number}-real" if kind == "sm" else f"{number}-virtual"


def define_arguments(own: Mapping[str, str], users: Mapping[str, str]) -> list[str]:
    """The user's -D wins, except over the targets."""
    passed = {key: value for key, value in users.items() if not _sets_targets(key)}
    overridden = set(map(name_of, passed))
    merged = {name: value for name, value in own.items() if name not in overridden} | passed
    return [f"-D{name}={value}" for name, value in merged.items()]


def _sets_targets(define: str) -> bool:
    return name_of(define) in (*_HIP_TARGETS, _CUDA_TARGETS)


def ignored_options(tree: Tree, users: Mapping[str, str]) -> list[Finding]:
    """The user's options that can be seen to do nothing, without running CMake."""
    findings = []
    for name in map(name_of, users):
        prefix, _, rest = name.partition("_")
        if _sets_targets(name):
            findings.append(_ignored(name, "--target chooses the targets", "Use --target."))
        elif prefix in _TWIN_PREFIXES and not tree.mentions(name):
            twin = f"{_TWIN_PREFIXES[prefix]}_{rest}"
            switches = next((names for names in SWITCHES.values() if name in names), ())
            known = tree.declared(*switches) or [twin] * tree.mentions(twin)
            fix = f"This tree calls it {known[0]}." if known else "Leave it out."
            findings.append(_ignored(name, "this llama.cpp has no such option", fix))
    return findings


def unused_options(tree: Tree, users: Mapping[str, str], configure_output: str) -> list[Finding]:
    """Those further ones of which CMake, or the tree, says that they did nothing."""
    lists = re.findall(r"were not used by the project:\s*\n((?: +\S+\n)+)", configure_output)
    retired = re.findall(r"(\w{1,200}) is deprecated and will be ignored", configure_output)
    unused = {*" ".join(lists).split(), *retired}
    names = [name for name in map(name_of, users) if name in unused]
    names = [name for name in names if not ignored_options(tree, {name: ""})]
    return [_ignored(name, "this llama.cpp does not use it", "Leave it out.") for name in names]


def _ignored(name: str, reason: str, fix: str) -> Finding:
    return Finding("option-ignored", "warning", f"-D {name} has no effect: {reason}.", fix=fix)
