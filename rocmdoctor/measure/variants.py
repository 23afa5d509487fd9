"""Prepares the variants that bench compares, and checks that they compute correct results."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from rocmdoctor.apps.llama_cpp.arguments import LlamaArgs
from rocmdoctor.facts.errors import InputError
from rocmdoctor.facts.finding import Finding, has_error
from rocmdoctor.facts.model import Model
from rocmdoctor.measure.accepted import Choice, refused_choices
from rocmdoctor.measure.build import Build, plan_build
from rocmdoctor.measure.llama_bench import Speeds
from rocmdoctor.measure.sweep import Settings
from rocmdoctor.measure.verify import NoToolError, verify
from rocmdoctor.runtime.fit.devices import fit_for
from rocmdoctor.runtime.fit.placement import Fit

# This context size is enough for llama-bench's default prompt and answer.
_CONTEXT = 1024


@dataclass
class Variant:
    """One build with one combination of settings. It is not measured if `findings` has an error."""

    build: Build
    settings: Settings
    fit: Fit
    on_gpu: bool
    findings: list[Finding]
    rounds: list[Speeds] = field(default_factory=list)
    ceiling: float | None = None  # The unit is generated tokens per second.

    @property
    def usable(self) -> bool:
        return not has_error(self.findings)


def prepare_variants(
    programs: Sequence[Path],
    sweeps: Sequence[Settings],
    model: Model,
    environ: Mapping[str, str],
    *,
    allow_risky: bool,
    progress: Callable[[str], None],
) -> list[Variant]:
    builds: dict[object, Build] = {}
    refused: dict[object, dict[Choice, Finding]] = {}
    planned = []
    choices = dict.fromkeys(choice for settings in sweeps for choice in settings.options.items())
    for program in programs:
        for settings in sweeps:
            # This mode also uses the integrated GPU, so it may need another plan.
            options = ("-sm", "tensor") if settings.options.get("-sm") == "tensor" else ()
            key = (program, options, *settings.env.items())
            if key not in builds:
                builds[key] = plan_build(
                    program, environ, settings.env, allow_risky=allow_risky, options=options
                )
                refused[key] = refused_choices(builds[key], choices, model)
            planned.append((key, settings))
    _require_accepted_somewhere(list(refused.values()))

    checks: dict[object, tuple[bool, list[Finding]]] = {}
    variants = []
    for key, settings in planned:
        on_gpu = settings.options.get("-dev") != "none"
        findings = [refused[key][each] for each in settings.options.items() if each in refused[key]]
        if on_gpu and not findings:
            if key not in checks:
                checks[key] = _check_results(builds[key], model, progress)
            on_gpu, findings = checks[key]
        variants.append(_make_variant(builds[key], settings, model, on_gpu, list(findings)))
    return variants


def _require_accepted_somewhere(refused: Sequence[Mapping[Choice, Finding]]) -> None:
    """A value that only some builds refuse is still measured with the others."""
    for choice, finding in refused[0].items():
        if all(choice in each for each in refused):
            raise InputError(finding.message, fix=finding.cure)


def _check_results(
    build: Build, model: Model, progress: Callable[[str], None]
) -> tuple[bool, list[Finding]]:
    """Returns whether the build computes on a GPU, and the problems that were found."""
    if has_error(build.known_wrong_results):
        return build.outcome != "cpu", build.known_wrong_results
    if build.outcome == "cpu":
        # The user should know why a GPU build runs on the CPU. The errors become warnings, so that
        # the build is still measured.
        program, errors = build.verdict.program, build.verdict.findings
        has_unused_gpu = program and program.code and build.verdict.machine.gpus
        return False, [
            replace(e, severity="warning") for e in errors if has_unused_gpu and has_error([e])
        ]
    try:
        result = verify(build, model, progress)
    except NoToolError as error:
        return True, [replace(error.finding, severity="warning")]
    if has_error(result.findings):
        return True, result.findings
    return result.status == "passed", result.findings if build.outcome == "gpu" else []


def _make_variant(
    build: Build, settings: Settings, model: Model, on_gpu: bool, findings: list[Finding]
) -> Variant:
    def fit_with(settings: Settings) -> Fit:
        words = ("-c", str(_CONTEXT), *settings.words, *(() if on_gpu else ("-dev", "none")))
        return fit_for(build.verdict, model, LlamaArgs(words))

    fit = fit_with(settings)
    max_layers = fit.max_gpu_layers
    if "-ngl" not in settings.options and max_layers is not None and max_layers < fit.all_layers:
        settings = Settings({**settings.options, "-ngl": str(max_layers)}, settings.env)
        fit = fit_with(settings)
    return Variant(build, settings, fit, on_gpu, findings)
