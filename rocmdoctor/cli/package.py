"""rocmdoctor package"""

import dataclasses
import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rocmdoctor.cli import output
from rocmdoctor.cli.options import AllowRisky, Json, Snapshots, require_linux
from rocmdoctor.finding import worst_first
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
    from rocmdoctor.snapshot import read_snapshots

    paths = [find_program(name, os.environ) for name in programs]
    if snapshots:
        machines = [(each.label, each.machine) for each in read_snapshots(snapshots)]
    else:
        machines = [("this machine", probe())]
    with ShownProgress(warn_early=False) as progress:
        report = package(paths, machines, archive, os.environ, progress, allow_risky=allow_risky)
    findings = worst_first(dict.fromkeys(progress.findings))
    if as_json:
        output.write_json({**dataclasses.asdict(report), "findings": findings})
    else:
        _show(report)
        if findings:
            output.line()
            output.show_findings(findings)
    output.finish(findings)


def _show(report: "Report") -> None:
    sizes = f"{size_text(report.archive_bytes)}; {size_text(report.unpacked_bytes)} unpacked"
    output.line(("Wrote ", "bold"), f"{report.artifact} ({sizes})")
    needs = f" It needs glibc {report.glibc} or later." if report.glibc else ""
    output.paragraph(f"It has code for {listing(report.targets or ['the CPU'])}.{needs} To use it:")
    output.line("  ", shell_line(["tar", "--zstd", "-xf", report.artifact]))
    output.line("  ", shell_line([f"{report.folder}/bin/{report.programs[0]}", "--help"]))
