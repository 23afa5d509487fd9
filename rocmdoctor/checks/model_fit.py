"""Reports a model that does not fit in memory, and suggests options with which it fits."""

from rocmdoctor.facts.finding import Finding
from rocmdoctor.facts.fix import Fix
from rocmdoctor.facts.machine import Machine
from rocmdoctor.facts.model import Model
from rocmdoctor.facts.variables import UNIFIED_MEMORY
from rocmdoctor.runtime.fit.options import FitOptions
from rocmdoctor.runtime.fit.placement import DeviceFit, Fit
from rocmdoctor.text.wording import file_name, listing, size_text


def check_fit(
    model: Model, fit: Fit, options: FitOptions, machine: Machine, *, has_fit_option: bool
) -> list[Finding]:
    """`has_fit_option` is whether the program is known to have --fit."""
    name = file_name(model.path)
    if fit.fits is None:
        unknown = listing(device.label for device in fit.devices if device.fits is None)
        message = (
            f"rocmdoctor cannot tell whether {name} fits in memory, because the free memory of "
            f"{unknown} is unknown."
        )
        return [Finding("not-checked", "info", message)]
    if fit.fits:
        return []

    *gpus, host = fit.devices
    full_gpus = [gpu for gpu in gpus if gpu.fits is False]
    # --fit moves layers to the CPU only if the user has not chosen where the layers go.
    user_placed_layers = (
        options.gpu_layers is not None or options.cpu_expert_layers or any(options.shares)
    )
    program_will_adjust = (
        has_fit_option and options.may_fit and not (full_gpus and user_placed_layers)
    )
    # The weights are memory-mapped from their file, so only the other data must fit in RAM.
    exhausts_ram = host.fits is False and host.total_bytes - host.weights_bytes > _free_bytes(host)
    doubts = _doubts(model, fit)

    sentences = [f"{name} does not fit {_placement_text(fit)}."]
    if full_gpus and program_will_adjust:
        sentences.append(
            "The program will keep a part of the model on the CPU (--fit), and will run more "
            "slowly."
        )
    if _will_read_from_disk(fit) and not exhausts_ram:
        sentences.append(
            "The weights that do not fit in RAM are read from disk for every token, which is "
            "very slow."
        )
    certain = not doubts and (exhausts_ram or not program_will_adjust)
    return [
        Finding(
            "out-of-memory",
            "error" if certain else "warning",
            " ".join([*sentences, *doubts]),
            tuple(
                _shortage_text(device, machine) for device in fit.devices if device.fits is False
            ),
            _fix(model, fit, full_gpus),
        )
    ]


def _free_bytes(device: DeviceFit) -> int:
    return device.free_bytes or 0


def _placement_text(fit: Fit) -> str:
    context = f"a context size of {fit.context} (-c)"
    if len(fit.devices) == 1:
        return f"in RAM with {context}"
    if fit.gpu_layers == fit.all_layers:
        return f"in memory with all layers on the GPU and {context}"
    return f"in memory with -ngl {fit.gpu_layers} and {context}"


def _will_read_from_disk(fit: Fit) -> bool:
    """Whether RAM is too small for its own part plus everything that does not fit on the GPUs."""
    *gpus, host = fit.devices
    overflow_bytes = sum(
        max(gpu.total_bytes - _free_bytes(gpu), 0) for gpu in gpus if gpu.fits is False
    )
    return host.free_bytes is not None and host.total_bytes + overflow_bytes > host.free_bytes


def _doubts(model: Model, fit: Fit) -> list[str]:
    if fit.not_followed:
        return [f"This estimate does not include the effect of {listing(fit.not_followed)}."]
    weights_fit = all(d.fits is not False or d.weights_bytes <= _free_bytes(d) for d in fit.devices)
    if weights_fit and not fit.kv_exact:
        return [
            f"The size of the KV cache is only an estimate for the {model.architecture} "
            "architecture."
        ]
    return []


def _shortage_text(device: DeviceFit, machine: Machine) -> str:
    limit = machine.memory.cgroup_limit_bytes if device.place == "host" else None
    return (
        f"{device.label} needs {size_text(device.total_bytes)}, but has only"
        f" {size_text(_free_bytes(device))} of {device.memory} free"
        + (f", under a cgroup limit of {size_text(limit)}" if limit else "")
    )


def _fix(model: Model, fit: Fit, full_gpus: list[DeviceFit]) -> Fix:
    fitting_options = []
    if fit.max_context and fit.max_context < fit.context:
        layers = f"-ngl {fit.gpu_layers} " if full_gpus else ""
        fitting_options.append(f"{layers}-c {fit.max_context}")
    if fit.max_gpu_layers is not None and fit.max_gpu_layers != fit.gpu_layers:
        fitting_options.append(f"-ngl {fit.max_gpu_layers} -c {fit.context}")
    too_large = _will_read_from_disk(fit) or not fitting_options
    advice = []
    if fitting_options:
        subject = "The model"
        if too_large:
            subject = "The part on the GPU" if len(fit.devices) > 1 else "The model's cache"
        advice.append(f"Use {', or use '.join(fitting_options)}. {subject} then fits.")
    if full_gpus and model.setting("expert_count") > 1 and not too_large:
        advice.append(
            "You can also try --cpu-moe, which keeps only the model's experts in RAM and is "
            "often faster."
        )
    if any(gpu.memory == "carve-out" for gpu in full_gpus):
        advice.append(
            "Increase the UMA frame buffer size in the BIOS settings, because the integrated GPU "
            f"can use only that part of the RAM (the carve-out). Or set {UNIFIED_MEMORY}=1 to let "
            "llama.cpp use system RAM."
        )
    if too_large:
        advice.append(
            "Use a smaller model, a smaller quantization, or a smaller context size (-c)."
        )
    if full_gpus and not fitting_options and not _will_read_from_disk(fit):
        advice.append("To run the model on the CPU, add --device none.")
    return Fix.of(*advice)
