"""Several models as one, which answers with their weighted mean."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from types import MappingProxyType
from typing import Any

import torch
from lightning.pytorch import LightningModule
from torch import Tensor, nn

from ..graph import graphs_in
from ..model import (
    Composite,
    ModelAdapter,
    adapter_for,
    as_matrix,
    device_of,
    dtype_of,
    mean_output,
    raw_output,
    settle_task,
    takes_whole_batch,
    task_of,
    unwrap,
)
from ._member_calls import call_each, scores_in, with_scores

_ENOUGH_TO_CHECK = 8  # values, from which probabilities can be told from logits


class Average(LightningModule, Composite):
    """What :func:`average` returns. A Trainer can run it, so that callbacks measure it, but cannot train it.

    Args:
        models: The members.
        weights: One for each.
        adapter: How to call them, and what their outputs mean.

    Attributes:
        models: The members, in a ``ModuleList``.
        weights: ``[members]``, summing to 1. They are part of the ``state_dict``.
        adapter: The task, as given or as the members carry it.
    """

    carries_adapter = True
    weights: Tensor
    _orders: Mapping[int, list[int]] = MappingProxyType({})

    def __init__(self, models: Sequence[nn.Module], weights: Sequence[float], adapter: ModelAdapter | None) -> None:
        super().__init__()
        self.models, self._given = nn.ModuleList(models), adapter
        dtype = torch.promote_types(dtype_of(self) or torch.float32, torch.float32)
        shares = [weight / math.fsum(weights) for weight in weights]
        self.register_buffer("weights", torch.tensor(shares, dtype=dtype, device=device_of(self)))
        self.adapter = _shared_task(models, adapter)
        if orders := _class_orders(models, self.adapter):
            self._orders = orders
        self.training = any(model.training for model in models)
        self._checked: set[tuple[int, str]] = set()

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """Call every member.

        Args:
            *args: Those of the first member's ``forward``; or a batch, from which each member takes its own.
            **kwargs: Likewise.

        Returns:
            The mean, in the form and on the scale of the first member's output. Of a tuple or a dict, the parts that
            the adapter does not pick are ``None``.
        """
        inputs = [*args, *kwargs.values()]
        batch = inputs[0] if inputs and graphs_in(inputs[0]) else None
        active = self._active()
        members = [self.models[index] for index in active]
        callers = [self._adapter_of(member, ModelAdapter()) for member in members]
        adapter = replace(self.adapter, output=callers[0].output)
        is_batch_alone = batch is not None and len(inputs) == 1
        if is_batch_alone and not all(takes_whole_batch(unwrap(member), batch) for member in members):
            return self._raw_output(adapter, batch)

        outputs = call_each(members, args, kwargs)
        scores = [scores_in(output, own.forward) for output, own in zip(outputs, callers, strict=True)]
        found = [each for each in scores if each is not None]
        if len(found) < len(scores):
            if is_batch_alone:
                return self._raw_output(adapter, batch)
            raise TypeError(
                "Cannot tell the scores in what the members return. Build the average with "
                "`adapter=ModelAdapter(forward=lambda module, data: ...)`; if that does more than pick a part of the "
                "output, call the average with the whole batch."
            )
        raws = [as_matrix(each, adapter, batch) for each in found]
        if adapter.output_index is not None and adapter.multilabel is None and task_of(adapter).has_classes:
            column = raws[0][:, adapter.output_index : adapter.output_index + 1]
            adapter = settle_task(adapter, batch, column)
        mean = self._mean(dict(zip(active, raws, strict=True)), callers, adapter, batch)
        return with_scores(outputs[0], found[0], mean.view(found[0].shape).to(found[0].dtype))

    def _raw_output(self, adapter: ModelAdapter, data: Any) -> Tensor:
        adapter, raws, callers = adapter_for(self, adapter), {}, []
        for index in self._active():
            callers.append(self._adapter_of(self.models[index], adapter))
            raws[index] = raw_output(callers[-1], unwrap(self.models[index]), data)
        if self.adapter.task is not None and adapter.task != self.adapter.task:  # as in ranking by a classifier's logit
            adapter = replace(self.adapter, output=callers[0].output, output_index=adapter.output_index)
        return self._mean(raws, callers, adapter, data)

    def _takes_whole_batch(self) -> bool:
        return any(self._adapter_of(member, ModelAdapter()).forward is not None for member in self.models)

    def _active(self) -> list[int]:
        return [index for index, weight in enumerate(self.weights.tolist()) if weight > 0]

    def _adapter_of(self, member: nn.Module, callers: ModelAdapter) -> ModelAdapter:
        """How to call one member: as it says itself, or as the average was told, or as the caller calls any model."""
        member = unwrap(member)
        if isinstance(member, Average):
            own = member._adapter_of(member.models[0], self._given or callers)
            return replace(callers, forward=own.forward, output=own.output)
        carried = adapter_for(member, None)
        known = [each for each in (carried, self._given, callers) if each is not None]
        chosen = next((each for each in known if each.forward is not None), None)
        if chosen is None:
            chosen = carried if carried.output == "probs" else self._given or callers
        output_index = callers.output_index
        return ModelAdapter(
            callers.level, chosen.output, chosen.forward, target=callers.target, output_index=output_index
        )

    def _mean(self, raws: dict[int, Tensor], callers: list[ModelAdapter], adapter: ModelAdapter, data: Any) -> Tensor:
        for index in raws.keys() & self._orders.keys():
            if raws[index].size(1) != len(self._orders[index]):
                raise ValueError(
                    "The members' `class_names` differ in order, so their average needs a column for each."
                )
            raws[index] = raws[index][:, self._orders[index]]
        adapter = settle_task(adapter, data, next(iter(raws.values())))
        scales = [own.output for own in callers]
        for (index, raw), scale in zip(raws.items(), scales, strict=True):
            # The mean of probabilities that were taken for logits would no longer look like any.
            if (index, scale) not in self._checked and adapter.task is not None:
                task_of(replace(adapter, output=scale)).check(raw.detach())
                if raw.numel() >= _ENOUGH_TO_CHECK:
                    self._checked.add((index, scale))
        weights = self.weights if len(raws) == len(self.weights) else self.weights[list(raws)]
        weights = weights.to(torch.promote_types(weights.dtype, torch.float32))
        return mean_output(list(raws.values()), scales, weights / weights.sum(), adapter)

    def validation_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> None:
        """Logs nothing: callbacks do the measuring."""

    def test_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> None:
        """Logs nothing: callbacks do the measuring."""

    def predict_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> Tensor:
        scale = self._adapter_of(self.models[0], ModelAdapter()).output
        return self._raw_output(ModelAdapter(output=scale), batch)


def _class_orders(models: Sequence[nn.Module], shared: ModelAdapter) -> dict[int, list[int]]:
    """For each member that has the classes in another order, its column for each of the average's."""
    names, found = shared.class_names or (), {}
    for index, own in enumerate(adapter_for(unwrap(model), None).class_names for model in models):
        if own and sorted(own) != sorted(names):
            raise ValueError(
                f"The members differ in their classes, {list(names)} and {list(own)}, so they have no average."
            )
        if own and own != names:
            found[index] = list(map(own.index, names))
    return found


def _shared_task(models: Sequence[nn.Module], given: ModelAdapter | None) -> ModelAdapter:
    """Without the way of calling, which must not pass on to a model that the average is compared with."""
    adapters = [adapter_for(unwrap(model), given) for model in models]
    tasks = sorted({adapter.task for adapter in adapters if adapter.task is not None})
    if len(tasks) > 1:
        raise ValueError(f"The members serve different tasks: {tasks}. Name one with `adapter=ModelAdapter(task=...)`.")
    shared = next((adapter for adapter in adapters if adapter.task is not None), adapters[0])
    if shared.task is None and shared.output == "probs":
        shared = replace(shared, task="classification")
    shared = replace(shared, class_names=next(filter(None, (adapter.class_names for adapter in adapters)), None))
    depths = [adapter.num_hops for adapter in adapters if adapter.num_hops is not None]
    return replace(shared, forward=None, output="logits", num_hops=max(depths) if len(depths) == len(models) else None)
