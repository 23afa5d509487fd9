"""Shows what a build made, what that proved, and what to do next."""

import os
from pathlib import Path
from typing import Any

from rocmdoctor.builders.pipeline import Report, Request
from rocmdoctor.builders.smoke.child import STAGE_NAMES
from rocmdoctor.builders.smoke.runner import Smoke
from rocmdoctor.cli import output
from rocmdoctor.finding import has_error
from rocmdoctor.launch.resolve import find_program
from rocmdoctor.text import shell_line

_STYLES = {"passed": "green", "failed": "bold red", "not-run": "dim"}
_LABEL_WIDTH = 8
_CLONE = "git clone https://github.com/ggml-org/llama.cpp"


def json_fields(request: Request, report: Report) -> dict[str, Any]:
    smoke = report.smoke
    return {
        "backend": report.selection.backend,
        "targets": report.selection.targets,
        "artifact": report.artifact,
        "cached": report.cached,
        "compiler": report.toolchain.compiler if report.toolchain else None,
        "smoke": {
            "status": smoke.status,
            "reason": smoke.reason,
            "set": smoke.set,
            "unset": smoke.unset,
            "devices": [
                {"gpu": each.gpu, "name": each.name, "target": each.target, "stages": each.stages}
                for each in smoke.devices
            ],
        },
        "commands": report.commands,
        "next": _next_commands(request, report),
        "findings": report.findings,
    }


def show(request: Request, report: Report) -> None:
    if report.commands:
        _show_dry_run(request, report)
        return
    if report.artifact:
        what = "llama.cpp" if request.source else "a wheel" if request.pip else "the kernel library"
        cached = " (from the cache)" if report.cached else ""
        verb = "Set up" if request.configure_only else "Built"
        output.paragraph(f"{what} for {report.selection}{cached}", _label(verb))
        output.line(_label(""), str(report.artifact))
    if report.artifact or report.smoke.devices:
        _show_smoke(report.smoke)
        output.line()
    if report.findings:
        output.show_findings(report.findings)
    if report.artifact:
        if report.findings:
            output.line()
        output.paragraph(_proved(report), _label("Proved"))
        commands = _next_commands(request, report)
        for position, command in enumerate(commands):
            output.line(_label("" if position else "Next"), (command, "bold"))
        if not commands:
            is_stored = request.is_llama and not request.configure_only
            marked = (
                "The build is stored, but run and package will refuse it. " if is_stored else ""
            )
            output.paragraph(f"{marked}Apply the fix above, then build again.", _label("Next"))


def _label(text: str) -> output.Span:
    return (text.ljust(_LABEL_WIDTH), "bold")


def _show_dry_run(request: Request, report: Report) -> None:
    output.paragraph(f"A build for {report.selection} would run:", stderr=True)
    for line in report.commands:
        output.write(line)
    if request.is_llama:
        note = "The real build works on a copy of the sources, in rocmdoctor's cache folder."
        output.paragraph(note, stderr=True)
    output.show_findings(report.findings, stderr=True)


def _show_smoke(smoke: Smoke) -> None:
    if smoke.status == "not-run":
        output.paragraph(f"The smoke test was not run: {smoke.reason}.", _label("Smoke"))
        return
    changes = [shell_line([], smoke.set)] * bool(smoke.set)
    changes += [f"{name} unset" for name in smoke.unset]
    under = f", with {' and '.join(changes)}" if changes else ""
    output.paragraph(f"{smoke.status}{under}", _label("Smoke"))
    for device in smoke.devices:
        output.line(_label(""), device.name)
        for stage in device.stages:
            status = (stage.status.replace("-", " "), _STYLES[stage.status])
            output.line(_label(""), f"  {STAGE_NAMES[stage.name]:<18}", status)


def _proved(report: Report) -> str:
    """Only what every device showed."""
    devices = report.smoke.devices

    def passed(name: str) -> bool:
        stages = [stage for device in devices for stage in device.stages if stage.name == name]
        return bool(stages) and all(stage.status == "passed" for stage in stages)

    if report.selection.backend == "vulkan":
        return "The compiler works. Nothing was run on a GPU."
    builds = f"{report.toolchain} builds for {report.selection}"
    if passed("results"):
        blas = " So does rocBLAS." if passed("rocblas") else ""
        return f"{builds}, and its code runs here and gives right results.{blas}"
    if passed("launch"):
        return f"{builds}, and its code launches here. Right results were not shown."
    return f"{builds}. Its code was not seen to run."


def _next_commands(request: Request, report: Report) -> list[str]:
    if not report.artifact or has_error(report.findings):
        return []
    if request.pip:
        # Without the flag, pip keeps an installed build of the same version.
        return [shell_line(["pip", "install", "--force-reinstall", report.artifact])]
    if request.source and not request.configure_only:
        return [_use_programs(report.artifact, report.selection.for_others)]
    source = request.source or Path("llama.cpp")
    build = ["rocmdoctor", "build", "--source", str(source), *_same_choice(request, report)]
    return [_CLONE] * (not source.exists()) + [shell_line(build)]


def _same_choice(request: Request, report: Report) -> list[str]:
    selection = report.selection
    words = [word for path in request.snapshots for word in ("--from", str(path))]
    if selection.targets and not words and request.target != "auto":
        words = ["--target", ",".join(selection.targets)]
    elif request.backend or not selection.targets or selection.notes:
        words += ["--backend", selection.backend]
    words += [f"-D{name}={value}" for name, value in request.defines.items()]
    return words + ["--allow-risky"] * request.allow_risky


def _use_programs(folder: Path, for_others: bool) -> str:
    names = ("llama-completion", "llama-cli", "main", "llama-server", "server")
    program = next((folder / name for name in names if (folder / name).exists()), None)
    if not program or for_others:
        return shell_line(["rocmdoctor", "inspect", folder])
    # The bare name will do unless another program of that name comes first.
    name = program.name if find_program(program.name, os.environ).samefile(program) else program
    return shell_line(["rocmdoctor", "run", "--", name, "-m", "MODEL.gguf"])
