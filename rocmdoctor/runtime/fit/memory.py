"""Where llama.cpp puts a model's weights and caches, and how large its compute buffers are."""

import bisect
import itertools
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import NamedTuple

from rocmdoctor.facts.model import Model
from rocmdoctor.runtime.fit.cache import cells_per_stream, layer_caches, running_layers
from rocmdoctor.runtime.fit.options import FitOptions

HOST = -1  # The position of the host in a list of Needs.

_F32, _F16 = 4, 2
# If several GPUs together hold the whole model, they work on this many batches at the same time.
_PIPELINE_BATCHES = 4


@dataclass
class Need:
    """The number of layers that one device must hold, and the bytes that it needs for them."""

    layers: int = 0
    weights: int = 0
    cache: int = 0
    compute: int = 0

    @property
    def total(self) -> int:
        return self.weights + self.cache + self.compute


class Layout(NamedTuple):
    """The settings that the user or --fit can change to make a model fit."""

    gpu_layers: int
    context: int
    shares: Sequence[float]  # For each GPU, its share of the GPU layers.
    cpu_expert_layers: int  # The experts of this many layers, from the first one, stay in RAM.


class Pin(NamedTuple):
    """The place that -ot gives to a tensor."""

    position: int  # The position of a GPU, or HOST.
    precedes_cpu_moe: bool


class _Group(NamedTuple):
    """Tensors that always go to the same device."""

    layer: int  # The output counts as the last layer.
    position: int | None  # None if they follow their layer.
    obeys_cpu_moe: bool
    is_input: bool


class MemoryModel:
    """The memory use of one model with one set of options.

    The output counts as a layer, as it does for -ngl in current releases of llama.cpp.
    """

    def __init__(
        self,
        model: Model,
        options: FitOptions,
        pins: Mapping[str, Pin],
        adapter_bytes: Mapping[str, int] = MappingProxyType({}),
    ) -> None:
        """An adapter's weights go to the same device as the tensor that they change."""
        self.model, self.options = model, options
        self.caches = layer_caches(model)
        self.all_layers = model.layers + 1
        self._cache_bytes: dict[int, list[int]] = {}
        self._tied_bytes = tied.size if (tied := model.tied_output) else 0
        self._tied_pin = pins.get(tied.name) if tied else None
        output_pin = self._tied_pin or pins.get("output.weight")
        self._output_position = output_pin.position if output_pin else None
        self._output_bytes = self._tied_bytes
        self._group_bytes = Counter[_Group]()
        self._largest_matrix = 0
        running = running_layers(model)
        for tensor in model.tensors:
            layer, pin = tensor.layer, pins.get(tensor.name)
            if layer is not None and running <= layer < model.layers:
                continue
            if layer is not None:
                self._largest_matrix = max(self._largest_matrix, tensor.size)
            elif not tensor.is_input:
                self._output_bytes += tensor.size
            group = _Group(
                model.layers if layer is None else min(layer, model.layers),
                pin.position if pin else HOST if tensor.is_input else None,
                tensor.is_experts and not (pin and pin.precedes_cpu_moe),
                tensor.is_input,
            )
            self._group_bytes[group] += tensor.size + adapter_bytes.get(tensor.name, 0)
        experts = {g: size for g, size in self._group_bytes.items() if g.obeys_cpu_moe}
        self.expert_layers = sorted({group.layer for group in experts})
        self.expert_bytes = max(experts.values(), default=0)  # For one layer.

    def needs(self, layout: Layout) -> list[Need]:
        """One Need for each GPU, and a last one for the host."""
        needs = [Need() for _ in range(len(layout.shares) + 1)]
        *gpus, host = needs
        offloaded = min(layout.gpu_layers, self.all_layers) if gpus else 0
        bounds = list(
            itertools.accumulate(layout.shares if any(layout.shares) else [1] * len(gpus))
        )
        owners = [host] * (self.all_layers - offloaded) + [
            gpus[bisect.bisect_right(bounds, bounds[-1] * place / offloaded)]
            for place in range(offloaded)
        ]
        for owner in owners:
            owner.layers += 1
        host_has_matrices = False
        for group, size in self._group_bytes.items():
            owner = owners[group.layer] if group.position is None else needs[group.position]
            if group.obeys_cpu_moe and group.layer < layout.cpu_expert_layers:
                owner = host
            owner.weights += size
            host_has_matrices |= owner is host and not group.is_input
        for owner, size in zip(owners, self._cache_sizes(layout.context), strict=False):
            (owner if self.options.cache_on_gpu else host).cache += size
        output = owners[-1] if self._output_position is None else needs[self._output_position]
        if output is not host and not self._tied_pin:  # The GPU gets a copy of the host's table.
            output.weights += self._tied_bytes
        self._add_compute(needs, output, layout, host_has_matrices)
        return needs

    def _cache_sizes(self, context: int) -> list[int]:
        if context not in self._cache_bytes:
            self._cache_bytes[context] = [each.size(context, self.options) for each in self.caches]
        return self._cache_bytes[context]

    def _add_compute(
        self, needs: list[Need], output: Need, layout: Layout, host_has_matrices: bool
    ) -> None:
        """Estimates the compute buffers.

        Each holds the data that is kept for a whole batch, and the largest temporary result.
        """
        model, options, context = self.model, self.options, layout.context
        *gpus, host = needs
        tokens = min(options.batch, context)
        has_kv_cache = any(cache.keys for cache in self.caches)
        cells = cells_per_stream(context, options) if has_kv_cache else 0
        mask = cells * tokens * (_F16 if options.flash_attention else _F32)
        activations = model.setting("embedding_length") * tokens * _F32
        kept_for_batch = mask + 4 * activations
        logits = model.vocabulary * min(options.outputs, tokens) * _F32
        width = model.setting("feed_forward_length")
        if used := model.setting("expert_used_count"):
            width = max(width, used * model.setting("expert_feed_forward_length", width))
        feed_forward = 3 * width * tokens * _F32
        attention = 0
        if not options.flash_attention:
            attention = model.setting("attention.head_count") * cells * tokens * _F32
        if not gpus:
            host.compute = kept_for_batch + max(feed_forward, attention, logits)
            return

        if options.flash_attention and max(options.key_type.values, options.value_type.values) > 1:
            # A GPU converts one layer's quantized cache to F16 before it computes attention.
            attention = cells * max((c.keys + c.values for c in self.caches), default=0) * _F16
        host.compute = kept_for_batch
        has_rules = layout.cpu_expert_layers or options.overrides
        if len(gpus) > 1 and not host.layers and options.cache_on_gpu and not has_rules:
            host.compute += (_PIPELINE_BATCHES - 1) * (mask + 2 * activations)
            kept_for_batch *= _PIPELINE_BATCHES
        for gpu in gpus:
            temporaries = [feed_forward, attention, logits if gpu is output else 0]
            # The first GPU also computes the host's layers for long prompts. It copies each matrix.
            if gpu is gpus[0] and host_has_matrices:
                temporaries.append(feed_forward + self._largest_matrix)
            if gpu is gpus[0] and host is output:
                temporaries.append(logits + self._output_bytes)
            if gpu.layers or gpu.weights or gpu is gpus[0]:
                gpu.compute = kept_for_batch + max(temporaries)
