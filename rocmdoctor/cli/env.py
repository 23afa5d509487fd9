"""rocmdoctor env: prints the plan for a shell, a container or a service."""

import os
from typing import Annotated, Literal

import typer

from rocmdoctor.cli import output
from rocmdoctor.cli.options import AllowRisky, Gpus, ProgramName, require_linux
from rocmdoctor.facts.finding import as_warning, has_error

EXAMPLES = (
    'eval "$(rocmdoctor env llama-server)"',
    "rocmdoctor env --format fish | source",
    "docker run $(rocmdoctor env --format docker) IMAGE",
    "rocmdoctor env ollama --format systemd",
)


def command(
    program: ProgramName = None,
    output_format: Annotated[
        Literal["sh", "fish", "docker", "compose", "systemd"],
        typer.Option("--format", help="Print the settings in this format."),
    ] = "sh",
    gpus: Gpus = None,
    allow_risky: AllowRisky = False,
) -> None:
    """Print the GPU settings for a shell, a container or a service."""
    require_linux("'rocmdoctor env'")
    from rocmdoctor.checks.assess import assess
    from rocmdoctor.facts.launch import Launch
    from rocmdoctor.fixes.env_formats import FORMATS
    from rocmdoctor.launch.gather import gather

    facts = gather(Launch(os.environ, program=program, gpus=tuple(gpus or ())))
    verdict = assess(facts, allow_risky=allow_risky)
    findings = verdict.findings
    if verdict.plan and verdict.decision.declines and not verdict.decision.plan.changes:
        findings = list(verdict.decision.findings)
    elif verdict.plan:  # The plan is printed even if `run` would refuse to start the program.
        findings = [as_warning(finding) for finding in verdict.decision.findings]
    output.show_findings(findings, stderr=True)
    if has_error(findings):
        output.finish(findings)
    # A container needs the device files even if there is no plan. For example, the host may have
    # no ROCm because the container has its own.
    if text := "\n".join(FORMATS[output_format](facts.machine, verdict.decision.plan)):
        output.write(text)
    elif verdict.plan:
        output.line("No environment variable needs to change.", stderr=True)
