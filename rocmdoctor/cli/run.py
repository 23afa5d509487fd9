"""rocmdoctor run: makes a plan, prints it, and starts the program."""

import errno
import signal
import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated

import typer

from rocmdoctor.cli import output
from rocmdoctor.cli.options import AllowRisky, Gpus, require_linux
from rocmdoctor.facts.errors import CannotStartError, InputError

if TYPE_CHECKING:
    from rocmdoctor.facts.launch import Facts
    from rocmdoctor.system.results import ProgramExit

EXAMPLES = (
    "rocmdoctor run -- main -m model.gguf -p Hello",
    "rocmdoctor run --exec -- llama-server -m model.gguf",
    "rocmdoctor run --for llama-server -- ./start.sh",
)
# All arguments after the program's name are passed to the program, even if there is no "--".
CONTEXT = {"allow_interspersed_args": False}

_REFUSED_STATUS = 125


def command(
    words: Annotated[
        list[str],
        typer.Argument(
            metavar="-- PROGRAM [ARG]...",
            help="Give the program to start, followed by its arguments.",
        ),
    ],
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print the command, but do not start the program.")
    ] = False,
    replace_self: Annotated[
        bool,
        typer.Option("--exec", help="Replace rocmdoctor with the program. Use this in services."),
    ] = False,
    force: Annotated[
        bool,
        typer.Option(
            "--force", help="Start the program even if rocmdoctor would refuse to start it."
        ),
    ] = False,
    plan_for: Annotated[
        str | None,
        typer.Option(
            "--for",
            metavar="PATH",
            help="Choose the variables for the program or Python package at PATH. Use this if"
            " PROGRAM is a script that starts the real program.",
        ),
    ] = None,
    gpus: Gpus = None,
    allow_risky: AllowRisky = False,
) -> None:
    """Start a program with the environment variables that the GPU needs."""
    require_linux("'rocmdoctor run'")
    from rocmdoctor.checks.assess import assess
    from rocmdoctor.facts.changes import command_with_changes, describe_changes
    from rocmdoctor.facts.launch import Launch
    from rocmdoctor.launch.gather import gather
    from rocmdoctor.system import supervision

    launch = Launch(
        supervision.original_environment(), tuple(words), plan_for, gpus=tuple(gpus or ())
    )
    facts = gather(launch)
    assert facts.command
    plan, findings, declines = assess(facts, allow_risky=allow_risky).decision
    output.show_findings(findings, stderr=True)
    if declines and not force:
        _print_status(
            f"{facts.command.path} was not started. "
            "To start it anyway, add --force directly after the word run."
        )
        raise typer.Exit(_REFUSED_STATUS)
    purpose = ", so that the program runs on the CPU" if plan.outcome == "cpu" else ""
    _print_status(f"{facts.command.path}: {describe_changes(plan.changes)}{purpose}")
    argv = facts.command.argv_with_changes(plan.changes)
    if dry_run:
        output.line(command_with_changes(argv, plan.changes), stderr=True)
        return
    ending = _launch(argv, plan.apply(launch.env), replace_self or not sys.stderr)
    if ending.status and not ending.was_interrupted and ending.signal_number != signal.SIGPIPE:
        _diagnose(ending, facts.after(plan.changes), allow_risky)
    raise typer.Exit(ending.status)


def _print_status(text: str) -> None:
    output.line(("rocmdoctor: ", "bold"), text, stderr=True)


def _launch(argv: list[str], env: Mapping[str, str], replace_self: bool) -> "ProgramExit":
    from rocmdoctor.system import supervision

    try:
        if replace_self:
            supervision.replace_process(argv, env)
        return supervision.supervise(argv, env)
    except OSError as error:
        with open(argv[0], "rb") as file:
            is_text = b"\0" not in file.read(256)
        if error.errno == errno.ENOEXEC and is_text:
            # A script without a #! line is run with /bin/sh. env(1) does the same.
            return _launch(["/bin/sh", *argv], env, replace_self)
        lacks_interpreter = error.errno == errno.ENOENT
        reason = "its interpreter is missing" if lacks_interpreter else error.strerror
        failure = InputError(f"{argv[0]} could not be started: {reason}.")
        raise CannotStartError(failure, is_missing=lacks_interpreter) from error


def _diagnose(ending: "ProgramExit", facts: "Facts", allow_risky: bool) -> None:
    from rocmdoctor.checks.assess import assess
    from rocmdoctor.logs.diagnose import diagnose

    # A shell prints the name of the signal, so the log signatures expect that name in the log.
    signal_name = signal.strsignal(ending.signal_number) if ending.signal_number else None
    lines = [ending.stderr_tail, signal_name or ""]
    # The model is left out, because its problems were already shown before the launch.
    verdict = assess(facts._replace(model=None, prompt=None), allow_risky=allow_risky)
    findings = diagnose(lines, failed=True, verdict=verdict, allow_risky=allow_risky)
    has_gpu_code = (
        verdict.program and verdict.program.compiled_backends and not verdict.program.guessed_for
    )
    # An unrecognised failure is reported only if a signal ended a GPU program. A program that
    # exits by itself has already printed the reason.
    if not (has_gpu_code and ending.signal_number):
        findings = [finding for finding in findings if finding.id != "log-not-recognised"]
    if findings:
        output.line(stderr=True)
        _print_status(f"the program ended with status {ending.status}.")
        output.show_findings(findings, stderr=True)
