"""Puts a machine and a program to every check."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from rocmdoctor.checks import (
    access,
    amd_driver,
    build_results,
    code,
    general,
    libraries,
    nvidia,
    variables,
)
from rocmdoctor.checks.case import Case
from rocmdoctor.errors import DoctorError
from rocmdoctor.facts.machine import Machine
from rocmdoctor.facts.program import Program
from rocmdoctor.finding import Finding, steps, worst_first
from rocmdoctor.runtime.outcomes import Plan, Prediction
from rocmdoctor.runtime.planner import plan
from rocmdoctor.runtime.predict import predict

# In the order in which a launch meets them, so that the first cause comes first.
CHECKS: tuple[Callable[[Case], Iterable[Finding]], ...] = (
    amd_driver.wsl,
    amd_driver.cards_without_compute,
    access.device_access,
    nvidia.driver_state,
    libraries.missing_library,
    general.no_gpu,
    general.wrong_kind_of_build,
    variables.malformed_override,
    variables.hidden_devices,
    variables.wrong_override,
    amd_driver.kernel_too_old,
    nvidia.driver_too_old,
    libraries.tensile_folder,
    code.unknown_to_runtime,
    code.missing_code,
    libraries.incomplete_tensile_files,
    build_results.wrong_results_at_build,
    libraries.mixed_installs,
    variables.ignored_override,
    variables.partly_hidden,
    variables.unproven_override,
    libraries.hipblaslt_folder,
    libraries.uncovered_library,
    general.small_carve_out,
    general.small_shm,
    general.guess,
    general.not_checked,
)


@dataclass(frozen=True)
class Verdict:
    machine: Machine
    program: Program | None
    prediction: Prediction
    plan: Plan | None
    findings: list[Finding]

    @property
    def has_named_program(self) -> bool:
        """Not only the installed rocBLAS."""
        return bool(self.program and self.program.kind != "installed")


def assess(machine: Machine, program: Program | None, *, allow_risky: bool = False) -> Verdict:
    is_nvidias = {gpu.vendor for gpu in machine.gpus if not gpu.integrated} == {"nvidia"}
    if program and program.kind == "installed" and is_nvidias:
        program = None  # An installed rocBLAS says nothing about that GPU.
    prediction = predict(machine, program)
    case = Case(
        machine, program, prediction, plan(machine, program, allow_risky=allow_risky), allow_risky
    )
    findings = [finding for check in CHECKS for finding in _run(check, case)]
    if prediction.outcome == "fails" and all(finding.severity != "error" for finding in findings):
        message = f'{case.subject} is expected to stop with "{prediction.error}".'
        findings.append(Finding("gpu-crash", "error", message, fix=steps(*case.plan_fix())))
    return Verdict(machine, program, prediction, case.plan, worst_first(findings))


def _run(check: Callable[[Case], Iterable[Finding]], case: Case) -> list[Finding]:
    try:
        return list(check(case))
    except DoctorError:
        raise
    except Exception as error:  # One check's bug must not cost the user the others.
        message = f"Could not check {check.__name__.replace('_', ' ')}: {error!r}"
        return [Finding("not-checked", "warning", message)]
