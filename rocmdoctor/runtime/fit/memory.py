"""Where llama.cpp puts a model's weights and caches, and how large its compute buffers are."""

import bisect
import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from rocmdoctor.facts.model import Model
from rocmdoctor.runtime.fit.cache import cells_per_stream, layer_caches, running_layers
from rocmdoctor.runtime.fit.options import FitOptions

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


class MemoryModel:
    """The memory use of one model with one set of options.

    The output counts as a layer, as it does for -ngl in current releases of llama.cpp.
    """

    def __init__(self, model: Model, options: FitOptions) -> None:
        self.model, self.options = model, options
        self.caches = layer_caches(model)
        self.all_layers = model.layers + 1
        self._tied_bytes = tied.size if (tied := model.tied_output) else 0
        self._host_bytes = 0
        self._layer_bytes = [0] * self.all_layers
        self._largest_matrix = 0
        running = running_layers(model)
        for tensor in model.tensors:
            layer = tensor.layer
            if layer is not None and running <= layer < model.layers:
                continue
            if layer is not None:
                self._largest_matrix = max(self._largest_matrix, tensor.size)
            if tensor.is_input or (tensor.is_experts and (layer or 0) < options.cpu_expert_layers):
                self._host_bytes += tensor.size
            else:
                place = model.layers if layer is None else min(layer, model.layers)
                self._layer_bytes[place] += tensor.size

    def needs(self, gpu_layers: int, context: int, shares: Sequence[float]) -> list[Need]:
        """One Need for each GPU, and a last one for the host. `shares` divides the GPU layers."""
        host = Need(weights=self._host_bytes)
        gpus = [Need() for _ in shares]
        offloaded = min(gpu_layers, self.all_layers) if gpus else 0
        bounds = list(itertools.accumulate(shares if any(shares) else [1] * len(shares)))
        owners = [host] * (self.all_layers - offloaded) + [
            gpus[bisect.bisect_right(bounds, bounds[-1] * place / offloaded)]
            for place in range(offloaded)
        ]
        for owner, size in zip(owners, self._layer_bytes, strict=True):
            owner.layers += 1
            owner.weights += size
        for owner, cache in zip(owners, self.caches, strict=False):
            (owner if self.options.cache_on_gpu else host).cache += cache.size(
                context, self.options
            )
        if offloaded:
            owners[-1].weights += self._tied_bytes
        self._add_compute(gpus, host, owners, context)
        return [*gpus, host]

    def _add_compute(self, gpus: list[Need], host: Need, owners: list[Need], context: int) -> None:
        """Estimates the compute buffers.

        Each holds the data that is kept for a whole batch, and the largest temporary result.
        """
        model, options = self.model, self.options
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
        is_all_on_gpus = not host.layers and options.cache_on_gpu and not options.cpu_expert_layers
        if len(gpus) > 1 and is_all_on_gpus:
            host.compute += (_PIPELINE_BATCHES - 1) * (mask + 2 * activations)
            kept_for_batch *= _PIPELINE_BATCHES
        for gpu in gpus:
            temporaries = [feed_forward, attention, logits if gpu is owners[-1] else 0]
            # The first GPU also computes the host's layers for long prompts. It copies each matrix.
            if gpu is gpus[0] and (host.layers or options.cpu_expert_layers):
                temporaries.append(feed_forward + self._largest_matrix)
            if gpu is gpus[0] and host is owners[-1]:
                temporaries.append(logits + self._layer_bytes[-1] + self._tied_bytes)
            gpu.compute = kept_for_batch + max(temporaries) if gpu.layers or gpu is gpus[0] else 0
