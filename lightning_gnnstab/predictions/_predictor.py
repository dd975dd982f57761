"""The one door for models: a module, a list, an ensemble, a checkpoint, a record or its folder."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from typing import Any, Self

import torch
from torch import nn
from torch_geometric.data.data import BaseData

from .._files import AnyPath, expanded
from .._storage import read_result
from ..model import (
    OF_THE_QUESTION,
    ModelAdapter,
    RunnerName,
    adapter_beside,
    carried_by,
    device_of,
    of_other_side,
    or_default,
    overridden,
    settings_in,
    task_of,
    unwrap,
)
from ..sheets import is_table
from ..tasks import TASKS, Decision
from ..training import EnsembleModule, members_of, models_in
from ._average import Average
from ._checkpoints import Build, Checkpoint, Weights, as_module, copy_of, models_in_checkpoint
from ._recorded import RecordedPredictions, recorded_adapter
from ._tables import read_predictions

OneModel = nn.Module | RecordedPredictions | AnyPath
AnyModel = OneModel | Sequence[OneModel]
Device = torch.device | str | int | None
_CALLING = ("forward", "output")
_STORED = {cls.__name__: cls for cls in (RecordedPredictions, Decision)}


@dataclass(frozen=True, eq=False)
class Source:
    """A module or a record, and how to read it."""

    name: str
    """The argument that gave it."""
    model: Any
    adapter: ModelAdapter
    weights: Weights | None = None
    """They stand in for the module's own."""
    original: nn.Module | None = None
    """The user's module, if this one is its copy on another device."""

    @property
    def is_recorded(self) -> bool:
        return isinstance(self.model, RecordedPredictions)

    def beside(self, lead: ModelAdapter) -> ModelAdapter:
        """Its adapter for the question that ``lead`` has settled, which may name what a record only inferred."""
        own = self.adapter
        if self.is_recorded and own.task and own.task != lead.task and not self.model.task_was_given:
            is_measured = self.model.target is not None and TASKS[own.task].is_continuous
            if not (is_measured and task_of(lead).has_classes):
                own = replace(own, **{name: getattr(ModelAdapter, name) for name in OF_THE_QUESTION})
        return adapter_beside(own, lead, self.name)


def _is_list(given: Any) -> bool:
    """A ``ModuleList`` with a ``forward`` of its own is one model."""
    if isinstance(given, nn.Module):
        return isinstance(given, nn.ModuleList) and type(given).forward is nn.Module.forward
    return isinstance(given, Iterable) and not isinstance(given, str | bytes | Mapping | torch.Tensor | BaseData)


def opened(given: Any, name: str, adapter: ModelAdapter | None = None) -> list[Any]:
    """Modules, records and checkpoints. Files and folders are read, and a table with its usual columns."""
    if is_table(given):
        return [read_predictions(given, adapter=adapter)]
    if isinstance(given, str | PathLike):
        if not expanded(given).exists():
            raise FileNotFoundError(f"`{name}` names {given}, which does not exist.")
        return [read_result(given, _STORED, name) if expanded(given).is_dir() else Checkpoint.read(given)]
    if _is_list(given):
        return [entry for part in given for entry in opened(part, name, adapter)]
    if isinstance(given, nn.Module | RecordedPredictions | Checkpoint):
        return [given]
    raise TypeError(
        f"`{name}` must be a module, an ensemble, a checkpoint's path, recorded predictions or their folder, a "
        f"table, or a list of those; got {type(given).__name__}."
    )


def modules_among(*given: Any) -> list[nn.Module]:
    """Those that can tell a checkpoint's class."""
    parts = [
        each for entry in given for each in (entry if isinstance(entry, list | tuple | nn.ModuleList) else [entry])
    ]
    return [model for part in parts if isinstance(part, nn.Module) for model in models_in(part)]


def _sources(
    given: Any, name: str, like: Sequence[nn.Module], device: Device, build: Build | None, adapter: ModelAdapter | None
) -> list[tuple[Any, ModelAdapter | None, Weights | None]]:
    """Each with the adapter that it brings along."""
    entries = opened(given, name, adapter)
    if not entries:
        raise ValueError(f"`{name}` is empty.")
    found: list[tuple[Any, ModelAdapter | None, Weights | None]] = []
    for entry in entries:
        if isinstance(entry, RecordedPredictions):
            found.append((entry, recorded_adapter(entry), None))
        elif isinstance(entry, nn.Module):
            found += [(_on(model, device), carried_by(model), None) for model in models_in(entry)]
        else:
            for model, weights in models_in_checkpoint(entry, name, [*modules_among(entries), *like], build):
                own = carried_by(model)
                own = own and replace(own, threshold=None, class_names=None)  # those are another model's
                found.append((_on(model, device), own, weights))
    return found


def _on(model: nn.Module, device: Device) -> nn.Module:
    """A copy, unless it is there already."""
    place = None if device is None else torch.empty(0, device=device).device
    return model if place is None or device_of(model, place) == place else copy_of(model).to(place)


