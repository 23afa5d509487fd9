"""One build from start to end: choose, check, compile the kernels, test them, build the rest."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from rocmdoctor.binaries.program import installed_program
from rocmdoctor.binaries.provenance import RECORD
from rocmdoctor.builders.kernels.compile import build_kernels, compile_command
from rocmdoctor.builders.llama.job import Job
from rocmdoctor.builders.llama.prerequisites import check_drivers, uncovered_by_rocblas
from rocmdoctor.builders.llama.source import SourceBuild
from rocmdoctor.builders.llama.tree import Tree, read_tree
from rocmdoctor.builders.llama.wheel import WheelBuild
from rocmdoctor.builders.progress import Progress
from rocmdoctor.builders.records import Record, list_builds, read_record
from rocmdoctor.builders.selection import Backend, Selection, Site, select
from rocmdoctor.builders.smoke.runner import Smoke, smoke_test
from rocmdoctor.builders.toolchain import Toolchain, find_toolchain, without_stale_paths
from rocmdoctor.checks.build_results import computed_wrongly
from rocmdoctor.errors import DoctorError, InputError, from_os_error
from rocmdoctor.facts.machine import Machine
from rocmdoctor.facts.program import CPU
from rocmdoctor.finding import Finding, has_error, worst_first
from rocmdoctor.probes.machine import probe
from rocmdoctor.text import shell_line


@dataclass(frozen=True)
class Request:
    target: str = "auto"
    backend: Backend | None = None
    source: Path | None = None
    pip: str | None = None  # A requirement, or an absolute path.
    snapshots: Sequence[Path] = ()
    defines: Mapping[str, str] = field(default_factory=dict)
    jobs: int | None = None
    smoke: bool = True
    dry_run: bool = False
    configure_only: bool = False
    allow_risky: bool = False

    @property
    def is_llama(self) -> bool:
        return self.source is not None or self.pip is not None


@dataclass
class Report:
    """How far a build got. `artifact` is None unless it was finished."""

    selection: Selection
    toolchain: Toolchain | None = None
    artifact: Path | None = None
    cached: bool = False
    smoke: Smoke = field(default_factory=lambda: Smoke("not-run", "nothing was built"))
    commands: list[str] = field(default_factory=list)  # Of a dry run.
    findings: list[Finding] = field(default_factory=list)


def build(request: Request, env: Mapping[str, str], progress: Progress) -> Report:
    """Raises an error for a request that cannot be understood; any later one is a finding."""
    _check_request(request)
    tree = read_tree(request.source) if request.source else None
    others = _sites(request.snapshots, request.allow_risky, progress)
    machine = probe(env=env)
    installed = installed_program(env, machine.installs) if machine.gpus_of("amd") else None
    here = Site(machine, installed, request.allow_risky)
    selection = select(
        request.target, request.backend, here, others, may_guess=not request.is_llama
    )
    if tree and selection.backend != "cpu":
        tree.switch(selection.backend)  # A tree without the back end matters more than a compiler.
    progress.note(selection.notes)
    if selection.backend == "hip":
        env, stale = without_stale_paths(env)
        progress.note(stale)
    report, failures = Report(selection), []
    try:
        _build(request, tree, report, machine, others, env, progress)
    except InputError:
        raise
    except DoctorError as error:
        failures = [error.finding]
    except OSError as error:
        if isinstance(failure := from_os_error(error), InputError):
            raise
        failures = [failure.finding]
    report.findings = worst_first([*failures, *progress.findings])
    return report


def _check_request(request: Request) -> None:
    if request.source is not None and request.pip is not None:
        raise InputError("--source and --pip are two builds.", fix="Use one of them.")
    if request.configure_only and request.source is None:
        raise InputError("--configure-only needs --source.")
    if not request.is_llama and (request.defines or request.backend == "vulkan"):
        option = "-D" if request.defines else "--backend vulkan"
        raise InputError(
            f"{option} is for a build of llama.cpp.", fix="Add --source DIR or --pip SPEC."
        )


def _sites(snapshots: Sequence[Path], allow_risky: bool, progress: Progress) -> list[Site]:
    if not snapshots:
        return []
    from rocmdoctor.snapshot_folders import read_snapshots

    stored, left_out = read_snapshots(snapshots)
    progress.note(left_out)
    return [Site(each.machine, each.installed or each.program, allow_risky) for each in stored]


def _build(
    request: Request,
    tree: Tree | None,
    report: Report,
    machine: Machine,
    others: Sequence[Site],
    env: Mapping[str, str],
    progress: Progress,
) -> None:
    """Fills the report in as it goes, so that an error leaves what was learnt before it."""
    selection = report.selection
    toolchain = find_toolchain(selection.backend, selection.targets, machine, env)
    report.toolchain = toolchain
    progress.note(toolchain.notes)
    progress.note(check_drivers(toolchain, [site.machine for site in others]))

    llama: SourceBuild | WheelBuild | None = None
    if origin := str(tree.folder) if tree else request.pip:
        job = Job(
            origin, selection, toolchain, machine, env, request.defines, request.jobs, progress
        )
        llama = SourceBuild(job, tree, request.configure_only) if tree else WheelBuild(job)
    if request.dry_run:
        report.commands = [shell_line(compile_command(toolchain, selection), toolchain.variables)]
        report.commands += llama.commands() if llama else []
    if llama:
        llama.check()
    if request.dry_run:
        return

    kernels = build_kernels(toolchain, selection, env, progress)
    report.smoke = (
        smoke_test(kernels.path, selection, machine, env, allow_risky=request.allow_risky)
        if request.smoke
        else Smoke("not-run", "--no-smoke was given")
    )
    progress.note(_weighed(finding, request) for finding in report.smoke.findings)
    if not llama:
        report.artifact, report.cached = kernels.path, kernels.cached
        return

    if selection.backend == "hip" and report.smoke.status == "not-run" and not request.snapshots:
        installed = installed_program(env, machine.installs)
        progress.note(uncovered_by_rocblas(selection.targets, installed))
    # After wrong results the build is still made and marked, so that verify can look into it.
    if has_error(finding for finding in progress.findings if finding.id != "wrong-results"):
        return
    report.artifact = llama.run(_results_by_chip(report, machine))
    record = read_record(report.artifact.parent / RECORD)
    if record and record.wrong_results_on and not has_error(progress.findings):
        name = report.artifact.parent.name
        progress.note([computed_wrongly(name, record.wrong_results_on, "error")])
    elif record and report.smoke.status == "not-run":
        progress.note(_earlier_wrong_results(record))


def _earlier_wrong_results(record: Record) -> list[Finding]:
    """The smoke test is of the compiler and the GPU, so its last result may hold for this build."""
    return [
        computed_wrongly(
            f"{build.id}, with the same compiler,", earlier.wrong_results_on, "warning"
        )
        for build in list_builds()
        if (earlier := build.record) and earlier.wrong_results_on
        if (earlier.compiler, earlier.targets) == (record.compiler, record.targets)
    ][:1]


def _results_by_chip(report: Report, machine: Machine) -> dict[str, bool]:
    """Whether the numbers were right, for each chip that got far enough to give any."""
    results: dict[str, bool] = {}
    for device in report.smoke.devices:
        chip = CPU if report.selection.backend == "cpu" else device.target
        if device.gpu is not None:
            chip = machine.gpus[device.gpu].target  # The real one, whatever it claimed.
        if device.computes_wrongly or any(
            stage.name == "results" and stage.status == "passed" for stage in device.stages
        ):
            results[chip] = results.get(chip, True) and not device.computes_wrongly
    return results


def _weighed(finding: Finding, request: Request) -> Finding:
    """What a finding of the smoke test means for this build."""
    if finding.severity != "error":
        return finding
    if request.snapshots and finding.id in ("binary-missing-arch", "blas-missing-arch"):
        return replace(finding, severity="warning", fix="")  # It is meant for other machines.
    if request.is_llama and finding.id != "wrong-results" and "--no-smoke" not in finding.fix:
        return replace(finding, fix=f"{finding.fix}\nTo build all the same, add --no-smoke.")
    return finding
