"""The libraries that the program loads, and the kernel folders beside them."""

from collections.abc import Iterable, Iterator

from rocmdoctor.checks.case import Case
from rocmdoctor.checks.packages import install_hint
from rocmdoctor.facts.program import PACKAGE_STORES, MissingLibrary, TensileFolder
from rocmdoctor.finding import Finding, Severity, command, steps
from rocmdoctor.runtime import hip_code
from rocmdoctor.text import file_name, listing, shell_word

_PACKAGES = {
    **dict.fromkeys(("libamdhip64", "libhsa-runtime64", "libamd_comgr"), "hip-runtime"),
    **dict.fromkeys(("libcudart", "libcublas", "libcublasLt"), "cuda-toolkit"),
    "librocblas": "rocblas",
    "libhipblas": "hipblas-dev",
    "libcuda": "nvidia-driver",
}
_HANDS_OVER_TO_HIPBLASLT = ("gfx1200", "gfx1201")


def missing_library(case: Case) -> Iterator[Finding]:
    program = case.program
    missing = [
        library for library in (program.missing if program else ()) if _matters(case, library)
    ]
    if not missing:
        return
    first = missing[0]
    names = listing(library.name for library in missing if library.fatal == first.fatal)
    needer = file_name(first.needed_by)
    effect = (
        "the program cannot start" if first.fatal else "that GPU back end is skipped without a word"
    )
    severity: Severity = "warning" if case.prediction.outcome == "gpu" else "error"
    message = f"{needer} needs {names}, which the loader will not find, so {effect}."
    if "/" in first.name:
        message = f"{first.name} is missing or is no library for this machine, so {effect}."
    yield Finding("library-not-found", severity, message, fix=steps(*_how_to_get(case, first)))


def _matters(case: Case, library: MissingLibrary) -> bool:
    driver, vendor = case.machine.nvidia, library.vendor
    lacks_driver = case.hardware("nvidia") and not (driver.version and driver.has_device_files)
    if library.name.startswith("libcuda.so") and lacks_driver and not case.machine.gpus_of("amd"):
        return False  # It comes with the driver, whose own finding says what to do.
    if library.fatal:
        return bool(case.named_program) or case.hardware("amd")
    if vendor:
        return case.hardware(vendor) and case.concerns(vendor)
    return case.machine.has_gpu_hardware and case.prediction.outcome != "gpu"


def _how_to_get(case: Case, library: MissingLibrary) -> tuple[str, ...]:
    if library.found_in:
        folder = shell_word(library.found_in)
        export = f'export LD_LIBRARY_PATH={folder}"${{LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}}"'
        return f"It is in {library.found_in}:", command(export)
    if "/" in library.name:
        return ("Install or build it again.",)
    host, need = case.machine.host, _PACKAGES.get(library.name.partition(".so")[0])
    if need == "nvidia-driver" and not case.hardware("nvidia"):
        return (
            "It was built for NVIDIA GPUs, and there is none here. Use a build for this machine.",
        )
    if need == "nvidia-driver" and host.container:
        return ("Start the container with: --gpus all",)
    if need:
        advice = (
            f"Install it. If that brings another version than {library.name}, rebuild the program."
        )
        return advice, install_hint(host, need)
    return ("Install the package that has it, or put its folder on LD_LIBRARY_PATH.",)


def mixed_installs(case: Case) -> Iterator[Finding]:
    files = case.program.rocm_files if case.program and case.hardware("amd") else ()
    folders: dict[str, list[str]] = {}
    for path in files:
        store = next((store for store in PACKAGE_STORES if store in path), None)
        # Fedora has kept rocBLAS for each family of GPUs in a folder of its own.
        folder = path.rpartition("/")[0].partition("/rocm/gfx")[0]
        folders.setdefault(store or folder, []).append(file_name(path))
    if len(folders) > 1:
        yield Finding(
            "libraries-mixed",
            "warning",
            f"{case.subject} loads ROCm's libraries from {len(folders)} places. Mixed releases "
            "can crash or find no GPU, and this prediction does not allow for that.",
            tuple(f"{folder}: {' '.join(names)}" for folder, names in folders.items()),
            "Leave one ROCm on LD_LIBRARY_PATH and in /etc/ld.so.conf.d, and remove the other.",
        )


