"""Runs the checks for the model and the prompt of a launch."""

from collections.abc import Iterable
from typing import NamedTuple

from rocmdoctor.apps.llama_cpp.arguments import LlamaArgs
from rocmdoctor.checks.model import check_model, check_prompt, unknown_architecture
from rocmdoctor.checks.model_fit import check_fit
from rocmdoctor.facts.errors import InputError
from rocmdoctor.facts.finding import Finding, as_warning, worst_first
from rocmdoctor.facts.launch import Facts
from rocmdoctor.facts.model import Model, ModelFile
from rocmdoctor.facts.program import Program
from rocmdoctor.runtime.fit.devices import fit_for
from rocmdoctor.runtime.fit.options import FitOptions, fit_options
from rocmdoctor.runtime.fit.placement import Fit
from rocmdoctor.runtime.forecast import Forecast
from rocmdoctor.text.wording import file_name


class ModelFit(NamedTuple):
    model: Model
    options: FitOptions
    fit: Fit


class ModelReview(NamedTuple):
    findings: list[Finding]
    fit: ModelFit | None = None

    def merged_with(self, findings: Iterable[Finding]) -> list[Finding]:
        """Merges the findings. A problem with the model replaces a warning with the same id."""
        ids = {finding.id for finding in self.findings if finding.severity != "info"}
        kept = (f for f in findings if f.severity != "warning" or f.id not in ids)
        return worst_first([*kept, *self.findings])


def review_model(facts: Facts, forecast: Forecast, args: LlamaArgs) -> ModelReview:
    """For `run`, errors become warnings, except for damage that llama.cpp would not notice."""
    if not facts.command:
        return _review(facts.model, forecast, args)
    try:
        review = _review(facts.model, forecast, args)
    except InputError:  # An option has a wrong value, and the program itself will say so.
        review = ModelReview([])
    program = forecast.program
    is_certainly_llama = program and program.uses_ggml and not program.guessed_for
    damage = (
        facts.model.problem if is_certainly_llama and facts.model and facts.model.model else None
    )
    prompt_findings = check_prompt(*facts.prompt) if facts.prompt else []
    findings = [
        finding if finding is damage else as_warning(finding)
        for finding in [*review.findings, *prompt_findings]
        if finding.severity != "info"
    ]
    return ModelReview(findings, review.fit)


def _review(file: ModelFile | None, forecast: Forecast, args: LlamaArgs) -> ModelReview:
    findings = [file.problem] if file and file.problem else []
    if not file or not (model := file.model):
        return ModelReview(findings)
    program = forecast.program
    options = fit_options(args, program.name if program else "")
    fit = fit_for(forecast, model, args)
    findings += check_model(model)
    if program and file.program_lacks_architecture and not args.has("--override-kv"):
        findings.append(unknown_architecture(model, program))
    has_fit_option = bool(program and _has_fit_option(program, file))
    findings += check_fit(model, fit, options, forecast.machine, has_fit_option=has_fit_option)
    return ModelReview(findings, ModelFit(model, options, fit))


def _has_fit_option(program: Program, file: ModelFile) -> bool:
    if program.name == "llama-bench":  # llama-bench adjusts to the memory only on request.
        return False
    # libllama-common was added after --fit. Its name is also available in a snapshot.
    is_new = any(file_name(path).startswith("libllama-common.") for path in program.libraries)
    return is_new or file.program_mentions_fit
