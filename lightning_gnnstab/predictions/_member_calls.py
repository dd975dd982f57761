"""Handing the arguments of one member's ``forward`` to all, and finding the scores in what they return."""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import fields, is_dataclass
from typing import Any

from torch import Tensor, nn
from torch_geometric.data import Data

from ..graph import private_copy
from ..model import attributes_read, call_forward, dtype_of, parameter_names, unwrap


def call_each(members: Sequence[nn.Module], args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
    """The arguments are the first member's. One with another ``forward`` gets them by name, or as a ``Data``."""
    names = [parameter_names(unwrap(member)) for member in members]
    is_alike = all(own == names[0] for own in names) or not all(names) or len(args) > len(names[0])
    given = [*names[0][: len(args)], *kwargs]
    takes_data = [not is_alike and attributes_read(unwrap(member), given) is None for member in members]
    if not is_alike and not any(takes_data) and (unknown := kwargs.keys() - set().union(*names)):
        raise TypeError(f"No member's `forward` takes {sorted(unknown)}.")
    outputs = []
    for member, own, needs_data in zip(members, names, takes_data, strict=True):
        own_args, own_kwargs = private_copy((args, kwargs), dtype_of(member))  # a member may change them in place
        named = dict(zip(names[0], own_args, strict=False)) | own_kwargs
        if is_alike or (needs_data and own == names[0]):
            outputs.append(member(*own_args, **own_kwargs))
        elif needs_data:
            outputs.append(call_forward(unwrap(member), Data(**named)))
        else:
            outputs.append(member(**{name: named[name] for name in own if name in named}))
    return outputs


class _AnyBatch:
    """Stands in for a batch whose contents do not matter."""

    def __getattr__(self, name: str) -> "_AnyBatch":
        return self

    def __getitem__(self, key: Any) -> "_AnyBatch":
        return self

    def __call__(self, *args: Any, **kwargs: Any) -> "_AnyBatch":
        return self

    def __iter__(self) -> Iterator[Any]:
        raise TypeError("The batch is not at hand.")


def _parts(output: Any) -> dict[Any, Any]:
    if is_dataclass(output):
        return {field.name: getattr(output, field.name) for field in fields(output)}
    if isinstance(output, Mapping):
        return dict(output)
    return dict(enumerate(output)) if isinstance(output, list | tuple) else {}


def _tensors(output: Any) -> list[Tensor]:
    return [output] if isinstance(output, Tensor) else [t for part in _parts(output).values() for t in _tensors(part)]


def scores_in(output: Any, forward: Callable[[Any, Any], Any] | None) -> Tensor | None:
    """The tensor that an adapter's ``forward`` picks from a member's output; ``None`` if it does more than pick."""
    if forward is None:
        return output if isinstance(output, Tensor) else None
    try:
        picked = forward(lambda *args, **kwargs: output, _AnyBatch())
    except Exception:  # it needs the real module or the real batch
        return None
    if not isinstance(picked, Tensor):
        return None
    for tensor in _tensors(output):
        is_view = picked.data_ptr() == tensor.data_ptr() and picked.numel() == tensor.numel()
        if picked is tensor or (is_view and picked.is_contiguous() and tensor.is_contiguous()):
            return tensor
    return None


def with_scores(output: Any, scores: Tensor, new: Tensor) -> Any:
    """An output of the same form, with ``new`` for its ``scores`` and ``None`` for what is one member's alone."""
    parts = {key: with_scores(part, scores, new) for key, part in _parts(output).items()}
    if not parts:
        return new if output is scores else None
    if is_dataclass(output):
        output = copy.copy(output)
        for name, part in parts.items():
            object.__setattr__(output, name, part)
        return output
    if isinstance(output, Mapping):
        return parts
    return type(output)(parts.values()) if type(output) in (list, tuple) else type(output)(*parts.values())