def tensile_folder(case: Case) -> Iterator[Finding]:
    folder = case.program.rocblas if case.program else None
    if not folder or folder.targets or folder.shared_index or not case.prediction.devices:
        return
    state = "holds no index file" if folder.exists else "does not exist"
    effect = "rocBLAS will abort at its first matrix product."
    if folder.variable:
        message = f"{folder.variable} names {shell_word(folder.path)}, which {state}. {effect}"
        fix = steps(*case.plan_fix()) or command(f"unset {folder.variable}")
    else:
        message = f"rocBLAS looks for its Tensile files in {folder.path}, which {state}. {effect}"
        advice = "Copy rocblas/library beside the library, or install rocBLAS whole."
        fix = steps(advice, install_hint(case.machine.host, "rocblas"))
    yield Finding("blas-library-missing", "error", message, fix=fix)


def incomplete_tensile_files(case: Case) -> Iterator[Finding]:
    if not case.plan or not case.program:
        return
    folder = hip_code.folder_in_use(case.program.rocblas, case.plan.apply(case.machine.env))
    used = (device.target for device in case.plan.prediction.devices if device.used)
    if folder and (finding := incomplete_folder(folder, used)):
        yield finding


def incomplete_folder(folder: TensileFolder, targets: Iterable[str]) -> Finding | None:
    if not (lacking := [target for target in targets if target in folder.incomplete]):
        return None
    message = (
        f"The index for {listing(lacking)} in {folder.path} is empty, or has no kernel files "
        "beside it. rocBLAS will fail once a prompt is long enough to reach it."
    )
    fix = "Install rocBLAS again, whole. An index copied from another target does not work."
    return Finding("blas-library-missing", "error", message, fix=fix)


def hipblaslt_folder(case: Case) -> Iterator[Finding]:
    env = case.machine.env
    folder = hip_code.folder_in_use(case.program.hipblaslt, env) if case.program else None
    devices = (case.plan.prediction if case.plan else case.prediction).devices
    switch = env.get("ROCBLAS_USE_HIPBLASLT")
    lacking = [d.target for d in devices if folder and d.used and d.target not in folder.targets]
    # hipBLASLt is not built for these, and nothing asks it unless told to.
    lacking = [
        t
        for t in lacking
        if switch == "1" or not t.startswith(("gfx8", "gfx10", "gfx900", "gfx906", "gfx90c"))
    ]
    if not folder or not lacking or switch == "0":
        return
    is_asked = switch == "1" or any(target in _HANDS_OVER_TO_HIPBLASLT for target in lacking)
    yield Finding(
        "blas-missing-arch" if folder.targets else "blas-library-missing",
        "warning" if is_asked or folder.variable else "info",
        f"hipBLASLt has no files for {listing(lacking)} in {folder.path}. When it is called it "
        "prints 'rocblaslt error', and rocBLAS goes on without it.",
        fix=command(
            f"unset {folder.variable}" if folder.variable else "export ROCBLAS_USE_HIPBLASLT=0"
        ),
    )


def uncovered_library(case: Case) -> Iterator[Finding]:
    program, rules = case.named_program, case.rules
    devices = case.plan.prediction.devices if case.plan else ()
    kinds = dict.fromkeys(
        (d.target, d.features) for d in devices if d.used and d.target[:3] == "gfx"
    )
    for target, features in kinds:
        lacking = [
            file.name
            for file in (program.code if program else ())
            if file.vendor == "amd"
            and not file.name.startswith(hip_code.OPTIONAL_LIBRARIES)
            and hip_code.file_gap(file, target, features, rules)
        ]
        if lacking:
            message = (
                f"There is no {target} code in {listing(lacking)}. That matters only if its "
                "kernels are called."
            )
            yield Finding("binary-missing-arch", "info", message)
