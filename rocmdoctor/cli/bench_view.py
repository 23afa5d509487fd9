"""Shows what bench found, as a table with bars or as Markdown."""

from rocmdoctor.cli import output
from rocmdoctor.cli.markdown import Block, Code, Paragraph, Table, finding_blocks, write_report
from rocmdoctor.measure.bench import Report, Row, Speed
from rocmdoctor.text import shell_line

_BAR_WIDTH = 14
_VERDICT_STYLES = {"faster": "green", "slower": "red"}


def show(report: Report) -> None:
    for row in report.results:
        output.paragraph(_described(row), (f"{row.number:>2}  ", "bold"))
    if report.best:
        _show_speeds(f"Prompt of {report.prompt_tokens}", [r.prompt for r in report.results])
        _show_speeds(
            f"Generation of {report.generated_tokens}", [r.generation for r in report.results]
        )
        output.line()
        for row in report.results:
            if row.ceiling_share:
                output.paragraph(f"{row.number} {_ceiling(row)}")
        for sentence in _conclusion(report):
            output.paragraph(sentence)
    if _conclusion(report):
        output.line((f"  {report.command}", "bold"))
    if report.findings:
        output.line()
        output.show_findings(report.findings)


def _show_speeds(title: str, speeds: list[Speed | None]) -> None:
    output.line()
    output.line((f"{title} tokens, in tokens a second", "bold"))
    fastest = max(speed.tokens_per_second for speed in speeds if speed)
    rows: list[list[output.Span]] = []
    for number, speed in enumerate(speeds, start=1):
        if not speed:
            rows.append([f"{number:>2}", "no speed"])
            continue
        bar = "#" * max(round(_BAR_WIDTH * speed.tokens_per_second / fastest), 1)
        ratio, verdict = _against_baseline(speed)
        rows.append(
            [
                *(f"{number:>2}", (bar, "cyan"), f"{speed.tokens_per_second:7.1f}", ratio),
                (verdict, _VERDICT_STYLES.get(verdict, "")),
            ]
        )
    output.table(rows, gap=2)


def show_markdown(report: Report) -> None:
    prompt, answer = report.prompt_tokens, report.generated_tokens
    rows = [["", "Build", f"Prompt of {prompt}", f"Generation of {answer}", "Share of the ceiling"]]
    for row in report.results:
        speeds = [
            " ".join([f"{speed.tokens_per_second:.1f},", *_against_baseline(speed)])
            if speed
            else "no speed"
            for speed in (row.prompt, row.generation)
        ]
        share = ""
        if row.ceiling_share:
            share = f"{row.ceiling_share:.0%} of {row.ceiling_tokens_per_second:.1f}"
        rows.append([str(row.number), _described(row), *speeds, share])
    blocks: list[Block] = [Paragraph(f"Tokens a second with {report.model}"), Table(rows)]
    if conclusion := _conclusion(report):
        blocks += [Paragraph(" ".join(conclusion)), Code([report.command or ""], "sh")]
    write_report([*blocks, *finding_blocks(report.findings)])


def _described(row: Row) -> str:
    changes = {name: value or "" for name, value in row.environment.items()}
    return f"{shell_line([row.program, *row.options], changes)} ({row.device})"


def _against_baseline(speed: Speed) -> tuple[str, str]:
    if not (against := speed.against_baseline):
        return "", "baseline"
    return f"{against.ratio:.2f}x ({against.low:.2f} to {against.high:.2f})", against.verdict


def _ceiling(row: Row) -> str:
    text = (
        f"generates at {row.ceiling_share:.0%} of the {row.ceiling_tokens_per_second:.1f} tokens"
        " a second that its memory allows."
    )
    return text + " Caches hold part of this model." * ((row.ceiling_share or 0) > 1)


def _conclusion(report: Report) -> list[str]:
    timed = [row for row in report.results if row.generation]
    if not timed[1:]:
        return []
    best = f"{report.best} is the best"
    if report.best == timed[0].number:
        best = f"Nothing is measurably better than {report.best}"
    return [
        f"The intervals hold together with {report.confidence:.0%} confidence, from"
        f" {report.rounds} interleaved rounds; more --rounds narrow them.",
        f"{best}. To run it:",
    ]
