"""Knowing a model and a batch again, so that what was found out about them need not be found out twice."""

import copy
from bisect import bisect
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import count, islice
from typing import Any, Self, TypeVar
from weakref import WeakKeyDictionary, ref

import numpy as np
import torch
from lightning.pytorch import LightningModule
from torch import Tensor, nn
from torch.nn.parameter import is_lazy
from torch.overrides import TorchFunctionMode
from torch_geometric.data import Batch, Data
from torchmetrics import Metric
from xxhash import xxh3_128_digest

from .._compat import BUFFERS, CHILDREN, PARAMETERS, collated_offsets, collated_slices, norm_of_each, unsaved_buffers
from ..graph import Borrowed, LazyMatrix, Uses, is_wide, sparse_if_faster
from ..identity import CONSTANTS, Parts, cached, digest_of_batch, parts_of, recall, remember, walk
from ._adapter import ModelAdapter
from ._predictions import raw_output

_DEPTH, _WIDTH = 4, 256
_GROWTH = 8
_BY_TEXT = (*CONSTANTS, set, frozenset)
_SMALL = (1e-30, 1e-6, 1e-5, 1e-4, 1e-3, 1e-2)
_NUMBERS: WeakKeyDictionary[nn.Module, int] = WeakKeyDictionary()
_COUNTER = count()
T = TypeVar("T")


@cache
def _bookkeeping() -> set[str]:
    """The attributes that Lightning keeps for itself, and those that are looked at apart."""
    own = vars(LightningModule()).keys() - vars(nn.Module()).keys()
    return {*own, "training", PARAMETERS, BUFFERS, CHILDREN}


def _parts_of_setting(value: Any) -> Parts:
    parts = None if isinstance(value, nn.Module | type) else parts_of(value)
    return parts if parts is None or len(parts) <= _WIDTH else {**dict(islice(parts.items(), _WIDTH)), (): len(parts)}


def _layers(model: nn.Module) -> list[nn.Module]:
    return [module for module in model.modules() if not isinstance(module, Metric)]


def settings_of(model: nn.Module, *others: Any) -> Hashable:
    """The model's layers and attributes, without what its ``state_dict`` has. ``None`` if they cannot be read."""
    roots, skipped = [("", other) for other in others], _bookkeeping()
    for module in _layers(model):
        if isinstance(module, torch.jit.ScriptModule):
            return None
        roots += [("", _NUMBERS.setdefault(module, next(_COUNTER))), ("", type(module))]
        for name, value in (vars(module) | unsaved_buffers(module)).items():
            if name not in skipped and not (isinstance(value, dict) and not value):
                roots.append((name, value))
    found: list[tuple[str, Any]] = []
    tensors = []
    for path, value, parts in walk(roots, _parts_of_setting, _DEPTH):
        if isinstance(value, _BY_TEXT):
            found.append((path, repr(value)))
        elif isinstance(value, Tensor | np.ndarray) and not isinstance(value, nn.Parameter):
            tensors.append((path, value))
        elif parts is None and isinstance(value, tuple):  # it may have been made for this walk
            found.append((path, tuple(map(id, value))))
        else:  # of what cannot be looked into, the identity
            found.append((path, id(value) if parts is None else len(parts)))
    content = digest_of_batch(tensors) if tensors else b""
    return content if content is None else (content, *found)


def _forms_of(model: nn.Module) -> Hashable:
    tensors = (each for module in _layers(model) for each in (*module.parameters(False), *module.buffers(False)))
    return tuple((each.shape, each.dtype, each.device) for each in tensors if not is_lazy(each))


def _leaves(values: Iterable[Any]) -> Iterator[Any]:
    for value in values:
        if isinstance(value, tuple | list):
            yield from _leaves(value)
        else:
            yield value


class Course(TorchFunctionMode):
    """Meanwhile, it notes what a model does with the batch, so it need not know what steers the model.

    That is each operation, with its constants and the origin of its operands. Of a tensor that does not come from the
    batch and meets one that does, it notes the order of magnitude near 0: a closed gate hides a part of the model.
    """

    def __init__(self, data: Any) -> None:
        super().__init__()
        given = [value for store in data.stores for value in store.values() if isinstance(value, Tensor)]
        self._origins = {id(value): (ref(value), -1 - place, True) for place, value in enumerate(given)}
        self._steps: list[Hashable] = []
        self._own: list[Tensor] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if type(result) in (int, bool):  # most calls ask for a size
            return result
        made = args[0] if func is Tensor.__setitem__ else result
        if isinstance(made, Tensor) or (isinstance(made, tuple | list) and made and isinstance(made[0], Tensor)):
            self._note(func, (*args, *kwargs.items()) if kwargs else args, made)
        return result

    def _origin(self, tensor: Tensor) -> tuple[int | None, bool]:
        """The step that made it, and whether it comes from the batch. An id may be that of a tensor which is gone."""
        found = self._origins.get(id(tensor))
        return found[1:] if found and found[0]() is tensor else (None, False)

    def _note(self, func: Any, operands: Any, made: Any) -> None:
        step, own, reads_batch = [getattr(func, "__name__", None)], [], False
        for operand in _leaves(operands):
            if isinstance(operand, Tensor):
                origin, is_of_batch = self._origin(operand)
                reads_batch |= is_of_batch
                own += [] if is_of_batch else [operand]
                step.append((origin,))
            else:
                step.append(repr(operand) if isinstance(operand, CONSTANTS) else type(operand).__name__)
        self._own += own if reads_batch else []
        for each in _leaves([made]):
            if isinstance(each, Tensor):
                self._origins[id(each)] = ref(each), len(self._steps), reads_batch
        self._steps.append(tuple(step))

    def key(self) -> Hashable:
        """Training leaves it as it is, except where it moves a weight away from 0."""
        by_device: dict[torch.device, list[Tensor]] = defaultdict(list)
        for each in self._own:
            is_plain = not isinstance(each, LazyMatrix) and each.layout == torch.strided
            is_plain = is_plain and not (each.is_nested or each.is_quantized)
            was_filled = self._origin(each)[1]  # from the batch, in place
            if is_plain and not was_filled and each.numel():
                by_device[each.device].append(each)
        scales: list[float] = []
        for tensors in by_device.values():
            floats = [each.is_floating_point() or each.is_complex() for each in tensors]
            norms = norm_of_each([each if kept else each.float() for each, kept in zip(tensors, floats, strict=True)])
            for norm, is_float in zip(torch.stack(norms).tolist(), floats, strict=True):
                scales.append(bisect(_SMALL, norm) if is_float else norm)
        return *self._steps, *scales


