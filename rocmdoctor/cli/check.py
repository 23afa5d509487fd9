"""rocmdoctor check: predicts what a program will do, and shows each problem with its fix."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

from rocmdoctor.cli import output
from rocmdoctor.cli.check_words import CheckArguments, ProgramWords
from rocmdoctor.cli.options import (
    AllowRisky,
    Gpus,
    Json,
    Markdown,
    ProgramName,
    Root,
    Snapshots,
    require_linux,
    require_one_format,
)
from rocmdoctor.facts.errors import InputError
from rocmdoctor.facts.finding import has_error

if TYPE_CHECKING:
    from rocmdoctor.facts.launch import Launch

EXAMPLES = (
    "rocmdoctor check",
    "rocmdoctor check llama-server --model model.gguf",
    "rocmdoctor check -- llama-server -m model.gguf -c 8192 -fa on",
    "rocmdoctor check llama-server --live",
    "rocmdoctor check llama-server --markdown",
    "rocmdoctor check --from snapshots/",
)
COMMAND_CLASS = CheckArguments

_TRIAL_SECONDS = 45
_MAX_TRIAL_SECONDS = 86400


def _model_option(*names: str, purpose: str) -> "typer.models.OptionInfo":
    option: typer.models.OptionInfo = typer.Option(
        *names, metavar="VALUE", help=f"{purpose} Use this with --model."
    )
    return option


def command(
    typed: typer.Context,
    program: ProgramName = None,
    model: Annotated[
        Path | None,
        typer.Option(
            "--model",
            "-m",
            metavar="FILE",
            help="Also check this GGUF model, and whether it fits in memory.",
        ),
    ] = None,
    context: Annotated[
        str | None, _model_option("--ctx-size", "-c", purpose="Set the context size.")
    ] = None,
    layers: Annotated[
        str | None,
        _model_option("--n-gpu-layers", "-ngl", purpose="Set the number of layers on the GPU."),
    ] = None,
    key_type: Annotated[
        str | None,
        _model_option(
            "--cache-type-k", "-ctk", purpose="Set the type of the keys in the KV cache."
        ),
    ] = None,
    value_type: Annotated[
        str | None,
        _model_option(
            "--cache-type-v", "-ctv", purpose="Set the type of the values in the KV cache."
        ),
    ] = None,
    live: Annotated[
        bool,
        typer.Option(
            "--live",
            help="Also start the program with a tiny model of rocmdoctor's own, and report what"
            " really happens.",
        ),
    ] = False,
    timeout: Annotated[
        int | None,
        typer.Option(
            "--timeout",
            metavar="SECONDS",
            help=f"Set how long --live waits for the program. The default is {_TRIAL_SECONDS}.",
        ),
    ] = None,
    gpus: Gpus = None,
    root: Root = None,
    snapshots: Snapshots = None,
    allow_risky: AllowRisky = False,
    why: Annotated[
        bool,
        typer.Option(
            "--why",
            help="Show the other settings that rocmdoctor considered, and why it rejected them.",
        ),
    ] = False,
    verbose: Annotated[
        bool,
        typer.Option(
            "--verbose",
            "-v",
            help="Do the same as --why. Also query every source of information about the GPUs, and"
            " compare the answers.",
        ),
    ] = False,
    as_json: Json = False,
    markdown: Markdown = False,
) -> None:
    """Check whether a program will run on the GPU, and how to fix it."""
    from rocmdoctor.cli.check_launch import facts_for_snapshots, facts_of, launch_of, verdict_of
    from rocmdoctor.cli.check_report import Format, report
    from rocmdoctor.launch.reader import Reader

    words: ProgramWords = typed.obj or ProgramWords()
    require_one_format(as_json, markdown)
    modes = {"--live": live, "--root": root, "--from": snapshots}
    if len(given := [name for name, value in modes.items() if value]) > 1:
        raise InputError(f"{given[0]} and {given[1]} cannot be used together.")
    if timeout is not None and not (live and 0 < timeout <= _MAX_TRIAL_SECONDS):
        raise InputError(
            f"--timeout needs --live, and a number of seconds from 1 to {_MAX_TRIAL_SECONDS}."
        )
    if program or words.argv or not snapshots:
        require_linux(
            "Checking a program's files" if snapshots else "Without --from, 'rocmdoctor check'"
        )
    settings = {"-c": context, "-ngl": layers, "-ctk": key_type, "-ctv": value_type}
    sizes = tuple(word for name, value in settings.items() if value for word in (name, value))
    launch = launch_of(os.environ, program, str(model) if model else None, sizes, words)
    launch = launch._replace(gpus=tuple(gpus or ()))

    if snapshots and (len(snapshots) > 1 or snapshots[0].is_dir()):
        _check_fleet(snapshots, launch, allow_risky, as_json, markdown)
    if snapshots:
        from rocmdoctor.snapshots.files import read_snapshot

        (facts,) = facts_for_snapshots([read_snapshot(snapshots[0])], launch)
    else:
        facts = facts_of(launch, Reader(root=root, thorough=verbose))
    verdict = verdict_of(facts, (*words.options, *sizes), allow_risky)
    trials = None
    if live:
        from rocmdoctor.measure.live.report import try_and_compare

        verdict, trials = try_and_compare(facts, verdict, timeout or _TRIAL_SECONDS)
    form = Format(as_json, markdown, why, verbose)
    report(verdict, trials, form, has_model=facts.model is not None)
    output.finish(verdict.findings)


def _check_fleet(
    paths: Sequence[Path], launch: "Launch", allow_risky: bool, as_json: bool, markdown: bool
) -> NoReturn:
    from rocmdoctor.backends.table import vendors_backends
    from rocmdoctor.checks.fleet import Assessor
    from rocmdoctor.cli.check_launch import facts_for_snapshots
    from rocmdoctor.cli.fleet_view import report_fleet
    from rocmdoctor.facts.targets import target_order
    from rocmdoctor.runtime.build_targets import targets_to_build
    from rocmdoctor.snapshots.folders import read_usable_snapshots

    snapshots, unread_files = read_usable_snapshots(paths)
    assessor, verdicts, targets = Assessor(allow_risky), {}, set[str]()
    for stored, facts in zip(snapshots, facts_for_snapshots(snapshots, launch), strict=True):
        verdicts[stored.label] = assessor.assess(facts)
        for backend in vendors_backends(stored.machine):
            blas = stored.installed or stored.program
            targets.update(targets_to_build(stored.machine, blas, backend, allow_risky=allow_risky))
    findings = report_fleet(
        verdicts,
        sorted(targets, key=target_order),
        unread_files,
        as_json=as_json,
        markdown=markdown,
    )
    if has_error(unread_files.values()):
        raise typer.Exit(InputError.status)
    output.finish(findings)
