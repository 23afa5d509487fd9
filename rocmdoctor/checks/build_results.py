"""Repeats what the smoke test found when rocmdoctor built the program."""

from collections.abc import Iterator, Sequence

from rocmdoctor.checks.case import Case
from rocmdoctor.facts.program import CPU
from rocmdoctor.finding import Finding, Severity, steps
from rocmdoctor.text import listing


def wrong_results_at_build(case: Case) -> Iterator[Finding]:
    if not case.program or not (chips := case.program.wrong_results_on):
        return
    devices = (case.plan.prediction if case.plan else case.prediction).devices
    in_use = {CPU, *(case.machine.gpus[device.gpu].target for device in devices if device.used)}
    yield computed_wrongly(case.program.name, chips, "error" if in_use & {*chips} else "warning")


def computed_wrongly(name: str, chips: Sequence[str], severity: Severity) -> Finding:
    where = listing("the CPU" if chip == CPU else chip for chip in chips)
    if CPU in chips:
        advice = "The compiler may be faulty. Name another one in CXX, and build again."
    else:
        advice = (
            "Look for faults in the kernel's log (sudo dmesg), undo any overclocking, or change "
            "the driver or the runtime. Then build again. A build with --backend vulkan does not "
            "use this runtime."
        )
    return Finding(
        "wrong-results",
        severity,
        f"When {name} was built, the smoke test gave wrong results on {where}. Do not trust its "
        "answers there.",
        fix=steps(
            advice,
            "The mark stays until this build passes the smoke test, or until you remove "
            "the build with rocmdoctor builds --remove ID.",
        ),
    )
