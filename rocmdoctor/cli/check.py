"""rocmdoctor check: what will happen, why, and the fix."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

from rocmdoctor.cli import output
from rocmdoctor.cli.options import AllowRisky, Json, Markdown, ProgramName, Snapshots, require_linux
from rocmdoctor.errors import InputError
from rocmdoctor.finding import has_error

if TYPE_CHECKING:
    from rocmdoctor.checks.verdict import Verdict
    from rocmdoctor.facts.machine import Machine
    from rocmdoctor.facts.program import Program
    from rocmdoctor.model_review import ModelReview

EXAMPLES = (
    "rocmdoctor check",
    "rocmdoctor check llama-server --model model.gguf",
    "rocmdoctor check llama-server --markdown",
    "rocmdoctor check --from snapshots/",
)

Review = Callable[["Verdict"], "ModelReview | None"]


def _model_option(*names: str, what: str) -> "typer.models.OptionInfo":
    option: typer.models.OptionInfo = typer.Option(
        *names, metavar="VALUE", help=f"With --model: {what}."
    )
    return option


def command(
    program: ProgramName = None,
    model: Annotated[
        Path | None,
        typer.Option(
            "--model", "-m", metavar="FILE", help="Check a GGUF file, and whether it fits."
        ),
    ] = None,
    context: Annotated[
        str | None, _model_option("--ctx-size", "-c", what="the context size")
    ] = None,
    layers: Annotated[
        str | None, _model_option("--n-gpu-layers", "-ngl", what="the layers to offload")
    ] = None,
    keys: Annotated[
        str | None, _model_option("--cache-type-k", "-ctk", what="the key cache's type")
    ] = None,
    values: Annotated[
        str | None, _model_option("--cache-type-v", "-ctv", what="the value cache's type")
    ] = None,
    root: Annotated[
        Path | None,
        typer.Option("--root", metavar="DIR", help="Read sys/, dev/ and proc/ under DIR."),
    ] = None,
    snapshots: Snapshots = None,
    allow_risky: AllowRisky = False,
    why: Annotated[
        bool, typer.Option("--why", help="Explain each option that was turned down.")
    ] = False,
    verbose: Annotated[
        bool,
        typer.Option("--verbose", "-v", help="As --why, and ask every source and compare them."),
    ] = False,
    as_json: Json = False,
    markdown: Markdown = False,
) -> None:
    """Say whether a program will run on the GPU, why not, and what fixes it."""
    from rocmdoctor.checks.launching import through_launcher
    from rocmdoctor.checks.verdict import assess

    if as_json and markdown:
        raise InputError("--json and --markdown cannot be used together.")
    if root and snapshots:
        raise InputError("--root and --from cannot be used together.")

    def review(verdict: "Verdict") -> "ModelReview | None":
        if model is None:
            return None
        from rocmdoctor.facts.llama_args import LlamaArgs
        from rocmdoctor.model_review import review_model

        given = {"-c": context, "-ngl": layers, "-ctk": keys, "-ctv": values}
        words = (word for name, value in given.items() if value for word in (name, value))
        args, is_here = LlamaArgs(tuple(words)), bool(program or not snapshots)
        return review_model(model, args, verdict, launching=False, program_is_here=is_here)

    if snapshots and (len(snapshots) > 1 or snapshots[0].is_dir()):
        _check_fleet(snapshots, program, allow_risky, review, as_json, markdown)
    if snapshots:
        from rocmdoctor.snapshot import read_snapshot

        stored = read_snapshot(snapshots[0])
        machine = stored.machine
        subject = _local(program, machine) if program else stored.program or stored.installed
    else:
        from rocmdoctor.probes.machine import probe

        require_linux("check without --from")
        machine = probe(root, thorough=verbose)
        subject = _local(program, machine)
    verdict = through_launcher(assess(machine, subject, allow_risky=allow_risky))
    reviewed = review(verdict)
    verdict = _with_model(verdict, reviewed)
    if markdown:
        _show_markdown(verdict)
    else:
        _show(verdict, reviewed, allow_risky, why or verbose, verbose, as_json)
    output.finish(verdict.findings)


def _local(name: str | None, machine: "Machine") -> "Program | None":
    from rocmdoctor.launch.subject import named_subject

    require_linux("Checking a program's files")
    return named_subject(name, machine, os.environ)


def _with_model(verdict: "Verdict", review: "ModelReview | None") -> "Verdict":
    return replace(verdict, findings=review.joined_to(verdict.findings)) if review else verdict


def _show_markdown(verdict: "Verdict") -> None:
    from rocmdoctor.cli.markdown import write_report
    from rocmdoctor.cli.verdict_view import verdict_blocks

    write_report(verdict_blocks(verdict))


def _show(
    verdict: "Verdict",
    review: "ModelReview | None",
    allow_risky: bool,
    why: bool,
    verbose: bool,
    as_json: bool,
) -> None:
    from rocmdoctor.runtime.planner import rejected_options

    rejected = (
        rejected_options(verdict.machine, verdict.program, allow_risky=allow_risky) if why else []
    )
    if as_json:
        from rocmdoctor.cli.verdict_json import verdict_json

        fields = verdict_json(verdict)
        fields |= {"model": review.summary} if review else {}
        fields |= {"rejected": rejected} if why else {}
        output.write_json(fields | ({"sources": verdict.machine.readings} if verbose else {}))
        return
    from rocmdoctor.cli import verdict_view

    verdict_view.show_machine(verdict)
    verdict_view.show_details(verdict, rejected, with_sources=verbose)
    if review and review.fit:
        from rocmdoctor.cli.fit_view import show_fit

        show_fit(review)
        output.line()
    output.show_findings(verdict.findings)
    if conclusion := verdict_view.conclusion(verdict, verdict.findings):
        if verdict.findings:
            output.line()
        output.paragraph(conclusion, ("ok     ", "bold green"))


def _check_fleet(
    paths: Sequence[Path],
    name: str | None,
    allow_risky: bool,
    review: Review,
    as_json: bool,
    markdown: bool,
) -> NoReturn:
    from rocmdoctor.checks.fleet import Assessor
    from rocmdoctor.cli.fleet_view import report_fleet
    from rocmdoctor.runtime.build_targets import targets_to_build
    from rocmdoctor.snapshot_folders import read_usable_snapshots
    from rocmdoctor.targets import target_order

    snapshots, unread = read_usable_snapshots(paths)
    local = _local(name, snapshots[0].machine) if name else None
    assessor, verdicts, targets = Assessor(allow_risky), {}, set[str]()
    for stored in snapshots:
        verdict = assessor.assess(stored.machine, local or stored.program or stored.installed)
        verdicts[stored.label] = _with_model(verdict, review(verdict))
        for vendor in {gpu.vendor for gpu in stored.machine.gpus}:
            blas = stored.installed or stored.program
            targets.update(targets_to_build(stored.machine, blas, vendor, allow_risky=allow_risky))
    findings = report_fleet(
        verdicts, sorted(targets, key=target_order), unread, as_json=as_json, markdown=markdown
    )
    if has_error(unread.values()):
        raise typer.Exit(InputError.status)
    output.finish(findings)
