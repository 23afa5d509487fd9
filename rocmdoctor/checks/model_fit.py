"""Says that a model does not fit, and what would."""

from rocmdoctor.facts.machine import Machine
from rocmdoctor.facts.model import Model
from rocmdoctor.finding import Finding, steps
from rocmdoctor.runtime.fit import UNIFIED_MEMORY, DeviceFit, Fit
from rocmdoctor.runtime.fit_options import FitOptions
from rocmdoctor.text import file_name, listing, size_text


def check_fit(
    model: Model, fit: Fit, options: FitOptions, machine: Machine, *, has_fit_option: bool
) -> list[Finding]:
    """`has_fit_option` is whether the program is known to have --fit."""
    name = file_name(model.path)
    if fit.fits is None:
        unknown = listing(device.label for device in fit.devices if device.fits is None)
        message = f"Could not tell whether {name} fits: the free memory of {unknown} is unknown."
        return [Finding("not-checked", "info", message)]
    if fit.fits:
        return []

    *gpus, host = fit.devices
    full = [gpu for gpu in gpus if gpu.fits is False]
    # --fit moves layers only where the user has placed none.
    placed = options.gpu_layers is not None or options.cpu_expert_layers or any(options.shares)
    fits_itself = has_fit_option and options.may_fit and not (full and placed)
    # Weights are mapped from their file; the rest must really be in RAM.
    exhausts_ram = host.fits is False and host.total_bytes - host.weights_bytes > _free(host)
    doubts = _doubts(model, fit)

    sentences = [f"{name} does not fit{_scope(fit)} at -c {fit.context}."]
    if full and fits_itself:
        sentences.append("The program will keep some of it on the CPU (--fit), and run slower.")
    if _will_page(fit) and not exhausts_ram:
        sentences.append(
            "Weights that RAM cannot hold are read from disk for every token, which is very slow."
        )
    certain = not doubts and (exhausts_ram or not fits_itself)
    return [
        Finding(
            "out-of-memory",
            "error" if certain else "warning",
            " ".join([*sentences, *doubts]),
            tuple(_shortage(device, machine) for device in fit.devices if device.fits is False),
            _fix(model, fit, full),
        )
    ]


def _free(device: DeviceFit) -> int:
    return device.free_bytes or 0


def _scope(fit: Fit) -> str:
    if len(fit.devices) == 1:
        return " in RAM"
    whole = fit.gpu_layers == fit.all_layers
    return " with full offload" if whole else f" with -ngl {fit.gpu_layers}"


def _will_page(fit: Fit) -> bool:
    """Whether RAM is too small even once each GPU is filled no further than it can be."""
    *gpus, host = fit.devices
    spilt = sum(max(gpu.total_bytes - _free(gpu), 0) for gpu in gpus if gpu.fits is False)
    return host.free_bytes is not None and host.total_bytes + spilt > host.free_bytes


def _doubts(model: Model, fit: Fit) -> list[str]:
    if fit.not_followed:
        return [f"This leaves out the effect of {listing(fit.not_followed)}."]
    weights_fit = all(d.fits is not False or d.weights_bytes <= _free(d) for d in fit.devices)
    if weights_fit and not fit.kv_exact:
        return [f"The KV cache of {model.architecture} is only estimated."]
    return []


def _shortage(device: DeviceFit, machine: Machine) -> str:
    limit = machine.memory.cgroup_limit_bytes if device.gpu is None else None
    return (
        f"{device.label} needs {size_text(device.total_bytes)} and has"
        f" {size_text(_free(device))} of {device.memory} free"
        + (f", under a cgroup limit of {size_text(limit)}" if limit else "")
    )


def _fix(model: Model, fit: Fit, full: list[DeviceFit]) -> str:
    ways = []
    if fit.max_context and fit.max_context < fit.context:
        layers = f"-ngl {fit.gpu_layers} " if full else ""
        ways.append(f"{layers}-c {fit.max_context}")
    if fit.max_gpu_layers is not None and fit.max_gpu_layers != fit.gpu_layers:
        ways.append(f"-ngl {fit.max_gpu_layers} -c {fit.context}")
    too_large = _will_page(fit) or not ways
    what = "It" if not too_large else "The GPU side" if len(fit.devices) > 1 else "Its cache"
    experts = full and model.setting("expert_count") > 1 and not too_large
    return steps(
        f"{what} fits with {', or with '.join(ways)}." if ways else "",
        "--cpu-moe keeps only the experts in RAM, which is often faster." if experts else "",
        "This APU can use only its carve-out. Raise that in the firmware (UMA frame buffer size),"
        f" or let llama.cpp use RAM with {UNIFIED_MEMORY}=1."
        if any(gpu.memory == "carve-out" for gpu in full)
        else "",
        "Use a smaller model or quantisation, or a smaller -c." if too_large else "",
        "With --device none it runs on the CPU."
        if full and not ways and not _will_page(fit)
        else "",
    )
