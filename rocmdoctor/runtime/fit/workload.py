"""All that one launch loads: the model, its adapters, a draft model and a projector."""

from collections import Counter
from collections.abc import Mapping, Sequence

from rocmdoctor.facts.model import Companion, Model
from rocmdoctor.runtime.fit.cache import has_exact_cache_size
from rocmdoctor.runtime.fit.memory import HOST, Layout, MemoryModel, Need, Pin
from rocmdoctor.runtime.fit.options import ALL_LAYERS, FitOptions


class Workload:
    def __init__(
        self,
        model: Model,
        options: FitOptions,
        companions: Sequence[Companion],
        positions: Mapping[str, int],
    ) -> None:
        """`positions` gives the position of each GPU in use, by its name in lower case."""
        self._positions = positions
        self.not_followed = list(options.not_followed)
        loaded = [(each.role, each.model) for each in companions if each.model]
        adapter_bytes = Counter[str]()
        for tensor in (t for role, file in loaded if role == "adapter" for t in file.tensors):
            adapter_bytes[tensor.name.rpartition(".")[0]] += tensor.size
        self.main = MemoryModel(model, options, self._pins(model, options, "-ot"), adapter_bytes)
        self.kv_exact = has_exact_cache_size(model)

        self._draft, self._draft_gpus = None, None
        draft = next((file for role, file in loaded if role == "draft"), None)
        if draft and options.draft:
            self._draft = MemoryModel(
                draft, options.draft, self._pins(draft, options.draft, "-otd")
            )
            self._draft_gpus = self._positions_of(options.draft.devices, "--device-draft")
            self.kv_exact &= has_exact_cache_size(draft)

        self._projector_bytes = sum(f.weights_bytes for role, f in loaded if role == "projector")
        self._projector_gpus = None
        if self._projector_bytes:
            self._projector_gpus = self._positions_of(options.projector_devices, "--mmproj-device")

    def needs(self, layout: Layout) -> list[Need]:
        """One Need for each GPU, and a last one for the host."""
        needs = self.main.needs(layout)
        if self._draft:
            for need, more in zip(needs, self._draft_needs(self._draft, layout), strict=True):
                need.weights += more.weights
                need.cache += more.cache
                need.compute += more.compute
        gpus = range(len(layout.shares)) if self._projector_gpus is None else self._projector_gpus
        needs[gpus[0] if gpus else HOST].weights += self._projector_bytes
        return needs

    def _draft_needs(self, draft: MemoryModel, main: Layout) -> list[Need]:
        options, chosen = draft.options, self._draft_gpus
        positions = range(len(main.shares)) if chosen is None else chosen
        layers = ALL_LAYERS if options.gpu_layers is None else options.gpu_layers
        shares = [main.shares[position] for position in positions]
        found = draft.needs(Layout(layers, main.context, shares, options.cpu_expert_layers))
        needs = [Need() for _ in range(len(main.shares) + 1)]
        for position, need in zip([*positions, HOST], found, strict=True):
            needs[position] = need
        return needs

    def _positions_of(self, names: Sequence[str] | None, option: str) -> list[int] | None:
        if names is None:
            return None
        found = [self._positions.get(name.lower()) for name in names]
        if None in found:  # The memory of a GPU that the main model does not use is not checked.
            self.not_followed.append(option)
        return list(dict.fromkeys(position for position in found if position is not None))

    def _pins(self, model: Model, options: FitOptions, option: str) -> dict[str, Pin]:
        if not options.overrides:
            return {}
        from rocmdoctor.runtime.fit.tensor_patterns import TensorNames, UnsupportedPatternError

        names, pins = TensorNames([tensor.name for tensor in model.tensors]), dict[str, Pin]()
        for pattern, device, precedes_cpu_moe in options.overrides:
            position = HOST if device == "CPU" else self._positions.get(device.lower())
            try:
                matches = names.matching(pattern)
            except UnsupportedPatternError:
                matches = None
            if position is None or matches is None:
                self.not_followed.append(option)
                break
            pins = dict.fromkeys(matches, Pin(position, precedes_cpu_moe)) | pins
        return pins
