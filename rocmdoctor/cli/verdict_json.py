"""A verdict as the object that `check --json` prints."""

from typing import Any

from rocmdoctor.checks.verdict import Verdict
from rocmdoctor.cli.code_view import file_json
from rocmdoctor.runtime.outcomes import Prediction

_GPU_FIELDS = ("vendor", "target", "name", "pci", "integrated", "vram_bytes")


def _devices(prediction: Prediction) -> list[dict[str, Any]]:
    return [{"gpu": d.gpu, "target": d.target, "loads": d.loads} for d in prediction.devices]


def verdict_json(verdict: Verdict) -> dict[str, Any]:
    machine, program, plan, prediction = (
        verdict.machine,
        verdict.program,
        verdict.plan,
        verdict.prediction,
    )
    return {
        "gpus": [{name: getattr(gpu, name) for name in _GPU_FIELDS} for gpu in machine.gpus],
        "installs": machine.installs,
        "program": program
        and {
            "path": program.path,
            "kind": program.kind,
            "is_guess": bool(program.guessed_for),
            "hip": program.hip and {"path": program.hip.path, "version": program.hip.version},
            "tensile": program.rocblas
            and {"path": program.rocblas.path, "targets": program.rocblas.targets},
            "files": [file_json(file) for file in program.code],
        },
        "prediction": {
            "outcome": prediction.outcome,
            "devices": _devices(prediction),
            "error": prediction.error,
            "doubts": prediction.doubts,
        },
        "plan": plan
        and {
            "outcome": plan.outcome,
            "set": plan.set,
            "unset": plan.unset,
            "devices": _devices(plan.prediction),
        },
        "findings": verdict.findings,
    }
