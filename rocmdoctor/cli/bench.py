"""rocmdoctor bench"""

import os
from pathlib import Path
from typing import Annotated

import typer

from rocmdoctor.cli import options, output
from rocmdoctor.errors import InputError
from rocmdoctor.finding import worst_first

EXAMPLES = (
    "rocmdoctor bench build-hip build-vulkan --model model.gguf",
    "rocmdoctor bench llama-bench --model model.gguf --sweep threads=4,8",
    "rocmdoctor bench build --model model.gguf --sweep flash-attn=on,off",
)

_MAX_TOKENS = 1 << 17


def command(
    builds: Annotated[
        list[str],
        typer.Argument(
            metavar="BUILD...",
            help="A build's folder, one of its programs, or its name in 'rocmdoctor builds'."
            " The first is the baseline.",
        ),
    ],
    model: Annotated[Path, typer.Option("--model", "-m", metavar="FILE", help="A GGUF model.")],
    sweep: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=A,B",
            help="Try each value of threads, batch, ubatch, flash-attn, gpu-layers, device,"
            " cache-type-k or a VARIABLE_NAME. May be repeated.",
        ),
    ] = None,
    rounds: Annotated[
        int, typer.Option(min=3, max=1000, metavar="N", help="More show smaller differences.")
    ] = 10,
    prompt_tokens: Annotated[
        int | None,
        typer.Option(min=1, max=_MAX_TOKENS, metavar="N", help="Default: 512, or 64 on a CPU."),
    ] = None,
    generated_tokens: Annotated[
        int | None,
        typer.Option(min=1, max=_MAX_TOKENS, metavar="N", help="Default: 128, or 32 on a CPU."),
    ] = None,
    no_ceiling: Annotated[
        bool, typer.Option("--no-ceiling", help="Do not measure the bandwidth of memory.")
    ] = False,
    allow_risky: options.AllowRisky = False,
    markdown: options.Markdown = False,
    as_json: options.Json = False,
) -> None:
    """Compare the speed of builds and settings, and say what is only noise."""
    options.require_linux("bench")
    from rocmdoctor.cli import bench_view
    from rocmdoctor.gguf.reader import read_model
    from rocmdoctor.measure import bench
    from rocmdoctor.measure.ceiling import Ceilings
    from rocmdoctor.measure.llama_bench import find_llama_bench
    from rocmdoctor.measure.ratios import CONFIDENCE
    from rocmdoctor.measure.sweep import parse_sweeps, require_few
    from rocmdoctor.measure.variants import prepare_variants

    if markdown and as_json:
        raise InputError("--markdown and --json cannot be used together.")
    sweeps = parse_sweeps(sweep or [])
    require_few(len(builds) * len(sweeps))
    programs = [find_llama_bench(build, os.environ) for build in builds]
    read = read_model(model)

    def progress(step: str) -> None:
        output.paragraph(step, stderr=True)

    variants = prepare_variants(
        programs, sweeps, read, os.environ, allow_risky=allow_risky, progress=progress
    )
    if not no_ceiling:
        Ceilings(read, progress).add_to(variants)
    workload = bench.choose_workload(variants, prompt_tokens, generated_tokens)
    bench.run_rounds(variants, read, workload, rounds, progress)
    rows = bench.result_rows(variants)
    best = bench.best_row(rows)
    report = bench.Report(
        model=read.path,
        prompt_tokens=workload.prompt_tokens,
        generated_tokens=workload.generated_tokens,
        rounds=rounds,
        confidence=CONFIDENCE,
        results=rows,
        best=best.number if best else None,
        command=bench.command_line(variants[best.number - 1], read) if best else None,
        findings=worst_first(dict.fromkeys(f for variant in variants for f in variant.findings)),
    )
    if as_json:
        output.write_json(vars(report))
    elif markdown:
        bench_view.show_markdown(report)
    else:
        bench_view.show(report)
    output.finish(report.findings)
