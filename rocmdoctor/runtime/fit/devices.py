"""The fit of a model on the GPUs that a program will use."""

from rocmdoctor.apps.llama_cpp.arguments import LlamaArgs
from rocmdoctor.backends.table import BACKENDS
from rocmdoctor.facts.machine import Adapter
from rocmdoctor.facts.model import Model
from rocmdoctor.runtime.fit.options import FitOptions, fit_options
from rocmdoctor.runtime.fit.placement import Fit, fit_model
from rocmdoctor.runtime.forecast import Forecast


def fit_for(forecast: Forecast, model: Model, args: LlamaArgs) -> Fit:
    options = fit_options(args, forecast.program.name if forecast.program else "")
    return fit_model(model, options, forecast.machine, _gpus_in_use(forecast, options))


def _gpus_in_use(forecast: Forecast, options: FitOptions) -> list[Adapter]:
    prediction = forecast.planned
    listed = [device.adapter for device in prediction.devices]
    used = [device.adapter for device in prediction.used]
    if not used and not (forecast.named_program and prediction.outcome == "cpu"):
        # The program uses no GPU yet, but the user still wants to know whether the model would fit.
        listed = list(forecast.machine.adapters)
        used = [adapter for adapter in listed if not adapter.integrated] or listed
    if options.devices is not None:
        used = []
        for prefix, number in options.devices:
            of_backend = [
                device.adapter
                for device in prediction.devices
                if BACKENDS[device.backend].device_prefix.lower() == prefix
            ]
            used += (of_backend or listed)[number : number + 1]
    return used if options.only_gpu is None else used[options.only_gpu :][:1]
