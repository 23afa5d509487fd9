"""Whether the code that HIP loads for a device is known to compute wrongly on it."""

from rocmdoctor.facts.machine import Machine
from rocmdoctor.facts.outcomes import Device
from rocmdoctor.facts.program import Program


def wrong_code_reason(machine: Machine, program: Program, device: Device) -> str | None:
    """A clause in lower case that says why the results are wrong. None if no fault is known."""
    return None
