"""Shows the verdicts of many machines as text, Markdown or JSON."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace

from rocmdoctor.checks.fleet import (
    Group,
    group_machines,
    machine_names_text,
    unusual_machine_findings,
)
from rocmdoctor.checks.verdict import Verdict
from rocmdoctor.cli import output
from rocmdoctor.facts.finding import Finding, worst_first


def _rows(groups: Sequence[Group]) -> list[list[str]]:
    return [["machines", "GPUs", "runtime", "outcome"]] + [
        [str(len(g.machines)), g.shared.gpus, g.shared.runtime, g.shared.outcome] for g in groups
    ]


def _host_names(files: Sequence[str]) -> list[str]:
    """Returns the names of the snapshots and of their subfolders, which are usually host names."""
    paths = [os.path.abspath(file) for file in files]
    common_folder = os.path.commonpath([os.path.dirname(path) for path in paths])
    parts = (
        part
        for path in paths
        for part in os.path.relpath(path, common_folder).lower().split(os.sep)
    )
    return [part.partition(".json")[0] for part in parts if not part.startswith("readme")]


def report_fleet(
    verdicts: Mapping[str, Verdict],
    targets: Sequence[str],
    unread: Mapping[str, Finding],
    *,
    as_json: bool,
    markdown: bool,
) -> list[Finding]:
    """Prints the report and returns its findings. A group's findings are included only once."""
    groups = group_machines(verdicts)
    group_findings = (
        replace(finding, message=f"{machine_names_text(group)}: {finding.message}")
        for group in groups
        for finding in verdicts[group.machines[0]].findings
        if finding.severity != "info"
    )
    findings = worst_first([*unread.values(), *group_findings, *unusual_machine_findings(groups)])
    targets_line = (
        f"Targets to build for all these machines: {','.join(targets) or 'none (no GPU)'}"
    )
    if as_json:
        from rocmdoctor.cli.json_output.fleet import fleet_json

        output.write_json(fleet_json(verdicts, groups, targets, findings))
    elif markdown:
        from rocmdoctor.cli.markdown import Paragraph, Table, finding_blocks, write_report

        hosts = _host_names([*verdicts, *unread])
        write_report(
            [Table(_rows(groups)), *finding_blocks(findings), Paragraph(targets_line)], hosts
        )
    else:
        output.table(_rows(groups))
        output.line()
        output.show_findings(findings)
        if findings:
            output.line()
        output.line((targets_line, "bold"))
    return findings
