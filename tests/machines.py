"""Machines and programs for tests that need no runtime."""

from rocmdoctor.facts.launch import CommandLine, Facts, Launch
from rocmdoctor.facts.machine import DeviceFile, Gpu, Host, Machine
from rocmdoctor.facts.program import Bundle, CodeFile, HipRuntime, Image, Program, TensileFolder
from rocmdoctor.facts.targets import is_integrated
from tests.lab import mkroot

DEBIAN_TARGETS = "gfx803 gfx900 gfx906 gfx908 gfx90a gfx1010 gfx1030 gfx1100 gfx1101 gfx1102"


def make_root(folder, gpus):
    """The lab's sys/, dev/ and proc/ for these GPUs, for `check --root`."""
    mkroot.make_root(folder, [mkroot.parse_gpu(gpu) for gpu in gpus.split()])
    return folder


def machine(targets, host=None, **env):
    gpus = (
        Gpu(
            "nvidia" if target.startswith("sm_") else "amd",
            target,
            f"Card {target}",
            integrated=is_integrated(target),
            vram_bytes=8 << 30,
            uuid=f"GPU-{0xA0 + index:02x}{index:014x}",
            render=None if target[0] == "s" else DeviceFile(f"/dev/dri/renderD{128 + index}", "ok"),
        )
        for index, target in enumerate(targets.split())
    )
    return Machine(tuple(gpus), env, host or Host())


def code_file(name, targets, role="own", packing="plain", version=None):
    images = tuple(Image(target, version) for target in targets.split())
    vendor = "nvidia" if targets.startswith(("sm_", "compute_")) else "amd"
    return CodeFile(f"/lib/{name}", vendor, (Bundle(packing, images),), role)


def llama(targets=DEBIAN_TARGETS, blas=None, hip="6.4", **fields):
    blas = blas or targets
    return Program(
        "/bin/llama-cli",
        **{
            "code": (
                code_file("libggml-hip.so", targets),
                code_file("librocblas.so.4", blas, "blas"),
            ),
            "hip": HipRuntime("/lib/libamdhip64.so.6", hip),
            "rocblas": TensileFolder("/lib/rocblas/library", tuple(blas.split())),
            "uses_ggml": True,
            "skips_igpus": True,
            **fields,
        },
    )


def write_files(folder, files, mode=0o644):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(str(text))
        (folder / name).chmod(mode)
    return folder


def about_to_run(here, program, *arguments):
    """The facts for `rocmdoctor run -- PROGRAM ARGUMENT...`."""
    path = (program.guessed_for or program.path) if program else "/bin/sh"
    argv = (path, *arguments)
    return Facts(here, program, Launch(here.env, argv), CommandLine(argv, path, here.env))
