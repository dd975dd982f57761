"""Running models on one batch. None runs twice, however many sides it stands on."""

from collections.abc import Hashable, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any, Protocol

import torch
from torch import Tensor, nn

from .._shortcuts import shortcuts_allowed
from ..graph import graphs_in, on_device
from ..model import (
    Composite,
    Memories,
    ModelAdapter,
    Recognition,
    chosen_column,
    device_of,
    has_wide_features,
    raw_output,
    with_cheaper_features,
)
from ._predictor import Source
from ._stacked import Stacker


class Watcher(Protocol):
    def watch(self, index: int, model: nn.Module) -> None:
        """Called with each isolated member before it runs."""

    def watching_stacked(self, places: range, model: nn.Module) -> AbstractContextManager[Any]:
        """A context for a stacked call, in which ``model`` does the work of the members at these places."""


def _moved(batch: Any, device: torch.device) -> Any:
    """PyG tries to move each string of a list, which is slow for a million ids. From CPU to CPU there is no need."""
    values = (value for graph in graphs_in(batch) for store in graph.stores for value in store.values())
    stays = device.type == "cpu" and all(value.is_cpu for value in values if isinstance(value, Tensor))
    return batch if stays else on_device(batch, device)


def _for_every_column(model: nn.Module, adapter: ModelAdapter) -> ModelAdapter:
    """An average's columns depend on each other, and so on which is chosen."""
    return (
        adapter if adapter.output_index is None or isinstance(model, Composite) else replace(adapter, output_index=None)
    )


class Run:
    """Each model runs where it is. ``batch`` and the outputs are on ``device``, and ``given`` is where it came.

    Args:
        memories: Those of the pass that the batch belongs to.
        watcher: Sees the first models that run.
        recurs: Whether such a batch will come again, so that it pays to find a cheaper form of wide features.
    """

    def __init__(
        self,
        batch: Any,
        device: torch.device,
        stacker: Stacker,
        memories: Memories,
        watcher: Watcher | None = None,
        *,
        recurs: bool = False,
    ) -> None:
        self.batch, self.given, self._device = _moved(batch, device), batch, device
        self._stacker, self._memories, self._watcher, self._recurs = stacker, memories, watcher, recurs
        self._ran: list[tuple[Source, ModelAdapter]] = []
        self._done: dict[Hashable, Tensor] = {}

    def outputs(self, sources: Sequence[Source], adapters: Sequence[ModelAdapter], *, stack: bool) -> list[Tensor]:
        """``[models, rows, columns]`` for each source, or once for all if they are stacked."""
        watcher, self._watcher = self._watcher, None
        whole = [_for_every_column(source.model, adapter) for source, adapter in zip(sources, adapters, strict=True)]
        keys = tuple(map(_key, sources, whole))
        is_alike = all(each == adapters[0] for each in adapters) and len({s.weights is None for s in sources}) == 1
        stack = stack and not any(self._memories.changes(source.model) for source in sources)
        if stack and is_alike and keys[0] not in self._done and keys not in self._done:
            weights = None if sources[0].weights is None else [source.weights or {} for source in sources]
            models, watching = [source.model for source in sources], watcher.watching_stacked if watcher else None
            if (stacked := self._stacker.outputs(whole[0], models, self.given, weights, watching)) is not None:
                self._done[keys] = stacked.to(self._device)
        for index, key in enumerate(() if keys in self._done else keys):
            if key not in self._done or watcher:
                self._done[key] = self._output(sources[index], whole[index], watcher, index)
        raws = [self._done[keys]] if keys in self._done else [self._done[key] for key in keys]
        chosen = (
            None if own is adapter else adapter.output_index for own, adapter in zip(whole, adapters, strict=True)
        )
        return list(map(chosen_column, raws, chosen))

    def model_with_state(self) -> nn.Module | None:
        """Of those that ran with their own weights, one whose next answer rests on this batch."""
        for source, adapter in self._ran:
            if source.weights is None and self._memories.changes(source.model):
                data = _moved(self.given, device_of(source.model, self._device))
                if self._memories.matters(_key(source, adapter), source.model, adapter, data):
                    return source.model
        return None

    def _output(self, source: Source, adapter: ModelAdapter, watcher: Watcher | None, index: int) -> Tensor:
        def answer(model: nn.Module) -> Tensor:
            device = device_of(model, self._device)
            data = self.batch if device == self._device else _moved(self.given, device)
            if self._recurs and shortcuts_allowed() and has_wide_features(data):
                data = with_cheaper_features(model, adapter, data, Recognition.of(model, adapter, data))
            if watcher is not None:
                watcher.watch(index, model)
            return raw_output(adapter, model, data).detach().to(self._device).unsqueeze(0)

        self._ran.append((source, adapter))
        return self._memories.answer(_key(source, adapter), source.model, source.weights, answer)


def _key(source: Source, adapter: ModelAdapter) -> Hashable:
    of_average = (adapter.output, adapter.output_index) if isinstance(source.model, Composite) else ()
    return id(source.model), id(source.weights), id(adapter.forward), *of_average
