"""Predicts what llama.cpp's --fit chooses: first a smaller context, and then fewer GPU layers."""

import bisect
from collections.abc import Sequence

from rocmdoctor.runtime.fit.cache import CELL_STEP
from rocmdoctor.runtime.fit.memory import Layout
from rocmdoctor.runtime.fit.workload import Workload


def fitted_context(work: Workload, largest: Layout, budgets: Sequence[int]) -> int:
    """`budgets` is the memory that --fit may use on each GPU, or on the host if there is no GPU."""
    options, model, gpus = work.main.options, work.main.model, len(largest.shares)
    smallest = max(options.min_context, 1) * options.streams
    at_largest = work.needs(largest)[: len(budgets)]
    most, budget = sum(need.total for need in at_largest), sum(budgets)
    if most <= budget or largest.context <= smallest:
        return largest.context
    if gpus > 1:  # Layers are not divided between GPUs, so --fit expects to waste some memory.
        layers = max(min(largest.gpu_layers, model.layers), 1)
        layer_bytes = sum(need.weights for need in at_largest) // layers
        budget -= (gpus + 1) * layer_bytes // (6 if work.main.expert_layers else 2)
    least = sum(n.total for n in work.needs(largest._replace(context=smallest))[: len(budgets)])
    if budget <= least:
        return smallest
    context = smallest + (largest.context - smallest) * (budget - least) // (most - least)
    return max(context - context % (CELL_STEP * options.streams), smallest)


def fitted_layout(work: Workload, asked: Layout, budgets: Sequence[int]) -> Layout:
    """--fit moves experts to the CPU first, and whole layers only if that is not enough."""
    if all(need.total <= budget for need, budget in zip(work.needs(asked), budgets, strict=False)):
        return asked
    found = with_fewest_cpu_experts(work, asked, budgets)
    if not work.main.expert_layers or found.cpu_expert_layers <= work.main.expert_layers[-1]:
        return found
    # --fit always leaves the experts of one layer on the last GPU.
    smaller = [*budgets[:-1], budgets[-1] - work.main.expert_bytes]
    return _filled(work, found._replace(gpu_layers=asked.gpu_layers), smaller)


def with_fewest_cpu_experts(work: Workload, asked: Layout, budgets: Sequence[int]) -> Layout:
    """Also divides the layers between the GPUs. If no choice holds all layers, it has fewer."""
    choices = [0, *(layer + 1 for layer in work.main.expert_layers)]

    def filled(cpu_expert_layers: int) -> Layout:
        return _filled(work, asked._replace(cpu_expert_layers=cpu_expert_layers), budgets)

    found = bisect.bisect_left(
        choices[:-1], True, key=lambda count: filled(count).gpu_layers == asked.gpu_layers
    )
    return filled(choices[found])


def _filled(work: Workload, asked: Layout, budgets: Sequence[int]) -> Layout:
    """Gives each GPU as many layers as its budget allows, beginning with the last GPU."""
    counts = [0] * len(budgets)

    def layout_with(position: int, count: int) -> Layout:
        shares = [*counts[:position], count, *counts[position + 1 :]]
        return asked._replace(gpu_layers=sum(shares), shares=shares)

    def layers_for(position: int) -> int:
        def is_too_many(count: int) -> bool:
            return work.needs(layout_with(position, count))[position].total > budgets[position]

        left = asked.gpu_layers - sum(counts)
        if not is_too_many(left):
            return left
        return bisect.bisect_left(range(1, left), True, key=is_too_many)

    for position in reversed(range(len(budgets))):
        counts[position] = layers_for(position)
    return layout_with(0, counts[0])
