"""A verdict on one screen, or as Markdown."""

from collections.abc import Sequence
from itertools import groupby
from typing import TYPE_CHECKING

from rocmdoctor import __version__
from rocmdoctor.checks.verdict import Verdict
from rocmdoctor.cli import output
from rocmdoctor.facts.machine import Machine
from rocmdoctor.finding import Finding, has_error
from rocmdoctor.runtime import cuda, hip_code
from rocmdoctor.runtime.hip import rules_for
from rocmdoctor.runtime.hip_devices import features_of
from rocmdoctor.runtime.outcomes import Gap, Rejection
from rocmdoctor.targets import UNKNOWN
from rocmdoctor.text import listing, shell_line, size_text
from rocmdoctor.versions import parse_version

if TYPE_CHECKING:
    from rocmdoctor.cli.markdown import Block

_MOST_FILES = 6
_CELL_STYLES = {"yes": "green", "no": "red"}


def gpu_rows(machine: Machine) -> list[list[str]]:
    """A row for each run of like GPUs, so that 64 of them still fit."""
    described = (
        (
            gpu.name,
            gpu.target,
            size_text(gpu.vram_bytes) if gpu.vram_bytes else "",
            "integrated" * gpu.integrated,
        )
        for gpu in machine.gpus
    )
    rows, first = [], 0
    for cells, run in groupby(described):
        last = first + len(list(run)) - 1
        rows.append([f"GPU {first}" + f"-{last}" * (last > first), *cells])
        first = last + 1
    return rows


def software_lines(verdict: Verdict) -> list[tuple[str, str]]:
    machine, program = verdict.machine, verdict.program
    lines = [
        ("ROCm", f"{i.version or 'of unknown version'} ({i.path})") for i in machine.installs[:4]
    ]
    if program and program.hip:
        folder = program.hip.path.rpartition("/")[0]
        major = parse_version(program.hip.version)[:1]
        is_installs = any(
            folder.startswith(f"{i.path}/lib") and parse_version(i.version)[:1] == major
            for i in machine.installs[:1]
        )
        if not is_installs or "/ollama" in folder:
            lines.append(("HIP", f"{program.hip.version or 'of unknown version'} ({folder})"))
    lines += [("Driver", f"NVIDIA {machine.nvidia.version}")] if machine.nvidia.version else []
    lines += [("Set", shell_line([], machine.env))] if machine.env else []
    lines += [("File", program.path)] if program and program.kind != "installed" else []
    return lines


def coverage_rows(verdict: Verdict) -> list[list[str]]:
    """Files against the targets that matter here: real, claimed and planned."""
    machine, program = verdict.machine, verdict.program
    if not program:
        return []
    devices = (
        *verdict.prediction.devices,
        *(verdict.plan.prediction.devices if verdict.plan else ()),
    )
    gpus = [gpu for gpu in machine.gpus if gpu.vendor in program.vendors and gpu.target != UNKNOWN]
    targets = {gpu.target: features_of(gpu.target, gpu.sramecc, xnack=False) for gpu in gpus}
    targets |= {device.target: device.features for device in devices}
    rules, rows = rules_for(machine, program), [["", *targets]]

    def cell(gap: Gap | None) -> str:
        return (
            "yes" if gap is None else {"absent": "no", "partial": "partly"}.get(gap.kind, "too new")
        )

    for file in sorted(program.code, key=lambda file: file.role == "library")[:_MOST_FILES]:
        row = [file.name]
        for target, features in targets.items():
            if target.startswith("gfx") != (file.vendor == "amd"):
                row.append("-")
            elif file.vendor == "amd":
                row.append(cell(hip_code.file_gap(file, target, features, rules)))
            else:
                row.append(
                    cell(cuda.file_gap(file, target, cuda.driver_branch(machine), machine.env))
                )
        rows.append(row)
    if folder := program.rocblas:
        covered = (hip_code.tensile_covers(folder, target, rules) for target in targets)
        cells = (
            "-" if t[:3] != "gfx" else "yes" if ok else "no"
            for t, ok in zip(targets, covered, strict=True)
        )
        rows.append(["Tensile files", *cells])
    return rows if targets and len(rows) > 1 else []


