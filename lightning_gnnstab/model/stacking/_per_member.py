"""Taking values out of a stacked call, and handing each member its own part of them."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NoReturn

import torch
from torch import Tensor

from ..._compat import stacked_values
from ...identity import is_constant
from ._refusal import CannotStack


class Stacked:
    """A tensor of each member: ``values`` is ``[members, ...]``."""

    def __init__(self, values: Tensor) -> None:
        self.values = values

    @cached_property
    def rows(self) -> tuple[Tensor, ...]:
        return self.values.unbind()


class Deferred:
    """A result that each member gets only after the stacked call, such as that of ``.item()``.

    A step may log, return, store or append it. Any other use is refused.

    Args:
        source: What gave it, for messages.
        of_member: From a member's place in the stack to its value.
        numbers: ``[members]``, if the values are the numbers in a tensor.
    """

    def __init__(self, source: str, of_member: Callable[[int], Any], numbers: Tensor | None = None) -> None:
        self.source, self.of_member, self.numbers = source, of_member, numbers

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise CannotStack(f"the result of {self.source} differs between members, and is used for more than a record")

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        self._refuse()

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> NoReturn:
        raise CannotStack("the result of `.item()` or of a metric differs between members, and is computed with")


_ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "and", "or")
_USES = ("bool", "float", "int", "index", "array", "round", "neg", "abs", "str", "format", "hash", "iter", "len")
_COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")
for _name in (*_ARITHMETIC, *(f"r{name}" for name in _ARITHMETIC), *_USES, *_COMPARISONS, "getitem"):
    setattr(Deferred, f"__{_name}__", Deferred._refuse)


def of_all_members(tensor: Tensor, size: int) -> Tensor:
    """``[members, ...]``, also of a tensor that is common to them."""
    values = stacked_values(tensor)
    return tensor.expand(size, *tensor.shape) if values is None else values


def _mapped(value: Any, change: Callable[[Any], Any]) -> Any:
    if type(value) is dict:
        return {key: _mapped(part, change) for key, part in value.items()}
    if type(value) in (list, tuple, torch.Size):
        return type(value)([_mapped(part, change) for part in value])
    return change(value)


def capture(value: Any, what: str) -> Any:
    """A detached copy, as it is now, of tensors and constants in lists, tuples and dicts. ``what`` is for messages."""

    def captured(part: Any) -> Any:
        if isinstance(part, Tensor):
            values = stacked_values(part)
            return part.detach().clone() if values is None else Stacked(values.detach().clone())
        if not (isinstance(part, Deferred) or is_constant(part) or _is_frozen_record(part)):
            raise CannotStack(f"{what} is a {type(part).__name__}, which cannot be split among the members")
        return part

    return _mapped(value, captured)


def _is_frozen_record(value: Any) -> bool:
    """Such as a ``ModelAdapter``."""
    is_frozen = getattr(getattr(type(value), "__dataclass_params__", None), "frozen", False)
    return is_frozen and all(callable(part) or is_constant(part) for part in vars(value).values())


def of_member(captured: Any, place: int) -> Any:
    """What the member at this place in the stack would have had. It shares no memory with the others'."""

    def own(part: Any) -> Any:
        if isinstance(part, Stacked | Tensor):
            return (part.rows[place] if isinstance(part, Stacked) else part).clone()
        return part.of_member(place) if isinstance(part, Deferred) else part

    return _mapped(captured, own)
