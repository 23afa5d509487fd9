"""rocmdoctor env: the plan, for whatever starts the program."""

import os
from typing import Annotated, Literal

import typer

from rocmdoctor.cli import output
from rocmdoctor.cli.options import AllowRisky, ProgramName, require_linux
from rocmdoctor.finding import has_error

EXAMPLES = (
    'eval "$(rocmdoctor env llama-server)"',
    "rocmdoctor env --format fish | source",
    "docker run $(rocmdoctor env --format docker) IMAGE",
    "rocmdoctor env ollama --format systemd",
)


def command(
    program: ProgramName = None,
    language: Annotated[
        Literal["sh", "fish", "docker", "compose", "systemd"],
        typer.Option("--format", help="What to write it for."),
    ] = "sh",
    allow_risky: AllowRisky = False,
) -> None:
    """Print the plan for a shell, a container or a service."""
    require_linux("env")
    from rocmdoctor.checks.launching import left_by
    from rocmdoctor.checks.verdict import assess
    from rocmdoctor.cli.env_formats import FORMATS
    from rocmdoctor.launch.subject import named_subject
    from rocmdoctor.probes.machine import probe
    from rocmdoctor.runtime.outcomes import Plan

    machine = probe()
    verdict = assess(machine, named_subject(program, machine, os.environ), allow_risky=allow_risky)
    if verdict.plan:
        output.show_findings(left_by(verdict.plan, verdict), stderr=True)
    else:
        output.show_findings(verdict.findings, stderr=True)
        if has_error(verdict.findings):
            output.finish(verdict.findings)
    # With no code to judge, as on a host whose containers bring ROCm, the devices still go in.
    plan = verdict.plan or Plan("unknown", prediction=verdict.prediction)
    if text := "\n".join(FORMATS[language](machine, plan)):
        output.write(text)
    elif verdict.plan:
        output.line("Nothing needs to change.", stderr=True)
