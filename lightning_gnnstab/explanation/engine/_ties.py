"""In a batch with as many nodes as edges, the model tells which attributes belong to the edges."""

import copy
from collections.abc import Callable
from functools import partial
from itertools import chain, combinations, islice
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from ...graph import Thinning, TiedSizesError, device_of_batch
from ...model import ModelAdapter, isolated, raw_output
from ._attempts import attempt

_MOST_TRIALS = 64
T = TypeVar("T")


def _edge_keys(model: nn.Module, adapter: ModelAdapter, data: Any, tie: TiedSizesError) -> tuple[str, ...]:
    """The fewest of the tied attributes that must lose a row with an edge. Raises ``tie`` if it stays open."""
    device = device_of_batch(data)
    with isolated(model, device=device) as eager:
        expected = raw_output(adapter, eager, data)

        def output(batch: Any) -> Tensor | Exception:
            return attempt(partial(raw_output, adapter, eager, batch), device)

        aligned = []
        for key in tie.keys:
            if key not in data:  # it lies in a dict
                raise tie
            shortened = copy.copy(data)
            shortened[key] = data[key][:0]
            if isinstance(found := output(shortened), Exception):
                aligned.append(key)
            elif found.shape != expected.shape or not torch.allclose(found, expected, 1e-4, 1e-6, equal_nan=True):
                raise tie  # it is read, but not row by row
        choices = chain.from_iterable(combinations(aligned, size) for size in range(len(aligned) + 1))
        for keys in islice(choices, _MOST_TRIALS):
            thinning = Thinning(data, keys, adapter.target)
            if isinstance(output(thinning.keeping(torch.arange(thinning.graphs.num_edges, device=device) > 0)), Tensor):
                return keys
    raise tie


def despite_ties(
    build: Callable[[Any, tuple[str, ...] | None, str | None], T], model: nn.Module, adapter: ModelAdapter, data: Any
) -> T:
    """``build(data, edge_keys, label_key)``, with the adapter's keys or else with those that the model shows."""
    try:
        return build(data, adapter.edge_keys, adapter.target)
    except TiedSizesError as tie:
        return build(data, _edge_keys(model, adapter, data, tie), adapter.target)
