"""A model whose answer rests on its earlier calls has no explanation: each perturbed copy would move its state on."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from weakref import WeakKeyDictionary

from torch import nn

from ..._shortcuts import SpotChecks, shortcuts_allowed
from ...model import ModelAdapter, State, state_matters

_CHECKS: WeakKeyDictionary[nn.Module, SpotChecks] = WeakKeyDictionary()


def refusal_of_state(model: nn.Module) -> NotImplementedError:
    return NotImplementedError(
        f"Explanations of {type(model).__name__} are not supported, since it carries state from one call to the next. "
        "Explain a module that takes the state as an input, such as among the node features."
    )


@contextmanager
def watched(model: nn.Module) -> Iterator[State | None]:
    """At a model's first call and then now and then, it runs on copies, and what it held before is yielded."""
    if not _CHECKS.setdefault(model, SpotChecks()).is_due() and shortcuts_allowed():
        yield None
        return
    own = State.of(model)
    with own.copied(with_gradients=True).in_place():
        yield own


def check_stateless(model: nn.Module, adapter: ModelAdapter, data: Any, before: State | None) -> None:
    if before is not None and before.has_changed() and state_matters(model, adapter, data, before):
        del _CHECKS[model]
        raise refusal_of_state(model)
