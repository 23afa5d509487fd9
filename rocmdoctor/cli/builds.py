"""rocmdoctor builds"""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from rocmdoctor.cli import output
from rocmdoctor.cli.options import Json, require_linux
from rocmdoctor.finding import worst_first
from rocmdoctor.text import size_text

if TYPE_CHECKING:
    from rocmdoctor.builders.records import StoredBuild

EXAMPLES = (
    "rocmdoctor builds",
    "rocmdoctor builds --remove hip-1a2b3c4d",
    "rocmdoctor builds --remove all --clean",
)


def command(
    remove: Annotated[
        list[str] | None,
        typer.Option(metavar="ID", help="Remove this build, or all. May be repeated."),
    ] = None,
    clean: Annotated[
        bool, typer.Option("--clean", help="Remove the work files, which only speed up a rebuild.")
    ] = False,
    as_json: Json = False,
) -> None:
    """List the builds of llama.cpp, newest first, or remove them."""
    require_linux("builds")
    from rocmdoctor.builders import records, removal
    from rocmdoctor.checks.build_results import computed_wrongly

    removed, findings = removal.remove_builds(remove or [])
    if clean:
        findings += removal.clean_work()
    builds, work_bytes = records.list_builds(), removal.work_bytes()
    findings += [
        computed_wrongly(build.id, build.record.wrong_results_on, "warning")
        for build in builds
        if build.record and build.record.wrong_results_on
    ]
    findings = worst_first(findings)
    if as_json:
        rows = list(map(_json_row, builds))
        output.write_json(
            {"builds": rows, "removed": removed, "work_bytes": work_bytes, "findings": findings}
        )
        output.finish(findings)
    for name in removed:
        output.line(f"Removed {name}")
    for build in builds:
        _show(build)
    if not builds:
        output.line("There are no builds. To make one: rocmdoctor build --source llama.cpp")
    if work_bytes:
        output.line(f"Work files take {size_text(work_bytes)}: rocmdoctor builds --clean")
    output.show_findings(findings)
    output.finish(findings)


def _json_row(build: "StoredBuild") -> dict[str, Any]:
    fields = ("backend", "targets", "source", "compiler", "defines", "wrong_results_on")
    return {
        "id": build.id,
        "artifact": build.path / build.record.artifact if build.record else None,
        "finished": build.finished.isoformat(timespec="seconds"),
        "size_bytes": build.size_bytes,
        **{name: getattr(build.record, name, None) for name in fields},
    }


def _show(build: "StoredBuild") -> None:
    record = build.record
    facts = [f"{build.finished.astimezone():%Y-%m-%d %H:%M}", size_text(build.size_bytes)]
    output.paragraph(
        "  ".join([*facts, *(record.targets if record else ())]), (f"{build.id}  ", "bold")
    )
    if record:
        output.line("  from  ", record.source)
        if record.defines:
            output.paragraph(" ".join(f"{k}={v}" for k, v in record.defines.items()), "  with  ")
        output.line("  at    ", str(build.path / record.artifact))
    else:
        output.line("  Its record is damaged, or was written by a later rocmdoctor.")
    output.line()
