"""Chooses the fix for a library that cannot be loaded. It depends on whose library that is."""

from collections.abc import Sequence

from rocmdoctor.facts.fix import NO_FIX, Command, Fix, SetEnv
from rocmdoctor.facts.library_owners import owner_of, release_of
from rocmdoctor.facts.program import MissingLibrary
from rocmdoctor.fixes.choice import fix_that_applies_plan
from rocmdoctor.fixes.packages import install_hint, library_hint, reinstall_hint
from rocmdoctor.runtime.forecast import Forecast
from rocmdoctor.text.shells import shell_line
from rocmdoctor.text.versions import parse_version
from rocmdoctor.text.wording import file_name

_PACKAGES = {
    **dict.fromkeys(("libamdhip64", "libhsa-runtime64", "libamd_comgr"), "hip-runtime"),
    **dict.fromkeys(("libcudart", "libcublas", "libcublasLt"), "cuda-toolkit"),
    "librocblas": "rocblas",
    "libhipblas": "hipblas-dev",
    "libcuda": "nvidia-driver",
}
_BUILD_FOR_THIS_SYSTEM = "Use a build of the program that was made for this system."


def library_fix(forecast: Forecast, fault: MissingLibrary, others: Sequence[MissingLibrary]) -> Fix:
    """`others` are faults of the same kind, which the same fix should solve."""
    repair = forecast.repair
    if repair and fault not in repair.program.missing:
        return Fix.any_of(
            fix_that_applies_plan(forecast),
            Fix.of("Change the library search path in your shell:", *repair.changes),
            _fix_for_file(forecast, fault, others) if fault.path and not fault.variable else NO_FIX,
        )
    if fault.found_in:
        return Fix.of(
            f"Add {fault.found_in} to the library search path. That folder contains {fault.name}.",
            SetEnv("LD_LIBRARY_PATH", fault.found_in, prepend=True),
        )
    if fault.kind in ("missing", "foreign") and "/" not in fault.name:
        return _fix_for_absent_library(forecast, fault)
    fix = _fix_for_file(forecast, fault, others)
    if fault.variable:
        what = "folder" if fault.variable == "LD_LIBRARY_PATH" else "name"
        return Fix.any_of(Fix.of(f"Remove that file's {what} from {fault.variable}."), fix)
    return fix


def _fix_for_file(
    forecast: Forecast, fault: MissingLibrary, others: Sequence[MissingLibrary]
) -> Fix:
    path = fault.path or fault.name
    match fault.kind:
        case "not-executable":
            return Fix.of(Command(shell_line(["chmod", "+x", path])))
        case "unreadable":
            return Fix.of(Command(shell_line(["sudo", "chmod", "a+r", path])))
        case "noexec":
            return Fix.of(
                "Move the program and its libraries to another file system, or mount this one "
                "without noexec. This command shows the mount:",
                Command(shell_line(["findmnt", "--target", path])),
            )
        case "text-link":
            links = (
                Command(shell_line(["ln", "-sf", "--", f.detail, f.path or ""]))
                for f in (fault, *others)
            )
            return Fix.any_of(
                reinstall_hint(forecast.machine.host, path)
                or Fix.of("Unpack the archive again on this machine, with tar or unzip."),
                Fix.of("Make the links yourself, and then check again:", *links),
            )
        case "executable-stack":
            return Fix.of(
                "Use a newer release of that library. Until then, allow an executable stack, "
                "which removes one protection against attacks:",
                SetEnv("GLIBC_TUNABLES", "glibc.rtld.execstack=2", prepend=True),
            )
        case "no-interpreter" | "other-processor":
            return Fix.of(_BUILD_FOR_THIS_SYSTEM, _get_build(forecast))
        case "version" | "symbol":
            return _fix_for_mismatch(forecast, fault)
    return Fix.of(
        "Install, download or unpack that file again. Check first that the disk is not full.",
        reinstall_hint(forecast.machine.host, path),
    )


def _get_build(forecast: Forecast) -> Fix:
    return forecast.app.get_build(()) if forecast.named_program else NO_FIX


def _fix_for_mismatch(forecast: Forecast, fault: MissingLibrary) -> Fix:
    match owner_of(fault.name or file_name(fault.needed_by)):
        case "llama.cpp":
            return Fix.of(
                "Take the program and all its libggml and libllama files from one build. Unpack or "
                "install that build into an empty folder."
            )
        case "rocm" | "cuda":
            advice = "Install the release of ROCm or CUDA that the program was built with."
            return Fix.any_of(Fix.of(advice), _get_build(forecast))
        case "nvidia-driver":
            return Fix.of("Update NVIDIA's driver, and then reboot.")
    return Fix.of(
        f"{_BUILD_FOR_THIS_SYSTEM} This one needs newer system libraries. Do not replace glibc or "
        "libstdc++ by hand, because other programs depend on them.",
        _get_build(forecast),
    )


def _fix_for_absent_library(forecast: Forecast, fault: MissingLibrary) -> Fix:
    machine, name = forecast.machine, fault.name
    owner, need = owner_of(name), _PACKAGES.get(name.partition(".so")[0])
    if owner == "llama.cpp":
        return Fix.of(
            f"Put {name} next to the program, from the same build. Copy or unpack the whole folder "
            "of that build, and not only the program."
        )
    if owner == "nvidia-driver":
        if not machine.gpus_of("nvidia") and not any(c.vendor == "nvidia" for c in machine.cards):
            return Fix.of(
                "Use a build of the program for this machine. This build is for NVIDIA GPUs, and "
                "this machine has no NVIDIA GPU."
            )
        if machine.host.container:
            return Fix.of("Start the container with: --gpus all")
        return Fix.of("Install NVIDIA's driver.", install_hint(machine.host, "nvidia-driver"))
    if owner in ("glibc", "system"):
        advice = f"Install the system package that contains {name}."
        return Fix.of(advice, library_hint(machine.host, name))
    release = release_of(name)
    installed = [install.version for install in machine.installs if install.version]
    if owner == "rocm" and release and installed and not _may_provide(installed, release):
        advice = (
            f"Install {release}, which this build needs. This machine has ROCm {installed[0]}, and "
            "a link to its library does not work."
        )
        return Fix.any_of(_get_build(forecast), Fix.of(advice))
    return Fix.of(
        f"Install the library from {release or 'the same release as the other GPU libraries'}. If "
        f"you get a different version than {name}, rebuild the program.",
        install_hint(machine.host, need) if need else "",
    )


def _may_provide(installed: Sequence[str], release: str) -> bool:
    """ROCm 10 keeps the library names of ROCm 7."""
    majors = {min(parse_version(version)[:1], (7,)) for version in installed}
    return parse_version(release)[:1] in majors
