"""Matrices with many equal rows, on which a model computes each distinct row once.

In perturbed copies of a graph most nodes keep their neighbourhood, and with it their activations. Sharing
works on single tensor operations and knows nothing of the model: one without a rule here gets dense values.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ...graph import WIDE, Gathered, LazyMatrix, dense, gather_rows, used_rows
from ...numerics import OutOfRoomError, gathered_sum
from ._distinct import distinct, flagged, float_keys, multiset_keys, pair_keys
from ._messages import sums_whole_rows

Arguments = tuple[Any, ...]
Rule = Callable[[Any, Arguments, dict[str, Any]], Any]
"""Gives the result of a call, or ``NotImplemented`` where that might not be the dense matrix's."""

_MIN_REPEATS = 3  # with fewer rows for each distinct one, finding them costs more than it saves
_room: ContextVar[float] = ContextVar("room", default=math.inf)


@contextmanager
def at_most(rows: float) -> Iterator[None]:
    """Meanwhile, shared matrices refuse to hold more rows than this in memory."""
    token = _room.set(rows)
    try:
        yield
    finally:
        _room.reset(token)


def _check_room(rows: int) -> None:
    if rows > _room.get():
        raise OutOfRoomError


class SharedRows(Gathered):
    """``source[index]``, which keeps that form through row-wise operations and sums over neighbours.

    Its source and index are never changed, only replaced. Sharing ends once the dense values exist, since
    they may have views.
    """

    _origin: "SharedRows | None" = None
    """The matrix that these rows were selected from."""

    def _intact(self) -> bool:
        return self._dense is None

    def _build(self) -> Tensor:
        _check_room(len(self._index))
        return super()._build()

    def _rows(self, index: Tensor) -> Tensor:
        source, index = self._source, self._index.index_select(0, index)
        costly = source.numel() > len(index) and not isinstance(source, LazyMatrix)
        return self.of(*(used_rows(source, index) if costly else (source, index)))

    def _at(self, rows: Tensor) -> Tensor:
        return self._source.index_select(0, self._index.index_select(0, rows))

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        rule, kwargs = _RULES.get(func), kwargs or {}
        if rule is not None and args and not torch.is_grad_enabled() and kwargs.get("out") is None:
            result = rule(func, args, kwargs)
            if result is not NotImplemented:
                return result
        return super().__torch_function__(func, types, args, kwargs)


class _WideFeatures(SharedRows):
    """These gain from sharing while they are wide, so a linear layer that comes first ends it."""

    def _linear(self, weight: Tensor) -> Tensor:
        return Gathered.of(*self._distinct_products(weight))  # fused messages can read them where they are


def share_rows(value: Tensor) -> Tensor:
    """A float matrix that is wide, or whose rows repeat as one-hot ones do, as :class:`SharedRows`."""
    if value.dim() != 2 or not value.is_floating_point() or value.layout != torch.strided or not value.numel():
        return value
    if isinstance(value, Gathered) and value._intact():
        return _WideFeatures.of(value._source, value._index)
    if value.size(1) >= WIDE:
        return _WideFeatures.of(value, torch.arange(len(value), device=value.device))
    weights = torch.arange(1, value.size(1) + 1, dtype=torch.float64, device=value.device).sin()
    first, index = distinct(float_keys(dense(value).double() @ weights))
    source = value.index_select(0, first)
    repeats = _MIN_REPEATS * len(first) <= len(value) and torch.equal(source.index_select(0, index), value)
    return SharedRows.of(source, index) if repeats else value


def unshare_rows(value: Tensor) -> Tensor:
    if not isinstance(value, SharedRows):
        return value
    _check_room(len(value))
    return gather_rows(value._source, value._index)


def _is_shared(value: Any, rows: int | None = None) -> bool:
    return isinstance(value, SharedRows) and value._intact() and rows in (None, len(value._index))


def _is_column(value: Any, rows: int) -> bool:
    """Whether this has one number for each row, as edge weights and degrees have."""
    plain = type(value) is Tensor and value.layout == torch.strided and value.is_floating_point()
    return plain and value.dim() == 2 and len(value) == rows and (value.size(1) == 1 or value.stride(1) == 0)


