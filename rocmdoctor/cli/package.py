"""rocmdoctor package"""

import contextlib
import dataclasses
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rocmdoctor.cli import output
from rocmdoctor.cli.options import AllowRisky, Json, Snapshots, require_linux
from rocmdoctor.errors import InputError
from rocmdoctor.finding import worst_first
from rocmdoctor.outputs import is_standard_output, is_stream
from rocmdoctor.text import listing, shell_line, size_text

if TYPE_CHECKING:
    from rocmdoctor.builders.package.pipeline import Report

EXAMPLES = (
    "rocmdoctor package llama-server -o llama.tar.zst",
    "rocmdoctor package llama-cli llama-server --from nodes -o llama.tar.zst",
)


def command(
    programs: Annotated[
        list[str], typer.Argument(metavar="PROGRAM...", help="Names on PATH, or paths.")
    ],
    archive: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE.tar.zst", help="The archive to write.")
    ],
    snapshots: Snapshots = None,
    allow_risky: AllowRisky = False,
    as_json: Json = False,
) -> None:
    """Make a small bundle that runs where no ROCm is installed."""
    require_linux("package")
    from rocmdoctor.builders.package.pipeline import package
    from rocmdoctor.cli.build_progress import ShownProgress
    from rocmdoctor.launch.resolve import find_program
    from rocmdoctor.probes.machine import probe
    from rocmdoctor.snapshot_folders import read_snapshots

    takes_stdout = is_standard_output(archive) and not archive.is_char_device()
    if takes_stdout and as_json:
        raise InputError("The archive and --json cannot both go to standard output.")
    stored, left_out = read_snapshots(snapshots or ())
    machines = [(each.label, each.machine) for each in stored] or [("this machine", probe())]
    paths = [find_program(name, os.environ, [each for _, each in machines]) for name in programs]
    with ShownProgress(warn_early=False) as progress:
        report = package(
            paths,
            machines,
            archive,
            os.environ,
            progress,
            for_others=bool(stored),
            allow_risky=allow_risky,
        )
    findings = worst_first(dict.fromkeys([*left_out, *progress.findings]))
    if as_json:
        output.write_json({**dataclasses.asdict(report), "findings": findings})
    else:
        with contextlib.redirect_stdout(sys.stderr if takes_stdout else sys.stdout):
            _show(report)
            if findings:
                output.line()
                output.show_findings(findings)
    output.finish(findings)


def _show(report: "Report") -> None:
    sizes = f"{size_text(report.archive_bytes)}; {size_text(report.unpacked_bytes)} unpacked"
    for source in dict.fromkeys(licence.source for licence in report.licences):
        output.line(f"Took the licence {source}")
    output.line(("Wrote ", "bold"), f"{report.artifact} ({sizes})")
    needs = f" It needs glibc {report.glibc} or later." if report.glibc else ""
    output.paragraph(f"It has code for {listing(report.targets or ['the CPU'])}.{needs} To use it:")
    saved = "ARCHIVE.tar.zst" if is_stream(report.artifact) else report.artifact
    output.line("  ", shell_line(["tar", "--zstd", "-xf", saved]))
    output.line("  ", shell_line([f"{report.folder}/bin/{report.programs[0]}", "--help"]))
