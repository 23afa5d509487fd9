#!/usr/bin/env python3
"""Run probe.hip under real HIP runtimes on simulated GPUs; print one JSON row per experiment."""

from __future__ import annotations

import argparse
import json
import re
import resource
import signal
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import mkroot

HERE = Path(__file__).resolve().parent
BASE_ENV = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin"}
HIPCC = "hipcc-5.2.3 cov4"
CLANG_FLAGS = ("-x", "hip", "-O2", "-nogpulib", "--rocm-path=/usr")
FORMATS = {
    "cov4": ("-mcode-object-version=4",),
    "cov5": ("-mcode-object-version=5",),
    "cov6": ("-mcode-object-version=6", "-w"),
    "cov4 compressed": ("-mcode-object-version=4", "--offload-compress"),
}
OVERRIDE = "HSA_OVERRIDE_GFX_VERSION"
ROCR, HIP, CUDA = (f"{name}_VISIBLE_DEVICES" for name in ("ROCR", "HIP", "CUDA"))


@dataclass(frozen=True)
class Case:
    group: str
    gpus: str
    targets: str
    env: Mapping[str, str] = field(default_factory=dict)
    format: str = ""
    library: str = ""  # targets of a linked shared library whose kernel is never called


def cases() -> Iterator[Case]:
    for target in mkroot.CHIPS:
        if target != "gfx950":  # clang 19 cannot build for it
            yield Case("native", target, target)
    for gpu, target in (
        ("gfx1031", "gfx1030"),
        ("gfx1032", "gfx1030"),
        ("gfx1035", "gfx1030"),
        ("gfx1036", "gfx1030"),
        ("gfx1030", "gfx1031"),
        ("gfx1012", "gfx1010"),
        ("gfx90c", "gfx900"),
        ("gfx906", "gfx900"),
        ("gfx1101", "gfx1100"),
        ("gfx1103", "gfx1100"),
        ("gfx1200", "gfx1201"),
        ("gfx950", "gfx942"),
    ):
        yield Case("fallback", gpu, target)
        version = ".".join(map(str, mkroot.CHIPS[target].version))
        yield Case("override", gpu, target, {OVERRIDE: version})
    for value in ("10.3.1", "11.0.0", "9.0.0", "10.3.9", "0.0.0", "63.0.0"):
        yield Case("override", "gfx1031", "gfx1030", {OVERRIDE: value})
    for gpu in ("gfx1100", "gfx1010", "gfx906", "gfx803", "gfx1201"):
        yield Case("override-other-family", gpu, "gfx1030", {OVERRIDE: "10.3.0"})
    yield Case("override-needless", "gfx1030", "gfx1030", {OVERRIDE: "10.3.0"})
    for targets in ("gfx1031", "gfx1030 gfx1031"):
        yield Case("override-needless", "gfx1031", targets, {OVERRIDE: "10.3.0"})
    for value in (
        "",
        " ",
        "10.3",
        "10",
        "1030",
        "gfx1030",
        "10.3.0.0",
        "10.3.0 ",
        " 10.3.0",
        "10. 3. 0",
        '"10.3.0"',
        "10.3.0\r",
        "10,3,0",
        "010.03.00",
        "+10.3.0",
        "-10.3.0",
        "64.0.0",
        "10.256.0",
    ):
        yield Case("override-syntax", "gfx1031", "gfx1030", {OVERRIDE: value})
    for value in ("9.0.10", "9.0.a"):
        yield Case("override-syntax", "gfx908", "gfx90a", {OVERRIDE: value})
    for env in (
        *({f"{OVERRIDE}_{node}": "10.3.0"} for node in range(4)),
        {OVERRIDE: "10.3.0"},
        {OVERRIDE: "10.3.0", f"{OVERRIDE}_1": "10.3.2"},
        {f"{OVERRIDE}_1": "10.3.0", f"{OVERRIDE}_2": "10.3.0"},
        {OVERRIDE: "bad", f"{OVERRIDE}_1": "10.3.0", f"{OVERRIDE}_2": "10.3.0"},
        {OVERRIDE: "10.3.0", f"{OVERRIDE}_2": ""},
        {f"{OVERRIDE}_0": "bad"},
        {f"{OVERRIDE}_1": "10.3.0", ROCR: "1"},
        {f"{OVERRIDE}_2": "10.3.0", ROCR: "1"},
    ):
        yield Case("override-per-node", "gfx1031 gfx1032", "gfx1030", env)
    for node in (1, 2):
        yield Case(
            "override-per-node",
            "gfx1031:norender gfx1032",
            "gfx1030",
            {f"{OVERRIDE}_{node}": "10.3.0"},
        )

    three = "gfx1030:uuid=aaaa111122223333 gfx1031:uuid=aaaabbbbccccdddd gfx1032"
    built = "gfx1030 gfx1031 gfx1032"
    yield Case("visibility", three, built)
    for value in ("1", ""):
        yield Case("visibility", three, built, {"GPU_DEVICE_ORDINAL": value})
    for name in (ROCR, HIP, CUDA):
        for value in (
            "0",
            "1",
            "2,0",
            "",
            " ",
            "-1",
            "3",
            "0,3,1",
            "3,0",
            "0,-1,1",
            "0,0,1",
            "0,x,1",
            "1,",
            ",1",
            "0,,1",
            "0, 1",
            " 1",
            "1 ",
            "0 1",
            "0;1",
            "01",
            "+1",
            "0x1",
            "1x",
            "1.0",
            '"1"',
            "all",
            "none",
            "GPU-aaaabbbbccccdddd",
            "GPU-AAAABBBBCCCCDDDD",
            "gpu-aaaabbbbccccdddd",
            "GPU-aaaab",
            "GPU-aaaa",
            "GPU-XX",
            "GPU-ffffffffffffffff",
            "aaaabbbbccccdddd",
            "GPU-aaaabbbbccccdddd,0",
            "2,GPU-aaaa111122223333",
        ):
            yield Case("visibility", three, built, {name: value})
    for env in (
        {ROCR: "1", HIP: "0"},
        {ROCR: "1", HIP: "1"},
        {ROCR: "2,1", HIP: "1"},
        {ROCR: "1,2", CUDA: "1"},
        {HIP: "1", CUDA: "2"},
        {HIP: "", CUDA: "2"},
        {HIP: "1", CUDA: ""},
        {HIP: "9", CUDA: "0"},
        {ROCR: "", HIP: "0"},
        {ROCR: "2,1,0", HIP: "0,2", CUDA: "1"},
        {HIP: "1", "GPU_DEVICE_ORDINAL": "2"},
        {ROCR: "1,2", HIP: "GPU-aaaabbbbccccdddd"},
        {ROCR: "0", HIP: "GPU-aaaabbbbccccdddd"},
    ):
        yield Case("visibility-stacked", three, built, env)
    for gpus in ("gfx1030:norender gfx1031", "gfx950 gfx1031"):  # first GPU is unusable
        for env in ({}, {ROCR: "0"}, {ROCR: "1"}, {HIP: "0"}, {HIP: "1"}):
            yield Case("visibility-skipped-gpu", gpus, built, env)
    for gpus in ("", "gfx1030:norender"):
        yield Case("no-gpu", gpus, "gfx1030")

    for targets in ("gfx90a", "gfx90a:xnack+", "gfx90a:xnack-", "gfx90a:xnack+ gfx90a:xnack-"):
        for env in ({}, {"HSA_XNACK": "0"}, {"HSA_XNACK": "1"}):
            yield Case("xnack", "gfx90a", targets, env)
    for env in ({}, {"HSA_XNACK": "0"}, {"HSA_XNACK": "1"}):
        yield Case("xnack", "gfx906", "gfx906:xnack-", env)
        yield Case("xnack", "gfx90c", "gfx900:xnack-", {**env, OVERRIDE: "9.0.0"})
    yield Case("xnack", "gfx90a", "gfx90a:xnack+", {"HSA_XNACK": "true"})
    yield Case("xnack", "gfx90a gfx1030", "gfx90a:xnack+ gfx1030", {"HSA_XNACK": "1", ROCR: "0"})
    for gpu in ("gfx906:sramecc+", "gfx906:sramecc-"):
        for targets in ("gfx906", "gfx906:sramecc+", "gfx906:sramecc-"):
            yield Case("sramecc", gpu, targets)
    yield Case("sramecc", "gfx906:sramecc-", "gfx906:sramecc+", {"HSA_ENABLE_SRAMECC": "1"})

    for gpus in ("gfx1030 gfx1035", "gfx1035 gfx1030", "gfx1030 gfx1036"):
        for env in (
            {},
            {HIP: "0"},
            {HIP: "1"},
            {ROCR: "0"},
            {ROCR: "1"},
            {HIP: "1,0"},
            {OVERRIDE: "10.3.0"},
        ):
            yield Case("two-gpus", gpus, "gfx1030", env)
    for gpus in ("gfx1100 gfx1036", "gfx1036 gfx1100"):
        for env in ({}, {HIP: "0"}, {HIP: "1"}, {OVERRIDE: "11.0.0"}):
            yield Case("two-gpus", gpus, "gfx1100", env)
    for gpus in ("gfx1030 gfx1035", "gfx1035 gfx1030"):  # the other ways to unpack a bundle
        yield Case("two-gpus", gpus, "gfx1030", {"HIP_USE_RUNTIME_UNBUNDLER": "1"})
        yield Case("two-gpus", gpus, "gfx1030", format="cov4 compressed")

    for env in ({}, {"HIP_ENABLE_DEFERRED_LOADING": "0"}):
        for library in ("gfx1030", "gfx1031"):
            yield Case("unused-library", "gfx1031", "gfx1031", env, library=library)
    for name in ("", *FORMATS):
        yield Case("format", "gfx1030", "gfx1030", format=name)
    yield Case("format", "gfx1030", "gfx1030 gfx1201")
    for gpu, targets in (
        ("gfx1031", "gfx10-3-generic"),
        ("gfx1101", "gfx11-generic"),
        ("gfx1030", "gfx10-3-generic gfx1030"),
    ):
        yield Case("format", gpu, targets, format="cov6")

    unbundler = {"HIP_USE_RUNTIME_UNBUNDLER": "1"}
    yield Case("own-unbundler", "gfx1030", "gfx1030", unbundler, format="cov4 compressed")
    for gpus in ("gfx803 gfx1100", "gfx1100 gfx803", "gfx803:norender gfx1100"):
        for env in ({}, {ROCR: "0"}, {ROCR: "1"}, {HIP: "1"}, {f"{OVERRIDE}_1": "11.0.0"}):
            yield Case("beside-gfx8", gpus, "gfx803 gfx1100", env)
    for gpus in ("gfx906:sramecc+ gfx906:sramecc-", "gfx906:sramecc- gfx906:sramecc+"):
        for targets in ("gfx906", "gfx906:xnack-", "gfx906:sramecc+ gfx906:sramecc-"):
            yield Case("mixed-sramecc", gpus, targets)
        yield Case("mixed-sramecc", gpus, "gfx906", format="cov4 compressed")
        for name in ("HSA_ENABLE_SRAMECC", "HIP_USE_RUNTIME_UNBUNDLER"):
            yield Case("mixed-sramecc", gpus, "gfx906", {name: "1"})
    for gpu in ("gfx900", "gfx906:sramecc+", "gfx906:sramecc-", "gfx90c"):
        yield Case("generic", gpu, "gfx9-generic", format="cov6")
    for gpus in ("gfx1036 gfx1101", "gfx1101 gfx1036", "gfx1150", "gfx1010"):
        yield Case("generic", gpus, "gfx11-generic gfx10-1-generic", format="cov6")
    for gpus in ("gfx1100 gfx1101", "gfx1102 gfx1010 gfx1100"):
        yield Case("generic", gpus, "gfx11-generic gfx10-1-generic", format="cov6")