def _is_constant(value: Any) -> bool:
    """Whether broadcasting hands every row the same."""
    return not isinstance(value, Tensor) or (not isinstance(value, LazyMatrix) and value.shape[:-1] in ((), (1,)))


def _result(source: Tensor, index: Tensor, into: SharedRows | None = None) -> Tensor:
    if len(source) > len(index):
        source, index = used_rows(dense(source), index)
    if into is None:
        return SharedRows.of(source, index)
    into._source, into._index = source, index
    return into


def _aligned(operands: Sequence[Tensor]) -> tuple[list[Tensor], Tensor] | None:
    """The operands on each distinct combination of their rows, and the combination of each row."""
    shared = [operand for operand in operands if isinstance(operand, SharedRows)]
    columns = [operand[:, 0] for operand in operands if not isinstance(operand, SharedRows)]
    keys = shared[0]._index
    others = [operand._index for operand in shared if operand._index is not keys]
    if not others and not columns:
        return [dense(operand._source) for operand in shared], keys
    if _MIN_REPEATS * max(len(operand._source) for operand in shared) > len(keys):
        return None
    for other in (*others, *map(float_keys, columns)):
        first, keys = distinct(pair_keys(keys, other))
    _check_room(len(first))
    return [each._at(first) if isinstance(each, SharedRows) else each[first] for each in operands], keys


def _elementwise(func: Any, args: Arguments, kwargs: dict[str, Any]) -> Any:
    in_place = func in _IN_PLACE or kwargs.get("inplace", False)
    rows = next((len(arg._index) for arg in args if isinstance(arg, SharedRows)), 0)
    varying = {place: arg for place, arg in enumerate(args) if not _is_constant(arg)}
    usable = rows and all(_is_shared(arg, rows) or _is_column(arg, rows) for arg in varying.values())
    if not usable or not all(map(_is_constant, kwargs.values())) or (in_place and not _is_shared(args[0])):
        return NotImplemented
    aligned = _aligned(list(varying.values()))
    if aligned is None:
        return NotImplemented
    first, *rest = (dict(enumerate(args)) | dict(zip(varying, aligned[0], strict=True))).values()
    if in_place:
        return _result(func(first.clone(), *rest, **kwargs), aligned[1], args[0])
    return _result(func(first, *rest, **kwargs), aligned[1])


def _by_row(holds: Callable[..., bool] = lambda *args, **kwargs: True) -> Rule:
    """For a function that treats each row of its first argument alone whenever ``holds`` of the others."""

    def rule(func: Any, args: Arguments, kwargs: dict[str, Any]) -> Any:
        matrix, *rest = args
        alone = not any(isinstance(other, LazyMatrix) for other in (*rest, *kwargs.values()))
        if not (_is_shared(matrix) and alone and holds(*rest, **kwargs)):
            return NotImplemented
        source = func(matrix._source, *rest, **kwargs)
        return matrix if source is matrix._source else _result(source, matrix._index)

    return rule


def _product(func: Any, args: Arguments, kwargs: dict[str, Any]) -> Any:
    by_matrix = len(args) > 1 and args[1].dim() == 2 and not isinstance(args[0], _WideFeatures)
    return _by_row()(func, args, kwargs) if by_matrix else NotImplemented


def _side_by_side(func: Any, args: Arguments, kwargs: dict[str, Any]) -> Any:
    parts, dim = args[0], args[1] if len(args) > 1 else kwargs.get("dim")
    usable = dim in (1, -1) and all(_is_shared(part, len(parts[0])) for part in parts)
    aligned = _aligned(parts) if usable else None
    return NotImplemented if aligned is None else _result(torch.cat(aligned[0], 1), aligned[1])


def _select(func: Any, args: Arguments, kwargs: dict[str, Any]) -> Any:
    matrix, index = args[0], args[-1]
    listed = type(index) is Tensor and index.dim() == 1 and index.dtype == torch.long
    if kwargs or not listed or not _is_shared(matrix) or args[1:-1] not in ((), (0,), (-2,)):
        return NotImplemented
    selected = SharedRows.of(matrix._source, func(matrix._index, *[0] * (len(args) - 2), index))
    selected._origin = matrix
    return selected


