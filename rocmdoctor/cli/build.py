"""rocmdoctor build"""

import os
from pathlib import Path
from typing import Annotated, Literal

import typer

from rocmdoctor.cli import output
from rocmdoctor.cli.options import AllowRisky, Json, Snapshots, require_linux

EXAMPLES = (
    "rocmdoctor build --target auto",
    "rocmdoctor build --source llama.cpp",
    "rocmdoctor build --source llama.cpp --target gfx1030,gfx1100",
    "rocmdoctor build --pip llama-cpp-python",
)


def command(
    target: Annotated[
        str,
        typer.Option(metavar="TARGETS", help="auto, cpu, or a list: gfx1030,gfx1100 or sm_86."),
    ] = "auto",
    source: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Build this llama.cpp checkout.")
    ] = None,
    pip: Annotated[
        str | None, typer.Option(metavar="SPEC", help="Build a wheel of this llama-cpp-python.")
    ] = None,
    backend: Annotated[
        Literal["hip", "cuda", "vulkan", "cpu"] | None,
        typer.Option(case_sensitive=False, help="By default, that of the targets."),
    ] = None,
    snapshots: Snapshots = None,
    defines: Annotated[
        list[str] | None,
        typer.Option("-D", metavar="NAME=VALUE", help="Passed to CMake. May be repeated."),
    ] = None,
    jobs: Annotated[
        int | None,
        typer.Option("--jobs", "-j", min=1, metavar="N", help="By default, what fits in memory."),
    ] = None,
    no_smoke: Annotated[bool, typer.Option("--no-smoke", help="Skip the smoke test.")] = False,
    configure_only: Annotated[
        bool, typer.Option("--configure-only", help="Stop once CMake has configured the tree.")
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print the commands and build nothing.")
    ] = False,
    allow_risky: AllowRisky = False,
    as_json: Json = False,
) -> None:
    """Build for your GPU: llama.cpp, or small kernels that test the toolchain."""
    require_linux("build")
    from rocmdoctor.builders.llama.options import parse_defines
    from rocmdoctor.builders.llama.wheel import pip_origin
    from rocmdoctor.builders.pipeline import Request, build
    from rocmdoctor.cli import build_view
    from rocmdoctor.cli.build_progress import ShownProgress

    request = Request(
        target=target,
        backend=backend,
        source=source,
        pip=None if pip is None else pip_origin(pip),
        snapshots=snapshots or (),
        defines=parse_defines(defines or ()),
        jobs=jobs,
        smoke=not no_smoke,
        dry_run=dry_run,
        configure_only=configure_only,
        allow_risky=allow_risky,
    )
    with ShownProgress(warn_early=request.is_llama) as progress:
        report = build(request, os.environ, progress)
    if as_json:
        output.write_json(build_view.json_fields(request, report))
    else:
        build_view.show(request, report)
    output.finish(report.findings)