def conclusion(verdict: Verdict, findings: Sequence[Finding]) -> str:
    """Only where the GPU will work and nothing is wrong."""
    program = verdict.program
    if has_error(findings) or verdict.prediction.outcome != "gpu" or not program:
        return ""
    used = [str(device.gpu) for device in verdict.prediction.devices if device.used]
    where = f"GPU {listing(used)}" if len(used) <= 4 else f"{len(used)} GPUs"
    if program.kind == "installed":
        return f"The installed ROCm covers {where}. Name a program to check its own code too."
    return f"{program.name} will load on {where}."


def _fits(rows: list[list[str]]) -> bool:
    return sum(max(map(len, column)) + 3 for column in zip(*rows, strict=True)) <= output.width()


def show_machine(verdict: Verdict) -> None:
    software = software_lines(verdict)
    output.table([[(row[0], "bold"), *row[1:]] for row in gpu_rows(verdict.machine)], gap=2)
    for label, text in software:
        output.line((f"{label:<6} ", "bold"), text)
    if rows := coverage_rows(verdict):
        output.line()
        rows = rows if _fits(rows) else [list(column) for column in zip(*rows, strict=True)]
        output.table([[(cell, _CELL_STYLES.get(cell, "")) for cell in row] for row in rows])
    if verdict.machine.gpus or software:
        output.line()


def source_rows(machine: Machine) -> list[list[str]]:
    rows, first = [], next((r for r in machine.readings if r.targets), None)
    for reading in machine.readings:
        answer = " ".join(reading.targets) or reading.problem or "no GPU"
        answers_for_amd = reading.source != "nvidia-smi" and (
            reading.targets or not reading.problem
        )
        if (
            first
            and answers_for_amd
            and first.source != "nvidia-smi"
            and set(reading.targets) != set(first.targets)
        ):
            answer += f"; this disagrees with {first.source}"
        rows.append([reading.source, answer])
    return rows


def show_details(verdict: Verdict, rejected: Sequence[Rejection], with_sources: bool) -> None:
    program = verdict.program
    sections = {
        "Sources": source_rows(verdict.machine) if with_sources else [],
        "Files": [[file.path, ""] for file in program.code] if program and with_sources else [],
    }
    if program and program.rocblas and with_sources:
        sections["Files"].append([program.rocblas.path, ""])
    for title, rows in sections.items():
        if rows:
            output.line((title, "bold"))
            for label, text in rows:
                output.paragraph(text, f"  {label:<18} ")
            output.line()
    by_reason: dict[str, list[str]] = {}
    for each in rejected:
        by_reason.setdefault(each.reason, []).append(each.option)
    if by_reason:
        output.line(("Options turned down", "bold"))
        for reason, options in by_reason.items():
            output.paragraph(f"{', '.join(options)}: {reason}.", "  - ")
        output.line()


def verdict_blocks(verdict: Verdict) -> "list[Block]":
    from rocmdoctor.cli.markdown import Facts, Paragraph, Table, finding_blocks

    host, plan = verdict.machine.host, verdict.plan
    system = filter(None, (*host.distribution[:1], host.system, host.kernel, host.container))
    facts = [
        ("System", " ".join(system)),
        *software_lines(verdict),
        ("Prediction", verdict.prediction.outcome),
        ("Plan", plan.describe() if plan else "none"),
    ]
    return [
        Paragraph("", f"### rocmdoctor {__version__}"),
        Table([["", "name", "target", "memory", ""], *gpu_rows(verdict.machine)]),
        Facts(facts),
        Table(coverage_rows(verdict)),
        *finding_blocks(verdict.findings),
        Paragraph(conclusion(verdict, verdict.findings)),
    ]
