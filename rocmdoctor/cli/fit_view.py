"""Shows a model, with a bar for the memory that the model needs on each device."""

from rocmdoctor.cli import output
from rocmdoctor.facts.model import Model
from rocmdoctor.runtime.fit.cache import has_exact_cache_size
from rocmdoctor.runtime.fit.placement import DeviceFit, Fit
from rocmdoctor.text.wording import file_name, listing, size_text

_BAR_WIDTH = 30
_INDENT = " " * 7
_ROLES = {"draft": "draft model", "projector": "projector", "adapter": "LoRA adapter"}


def show_fit(model: Model, fit: Fit) -> None:
    experts = f", {count} experts" if (count := model.setting("expert_count")) else ""
    output.paragraph(
        f"{file_name(model.path)}: {model.architecture}, {model.layers} layers{experts},"
        f" {size_text(model.weights_bytes)}",
        ("Model  ", "bold"),
    )
    for role, file, _ in fit.companions:
        if file:
            size = size_text(file.weights_bytes)
            output.paragraph(f"with the {_ROLES[role]} {file_name(file.path)}, {size}", _INDENT)
    estimate_mark = "" if fit.kv_exact else "~"
    for device in fit.devices:
        free = "unknown" if device.free_bytes is None else size_text(device.free_bytes)
        memory = "in a MIG slice" if device.memory == "MIG slice" else device.memory
        output.line(
            f"{device.label:<6} ",
            *_bar(device),
            f" {size_text(device.total_bytes)} of {free} free {memory}",
        )
        parts = (
            f"# weights {size_text(device.weights_bytes)}   = KV cache {estimate_mark}"
            f"{size_text(device.kv_bytes)}   + compute ~{size_text(device.compute_bytes)}"
        )
        output.line(_INDENT, (parts, "dim"))
    output.paragraph(_describe_fit(fit, model), _INDENT)


def _bar(device: DeviceFit) -> list[output.Span]:
    """The full width is the free memory. If the model needs more, | marks the limit."""
    scale = _BAR_WIDTH / max(device.total_bytes, device.free_bytes or 0, 1)
    weights = round(device.weights_bytes * scale)
    cache = round((device.weights_bytes + device.kv_bytes) * scale)
    used = max(round(device.total_bytes * scale), 1)
    bar = ("#" * weights).ljust(cache, "=").ljust(used, "+")
    if device.fits is False:
        edge = min(int((device.free_bytes or 0) * scale), _BAR_WIDTH - 1)
        return ["[", (bar[:edge], "yellow"), ("|" + bar[edge + 1 :], "red"), "]"]
    return ["[", (bar, "green"), ("." * (_BAR_WIDTH - used), "dim"), "]"]


def _describe_fit(fit: Fit, model: Model) -> str:
    sentences = [*_verdict(fit), "A size with ~ is an estimate."]
    if not has_exact_cache_size(model):
        sentences.append(
            f"rocmdoctor has no exact KV cache formula for the architecture {model.architecture}."
        )
    if any(companion.role == "projector" for companion in fit.companions):
        sentences.append("The projector needs more memory than this while it reads an image.")
    if fit.not_followed:
        sentences.append(f"The sizes do not include the effect of {listing(fit.not_followed)}.")
    return " ".join(sentences)


def _verdict(fit: Fit) -> list[str]:
    if fit.is_refused:
        return ["llama.cpp refuses these options, so the model will not load."]
    spell = fit.spelling.settings
    layers = fit.gpu_layers if len(fit.devices) > 1 else None
    settings = spell(layers, fit.context)
    if fit.fits is None:
        return [f"These sizes are for the model with {settings}."]
    if not fit.fits:
        return [f"The model does not fit with {settings}."]
    experts = f", and the experts of {fit.expected_cpu_moe} layers in RAM"
    sentences = [f"The model fits with {settings}{experts if fit.expected_cpu_moe else ''}."]
    if fit.max_gpu_layers and fit.max_gpu_layers > fit.gpu_layers:
        sentences.append(f"There is enough memory for {spell(fit.max_gpu_layers, fit.context)}.")
    elif fit.max_context and fit.max_context > fit.context and not fit.expected_cpu_moe:
        # Without -ngl, --fit could answer a larger context by moving layers to the CPU.
        sentences.append(f"There is enough memory for {spell(layers, fit.max_context)}.")
    return sentences