@dataclass(frozen=True)
class Recognition:
    """Keys for the cache. What was found out about a model is found out anew in its 8th, 64th, ... call."""

    batch: Hashable
    model: Hashable
    calls: int = 1
    """How often this model has taken this course on the batch."""

    @classmethod
    def of(cls, model: nn.Module, adapter: ModelAdapter, data: Any) -> Self:
        settings = settings_of(model, adapter)
        return cls(key_of_batch(data), settings and (settings, _forms_of(model)))

    def after(self, course: Hashable) -> Self:
        """Once the model has run on the batch, and taken the ``Course`` with this key."""
        # Each look-up would hash and compare the long form again.
        known = replace(self, model=self.model and xxh3_128_digest(repr((self.model, course)).encode()))
        return known._at((recall(known.lasting("calls")) or 0) + 1)

    def anew(self) -> Self:
        """Without what earlier calls have found out, which has proved wrong."""
        return self._at(_GROWTH * last_check(self.calls))

    def _at(self, calls: int) -> Self:
        remember(self.lasting("calls"), calls)
        return replace(self, calls=calls)

    @property
    def is_fresh(self) -> bool:
        """Whether this call finds everything out for itself."""
        return self.calls == last_check(self.calls)

    def of_batch(self, *what: Hashable) -> Hashable:
        return self.batch and (self.batch, *what)

    def lasting(self, *what: Hashable) -> Hashable:
        return self.batch and self.model and (self.batch, self.model, *what)

    def of_both(self, *what: Hashable) -> Hashable:
        return self.lasting(last_check(self.calls), *what)


def last_check(uses: int) -> int:
    """A shortcut is compared with the plain way at its 1st, 8th, 64th, ... use. This is the latest of those."""
    return 1 if uses < _GROWTH else _GROWTH * last_check(uses // _GROWTH)


def key_of_batch(data: Any) -> Hashable:
    stores = getattr(data, "stores", ())
    record = [collated_slices(data), collated_offsets(data)] if isinstance(data, Batch) else []
    digest = digest_of_batch([data, *record])
    devices = {value.device for store in stores for value in store.values() if isinstance(value, Tensor)}
    return digest and (digest, type(data), *devices)


def has_wide_features(data: Any) -> bool:
    return isinstance(data, Data) and is_wide(data.get("x")) and not isinstance(data.x, LazyMatrix)


def cheaper_features(data: Any, known: Recognition) -> Any:
    """With a wide ``x`` that no call copies, and that is sparse if that is faster. ``data`` is a ``kept_copy``."""
    if not has_wide_features(data) or known.of_both() is None:
        return data
    sparse, cheaper = cached(known.of_batch("sparse"), lambda: sparse_if_faster(data.x)), copy.copy(data)
    cheaper.x = Borrowed.of(data.x) if sparse is None else sparse.clone()
    return cheaper


def try_features(cheaper: Any, run: Callable[[Any], T]) -> tuple[T | None, bool]:
    """What ``run`` gives on such a batch, if it takes it; and whether it gains, since it only multiplies ``x``."""
    watched = copy.copy(cheaper)
    watched.x = Borrowed.of(cheaper.x.clone(), uses := Uses())
    with suppress(Exception):  # compiled code may need a tensor's own memory; any other fault shows again
        return run(watched), uses.only_products
    return None, False


def with_cheaper_features(model: nn.Module, adapter: ModelAdapter, data: Any, known: Recognition) -> Any:
    """For an isolated model that gains by them, and gives its ordinary answer. That is tried at growing intervals."""
    if (cheaper := cheaper_features(data, known)) is data:
        return data

    def serves() -> bool:
        found, gains = try_features(cheaper, partial(raw_output, adapter, model))
        if found is None or not gains:
            return False
        expected, tolerance = raw_output(adapter, model, data), torch.finfo(data.x.dtype).eps ** 0.5
        return found.shape == expected.shape and torch.allclose(found, expected, tolerance, tolerance, equal_nan=True)

    key = known.model, "cheaper features", *sorted(data.keys())
    remember(key, uses := (recall(key) or 0) + 1)
    return cheaper if cached((key, last_check(uses)), serves) else data