def compiler_for(case: Case, clang: int | None) -> tuple[str, tuple[str, ...]]:
    """A label and a command. With no clang named, Debian 12's: hipcc 5.2.3, or else clang 19."""
    too_new_for_hipcc = re.search(r"gfx(1036|1[12]\d\d|94\d)", case.targets)
    if not clang and not case.format and not too_new_for_hipcc:
        return HIPCC, ("hipcc",)
    name, clang = case.format or "cov4", clang or 19
    return f"clang-{clang} {name}", (f"clang++-{clang}", *CLANG_FLAGS, *FORMATS[name])


def build(path: Path, command: Sequence[str | Path]) -> Path:
    if not path.exists():
        subprocess.run(
            [*command, "-o", path], check=True, timeout=300, env={**BASE_ENV, "HIP_PLATFORM": "amd"}
        )
    return path


def build_probe(folder: Path, case: Case, runtime: str, libdir: Path, clang: int | None) -> Path:
    """The same object file is linked against every runtime."""
    compiler, command = compiler_for(case, clang)

    def compile_for(targets: str, *flags: str) -> Path:
        name = re.sub(r"[^\w+-]", "_", f"{compiler} {targets} {len(flags)}")
        archs = [f"--offload-arch={target}" for target in targets.split()]
        return build(
            folder / f"{name}.o",
            [*command, *archs, *flags, "-fPIC", "-c", HERE / "probe.hip"],
        )

    link = [f"-L{libdir}", f"-Wl,-rpath,{libdir}", "-lamdhip64"]
    inputs = [compile_for(case.targets)]
    if case.library:
        code = compile_for(case.library, "-Dmain=unused", "-Dstore=unused_store")
        inputs.append(build(folder / f"{code.stem}-{runtime}.so", ["c++", "-shared", code, *link]))
    return build(
        folder / f"{inputs[0].stem}-{case.library}-{runtime}",
        ["c++", "-Wl,--no-as-needed", *inputs, *link],
    )


