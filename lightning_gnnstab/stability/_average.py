"""Several models as one, which answers with their weighted mean."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from numbers import Real
from os import PathLike
from typing import Any

import torch
from lightning.pytorch import LightningModule
from torch import Tensor, nn

from .._files import AnyPath
from ..graph import graphs_in
from ..model import (
    Composite,
    ModelAdapter,
    adapter_for,
    as_matrix,
    device_of,
    dtype_of,
    mean_output,
    or_default,
    raw_output,
    read_reference,
    settle_task,
    takes_whole_batch,
    task_of,
    unwrap,
)
from ..training import models_in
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

    def __init__(self, models: Sequence[nn.Module], weights: Sequence[float], adapter: ModelAdapter | None) -> None:
        super().__init__()
        self.models, self._given = nn.ModuleList(models), adapter
        dtype = torch.promote_types(dtype_of(self) or torch.float32, torch.float32)
        shares = [weight / math.fsum(weights) for weight in weights]
        self.register_buffer("weights", torch.tensor(shares, dtype=dtype, device=device_of(self)))
        self.adapter = _shared_task(models, adapter)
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
        if adapter.output_index is not None and adapter.multilabel is None and adapter.task in (None, "classification"):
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
        adapter = settle_task(adapter, data, next(iter(raws.values())))
        scales = [own.output for own in callers]
        for (index, raw), scale in zip(raws.items(), scales, strict=True):
            # The mean of probabilities that were taken for logits would no longer look like any.
            if (index, scale) not in self._checked and adapter.task == "classification":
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


def _shared_task(models: Sequence[nn.Module], given: ModelAdapter | None) -> ModelAdapter:
    """Without the way of calling, which must not pass on to a model that the average is compared with."""
    adapters = [adapter_for(unwrap(model), given) for model in models]
    tasks = sorted({adapter.task for adapter in adapters if adapter.task is not None})
    if len(tasks) > 1:
        raise ValueError(f"The members serve different tasks: {tasks}. Name one with `adapter=ModelAdapter(task=...)`.")
    shared = next((adapter for adapter in adapters if adapter.task is not None), adapters[0])
    if shared.task is None and shared.output == "probs":
        shared = replace(shared, task="classification")
    depths = [adapter.num_hops for adapter in adapters if adapter.num_hops is not None]
    return replace(shared, forward=None, output="logits", num_hops=max(depths) if len(depths) == len(models) else None)


def _read_weights(weights: Sequence[float] | Tensor | None, count: int) -> list[float]:
    given: Any = [1.0] * count if weights is None else weights
    given = given.tolist() if hasattr(given, "tolist") else given
    if not isinstance(given, Sequence) or len(given) != count:
        raise ValueError(f"`weights` must hold one number for each of the {count} members; got {weights!r}.")
    if not all(isinstance(weight, Real) and 0 <= float(weight) < math.inf for weight in given) or not sum(given) > 0:
        raise ValueError(f"`weights` must be finite numbers of at least 0, and not all 0; got {weights!r}.")
    return [float(weight) for weight in given]


def _read_members(members: Any) -> list[list[nn.Module]]:
    """For each entry, the models that share its weight."""
    if isinstance(members, nn.Module) and len(models_in(members)) > 1:
        members = models_in(members)
    if isinstance(members, str | nn.Sequential) or not isinstance(members, Iterable):
        raise TypeError(f"`members` must be an EnsembleModule or a list of models; got one {type(members).__name__}.")
    entries = list(members)
    if not entries:
        raise ValueError("`members` is empty.")
    for entry in entries:
        if not isinstance(entry, nn.Module | str | PathLike):
            raise TypeError(f"A member must be a module or a checkpoint's path; got {type(entry).__name__}.")
    modules = [model for entry in entries if isinstance(entry, nn.Module) for model in models_in(entry)]
    if not modules:
        raise ValueError(
            "Checkpoints alone do not say which model they belong to. Load them first: "
            "`average(EnsembleModule.from_checkpoints(MyGNN, paths))`."
        )
    if len(devices := sorted({str(device_of(model, device_of(modules[0]))) for model in modules})) > 1:
        raise ValueError(f"The members are on different devices, {devices}. Move them to one.")
    return [models_in(entry) if isinstance(entry, nn.Module) else [_loaded(entry, modules)] for entry in entries]


def _loaded(path: AnyPath, modules: list[nn.Module]) -> nn.Module:
    """In a model of the first kind among the members that the checkpoint fits."""
    failures = []
    for like in {type(module): module for module in reversed(modules)}.values():
        try:
            return read_reference(path, like).to(device_of(like)).train(like.training)
        except ValueError as error:
            failures.append(error)
    raise failures[0]


def average(
    members: nn.Module | Iterable[nn.Module | AnyPath],
    weights: Sequence[float] | Tensor | None = None,
    adapter: ModelAdapter | None = None,
) -> Average:
    """Make one model of several. Two averages disagree less than two single models.

    It is called as a member is, and answers on the members' scale: the log of the mean probabilities for logits or
    log-probabilities, the logit of the mean probability for a binary column or each of several labels, and the plain
    mean for probabilities, regression and ranking.

    Args:
        members: An ``EnsembleModule``, or a list of modules, ensembles and checkpoints' paths. They may differ in
            architecture and ``forward``, and are not copied. A path is loaded into a copy of a module in the list.
        weights: One for each entry of ``members``, in any scale; equal by default. An ensemble in the list shares its
            weight among its members. A member of weight 0 is not run.
        adapter: How to call the members, and what their outputs mean. Name the task if the average will be called
            without labels, which are what tells regression and multi-label outputs from classes.

    Returns:
        A module that serves wherever a model does. Its ``state_dict`` holds the members and the weights.

    Example:
        >>> old, new = nn.Linear(4, 3), nn.Linear(4, 3)
        >>> blend, x = average([old, new], [3, 1], ModelAdapter(task="regression")), torch.ones(2, 4)
        >>> torch.allclose(blend(x), 0.75 * old(x) + 0.25 * new(x))
        True
    """
    or_default(adapter)
    groups = _read_members(members)
    shares = _read_weights(weights, len(groups))
    each = [share / len(group) for share, group in zip(shares, groups, strict=True) for _ in group]
    return Average([model for group in groups for model in group], each, adapter)
