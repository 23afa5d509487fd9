"""rocmdoctor run: plan, say what changes, launch."""

import contextlib
import errno
import os
import signal
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

import typer

from rocmdoctor.cli import output
from rocmdoctor.cli.options import AllowRisky, require_linux
from rocmdoctor.errors import DoctorError, InputError, ProgramNotFoundError, from_os_error
from rocmdoctor.finding import Finding, has_error

if TYPE_CHECKING:
    from rocmdoctor.checks.verdict import Verdict
    from rocmdoctor.facts.machine import Machine
    from rocmdoctor.facts.program import Program
    from rocmdoctor.launch.child import Ending
    from rocmdoctor.launch.wrappers import Command
    from rocmdoctor.runtime.outcomes import Plan

EXAMPLES = (
    "rocmdoctor run -- main -m model.gguf -p Hello",
    "rocmdoctor run --exec -- llama-server -m model.gguf",
    "rocmdoctor run --for llama-server -- ./start.sh",
)
# Whatever follows the program's name is the program's, with or without a --.
CONTEXT = {"allow_interspersed_args": False}

DECLINED, CANNOT_EXECUTE, NOT_FOUND = 125, 126, 127


def command(
    words: Annotated[list[str], typer.Argument(metavar="-- PROGRAM [ARG]...")],
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Say what would be run, and stop.")
    ] = False,
    replace_self: Annotated[
        bool, typer.Option("--exec", help="Become the program, as a service should.")
    ] = False,
    force: Annotated[
        bool, typer.Option("--force", help="Start the program where it would decline.")
    ] = False,
    plan_for: Annotated[
        str | None,
        typer.Option("--for", metavar="PATH", help="Plan for this program or package instead."),
    ] = None,
    allow_risky: AllowRisky = False,
) -> None:
    """Start a program with the environment that makes it work on the GPU."""
    require_linux("run")
    from rocmdoctor.checks.launching import decide
    from rocmdoctor.checks.verdict import assess
    from rocmdoctor.facts.llama_args import LlamaArgs
    from rocmdoctor.launch.child import own_environment
    from rocmdoctor.launch.wrappers import real_command
    from rocmdoctor.probes.machine import probe

    env = own_environment()
    real, path = real_command(words, _executable(words[0], env), env)
    own_options = ["--allow-risky"] * allow_risky + (["--for", plan_for] if plan_for else [])

    def spell(plan: "Plan", arguments: Sequence[str]) -> str:
        corrected = real.with_arguments(arguments).under(plan)[1:]
        return plan.command(["rocmdoctor", "run", *own_options, "--", words[0], *corrected])

    plan_for = os.path.abspath(plan_for) if plan_for and "/" in plan_for else plan_for
    with contextlib.nullcontext() if real.folder == "." else contextlib.chdir(real.folder):
        machine = probe(env=real.env)
        name = words[real.position]
        program, findings = _subject(name, path, real, plan_for, machine)
        verdict = assess(machine, program, allow_risky=allow_risky)
        is_wrapped = not program or program.path != path
        args = LlamaArgs.of([path, *real.arguments], real.env, is_wrapped=is_wrapped)
        decision = decide(verdict, args, spell, allow_risky=allow_risky)
        findings += decision.findings
        declines = decision.plan is None
        if args.may_name_model and not decision.only_prints and (force or not declines):
            from rocmdoctor.model_review import review_model

            review = review_model(None, args, verdict, launching=True)
            findings, declines = review.joined_to(findings), declines or has_error(review.findings)
    output.show_findings(findings, stderr=True)
    if declines and not force:
        _say(f"not starting {path}; --force starts it all the same.")
        raise typer.Exit(DECLINED)
    plan = decision.plan or decision.plan_if_forced
    _say(f"{path}: {plan.describe()}" + ", to stay on the CPU" * (plan.outcome == "cpu"))
    if dry_run:
        output.line(plan.command(real.under(plan)), stderr=True)
        return
    ending = _launch(real.under(plan), plan.apply(env), replace_self or not sys.stderr)
    if ending.status and not ending.was_interrupted and ending.signal_number != signal.SIGPIPE:
        _diagnose(ending, verdict, plan, allow_risky)
    raise typer.Exit(ending.status)


def _say(text: str) -> None:
    output.line(("rocmdoctor: ", "bold"), text, stderr=True)


def _stop(error: DoctorError, status: int) -> typer.Exit:
    output.show_findings([error.finding], stderr=True)
    return typer.Exit(status)


def _executable(name: str, env: Mapping[str, str]) -> str:
    from rocmdoctor.launch.resolve import find_program

    try:
        path = os.fspath(find_program(name, env))
    except ProgramNotFoundError as error:
        raise _stop(error, NOT_FOUND) from error
    except OSError as error:
        raise _stop(from_os_error(error), CANNOT_EXECUTE) from error
    if not os.path.isfile(path) or not os.access(path, os.X_OK):
        raise _stop(InputError(f"{path} is not an executable file."), CANNOT_EXECUTE)
    return path


def _subject(
    name: str,
    path: str,
    real: "Command",
    plan_for: str | None,
    machine: "Machine",
) -> "tuple[Program | None, list[Finding]]":
    from rocmdoctor.launch.subject import named_subject, subject_of

    if plan_for:
        return named_subject(plan_for, machine, real.env), []
    try:
        program = subject_of(path, real.arguments, machine, real.env, is_wrapped=real.position > 0)
    except (InputError, OSError) as error:  # The kernel may run what cannot be read here.
        return None, [Finding("not-checked", "warning", f"Nothing was checked: {error}")]
    return program and replace(program, called=name), []


def _launch(argv: list[str], env: Mapping[str, str], replace_self: bool) -> "Ending":
    from rocmdoctor.launch.child import replace_process, supervise

    try:
        return replace_process(argv, env) if replace_self else supervise(argv, env)
    except OSError as error:
        with open(argv[0], "rb") as file:
            is_text = b"\0" not in file.read(256)
        if error.errno == errno.ENOEXEC and is_text:  # As env(1) does for a script without #!.
            return _launch(["/bin/sh", *argv], env, replace_self)
        lacks_interpreter = error.errno == errno.ENOENT
        why = "its interpreter is missing" if lacks_interpreter else error.strerror
        failure = InputError(f"{argv[0]} could not be started: {why}.")
        raise _stop(failure, NOT_FOUND if lacks_interpreter else CANNOT_EXECUTE) from error


def _diagnose(ending: "Ending", verdict: "Verdict", plan: "Plan", allow_risky: bool) -> None:
    from rocmdoctor.checks.launching import under
    from rocmdoctor.checks.logs.diagnose import diagnose

    # A shell would have printed the signal's name, and logs that people paste have it.
    last_word = signal.strsignal(ending.signal_number) if ending.signal_number else None
    lines = [ending.stderr_end, last_word or ""]
    findings = diagnose(lines, failed=True, verdict=under(plan, verdict), allow_risky=allow_risky)
    has_gpu_code = verdict.program and verdict.program.vendors and not verdict.program.guessed_for
    if not (has_gpu_code and ending.signal_number):  # A program that gave up has said why.
        findings = [finding for finding in findings if finding.id != "log-not-recognised"]
    if findings:
        output.line(stderr=True)
        _say(f"the program ended with status {ending.status}.")
        output.show_findings(findings, stderr=True)
