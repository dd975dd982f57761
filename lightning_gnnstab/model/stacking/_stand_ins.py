"""What a stacked call finds in place of the things that each member has for itself."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Any, NoReturn

from torch import nn
from torchmetrics import MetricCollection

from ._per_member import Deferred, capture, of_member
from ._refusal import CannotStack

Effect = Callable[[int], Any]
"""Does for the member at a place in the stack what the stacked call has put off."""


class Unreadable:
    """Refuses to be called, and as a class attribute to be read. An attribute that a step assigns first hides it."""

    def __init__(self, reason: str) -> None:
        self.reason = reason

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise CannotStack(self.reason)

    __get__ = __call__


@cache
def class_without(cls: type, reasons: tuple[tuple[str, str], ...]) -> type:
    """A subclass in which each of these attributes is unreadable."""
    unreadable = {name: Unreadable(reason) for name, reason in reasons}
    return type(cls)(cls.__name__, (cls,), {"__module__": cls.__module__, **unreadable})


class AppendOnly(Deferred):
    """For a list whose contents differ between members."""

    def __init__(self, path: str) -> None:
        super().__init__(f"reading `{path}`", self._refuse)
        self.added: list[Any] = []

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise CannotStack(f"{self.source} needs each member's own list; only `append` and `extend` can be stacked")

    def append(self, item: Any) -> None:
        self.added.append(item)

    def extend(self, items: Iterable[Any]) -> None:
        self.added.extend(items)

    def __iadd__(self, items: Iterable[Any]) -> "AppendOnly":  # type: ignore[misc]
        self.extend(items)
        return self

    __bool__ = __iter__ = __len__ = __getitem__ = __setitem__ = __delitem__ = __eq__ = __ne__ = __add__ = _refuse


class MetricStandIn(nn.Module):
    """Notes the calls of a torchmetrics object, which each member's own gets afterwards."""

    def __init__(self, path: str, metrics: Sequence[Any], effects: list[Effect]) -> None:
        super().__init__()
        self.path, self.metrics, self.effects = path, metrics, effects

    def _later(self, method: str, *args: Any, **kwargs: Any) -> Deferred:
        arguments, results = capture((args, kwargs), f"an argument of `{self.path}`"), {}

        def call(place: int) -> None:
            own_args, own_kwargs = of_member(arguments, place)
            results[place] = getattr(self.metrics[place], method)(*own_args, **own_kwargs)

        self.effects.append(call)
        return Deferred(f"the metric `{self.path}`", results.__getitem__)

    def forward(self, *args: Any, **kwargs: Any) -> Deferred:
        return self._later("__call__", *args, **kwargs)

    def update(self, *args: Any, **kwargs: Any) -> None:
        self._later("update", *args, **kwargs)

    def compute(self) -> Deferred:
        return self._later("compute")

    def reset(self) -> None:
        self._later("reset")

    def train(self, mode: bool = True) -> "MetricStandIn":
        self._later("train", mode)
        return super().train(mode)

    def __getitem__(self, key: str) -> "MetricStandIn":
        if not isinstance(self.metrics[0], MetricCollection):
            raise CannotStack(f"the metric `{self.path}` is indexed")
        return MetricStandIn(f"{self.path}.{key}", [metric[key] for metric in self.metrics], self.effects)

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("__") and hasattr(vars(self).get("metrics", [None])[0], name):
            raise CannotStack(f"`{self.path}.{name}` is read, and each member has a metric of its own")
        return super().__getattr__(name)


class TrainerStandIn:
    """The Trainer, without what differs between members."""

    _OF_EACH_MEMBER = (
        *("optimizers", "lr_scheduler_configs", "strategy"),
        *("callback_metrics", "logged_metrics", "progress_bar_metrics"),
    )

    def __init__(self, trainer: Any) -> None:
        vars(self)["trainer"] = trainer

    def __getattr__(self, name: str) -> Any:
        if name in self._OF_EACH_MEMBER:
            raise CannotStack(f"`trainer.{name}` is read, which each member has for itself")
        return getattr(self.trainer, name)

    def __setattr__(self, name: str, value: Any) -> None:
        raise CannotStack(f"`trainer.{name}` is set")
