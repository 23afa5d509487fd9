"""The generation speed that memory allows: each token reads every weight that it uses once."""

from collections.abc import Callable, Sequence

from rocmdoctor.builders.bandwidth import Bandwidth, measure_bandwidth
from rocmdoctor.builders.selection import Backend
from rocmdoctor.errors import DoctorError
from rocmdoctor.facts.machine import Vendor
from rocmdoctor.facts.model import Model
from rocmdoctor.finding import Finding
from rocmdoctor.measure.variants import Variant
from rocmdoctor.runtime.fit import DeviceFit
from rocmdoctor.runtime.fit_cache import running_layers

_BACKENDS: dict[Vendor | None, Backend] = {None: "cpu", "amd": "hip", "nvidia": "cuda"}


def bytes_per_token(model: Model) -> int:
    experts, used = model.setting("expert_count") or 1, model.setting("expert_used_count") or 1
    running = running_layers(model)
    read = sum(
        tensor.size * used // experts if tensor.is_experts else tensor.size
        for tensor in model.tensors
        if not tensor.is_input and (tensor.layer or 0) < running
    )
    return read + (tied.size if (tied := model.tied_output) else 0)


class Ceilings:
    """Measures each back end once for each environment."""

    def __init__(self, model: Model, progress: Callable[[str], None]) -> None:
        self.bytes_per_token = bytes_per_token(model)
        self.measured: dict[tuple[object, ...], Bandwidth] = {}
        self._progress = progress

    def add_to(self, variants: Sequence[Variant]) -> None:
        for variant in variants:
            devices = [device for device in variant.fit.devices if device.layers]
            # A GPU that only Vulkan sees is not among the devices.
            if not variant.usable or (variant.on_gpu and not variant.fit.devices[1:]):
                continue
            rates = [self._rate(variant, device) for device in devices]
            if all(rates) and self.bytes_per_token:
                seconds = sum(d.layers / rate for d, rate in zip(devices, rates, strict=True))
                variant.ceiling = variant.fit.all_layers / seconds / self.bytes_per_token

    def _rate(self, variant: Variant, device: DeviceFit) -> float:
        """The most bytes a second that the device was seen to move; 0 where it is unknown."""
        verdict = variant.build.verdict
        vendor = None if device.gpu is None else verdict.machine.gpus[device.gpu].vendor
        backend = _BACKENDS[vendor]
        bandwidth = self._measure(variant, backend)
        for timed in bandwidth.devices:
            if timed.gpu == device.gpu:
                return max(timed.copy_bytes_per_second, *timed.matvec_bytes_per_second.values(), 0)
        wrong = [finding for finding in bandwidth.findings if finding.id == "wrong-results"]
        # What HIP gets wrong says nothing of a Vulkan build.
        if wrong and (not vendor or (verdict.program and vendor in verdict.program.vendors)):
            variant.findings += wrong
        else:
            variant.findings.append(_no_ceiling(backend, bandwidth.findings))
        return 0

    def _measure(self, variant: Variant, backend: Backend) -> Bandwidth:
        build = variant.build
        key = (backend, *(build.changes.items() if backend != "cpu" else ()))
        if key not in self.measured:
            self._progress(f"Measuring the bandwidth of memory ({backend})")
            try:
                self.measured[key] = measure_bandwidth(build.verdict.machine, backend, build.env)
            except DoctorError as error:
                self.measured[key] = Bandwidth((), (error.finding,))
        return self.measured[key]


def _no_ceiling(backend: str, reasons: Sequence[Finding]) -> Finding:
    said = reasons[0].message if reasons else f"The {backend} kernels did not time this device."
    return Finding(
        "not-checked", "info", f"There is no ceiling. {said}", fix=reasons[0].fix if reasons else ""
    )
