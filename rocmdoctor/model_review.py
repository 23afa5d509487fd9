"""Reads the model and the prompt of a command line, and puts them to the model checks."""

import contextlib
import dataclasses
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rocmdoctor.binaries.llama import has_fit_option, lacks_architecture
from rocmdoctor.checks.model import check_model, check_prompt, unknown_architecture
from rocmdoctor.checks.model_fit import check_fit
from rocmdoctor.errors import InputError
from rocmdoctor.facts.llama_args import LlamaArgs
from rocmdoctor.facts.model import Model
from rocmdoctor.facts.program import Program
from rocmdoctor.finding import Finding, worst_first
from rocmdoctor.gguf.reader import InvalidModelError, read_model_and_damage
from rocmdoctor.runtime.fit import Fit, fit_model
from rocmdoctor.runtime.fit_cache import layer_caches
from rocmdoctor.runtime.fit_options import FitOptions, fit_options
from rocmdoctor.text import file_name

if TYPE_CHECKING:
    from rocmdoctor.checks.verdict import Verdict


@dataclass(frozen=True)
class ModelReview:
    findings: list[Finding]
    summary: dict[str, Any] | None = None  # The "model" of check --json.
    fit: Fit | None = None
    damage: Finding | None = None  # Among the findings. llama.cpp would not notice it.

    def joined_to(self, findings: Iterable[Finding]) -> list[Finding]:
        """A warning about the machine gives way to what the model shows of the same cause."""
        ids = {finding.id for finding in self.findings if finding.severity != "info"}
        kept = (f for f in findings if f.severity != "warning" or f.id not in ids)
        return worst_first([*kept, *self.findings])


def review_model(
    path: Path | None,
    args: LlamaArgs,
    verdict: "Verdict",
    *,
    launching: bool,
    program_is_here: bool = True,
) -> ModelReview:
    """Before a launch the model is the one in `args`.

    Only damage that llama.cpp would not notice is then an error, and not even that on a guess.
    """
    if not launching:
        return _review(path, args, verdict, program_is_here) if path else ModelReview([])
    review = ModelReview([])
    if named := path or _named_model(args, verdict.program):
        try:
            review = _review(named, args, verdict, program_is_here)
        except InputError as error:
            if not os.path.isfile(named):  # Otherwise an option is at fault: the program will say.
                review = ModelReview([dataclasses.replace(error.finding, id="model-invalid")])
    is_sure = verdict.program and verdict.program.uses_ggml and not verdict.program.guessed_for
    findings = [
        finding
        if is_sure and finding is review.damage
        else dataclasses.replace(finding, severity="warning")
        for finding in [*review.findings, *_review_prompt(args)]
        if finding.severity != "info"
    ]
    return ModelReview(findings, review.summary, review.fit)


def fit_under(verdict: "Verdict", model: Model, args: LlamaArgs) -> Fit:
    """The fit on the devices that the verdict's program will use."""
    options = fit_options(args, verdict.program.name if verdict.program else "")
    return fit_model(model, options, verdict.machine, _gpus_in_use(verdict, options))


def _review(path: Path, args: LlamaArgs, verdict: "Verdict", program_is_here: bool) -> ModelReview:
    try:
        model, damaged_files = read_model_and_damage(path)
    except InvalidModelError as error:
        return ModelReview([error.finding])
    machine, program = verdict.machine, verdict.program
    options = fit_options(args, program.name if program else "")
    fit = fit_under(verdict, model, args)
    can_fit = bool(fit.fits is False and program and has_fit_option(program))
    findings = check_fit(model, fit, options, machine, has_fit_option=can_fit)
    is_readable = program and program_is_here and not args.has("--override-kv")
    if program and is_readable and lacks_architecture(program, model.architecture):
        findings.insert(0, unknown_architecture(model, program))
    damage = damaged_files[0].finding if damaged_files else None
    findings = [*filter(None, [damage]), *check_model(model), *findings]
    return ModelReview(findings, _summary(model, options, fit), fit, damage)


def _summary(model: Model, options: FitOptions, fit: Fit) -> dict[str, Any]:
    return {
        "path": model.path,
        "name": model.name,
        "shards": len(model.files),
        "architecture": model.architecture,
        "layers": model.layers,
        "experts": model.setting("expert_count"),
        "vocabulary": model.vocabulary,
        "trained_context": model.trained_context,
        "weights_bytes": model.weights_bytes,
        "kv_bytes_per_token": sum(cache.bytes_per_token(options) for cache in layer_caches(model)),
        "kv_bytes": sum(device.kv_bytes for device in fit.devices),
        "estimated": ["compute_bytes"] + ["kv_bytes", "kv_bytes_per_token"] * (not fit.kv_exact),
        "fit": dataclasses.asdict(fit),
    }


def _named_model(args: LlamaArgs, program: Program | None) -> Path | None:
    name = args.value("-m", "--model", variable="LLAMA_ARG_MODEL")
    # These download the model; -m then only says where to.
    if not name or args.has(
        "-hf", "-hfr", "--hf-repo", "-mu", "--model-url", "-dr", "--docker-repo"
    ):
        return None
    if "," in name and not os.path.exists(name):  # llama-bench takes a list.
        return None
    # To python, whisper.cpp and others, -m means something else.
    files = (program.path, *program.libraries) if program and not program.guessed_for else ()
    is_llama = any(file_name(path).removeprefix("lib").startswith("llama") for path in files)
    return Path(name) if is_llama or name.endswith(".gguf") else None


def _gpus_in_use(verdict: "Verdict", options: FitOptions) -> list[int]:
    prediction = verdict.plan.prediction if verdict.plan else verdict.prediction
    listed = [device.gpu for device in prediction.devices]
    used = [device.gpu for device in prediction.devices if device.used]
    if not used and not (verdict.has_named_program and prediction.outcome == "cpu"):
        # Nothing runs on a GPU yet; it is still the GPUs that the user asks about.
        listed = list(range(len(verdict.machine.gpus)))
        used = [index for index in listed if not verdict.machine.gpus[index].integrated] or listed
    if options.devices is not None:
        used = [listed[place] for place in options.devices if place < len(listed)]
    return used if options.only_gpu is None else used[options.only_gpu :][:1]


def _review_prompt(args: LlamaArgs) -> list[Finding]:
    file = args.value("-f", "--file")
    if file is None or not os.path.isfile(file):  # A pipe can be read only once.
        return check_prompt(args.value("-p", "--prompt") or "")
    with contextlib.suppress(OSError), open(file, "rb") as stream:
        stream.seek(max(os.path.getsize(file) - 2, 0))
        # llama.cpp drops the last newline of the file.
        return check_prompt(stream.read(2).decode("latin-1").removesuffix("\n"), file)
    return []
