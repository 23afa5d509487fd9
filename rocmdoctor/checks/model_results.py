"""Says that a GPU's answers are wrong, and names the likely causes."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rocmdoctor.checks.verdict import Verdict
from rocmdoctor.data import load_rows
from rocmdoctor.finding import Finding, steps
from rocmdoctor.runtime.overrides import soundness
from rocmdoctor.targets import processor
from rocmdoctor.versions import parse_version, version_text


class Fault(NamedTuple):
    """A row of data/known_faults.toml."""

    cause: str
    fix: str
    source: str
    hip: str = ""
    target: str = ""


def wrong_results(verdict: Verdict, symptoms: Sequence[str]) -> Finding:
    causes = dict(_causes(verdict))
    name = verdict.program.name if verdict.program else "The build"
    return Finding(
        "wrong-results",
        "error",
        " ".join([f"{name} runs on the GPU, but its results differ from the CPU's.", *causes]),
        tuple(symptoms),
        steps(*causes.values()),
    )


def _causes(verdict: Verdict) -> Iterator[tuple[str, str]]:
    """Each cause with its fix, the likeliest first."""
    prediction = verdict.plan.prediction if verdict.plan else verdict.prediction
    used = [device for device in prediction.devices if device.used]
    claims = {verdict.machine.gpus[device.gpu].target: processor(device.target) for device in used}
    overrides = [(r, c, soundness(r, c)) for r, c in claims.items() if r != c]
    for real, claimed, judged in overrides:
        if judged.verdict != "safe":
            yield (
                f"The likeliest cause is the override that runs {claimed} code on {real}, which is"
                " not known to be sound.",
                f"Use a build, and a rocBLAS, with code for {real} itself.",
            )

    hip = verdict.program.hip if verdict.program else None
    release = version_text(parse_version(hip.version if hip else None)[:2])
    for fault in load_rows("known_faults", "fault", Fault):
        if hip and fault.hip in ("", release) and fault.target in ("", *claims):
            yield fault.cause, fault.fix
    if len(used) > 1:
        yield (
            "Copies between several GPUs are a common cause.",
            "Verify each GPU alone, by naming it in "
            + ("HIP_VISIBLE_DEVICES." if hip else "CUDA_VISIBLE_DEVICES."),
        )
    for real, claimed, judged in overrides:
        if judged.verdict == "safe":
            yield f"The override from {real} to {claimed} is sound, so hardly the cause.", ""
    runtime = f"this release of ROCm (HIP {release})" if release else "the GPU's driver"
    yield (
        f"The fault may lie in {runtime}, in this build, or in an overclocked or failing GPU.",
        f"Try another release of {'ROCm' if hip else 'the driver'} or of llama.cpp"
        + (", or a Vulkan build." if hip else "."),
    )
