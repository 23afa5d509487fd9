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
from rocmdoctor.errors import DoctorError, InputError, from_os_error
from rocmdoctor.finding import Finding, command

if TYPE_CHECKING:
    from rocmdoctor.scrubbing.scrubber import Scrubber

# Each is cli/NAME.py, with a function `command` and the examples in `EXAMPLES`.
COMMANDS = (
    *("check", "run", "env", "inspect", "explain", "snapshot"),
    *("build", "builds", "package", "verify", "bench"),
)
_INTERRUPTED = 128 + signal.SIGINT
_EXAMPLES = (
    "rocmdoctor check llama-server",
    "rocmdoctor run -- llama-server -m model.gguf",
    "rocmdoctor explain server.log",
)


def _show_version(asked: bool) -> None:
    if asked:
        output.write(f"rocmdoctor {__version__}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Says whether llama.cpp will run on your GPU, why not, and fixes it."""
    if folder := os.environ.get("ROCMDOCTOR_DATA"):
        from rocmdoctor.data.user_files import check_user_files

        check_user_files(folder)


def _epilog(examples: Sequence[str]) -> str:
    return "\n".join(["\b", "Examples:", *(f"  {example}" for example in examples)])


def build_app(names: Sequence[str] = COMMANDS) -> typer.Typer:
    app = typer.Typer(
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
        return InputError(error.format_message(), fix=command(help_command))
    return DoctorError(
        f"rocmdoctor could not finish: {type(error).__name__}: {error}",
        id="not-checked",
        fix="This is a bug. Report it with the output under ROCMDOCTOR_DEBUG=1.",
    )


def _scrubber_for_error(texts: Sequence[str]) -> "Scrubber":
    from rocmdoctor.scrubbing.scrubber import Scrubber

    # A snapshot is usually named after its host.
    hosts = re.findall(r"(?i)(?<![\w.-])([\w.-]+)\.json", "\n".join(texts))
    return Scrubber.for_report(texts, os.environ, hosts)


def _scrubbed(finding: Finding) -> Finding:
    return _scrubber_for_error([finding.message, *finding.evidence, finding.fix]).finding(finding)


def _show_traceback(error: Exception) -> None:
    """Users are asked to put it into a bug report, so it is scrubbed."""
    import traceback

    lines = "".join(traceback.format_exception(error)).splitlines()
    for line in map(_scrubber_for_error(lines).text, lines):
        output.line(line, stderr=True)


def _show_failure(finding: Finding, as_json: bool) -> None:
    if as_json:
        with contextlib.suppress(OSError):  # Standard error may still work.
            output.write_json({"findings": [finding]})
            return
    output.show_findings([finding], stderr=True)


def invoke(arguments: Sequence[str]) -> int:
    """Run one command line and return its exit status."""
    # Loading only the command that was asked for keeps start-up short.
    asked = [name for name in COMMANDS if name in arguments[:1]]
    own_arguments = arguments[: arguments.index("--")] if "--" in arguments else arguments
    as_json = "--json" in own_arguments and asked != ["run"]
    try:
        app = typer.main.get_command(build_app(asked or COMMANDS))
        # It would edit a shell profile; --show-completion prints the same script.
        app.params = [param for param in app.params if param.name != "install_completion"]
        status = app.main(list(arguments) or ["--help"], "rocmdoctor", standalone_mode=False)
    except (KeyboardInterrupt, typer.Abort):
        status = _INTERRUPTED
    except SystemExit as ending:
        status = ending.code
    except Exception as error:
        failure = _as_doctor_error(error, " ".join(["rocmdoctor", *asked, "--help"]))
        is_debugging = bool(os.environ.get("ROCMDOCTOR_DEBUG"))
        if is_debugging:
            _show_traceback(error)
        is_for_a_report = is_debugging or "--markdown" in own_arguments
        finding = _scrubbed(failure.finding) if is_for_a_report else failure.finding
        has_output = getattr(error, "filename", None) != output.STANDARD_OUTPUT
        _show_failure(finding, as_json and has_output)
        return failure.status
    if as_json and status in (_INTERRUPTED, 128 + signal.SIGTERM):
        _show_failure(DoctorError("It was interrupted.").finding, as_json)
    return status if isinstance(status, int) else 0


def _terminate(number: int, _frame: object) -> NoReturn:
    sys.exit(128 + number)  # Unwinds, so that half-made files are removed.


def main() -> NoReturn:
    signal.signal(signal.SIGTERM, _terminate)
    status = invoke(sys.argv[1:])
    output.drop_unwritten()
    sys.exit(status)