def run(command: Sequence[str | Path], env: Mapping[str, str]) -> tuple[int | str, str, str]:
    try:
        done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=30)
    except subprocess.TimeoutExpired:
        return "timeout", "", ""
    status = signal.Signals(-done.returncode).name if done.returncode < 0 else done.returncode
    return status, done.stdout, done.stderr.strip()


def gpu_index(bus: int) -> int:
    return bus // 3 - 1  # mkroot puts GPU n on PCI bus 3(n+1)


def observe(probe: Path, env: Mapping[str, str]) -> dict[str, Any]:
    def attempt(device: int) -> tuple[int | str, list[list[str]], str]:
        status, out, err = run([probe, str(device)], env)
        return status, [line.split("\t") for line in out.splitlines()], err

    status, lines, stderr = first = attempt(0)
    calls = {line[1]: line[2] for line in lines if line[0] == "call"}
    devices = [
        {"arch": line[1], "gpu": gpu_index(int(line[2]))} for line in lines if line[0] == "device"
    ]
    results = []
    for device in range(len(devices)):  # a fresh process for each
        code, answers, err = attempt(device) if device else first
        by_call = {line[1]: line[2:] for line in answers if line[0] == "call"}
        launch, text = by_call.get("launch", (None, None))
        results.append(
            {
                "device": device,
                "launch": launch,
                "error_text": None if launch == "hipSuccess" else text,
                "hipFuncGetAttributes": by_call.get("hipFuncGetAttributes", [None])[0],
                "exit": code,
                "stderr": err,
            }
        )

    _, listing, _ = run(["rocminfo"], env)
    agents = re.findall(r"BDFID: +(\d+)(?:(?!BDFID).)*?amdgcn-amd-amdhsa--(\S+)", listing, re.S)
    failure = re.search(r"HSA_STATUS_\w+", listing)
    return {
        "rocminfo": [{"arch": isa, "gpu": gpu_index(int(bdf) >> 8)} for bdf, isa in agents],
        "rocminfo_error": failure and failure.group(),
        "reached_main": ["main"] in lines,
        "hipInit": calls.get("hipInit"),
        "hipGetDeviceCount": calls.get("hipGetDeviceCount"),
        "devices_seen": devices if "hipGetDeviceCount" in calls else None,
        "results": results,
        "exit": status,
        "stderr": stderr,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "runtimes",
        nargs="+",
        metavar="LABEL=LIBDIR",
        help="a name and the folder that holds its libamdhip64.so",
    )
    parser.add_argument(
        "--build",
        type=Path,
        default=HERE / "build",
        help="folder with libkfdsim.so; probes are cached there",
    )
    parser.add_argument("--group", help="run only this group of experiments")
    parser.add_argument("--clang", type=int, help="build every probe with this version of clang")
    args = parser.parse_args()
    folder = args.build.resolve()
    if not (folder / "libkfdsim.so").exists():
        parser.error(f"no libkfdsim.so in {folder}: run make")
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # runtimes abort on purpose

    for case in cases():
        if args.group not in (None, case.group):
            continue
        with tempfile.TemporaryDirectory() as root:
            mkroot.make_root(Path(root), [mkroot.parse_gpu(gpu) for gpu in case.gpus.split()])
            for runtime in args.runtimes:
                label, _, libdir = runtime.partition("=")
                probe = build_probe(folder, case, label, Path(libdir).resolve(), args.clang)
                env = {
                    **BASE_ENV,
                    **case.env,
                    "AMD_COMGR_CACHE": "0",  # It mixes up different compressed bundles.
                    "KFDSIM_ROOT": root,
                    "LD_LIBRARY_PATH": libdir,
                    "LD_PRELOAD": str(folder / "libkfdsim.so"),
                }
                print(
                    json.dumps(
                        {
                            "group": case.group,
                            "runtime": label,
                            "gpus": case.gpus.split(),
                            "env": case.env,
                            "binary_targets": case.targets.split(),
                            "library_targets": case.library.split(),
                            "compiler": compiler_for(case, args.clang)[0],
                            **observe(probe, env),
                        }
                    ),
                    flush=True,
                )


if __name__ == "__main__":
    main()
