"""Tests a kernel library on every device that the planned environment leaves visible."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from rocmdoctor.binaries.program import installed_program, load_program
from rocmdoctor.builders.selection import VENDORS, Selection, is_reachable
from rocmdoctor.builders.smoke.causes import Subject, findings_of
from rocmdoctor.builders.smoke.child import ChildRun, Stage, Status, run_child
from rocmdoctor.checks.verdict import Verdict, assess
from rocmdoctor.facts.machine import Machine
from rocmdoctor.facts.program import Program
from rocmdoctor.finding import Finding, has_error
from rocmdoctor.runtime.planner import plan
from rocmdoctor.targets import processor
from rocmdoctor.text import file_name


@dataclass(frozen=True)
class DeviceTest:
    gpu: int | None  # Index into machine.gpus; None for the CPU, or where it was not found.
    name: str
    target: str  # As the runtime claimed it.
    stages: tuple[Stage, ...]
    copy_bytes_per_second: float | None = None
    matvec_bytes_per_second: dict[str, float] = field(default_factory=dict)
    computes_wrongly: bool = False


@dataclass(frozen=True)
class Smoke:
    status: Status
    reason: str = ""  # Why it was not run.
    set: Mapping[str, str] = field(default_factory=dict)
    unset: tuple[str, ...] = ()
    devices: tuple[DeviceTest, ...] = ()
    findings: tuple[Finding, ...] = ()


def smoke_test(
    library: Path,
    selection: Selection,
    machine: Machine,
    env: Mapping[str, str],
    *,
    allow_risky: bool = False,
    speed: bool = False,
) -> Smoke:
    """With `speed`, a device whose results were right is timed, and rocBLAS is left out."""
    if selection.backend == "vulkan":
        return Smoke("not-run", "the kernel library has no Vulkan back end")
    if selection.backend == "cpu":
        return _test_devices(library, selection, env, None, None, speed)
    vendor = VENDORS[selection.backend]
    absent = f"no {'AMD' if vendor == 'amd' else 'NVIDIA'} GPU is visible here"
    if not is_reachable(machine, vendor):
        return Smoke("not-run", absent)

    alone = load_program(library, env)
    program = alone if speed else _with_rocblas(alone, machine, env)
    chosen = plan(machine, program, allow_risky=allow_risky)
    chosen = chosen or plan(machine, alone, allow_risky=allow_risky)
    if chosen:
        env, machine = chosen.apply(env), replace(machine, env=chosen.apply(machine.env))
    verdict = assess(machine, program, allow_risky=allow_risky)
    if any(f.id == "devices-hidden" for f in verdict.findings) and not verdict.prediction.devices:
        return Smoke("not-run", f"{absent}: a *_VISIBLE_DEVICES variable hides it")
    rocblas = next((p for p in program.libraries if file_name(p).startswith("librocblas.")), None)
    smoke = _test_devices(library, selection, env, verdict, rocblas, speed)
    return replace(smoke, set=chosen.set, unset=chosen.unset) if chosen else smoke


def _with_rocblas(program: Program, machine: Machine, env: Mapping[str, str]) -> Program:
    """The library as if it linked the rocBLAS that goes with its HIP runtime, as llama.cpp will."""
    if not program.hip:
        return program
    for installs in [[install] for install in machine.installs] or [[]]:
        blas = installed_program(env, installs)
        if blas and blas.rocblas and blas.hip and Path(blas.hip.path).samefile(program.hip.path):
            return replace(
                program,
                code=program.code + blas.code,
                libraries=(*program.libraries, blas.path),
                rocblas=blas.rocblas,
            )
    return program


def _test_devices(
    library: Path,
    selection: Selection,
    env: Mapping[str, str],
    verdict: Verdict | None,
    rocblas: str | None,
    speed: bool,
) -> Smoke:
    """A child for each device, so that one that crashes or hangs does not hide the others."""
    runs = [run_child(library, 0, env, rocblas=rocblas, speed=speed)]
    count = 1 if speed and not verdict else runs[0].facts.get("count", 1)
    runs += [run_child(library, n, env, rocblas=rocblas, speed=speed) for n in range(1, count)]
    devices, tests = [], []
    for position, run in enumerate(runs):
        index = _gpu_index(run, position, verdict)
        subject = _subject(run, index, selection, verdict)
        tests.append((run, subject))
        speeds = run.facts.get("copy"), run.facts.get("matvec", {})
        is_wrong = any(failure.kind == "wrong" for failure in run.failures)
        devices.append(
            DeviceTest(index, subject.label, subject.claimed, run.stages, *speeds, is_wrong)
        )
    findings = findings_of(tests)
    status: Status = "failed" if has_error(findings) else "passed"
    if verdict and "count" in runs[0].facts:
        findings += _untested(verdict.machine, selection, devices)
    return Smoke(status, devices=tuple(devices), findings=tuple(findings))


def _gpu_index(run: ChildRun, position: int, verdict: Verdict | None) -> int | None:
    """By PCI address; by the predicted order where that is unknown or shared by partitions."""
    if not verdict:
        return None
    pci = run.facts.get("pci")
    same = [index for index, gpu in enumerate(verdict.machine.gpus) if pci and gpu.pci == pci]
    predicted = verdict.prediction.devices[position : position + 1]
    return same[0] if len(same) == 1 else next((device.gpu for device in predicted), None)


def _subject(
    run: ChildRun, index: int | None, selection: Selection, verdict: Verdict | None
) -> Subject:
    gpu = verdict.machine.gpus[index] if verdict and index is not None else None
    label = f"GPU {index} ({gpu.target})" if gpu else run.facts.get("name", "the device")
    predicted = [d for d in verdict.prediction.devices if d.gpu == index] if verdict else []
    claimed = processor(run.facts.get("target", predicted[0].target if predicted else ""))
    has_code = claimed in selection.targets or all(device.loads for device in predicted)
    return Subject(label, gpu, claimed, has_code, selection, verdict)


def _untested(machine: Machine, selection: Selection, devices: list[DeviceTest]) -> list[Finding]:
    tested = {device.gpu for device in devices}
    return [
        Finding(
            "not-checked",
            "info",
            f"GPU {index} ({gpu.target}) was not tested: it is hidden from this build.",
        )
        for index, gpu in machine.gpus_of(VENDORS[selection.backend]).items()
        if index not in tested
    ]
