"""The field "model" of check --json."""

from typing import TYPE_CHECKING

from typing_extensions import TypedDict

from rocmdoctor.facts.machine import Adapter

if TYPE_CHECKING:
    from rocmdoctor.checks.model_review import ModelFit
    from rocmdoctor.runtime.fit.placement import DeviceFit


class DeviceFitJson(TypedDict):
    """`gpu` is null for the part of the model that the CPU computes."""

    gpu: int | None
    memory: str
    free_bytes: int | None
    layers: int
    weights_bytes: int
    kv_bytes: int
    compute_bytes: int
    total_bytes: int


class FitJson(TypedDict):
    fits: bool | None
    context: int
    gpu_layers: int
    all_layers: int
    devices: list[DeviceFitJson]
    max_gpu_layers: int | None
    max_context: int | None
    kv_exact: bool
    not_followed: list[str]
    expected_gpu_layers: int
    expected_cpu_moe: int
    min_cpu_moe: int | None


class OtherFileJson(TypedDict):
    """A draft model, a projector or an adapter."""

    role: str
    path: str
    weights_bytes: int


class ModelJson(TypedDict):
    path: str
    name: str
    shards: int
    architecture: str
    layers: int
    experts: int
    vocabulary: int
    trained_context: int
    weights_bytes: int
    kv_bytes_per_token: int
    kv_bytes: int
    estimated: list[str]
    other_files: list[OtherFileJson]
    fit: FitJson


def model_json(model_fit: "ModelFit") -> ModelJson:
    from rocmdoctor.runtime.fit.cache import layer_caches

    model, options, fit = model_fit
    return ModelJson(
        path=model.path,
        name=model.name,
        shards=len(model.files),
        architecture=model.architecture,
        layers=model.layers,
        experts=model.setting("expert_count"),
        vocabulary=model.vocabulary,
        trained_context=model.trained_context,
        weights_bytes=model.weights_bytes,
        kv_bytes_per_token=sum(cache.bytes_per_token(options) for cache in layer_caches(model)),
        kv_bytes=sum(device.kv_bytes for device in fit.devices),
        estimated=["compute_bytes", *([] if fit.kv_exact else ["kv_bytes", "kv_bytes_per_token"])],
        other_files=[
            OtherFileJson(role=role, path=file.path, weights_bytes=file.weights_bytes)
            for role, file, _ in fit.companions
            if file
        ],
        fit=FitJson(
            fits=fit.fits,
            context=fit.context,
            gpu_layers=fit.gpu_layers,
            all_layers=fit.all_layers,
            devices=[*map(_device_json, fit.devices)],
            max_gpu_layers=fit.max_gpu_layers,
            max_context=fit.max_context,
            kv_exact=fit.kv_exact,
            not_followed=[*fit.not_followed],
            expected_gpu_layers=fit.expected_gpu_layers,
            expected_cpu_moe=fit.expected_cpu_moe,
            min_cpu_moe=fit.min_cpu_moe,
        ),
    )


def _device_json(device: "DeviceFit") -> DeviceFitJson:
    return DeviceFitJson(
        gpu=device.place.number if isinstance(device.place, Adapter) else None,
        memory=device.memory,
        free_bytes=device.free_bytes,
        layers=device.layers,
        weights_bytes=device.weights_bytes,
        kv_bytes=device.kv_bytes,
        compute_bytes=device.compute_bytes,
        total_bytes=device.total_bytes,
    )
