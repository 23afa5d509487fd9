"""What bench compares: each build under each setting, admitted once its results are right."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from rocmdoctor.facts.llama_args import LlamaArgs
from rocmdoctor.facts.model import Model
from rocmdoctor.finding import Finding, has_error
from rocmdoctor.measure.build import Build, plan_build
from rocmdoctor.measure.llama_bench import Speeds
from rocmdoctor.measure.sweep import Settings
from rocmdoctor.measure.verify import NoToolError, verify
from rocmdoctor.model_review import fit_under
from rocmdoctor.runtime.fit import Fit

# Enough for llama-bench's usual prompt and answer.
_CONTEXT = 1024


@dataclass
class Variant:
    """`findings` with an error among them mean that it gets no speed."""

    build: Build
    settings: Settings
    fit: Fit
    on_gpu: bool
    findings: list[Finding]
    rounds: list[Speeds] = field(default_factory=list)
    ceiling: float | None = None  # Generated tokens a second.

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
    checks: dict[object, tuple[bool, list[Finding]]] = {}
    variants = []
    for program in programs:
        for settings in sweeps:
            key = (program, *settings.env.items())
            if key not in builds:
                builds[key] = plan_build(program, environ, settings.env, allow_risky=allow_risky)
            build = builds[key]
            on_gpu, findings = False, list[Finding]()
            if settings.options.get("-dev") != "none":
                if key not in checks:
                    checks[key] = _check_results(build, model, progress)
                on_gpu, findings = checks[key]
            variants.append(_variant(build, settings, model, on_gpu, list(findings)))
    return variants


def _check_results(
    build: Build, model: Model, progress: Callable[[str], None]
) -> tuple[bool, list[Finding]]:
    """Whether the build computes on a GPU, and what is wrong with that."""
    if has_error(build.known_wrong_results):
        return build.outcome != "cpu", build.known_wrong_results
    if build.outcome == "cpu":
        # Why a GPU build is timed on the CPU is worth knowing, but does not stop the timing.
        program, errors = build.verdict.program, build.verdict.findings
        unused = program and program.code and build.verdict.machine.gpus
        return False, [replace(e, severity="warning") for e in errors if unused and has_error([e])]
    try:
        result = verify(build, model, progress)
    except NoToolError as error:
        return True, [replace(error.finding, severity="warning")]
    if has_error(result.findings):
        return True, result.findings
    return result.status == "passed", result.findings if build.outcome == "gpu" else []


def _variant(
    build: Build, settings: Settings, model: Model, on_gpu: bool, findings: list[Finding]
) -> Variant:
    def fit_with(settings: Settings) -> Fit:
        words = ("-c", str(_CONTEXT), *settings.words, *(() if on_gpu else ("-dev", "none")))
        return fit_under(build.verdict, model, LlamaArgs(words))

    fit = fit_with(settings)
    most = fit.max_gpu_layers
    if "-ngl" not in settings.options and most is not None and most < fit.all_layers:
        settings = Settings({**settings.options, "-ngl": str(most)}, settings.env)
        fit = fit_with(settings)
    return Variant(build, settings, fit, on_gpu, findings)
