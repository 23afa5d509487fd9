"""Many machines' verdicts, as text, Markdown or JSON."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace

from rocmdoctor.checks.fleet import Group, group_machines, odd_ones_out, some_names
from rocmdoctor.checks.verdict import Verdict
from rocmdoctor.cli import output
from rocmdoctor.cli.verdict_json import verdict_json
from rocmdoctor.finding import Finding, worst_first


def _rows(groups: Sequence[Group]) -> list[list[str]]:
    return [["machines", "GPUs", "runtime", "outcome"]] + [
        [str(len(g.machines)), g.likeness.gpus, g.likeness.runtime, g.likeness.outcome]
        for g in groups
    ]


def _host_names(files: Sequence[str]) -> list[str]:
    """A fleet's snapshots, or the folders that keep them apart, are named after their hosts."""
    paths = [os.path.abspath(file) for file in files]
    top = os.path.commonpath([os.path.dirname(path) for path in paths])
    parts = (part for path in paths for part in os.path.relpath(path, top).lower().split(os.sep))
    return [part.partition(".json")[0] for part in parts if not part.startswith("readme")]


def report_fleet(
    verdicts: Mapping[str, Verdict],
    targets: Sequence[str],
    unread: Mapping[str, Finding],
    *,
    as_json: bool,
    markdown: bool,
) -> list[Finding]:
    """Prints the report, and returns its findings: each group's once."""
    groups = group_machines(verdicts)
    of_groups = (
        replace(finding, message=f"{some_names(group)}: {finding.message}")
        for group in groups
        for finding in verdicts[group.machines[0]].findings
        if finding.severity != "info"
    )
    findings = worst_first([*unread.values(), *of_groups, *odd_ones_out(groups)])
    to_build = f"Targets that serve all: {','.join(targets) or 'none (no GPU)'}"
    if as_json:
        machines = [
            {"schema": output.SCHEMA, "source": label, **verdict_json(v)}
            for label, v in verdicts.items()
        ]
        summaries = [{"machines": group.machines, **asdict(group.likeness)} for group in groups]
        output.write_json(
            {"machines": machines, "groups": summaries, "targets": targets, "findings": findings}
        )
    elif markdown:
        from rocmdoctor.cli.markdown import Paragraph, Table, finding_blocks, write_report

        hosts = _host_names([*verdicts, *unread])
        write_report([Table(_rows(groups)), *finding_blocks(findings), Paragraph(to_build)], hosts)
    else:
        output.table(_rows(groups))
        output.line()
        output.show_findings(findings)
        if findings:
            output.line()
        output.line((to_build, "bold"))
    return findings
