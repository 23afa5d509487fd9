"""The Python interface. Nothing here prints; failures raise DoctorError or OSError."""

import os
from collections.abc import Mapping

from rocmdoctor.binaries.scan import scan
from rocmdoctor.checks.verdict import Verdict, assess
from rocmdoctor.errors import DoctorError, InputError
from rocmdoctor.facts.machine import Gpu, Machine
from rocmdoctor.facts.program import CodeFile, Program
from rocmdoctor.finding import Finding
from rocmdoctor.launch.subject import named_subject
from rocmdoctor.probes.machine import probe
from rocmdoctor.runtime.outcomes import Device, Plan, Prediction
from rocmdoctor.runtime.planner import plan
from rocmdoctor.runtime.predict import predict

__all__ = [
    "CodeFile",
    "Device",
    "DoctorError",
    "Finding",
    "Gpu",
    "InputError",
    "Machine",
    "Plan",
    "Prediction",
    "Program",
    "Verdict",
    "assess",
    "inspect",
    "load",
    "plan",
    "predict",
    "probe",
]


def inspect(*paths: str | os.PathLike[str]) -> list[CodeFile]:
    """The GPU code in files, folders and wheels."""
    return scan(paths)


def load(
    machine: Machine,
    program: str | os.PathLike[str] | None = None,
    env: Mapping[str, str] | None = None,
) -> Program | None:
    """A program with all that it loads, found as `check` finds it; or the installed rocBLAS."""
    name = None if program is None else os.fspath(program)
    return named_subject(name, machine, os.environ if env is None else env)
