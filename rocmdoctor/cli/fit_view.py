"""Shows a model, with a bar for the memory that the model needs on each device."""

from rocmdoctor.cli import output
from rocmdoctor.facts.model import Model
from rocmdoctor.runtime.fit.placement import DeviceFit, Fit
from rocmdoctor.text.wording import file_name, listing, size_text

_BAR_WIDTH = 30
_INDENT = " " * 7


def show_fit(model: Model, fit: Fit) -> None:
    experts = f", {count} experts" if (count := model.setting("expert_count")) else ""
    output.paragraph(
        f"{file_name(model.path)}: {model.architecture}, {model.layers} layers{experts},"
        f" {size_text(model.weights_bytes)}",
        ("Model  ", "bold"),
    )
    estimate_mark = "" if fit.kv_exact else "~"
    for device in fit.devices:
        free = "unknown" if device.free_bytes is None else size_text(device.free_bytes)
        output.line(
            f"{device.label:<6} ",
            *_bar(device),
            f" {size_text(device.total_bytes)} of {free} free {device.memory}",
        )
        parts = (
            f"# weights {size_text(device.weights_bytes)}   = KV cache {estimate_mark}"
            f"{size_text(device.kv_bytes)}   + compute ~{size_text(device.compute_bytes)}"
        )
        output.line(_INDENT, (parts, "dim"))
    output.paragraph(_describe_fit(fit, model.architecture), _INDENT)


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


def _describe_fit(fit: Fit, architecture: str) -> str:
    layers = f"-ngl {fit.gpu_layers} " if len(fit.devices) > 1 else ""
    if fit.fits is None:
        verdict = "These sizes are for the model"
    else:
        verdict = "The model fits" if fit.fits else "The model does not fit"
    text = f"{verdict} with {layers}-c {fit.context}."
    if fit.fits and fit.max_context and fit.max_context > fit.context:
        text += f" There is enough memory for -c {fit.max_context}."
    if fit.fits and fit.max_gpu_layers and fit.max_gpu_layers > fit.gpu_layers:
        text += f" There is enough memory for -ngl {fit.max_gpu_layers} with -c {fit.context}."
    text += " A size with ~ is an estimate."
    if not fit.kv_exact:
        text += f" rocmdoctor has no exact KV cache formula for the architecture {architecture}."
    if fit.not_followed:
        text += f" The sizes do not include the effect of {listing(fit.not_followed)}."
    return text
