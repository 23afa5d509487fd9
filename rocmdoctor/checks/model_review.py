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
    findings: list[Finding]  # What is true of the launch. `check` shows these.
    reasons: list[Finding]  # What `run` shows. It declines only for an error among these.
    fit: ModelFit | None = None

    def merged_with(self, findings: Iterable[Finding]) -> list[Finding]:
        return _merged(findings, self.findings)

    def merged_with_reasons(self, reasons: Iterable[Finding]) -> list[Finding]:
        return _merged(reasons, self.reasons)


def _merged(others: Iterable[Finding], about_model: list[Finding]) -> list[Finding]:
    """A problem with the model replaces a warning with the same id."""
    ids = {finding.id for finding in about_model if finding.severity != "info"}
    kept = (f for f in others if f.severity != "warning" or f.id not in ids)
    return worst_first([*kept, *about_model])


def review_model(facts: Facts, forecast: Forecast, args: LlamaArgs) -> ModelReview:
    """`run` only warns, except about damage that llama.cpp would not notice."""
    file, program = facts.model, forecast.program
    findings, fit = [file.problem] if file and file.problem else [], None
    if file and file.model:
        try:
            more, fit = _review(file, file.model, forecast, args)
            findings += more
        except InputError as error:
            if not facts.command:
                raise
            message = f"rocmdoctor did not check whether the model fits in memory. {error}"
            findings.append(Finding("not-checked", "info", message, cure=error.finding.cure))
    findings += check_prompt(*facts.prompt) if facts.prompt else []
    if facts.command and not (program and program.uses_ggml and not program.guessed_for):
        # A script may change the folder or the arguments before it starts llama.cpp.
        findings = [*map(as_warning, findings)]
    damage = file.problem if file and file.model else None
    reasons = [
        finding if finding is damage else as_warning(finding)
        for finding in findings
        if finding.severity != "info"
    ]
    return ModelReview(findings, reasons, fit)


def _review(
    file: ModelFile, model: Model, forecast: Forecast, args: LlamaArgs
) -> tuple[list[Finding], ModelFit]:
    program = forecast.program
    options = fit_options(args, program.name if program else "")
    fit = fit_for(forecast, model, args)
    findings = [*check_model(model)]
    if program and file.program_lacks_architecture and not args.has("--override-kv"):
        findings.append(unknown_architecture(model, program))
    has_fit_option = bool(program and _has_fit_option(program, file))
    findings += check_fit(model, fit, options, forecast.machine, has_fit_option=has_fit_option)
    return findings, ModelFit(model, options, fit)


def _has_fit_option(program: Program, file: ModelFile) -> bool:
    if program.name == "llama-bench":  # llama-bench adjusts to the memory only on request.
        return False
    # libllama-common was added after --fit. Its name is also available in a snapshot.
    is_new = any(file_name(path).startswith("libllama-common.") for path in program.libraries)
    return is_new or file.program_mentions_fit
