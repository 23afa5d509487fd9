"""rocmdoctor verify"""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rocmdoctor.cli import options, output

if TYPE_CHECKING:
    from rocmdoctor.measure.verify import Verification

EXAMPLES = (
    "rocmdoctor verify llama-server --model model.gguf",
    "rocmdoctor verify llama.cpp/build --model model.gguf --json",
)


def command(
    program: Annotated[
        str,
        typer.Argument(metavar="PROGRAM", help="A program of a llama.cpp build, or its folder."),
    ],
    model: Annotated[
        Path, typer.Option("--model", "-m", metavar="FILE", help="A GGUF model; small is quick.")
    ],
    allow_risky: options.AllowRisky = False,
    as_json: options.Json = False,
) -> None:
    """Check that the GPU gives the same answers as the CPU."""
    options.require_linux("verify")
    from rocmdoctor.gguf.reader import read_model
    from rocmdoctor.measure.build import find_in_build, plan_build
    from rocmdoctor.measure.verify import TOOLS, verify

    path = find_in_build(program, TOOLS, os.environ)
    read = read_model(model)
    build = plan_build(path, os.environ, {}, allow_risky=allow_risky)
    result = verify(build, read, lambda step: output.paragraph(step, stderr=True))
    if as_json:
        output.write_json({"environment": build.changes, **vars(result)})
    else:
        _show(result, build.changes)
    output.finish(result.findings)


def _show(result: "Verification", changes: dict[str, str | None]) -> None:
    if result.comparisons:
        for name, value in changes.items():
            output.line(f"Without {name}" if value is None else f"With {name}={value}")
        rows: list[list[output.Span]] = [["", "tokens", "same choice", "probability moved", ""]]
        rows += [
            [
                each.work,
                str(each.tokens),
                f"{each.same_choice:.1%}",
                f"{each.moved:.2%} (limit {each.tolerance:.0%})",
                ("agrees", "green") if each.agree else ("differs", "red"),
            ]
            for each in result.comparisons
        ]
        output.table(rows)
        if result.cpu_perplexity:
            on_gpu = f"{result.gpu_perplexity:.2f}" if result.gpu_perplexity else "no number"
            output.line(f"Perplexity: {result.cpu_perplexity:.2f} on the CPU, {on_gpu} on the GPU")
        output.line()
    if result.status == "passed":
        output.paragraph(f"The GPU ({', '.join(result.devices)}) agrees with the CPU.")
    output.show_findings(result.findings)