def _new(func: Any, args: Arguments, kwargs: dict[str, Any]) -> Any:
    """Sums over neighbours start from zeros, and these need none of the values."""
    like, size = args[0], args[1] if len(args) == 2 else args[1:]
    empty = like._index.new_empty(0, dtype=like.dtype)
    if kwargs or not isinstance(size, tuple | list) or len(size) != 2 or not min(size):
        return func(empty, *args[1:], **kwargs)
    return SharedRows.of(func(empty, (1, size[1])), like._index.new_zeros(size[0]))


def _expand_as(func: Any, args: Arguments, kwargs: dict[str, Any]) -> Any:
    return NotImplemented if kwargs or isinstance(args[0], LazyMatrix) else args[0].expand(args[1].shape)


def _scatter_add(func: Any, args: Arguments, kwargs: dict[str, Any]) -> Any:
    """Rows that start equal and receive the same messages, in any order, stay equal."""
    if kwargs or len(args) != 4:
        return NotImplemented
    into, dim, index, messages = args
    if not (_is_shared(into) and _is_shared(messages) and sums_whole_rows(into, dim, index, messages)):
        return NotImplemented
    receiver, sent, source = index[:, 0], messages._index, dense(messages._source)
    if _MIN_REPEATS * len(source) > len(sent) or len(source) > len(into):
        return dense(into).add_(gathered_sum(source, sent, receiver, len(into)))
    # Layers go on to combine the sums with the senders' own rows. One index for both saves matching them then.
    senders = messages._origin if len(into._source) == 1 else None
    if senders is not None and not (_is_shared(senders, len(into)) and senders.size(1) < WIDE):
        senders = None
    first, number = distinct(multiset_keys((into if senders is None else senders)._index, receiver, sent, len(source)))
    _check_room(len(first))
    needed = flagged(torch.zeros_like(number, dtype=torch.bool).index_fill_(0, first, True).index_select(0, receiver))
    sums = gathered_sum(source, sent[needed], number[receiver[needed]], len(first)).add_(into._at(first))
    if senders is not None:
        _result(senders._at(first), number, senders)
    return _result(sums, number, into)


def _named(*names: str) -> set[Any]:
    return {getattr(owner, name) for name in names for owner in (torch, Tensor, functional) if hasattr(owner, name)}


def _is_float_type(*args: Any, **kwargs: Any) -> bool:
    return not kwargs and len(args) == 1 and isinstance(args[0], torch.dtype) and args[0].is_floating_point


_ELEMENTWISE = (
    *("add", "sub", "mul", "div", "clamp", "tanh", "sigmoid"),
    *("relu", "leaky_relu", "elu", "selu", "gelu", "silu", "mish", "softplus"),
)
_IN_PLACE = _named(*(f"{name}_" for name in _ELEMENTWISE))
_RULES: dict[Any, Rule] = {
    **dict.fromkeys(_named(*_ELEMENTWISE) | _IN_PLACE, _elementwise),
    **dict.fromkeys(_named("linear", "matmul", "mm"), _product),
    **dict.fromkeys(_named("softmax", "log_softmax"), _by_row(lambda dim=None, *args, **kwargs: dim in (1, -1))),
    **dict.fromkeys((Tensor.float, Tensor.double, torch.prelu), _by_row()),
    **dict.fromkeys((Tensor.index_select, Tensor.__getitem__), _select),
    **dict.fromkeys((Tensor.new_zeros, Tensor.new_ones), _new),
    # These return the matrix itself, since a copy would miss later changes in place.
    **dict.fromkeys((Tensor.detach, Tensor.contiguous), lambda func, args, kwargs: args[0]),
    functional.normalize: _by_row(lambda **kwargs: kwargs["dim"] in (1, -1)),
    functional.batch_norm: _by_row(lambda *args, **kwargs: not kwargs["training"]),
    functional.layer_norm: _by_row(lambda shape, **kwargs: len(shape) == 1),
    torch.cat: _side_by_side,
    Tensor.to: _by_row(_is_float_type),
    Tensor.expand_as: _expand_as,
    Tensor.scatter_add_: _scatter_add,
}
