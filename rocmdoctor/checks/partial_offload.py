"""Reports a launch that works, but leaves a part of the model on the CPU."""

from rocmdoctor.checks import fit_advice
from rocmdoctor.facts.finding import Finding
from rocmdoctor.facts.fix import NO_FIX, Fix
from rocmdoctor.facts.machine import Machine
from rocmdoctor.facts.model import Model
from rocmdoctor.runtime.fit.options import FitOptions
from rocmdoctor.runtime.fit.placement import Fit
from rocmdoctor.text.wording import file_name, size_text


def check_offload(model: Model, fit: Fit, options: FitOptions, machine: Machine) -> list[Finding]:
    """-ngl 0, --cpu-moe and -ot are not reported, because they ask for the CPU on purpose."""
    gpus = fit.devices[:-1]
    is_chosen_by_fit = options.lets_fit_move_layers(len(gpus))
    is_partial = fit.expected_gpu_layers < fit.all_layers
    if not gpus or options.gpu_layers == 0:
        return []
    if not is_partial and not (is_chosen_by_fit and fit.expected_cpu_moe):
        return []
    if fit.is_full_after_fit or (not is_chosen_by_fit and any(gpu.fits is False for gpu in gpus)):
        return []  # The launch will not start at all.

    name = file_name(model.path)
    layers = f"{fit.expected_gpu_layers} of the {fit.all_layers} layers of {name}"
    if options.gpu_layers is not None:
        setting = fit.spelling.layers.format(options.gpu_layers)
        cause = f"With {setting}, only {layers} will be on the GPU."
    elif is_chosen_by_fit:
        cause = _fit_cause(fit, options, layers, name)
    else:
        cause = (
            "The program seems to be a llama.cpp from before September 2025. Such a build puts no "
            f"layer of {name} on the GPU unless -ngl is given."
        )
    message = f"{cause} The CPU computes the rest, which is slower."
    return [Finding("partial-offload", "warning", message, cure=_fix(fit, options, machine))]


def _fit_cause(fit: Fit, options: FitOptions, layers: str, name: str) -> str:
    if not fit.expected_gpu_layers:
        effect = f"put no layer of {name} on the GPU"
    elif fit.expected_gpu_layers < fit.all_layers:
        effect = f"put only about {layers} on the GPU"
    else:
        effect = f"keep the experts of about {fit.expected_cpu_moe} layers of {name} in RAM"
    program = "llama.cpp" if options.defaults == "fit" else "A current llama.cpp"
    return (
        f"{program} will {effect}, so that {size_text(options.margin(0))} of the GPU's memory "
        "stays free (--fit-target)."
    )


def _fix(fit: Fit, options: FitOptions, machine: Machine) -> Fix:
    if fit.devices[0].fits is None:
        return Fix.of(f"Use {fit.spelling.layers.format(fit.all_layers)} if the model fits.")
    all_layers = fit_advice.all_layers_advice(fit)
    if (fit.full_offload_context or 0) >= fit.context:
        return all_layers
    more_layers = NO_FIX
    # If --fit has moved only experts, it already uses every layer.
    if (fit.max_gpu_layers or 0) > fit.expected_gpu_layers:
        settings = fit.spelling.settings(fit.max_gpu_layers, fit.context)
        more_layers = Fix.of(f"Use {settings}, which puts more layers on the GPU.")
    return Fix.any_of(
        fit_advice.shared_memory_advice(fit, options, machine),
        all_layers,
        fit_advice.cpu_moe_advice(fit),
        more_layers,
        fit_advice.smaller_model_advice(fit),
    )
