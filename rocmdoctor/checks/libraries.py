"""Checks the libraries that the program loads."""

from collections.abc import Iterator

from rocmdoctor.backends.hip.backend import HIP
from rocmdoctor.backends.hip.code import files_without_code
from rocmdoctor.backends.table import BACKENDS
from rocmdoctor.checks.case import Case
from rocmdoctor.facts.finding import Finding, Severity
from rocmdoctor.facts.fix import Fix, SetEnv
from rocmdoctor.facts.program import PACKAGE_STORES, MissingLibrary
from rocmdoctor.fixes.packages import install_hint
from rocmdoctor.text.wording import file_name, listing

_PACKAGES = {
    **dict.fromkeys(("libamdhip64", "libhsa-runtime64", "libamd_comgr"), "hip-runtime"),
    **dict.fromkeys(("libcudart", "libcublas", "libcublasLt"), "cuda-toolkit"),
    "librocblas": "rocblas",
    "libhipblas": "hipblas-dev",
    "libcuda": "nvidia-driver",
}


def missing_library(case: Case) -> Iterator[Finding]:
    program = case.program
    missing = [
        library
        for library in (program.missing if program else ())
        if _affects_launch(case, library)
    ]
    if not missing:
        return
    first = missing[0]
    names = listing(library.name for library in missing if library.fatal == first.fatal)
    needed_by = file_name(first.needed_by)
    effect = (
        "The program cannot start."
        if first.fatal
        else "The program will skip that GPU backend without an error message."
    )
    severity: Severity = "warning" if case.prediction.outcome == "gpu" else "error"
    message = f"{needed_by} needs {names}, which the dynamic linker cannot find. {effect}"
    if "/" in first.name:
        message = f"{first.name} is missing or is not a valid library for this machine. {effect}"
    yield Finding("library-not-found", severity, message, cure=_missing_library_fix(case, first))


def _affects_launch(case: Case, library: MissingLibrary) -> bool:
    driver = case.machine.nvidia
    lacks_driver = case.has_hardware("nvidia") and not (driver.version and driver.has_device_files)
    if library.name.startswith("libcuda.so") and lacks_driver and not case.machine.gpus_of("amd"):
        # libcuda is part of the driver, and the finding about the driver already has the fix.
        return False
    if library.fatal:
        return bool(case.named_program) or case.has_hardware("amd")
    if library.backend:
        backend = BACKENDS[library.backend]
        return case.has_hardware(backend.vendor) and case.concerns(backend)
    return case.machine.has_gpu_hardware and case.prediction.outcome != "gpu"


def _missing_library_fix(case: Case, library: MissingLibrary) -> Fix:
    if library.found_in:
        add_to_search_path = SetEnv("LD_LIBRARY_PATH", library.found_in, prepend=True)
        return Fix.of(
            f"Add {library.found_in} to the library search path. That folder contains "
            f"{library.name}.",
            add_to_search_path,
        )
    if "/" in library.name:
        return Fix.of("Install or build the library again.")
    host, need = case.machine.host, _PACKAGES.get(library.name.partition(".so")[0])
    if need == "nvidia-driver" and not case.has_hardware("nvidia"):
        return Fix.of(
            "Use a build of the program for this machine. This build is for NVIDIA GPUs, and "
            "this machine has no NVIDIA GPU."
        )
    if need == "nvidia-driver" and host.container:
        return Fix.of("Start the container with: --gpus all")
    if need:
        return Fix.of(
            f"Install the library. If you get a different version than {library.name}, rebuild "
            "the program.",
            install_hint(host, need),
        )
    return Fix.of(
        f"Install the system package that contains {library.name}, or add the library's folder to "
        "LD_LIBRARY_PATH."
    )


def mixed_installs(case: Case) -> Iterator[Finding]:
    files = case.program.rocm_files if case.program and case.has_hardware("amd") else ()
    folders: dict[str, list[str]] = {}
    for path in files:
        store = next((store for store in PACKAGE_STORES if store in path), None)
        # Some Fedora releases keep a separate rocBLAS folder for each family of GPUs.
        folder = path.rpartition("/")[0].partition("/rocm/gfx")[0]
        folders.setdefault(store or folder, []).append(file_name(path))
    if len(folders) > 1:
        yield Finding(
            "libraries-mixed",
            "warning",
            f"{case.subject} loads ROCm libraries from {len(folders)} different folders. If the "
            "libraries come from different ROCm releases, the program can crash or find no GPU. "
            "This prediction does not cover such failures.",
            tuple(f"{folder}: {' '.join(names)}" for folder, names in folders.items()),
            Fix.of(
                "Keep only one ROCm installation in LD_LIBRARY_PATH and in /etc/ld.so.conf.d. "
                "Remove the other installation."
            ),
        )


def uncovered_library(case: Case) -> Iterator[Finding]:
    if not (case.named_program and case.plan):
        return
    used = (device for device in case.plan.prediction.used if device.backend == HIP.name)
    for target, features in dict.fromkeys((device.target, device.features) for device in used):
        if without_code := files_without_code(case.named_program, target, features, case.rules):
            message = (
                f"There is no code for {target} in {listing(without_code)}. This matters only if "
                "the program calls the GPU kernels of such a library."
            )
            yield Finding("binary-missing-arch", "info", message)
