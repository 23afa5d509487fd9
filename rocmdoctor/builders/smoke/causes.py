"""Gives each way in which a device can fail the smoke test its own finding and fix."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from rocmdoctor.builders.selection import Selection
from rocmdoctor.builders.smoke.child import STAGE_NAMES, ChildRun, Failure
from rocmdoctor.checks.logs.diagnose import diagnose
from rocmdoctor.checks.packages import install_hint
from rocmdoctor.checks.verdict import Verdict
from rocmdoctor.facts.machine import Gpu
from rocmdoctor.finding import Finding, command, steps
from rocmdoctor.targets import processor
from rocmdoctor.text import listing

# HIP and CUDA share these numbers. Which one stands for missing code varies by release.
_NO_CODE = (98, 200, 209, 218, 303)
_NO_MEMORY = 2
_OLD_DRIVER = (35, 222, 803, 804)
# What can keep a runtime from listing a GPU.
_DEVICE_CAUSES = (
    *("device-permission", "device-not-passed", "devices-hidden", "driver-not-loaded"),
    *("driver-too-old", "override-malformed", "override-wrong", "library-not-found"),
    *("gpu-unsupported", "libraries-mixed"),
)
_BLAS_CAUSES = ("blas-missing-arch", "blas-library-missing")


@dataclass(frozen=True)
class Subject:
    """The device that was tested, and what the files had predicted for it."""

    label: str
    gpu: Gpu | None
    claimed: str
    has_code: bool
    selection: Selection
    verdict: Verdict | None


def findings_of(tests: Sequence[tuple[ChildRun, Subject]]) -> list[Finding]:
    """Like devices that fail alike share their findings."""
    groups: dict[object, list[tuple[ChildRun, Subject]]] = {}
    for run, subject in tests:
        ways = tuple(replace(failure, detail="") for failure in run.failures)
        likeness = (subject.gpu and subject.gpu.target, subject.claimed, ways)
        groups.setdefault(likeness, []).append((run, subject))
    findings = []
    for group in groups.values():
        run, subject = group[0]
        label = listing(each.label for _, each in group)
        findings += _findings_of_one(run, replace(subject, label=label))
    return list(dict.fromkeys(findings))


def _findings_of_one(run: ChildRun, subject: Subject) -> list[Finding]:
    findings: dict[str, Finding] = {}
    for failure in run.failures:
        finding = _cause(failure, run, subject)
        if same := findings.get(finding.id):  # Wrong numbers from rocBLAS too are one cause.
            finding = replace(same, evidence=same.evidence + finding.evidence)
        findings[finding.id] = finding
    return list(findings.values())


def _cause(failure: Failure, run: ChildRun, subject: Subject) -> Finding:
    said: tuple[str, ...] = (f"{STAGE_NAMES[failure.stage]}: {failure.detail}",)
    if failure.kind == "crash":
        said += run.stderr[-2:]

    def error(id: str, message: str, fix: str) -> Finding:
        return Finding(id, "error", message, said, fix)

    if failure.kind == "wrong":
        message = f"The kernels run on {subject.label}, but their results are wrong."
        return error("wrong-results", message, _when_misbehaving(subject))
    if failure.kind == "hang":
        message = f"The smoke test hung on {subject.label}."
        return error("gpu-hang", message, _when_misbehaving(subject))
    if failure.stage != "rocblas" and _lacks_code(failure, subject):
        return error(
            "binary-missing-arch",
            f"This build is for {listing(subject.selection.targets)}, and has no code for "
            f"{subject.label}.",
            "Add --no-smoke if it is for another machine. For this one, use --target auto.",
        )
    if known := _known_cause(failure, run, subject):
        return replace(known, evidence=(*said[:1], *known.evidence))
    if failure.kind == "unloadable":
        host = subject.verdict.machine.host if subject.verdict else None
        need = "rocblas" if failure.stage == "rocblas" else "hip-runtime"
        hint = install_hint(host, need) if host and subject.selection.backend == "hip" else ""
        fix = steps(hint, "If the library named is installed, add its folder to LD_LIBRARY_PATH.")
        return error("library-not-found", "The smoke test could not load a library.", fix)
    if failure.code == _NO_MEMORY and failure.stage != "rocblas":
        message = f"There is too little free memory on {subject.label} for the smoke test."
        return error("out-of-memory", message, "Stop what else is using it.")
    if failure.code in _OLD_DRIVER:
        message = "The driver is missing, or older than this toolkit needs."
        return error("driver-too-old", message, "Update the driver, or use an older toolkit.")
    if failure.kind == "error" and failure.stage == "device":
        fix = command("rocmdoctor check --verbose")
        return error("step-failed", "The runtime finds no GPU that it can use.", fix)
    message = f"The smoke test crashed on {subject.label}."
    return error("gpu-crash", message, _when_misbehaving(subject))


def _lacks_code(failure: Failure, subject: Subject) -> bool:
    """Some releases of HIP abort or fault where others return an error."""
    return failure.code in _NO_CODE or (failure.kind == "crash" and not subject.has_code)


def _known_cause(failure: Failure, run: ChildRun, subject: Subject) -> Finding | None:
    """What the files, or else the runtime's own words, say of a failure at this stage."""
    causes = {"runtime": _DEVICE_CAUSES, "device": _DEVICE_CAUSES, "rocblas": _BLAS_CAUSES}
    if not subject.verdict or failure.stage not in causes:
        return None
    findings = [*subject.verdict.findings, *diagnose(run.stderr, verdict=subject.verdict)]
    return next(
        (f for f in findings if f.severity == "error" and f.id in causes[failure.stage]), None
    )


def _when_misbehaving(subject: Subject) -> str:
    if subject.selection.backend == "cpu":
        return "The compiler may be faulty. Name another in CXX."
    gpu, overridden = subject.gpu, ""
    if gpu and gpu.vendor == "amd" and gpu.target != processor(subject.claimed):
        overridden = (
            f"This {gpu.target} is claiming to be {processor(subject.claimed)}; a ROCm with "
            f"libraries for {gpu.target} itself would rule that out as the cause."
        )
    return steps(
        "Do not trust this GPU's output yet. Look for faults in the kernel's log (sudo dmesg), "
        "undo any overclocking, and try another release of the driver and runtime.",
        overridden,
        "A build with --backend vulkan does without this runtime.",
    )
