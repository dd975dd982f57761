"""Knowing a model and a batch again, so that what was found out about them need not be found out twice."""

import copy
from bisect import bisect
from collections.abc import Hashable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from itertools import count, islice
from typing import Any, Self
from weakref import WeakKeyDictionary

import numpy as np
import torch
from lightning.pytorch import LightningModule
from torch import Tensor, nn
from torch.nn.parameter import is_lazy
from torch_geometric.data import Batch, Data
from torchmetrics import Metric

from .._compat import BUFFERS, CHILDREN, PARAMETERS, collated_offsets, collated_slices, norm_of_each, unsaved_buffers
from ..graph import Borrowed, LazyMatrix, Uses, is_wide, sparse_if_faster
from ..identity import cached, digest_of_batch
from ._adapter import ModelAdapter
from ._predictions import raw_output
from .stacking import CONSTANTS, parts_of

_DEPTH, _WIDTH = 4, 256
_SMALL = (1e-30, 1e-6, 1e-5, 1e-4, 1e-3, 1e-2)
_NUMBERS: WeakKeyDictionary[nn.Module, int] = WeakKeyDictionary()
_COUNTER = count()


@cache
def _bookkeeping() -> set[str]:
    """The attributes that Lightning keeps for itself, and those that are looked at apart."""
    own = vars(LightningModule()).keys() - vars(nn.Module()).keys()
    return {*own, "training", PARAMETERS, BUFFERS, CHILDREN}


def _described(value: Any, depth: int = 0) -> Iterator[Any]:
    """Its constants and tensors, in order. Of what cannot be looked into, the identity."""
    if isinstance(value, Tensor | np.ndarray):
        yield id(value) if isinstance(value, nn.Parameter) else value
    elif isinstance(value, CONSTANTS):
        yield repr(value)
    elif depth == _DEPTH or isinstance(value, nn.Module | type) or (parts := parts_of(value)) is None:
        yield repr(value) if isinstance(value, set | frozenset) else id(value)
    else:
        yield len(parts)
        for part in islice(parts.values(), _WIDTH):
            yield from _described(part, depth + 1)


def _layers(model: nn.Module) -> list[nn.Module]:
    return [module for module in model.modules() if not isinstance(module, Metric)]


def settings_of(model: nn.Module, *others: Any) -> Hashable:
    """The model's layers and attributes, without what its ``state_dict`` has. ``None`` if they cannot be read."""
    found, skipped = list(_described(others)), _bookkeeping()
    for module in _layers(model):
        if isinstance(module, torch.jit.ScriptModule):
            return None
        attributes = vars(module)
        found += [_NUMBERS.setdefault(module, next(_COUNTER)), id(type(module))]
        for name, value in (attributes | unsaved_buffers(module)).items():
            if name not in skipped and not (isinstance(value, dict) and not value):
                found += [name, *_described(value)]
    tensors = [each for each in found if isinstance(each, Tensor | np.ndarray)]
    content = digest_of_batch([(each,) for each in tensors]) if tensors else b""
    return None if content is None else (content, *(each for each in found if isinstance(each, int | str)))


def _scales_of(model: nn.Module) -> Hashable:
    """The order of magnitude of each weight near 0. Such a one can hide a part of the model, as a closed gate does."""
    tensors = [each for module in _layers(model) for each in (*module.parameters(False), *module.buffers(False))]
    tensors = [each for each in tensors if not is_lazy(each) and each.layout == torch.strided]
    floats = [each for each in tensors if each.is_floating_point() and each.numel()]
    norms = torch.stack(norm_of_each(floats)).tolist() if len({each.device for each in floats}) == 1 else []
    return *(bisect(_SMALL, norm) for norm in norms), *((each.shape, each.dtype, each.device) for each in tensors)


@dataclass(frozen=True)
class Recognition:
    """Keys for the cache. Training changes neither, except where it moves a weight away from 0."""

    batch: Hashable
    model: Hashable

    @classmethod
    def of(cls, model: nn.Module, adapter: ModelAdapter, data: Any) -> Self:
        settings = settings_of(model, adapter)
        return cls(key_of_batch(data), settings and (settings, _scales_of(model)))

    def of_batch(self, *what: Hashable) -> Hashable:
        return self.batch and (self.batch, *what)

    def of_both(self, *what: Hashable) -> Hashable:
        return self.batch and self.model and (self.batch, self.model, *what)


def key_of_batch(data: Any) -> Hashable:
    stores = getattr(data, "stores", ())
    record = [collated_slices(data), collated_offsets(data)] if isinstance(data, Batch) else []
    digest = digest_of_batch([data, *record])
    devices = {value.device for store in stores for value in store.values() if isinstance(value, Tensor)}
    return digest and (digest, type(data), *devices)


def has_wide_features(data: Any) -> bool:
    return isinstance(data, Data) and is_wide(data.get("x")) and not isinstance(data.x, LazyMatrix)


def with_cheaper_features(model: nn.Module, adapter: ModelAdapter, data: Any, known: Recognition) -> Any:
    """With a wide ``x`` that no call copies, and that is sparse if that is faster, for a model that only multiplies it.

    The model is isolated, and ``data`` a ``kept_copy``.
    """
    if not has_wide_features(data) or known.of_both() is None:
        return data
    sparse, cheaper = cached(known.of_batch("sparse"), lambda: sparse_if_faster(data.x)), copy.copy(data)

    def only_multiplies() -> bool:
        cheaper.x = Borrowed.of(data.x if sparse is None else sparse.clone(), uses := Uses())
        with suppress(RuntimeError, TypeError):  # compiled code may need a tensor's own memory
            raw_output(adapter, model, cheaper)
            return uses.only_products
        return False

    if not cached((known.model, "only multiplies", *sorted(data.keys())), only_multiplies):
        return data
    cheaper.x = Borrowed.of(data.x) if sparse is None else sparse.clone()
    return cheaper
