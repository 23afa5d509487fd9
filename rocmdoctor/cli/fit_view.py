"""Shows a model, and a bar of the memory that it takes on each device."""

from typing import TYPE_CHECKING

from rocmdoctor.cli import output
from rocmdoctor.text import file_name, listing, size_text

if TYPE_CHECKING:
    from rocmdoctor.model_review import ModelReview
    from rocmdoctor.runtime.fit import DeviceFit, Fit

_BAR_WIDTH = 30
_INDENT = " " * 7


def show_fit(review: "ModelReview") -> None:
    model, fit = review.summary, review.fit
    if not model or not fit:
        return
    experts = f", {model['experts']} experts" if model["experts"] else ""
    output.paragraph(
        f"{file_name(model['path'])}: {model['architecture']}, {model['layers']} layers{experts},"
        f" {size_text(model['weights_bytes'])}",
        ("Model  ", "bold"),
    )
    rough = "" if fit.kv_exact else "~"
    for device in fit.devices:
        free = "unknown" if device.free_bytes is None else size_text(device.free_bytes)
        output.line(
            f"{device.label:<6} ",
            *_bar(device),
            f" {size_text(device.total_bytes)} of {free} free {device.memory}",
        )
        parts = (
            f"# weights {size_text(device.weights_bytes)}   = KV cache {rough}"
            f"{size_text(device.kv_bytes)}   + compute ~{size_text(device.compute_bytes)}"
        )
        output.line(_INDENT, (parts, "dim"))
    output.paragraph(_outcome(fit, model["architecture"]), _INDENT)


def _bar(device: "DeviceFit") -> list[output.Span]:
    """Free memory is the full width, unless more is needed; then | marks where it ends."""
    scale = _BAR_WIDTH / max(device.total_bytes, device.free_bytes or 0, 1)
    weights = round(device.weights_bytes * scale)
    cache = round((device.weights_bytes + device.kv_bytes) * scale)
    used = max(round(device.total_bytes * scale), 1)
    bar = ("#" * weights).ljust(cache, "=").ljust(used, "+")
    if device.fits is False:
        edge = min(int((device.free_bytes or 0) * scale), _BAR_WIDTH - 1)
        return ["[", (bar[:edge], "yellow"), ("|" + bar[edge + 1 :], "red"), "]"]
    return ["[", (bar, "green"), ("." * (_BAR_WIDTH - used), "dim"), "]"]


def _outcome(fit: "Fit", architecture: str) -> str:
    layers = f"-ngl {fit.gpu_layers} " if len(fit.devices) > 1 else ""
    verdict = {True: "Fits", False: "Does not fit", None: "Shown"}[fit.fits]
    text = f"{verdict} with {layers}-c {fit.context}."
    if fit.fits and fit.max_context and fit.max_context > fit.context:
        text += f" There is room for -c {fit.max_context}."
    if fit.fits and fit.max_gpu_layers and fit.max_gpu_layers > fit.gpu_layers:
        text += f" There is room for -ngl {fit.max_gpu_layers} at -c {fit.context}."
    text += " ~ marks an estimate"
    text += "." if fit.kv_exact else f"; the architecture {architecture} is not modelled."
    return text + (f" Left out: {listing(fit.not_followed)}." if fit.not_followed else "")
