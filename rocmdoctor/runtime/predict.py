"""What will happen when a program starts on a machine."""

from collections.abc import Mapping
from dataclasses import replace

from rocmdoctor.facts.machine import Machine, Vendor
from rocmdoctor.facts.program import Program
from rocmdoctor.runtime.cuda import predict_cuda
from rocmdoctor.runtime.hip import predict_hip
from rocmdoctor.runtime.outcomes import Device, Outcome, Prediction

__all__ = ["Device", "Prediction", "meant_vendors", "predict"]

_WORST_FIRST: tuple[Outcome, ...] = ("fails", "unknown", "gpu", "cpu")


def meant_vendors(machine: Machine, program: Program | None) -> list[Vendor]:
    """Whose GPUs the program will try to use here, in ggml's order."""
    both: tuple[Vendor, ...] = ("nvidia", "amd")
    present = [vendor for vendor in both if machine.gpus_of(vendor)]
    if program is None:
        return present
    lost = {library.vendor for library in program.missing}
    return [vendor for vendor in present if vendor in program.vendors and vendor not in lost]


def predict(
    machine: Machine, program: Program | None, env: Mapping[str, str] | None = None
) -> Prediction:
    """For the machine's own environment, or for `env`. It assumes full offload."""
    env = machine.env if env is None else env
    if fatal := [library for library in program.missing if library.fatal] if program else []:
        return Prediction("fails", error=f"error while loading shared libraries: {fatal[0].name}")
    parts = [
        (predict_hip if vendor == "amd" else predict_cuda)(machine, program, env)
        for vendor in meant_vendors(machine, program)
    ] or [Prediction("cpu")]
    worst = min(parts, key=lambda part: _WORST_FIRST.index(part.outcome))
    whole = replace(
        worst,
        devices=tuple(device for part in parts for device in part.devices),
        doubts=tuple(doubt for part in parts for doubt in part.doubts),
    )
    is_blind = machine.host.has_dxg and not machine.gpus and not machine.answer_of("rocminfo")
    if is_blind or (program and (program.unread or (program.may_load_more and machine.gpus))):
        return replace(whole, outcome="unknown")
    if program and whole.outcome == "cpu" and program.other_backends:
        doubt = f"its {program.other_backends[0]} back end is not looked into"
        return replace(whole, outcome="unknown", doubts=(*whole.doubts, doubt))
    return whole