@dataclass(frozen=True, eq=False)
class Predictor:
    """One side of a question: whatever a user gave for a model, as sources that each know how they are read."""

    name: str
    sources: list[Source]
    given: Any = None
    adapter: ModelAdapter | None = None
    """The caller's."""

    @classmethod
    def of(
        cls,
        given: Any,
        name: str,
        adapter: ModelAdapter | None = None,
        *,
        like: Sequence[nn.Module] = (),
        device: Device = None,
        build: Build | None = None,
    ) -> Self:
        """A model keeps what ``adapter`` leaves open, and one that brings no adapter is read as the first.

        A checkpoint's class is that of a module beside it, or in ``like``. The user's modules stay on their devices.
        """
        found = _sources(given, name, like, device, build, adapter)
        live = [own for model, own, _ in found if isinstance(model, nn.Module)]
        for_records = ModelAdapter(**settings_in(or_default(adapter), OF_THE_QUESTION)) if live else adapter
        sources = [
            Source(
                name,
                model,
                overridden(own or live[0], adapter if isinstance(model, nn.Module) else for_records),
                weights,
            )
            for model, own, weights in found
        ]
        for place, (_, own, _) in enumerate(found):
            if place and own and own.class_names:  # the caller's are those of the first
                sources[place] = replace(
                    sources[place], adapter=replace(sources[place].adapter, class_names=own.class_names)
                )
        return cls(name, sources, given, adapter)

    def other(
        self,
        given: Any,
        name: str,
        adapter: ModelAdapter | None = None,
        *,
        like: Sequence[nn.Module] = (),
        device: Device = None,
    ) -> Self:
        """What this one is compared with. Without an ``adapter`` it keeps its own ways, or else is read as this one."""
        like = [*like, *(source.model for source in self.live)]
        if adapter is not None:
            side = self.of(given, name, adapter, like=like, device=device)
            return replace(side, sources=[self._called_alike(source) for source in side.sources])
        plain = replace(self.live[0].adapter if self.live else or_default(self.adapter), class_names=None)
        sources = []
        for model, own, weights in _sources(
            given, name, like, device, None, replace(plain, class_names=or_default(self.adapter).class_names)
        ):
            if own is not None and not isinstance(model, RecordedPredictions):
                is_wrapped_too = not self.live or carried_by(self.live[0].model) is not None
                own = of_other_side(
                    own,
                    self.adapter
                    if is_wrapped_too
                    else replace(or_default(self.adapter), forward=None, output="logits"),
                )
            sources.append(Source(name, model, own or plain, weights))
        return type(self)(name, sources, given)

    def _called_alike(self, other: Source) -> Source:
        """A model of this side's class is called as this side is, if its adapter has other things to say."""
        twin = next((own for own in self.live if type(own.model) is type(other.model)), None)
        if (
            twin is None
            or carried_by(other.model)
            or not settings_in(other.adapter)
            or settings_in(other.adapter, _CALLING)
        ):
            return other
        return replace(other, adapter=replace(other.adapter, **settings_in(twin.adapter, _CALLING)))

    def placed(self, device: torch.device) -> Self:
        """With all that runs on this device. :meth:`follow` keeps copies up to date."""

        def moved(source: Source) -> Source:
            model, weights = (
                _on(source.model, device),
                source.weights and {k: v.to(device) for k, v in source.weights.items()},
            )
            return replace(
                source, model=model, weights=weights, original=None if model is source.model else source.model
            )

        return replace(self, sources=[source if source.is_recorded else moved(source) for source in self.sources])

    def follow(self) -> None:
        for source in self.sources:
            if source.original is not None:
                source.model.load_state_dict(source.original.state_dict())

    @property
    def live(self) -> list[Source]:
        return [source for source in self.sources if not source.is_recorded]

    @property
    def records(self) -> list[RecordedPredictions]:
        return [source.model for source in self.sources if source.is_recorded]

    @property
    def num_models(self) -> int:
        return len(self.live) + sum(len(record.outputs) for record in self.records)

    @property
    def runner(self) -> RunnerName:
        ensemble = unwrap(self.given) if isinstance(self.given, nn.Module) else None
        return ensemble.runner if isinstance(ensemble, EnsembleModule) else "sequential"

    def several(self) -> Self:
        """With at least two models. Any module that has ``members`` stands for them."""
        if self.num_models > 1:
            return self
        if not isinstance(self.given, nn.Module):
            raise ValueError(f"At least two members are needed; got {self.num_models}.")
        return self.of(members_of(self.sources[0].model), self.name, self.adapter)

    def models(self) -> list[Any]:
        """Records, and modules that each have weights of their own."""
        return [as_module(source.model, source.weights) for source in self.sources]

    def modules(self) -> list[nn.Module]:
        if self.records:
            raise TypeError(f"`{self.name}` has to run here, and recorded predictions cannot. Pass the model.")
        return self.models()

    def members(self) -> list[nn.Module]:
        return self.several().modules()

    def module(self) -> nn.Module:
        """The one model, or the average of several."""
        models = self.modules()
        return models[0] if len(models) == 1 else Average(models, [1.0] * len(models), self.adapter)
