"""The entry point, and the one place where an error becomes output and an exit status."""

import contextlib
import importlib
import os
import re
import signal
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

from rocmdoctor import __version__
from rocmdoctor.cli import output
from rocmdoctor.cli.help import COMMANDS, GroupedCommands, PlainArguments
from rocmdoctor.facts.errors import DoctorError, InputError, from_os_error
from rocmdoctor.facts.finding import Finding
from rocmdoctor.facts.fix import Command
from rocmdoctor.user_data import load_user_data

if TYPE_CHECKING:
    from rocmdoctor.scrubbing.scrubber import Scrubber

_INTERRUPTED = 128 + signal.SIGINT
_EXAMPLES = (
    "rocmdoctor check llama-server",
    "rocmdoctor run -- llama-server -m model.gguf",
    "rocmdoctor explain server.log",
)


def _show_version(is_requested: bool) -> None:
    if is_requested:
        output.write(f"rocmdoctor {__version__}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_show_version, is_eager=True, help="Show the version and exit."
        ),
    ] = False,
) -> None:
    """Check whether llama.cpp will run on your GPU, and fix it if it will not."""
    load_user_data()


def _epilog(examples: Sequence[str]) -> str:
    return "\n".join(["\b", "Examples:", *(f"  {example}" for example in examples)])


def build_app(names: Sequence[str] = COMMANDS) -> typer.Typer:
    app = typer.Typer(
        cls=GroupedCommands,
        no_args_is_help=True,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback(epilog=_epilog(_EXAMPLES))(_root)
    for name in names:
        module = importlib.import_module(f"rocmdoctor.cli.{name}")
        settings = getattr(module, "CONTEXT", None)
        register = app.command(
            name,
            cls=getattr(module, "COMMAND_CLASS", PlainArguments),
            short_help=module.command.__doc__,
            epilog=_epilog(module.EXAMPLES),
            context_settings=settings,
        )
        register(module.command)
    return app


def _as_doctor_error(error: Exception, help_command: str) -> DoctorError:
    if isinstance(error, DoctorError):
        return error
    if isinstance(error, OSError):
        return from_os_error(error)
    if isinstance(error, typer.TyperException):
        return InputError(
            error.format_message().replace("Value error, ", ""), fix=Command(help_command)
        )
    return DoctorError(
        f"rocmdoctor could not finish: {type(error).__name__}: {error}",
        id="not-checked",
        fix="Report this bug in rocmdoctor. Run the command again with ROCMDOCTOR_DEBUG=1, and add"
        " the output to your report.",
    )


def _scrubber_for_error(texts: Sequence[str]) -> "Scrubber":
    from rocmdoctor.scrubbing.scrubber import Scrubber

    # The file name of a snapshot is usually a host name, so it must be removed too.
    hosts = re.findall(r"(?i)(?<![\w.-])([\w.-]+)\.json", "\n".join(texts))
    return Scrubber.for_report(texts, os.environ, hosts)


def _scrubbed(finding: Finding) -> Finding:
    return _scrubber_for_error([finding.message, *finding.evidence, finding.fix]).finding(finding)


def _show_traceback(error: Exception) -> None:
    """Removes secrets and names first, because users paste the traceback into bug reports."""
    import traceback

    lines = "".join(traceback.format_exception(error)).splitlines()
    for line in map(_scrubber_for_error(lines).text, lines):
        output.line(line, stderr=True)


def _show_failure(finding: Finding, as_json: bool) -> None:
    if as_json:
        from rocmdoctor.cli.json_output.common import only_findings

        with contextlib.suppress(OSError):  # If the write fails, stderr may still work.
            output.write_json(only_findings([finding]))
            return
    output.show_findings([finding], stderr=True)


def invoke(arguments: Sequence[str]) -> int:
    """Run one command line and return its exit status."""
    # Start-up is faster if only the requested command is imported.
    requested = [name for name in COMMANDS if name in arguments[:1]]
    rocmdoctor_arguments = arguments[: arguments.index("--")] if "--" in arguments else arguments
    as_json = "--json" in rocmdoctor_arguments and requested != ["run"]
    try:
        app = typer.main.get_command(build_app(requested or COMMANDS))
        # --install-completion would edit the user's shell profile. --show-completion prints the
        # same script and changes nothing.
        app.params = [param for param in app.params if param.name != "install_completion"]
        status = app.main(list(arguments) or ["--help"], "rocmdoctor", standalone_mode=False)
    except (KeyboardInterrupt, typer.Abort):
        status = _INTERRUPTED
    except SystemExit as system_exit:
        status = system_exit.code
    except Exception as error:
        failure = _as_doctor_error(error, " ".join(["rocmdoctor", *requested, "--help"]))
        is_debugging = bool(os.environ.get("ROCMDOCTOR_DEBUG"))
        if is_debugging:
            _show_traceback(error)
        is_for_a_report = is_debugging or "--markdown" in rocmdoctor_arguments
        finding = _scrubbed(failure.finding) if is_for_a_report else failure.finding
        stdout_works = getattr(error, "filename", None) != output.STANDARD_OUTPUT
        _show_failure(finding, as_json and stdout_works)
        return failure.status
    if as_json and status in (_INTERRUPTED, 128 + signal.SIGTERM):
        _show_failure(DoctorError("The command was interrupted.").finding, as_json)
    return status if isinstance(status, int) else 0


def _terminate(number: int, _frame: object) -> NoReturn:
    # SystemExit lets the cleanup code run, which removes unfinished files.
    sys.exit(128 + number)


def _clean_up_on_termination() -> None:
    for name in ("SIGTERM", "SIGHUP"):
        number = getattr(signal, name, None)  # Windows has no SIGHUP.
        if number and signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, _terminate)


def main() -> NoReturn:
    if sys.argv[1:2] != ["run"]:  # `run` has nothing to clean up, and must die of the signal.
        _clean_up_on_termination()
    status = invoke(sys.argv[1:])
    output.discard_unwritten_output()
    sys.exit(status)
