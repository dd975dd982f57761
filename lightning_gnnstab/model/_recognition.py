"""Knowing a model and a batch again, so that what was found out about them need not be found out twice."""

import copy
from bisect import bisect
from collections.abc import Hashable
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
from ..identity import CONSTANTS, Parts, cached, digest_of_batch, parts_of, walk
from ._adapter import ModelAdapter
from ._predictions import raw_output

_DEPTH, _WIDTH = 4, 256
_BY_TEXT = (*CONSTANTS, set, frozenset)
_SMALL = (1e-30, 1e-6, 1e-5, 1e-4, 1e-3, 1e-2)
_NUMBERS: WeakKeyDictionary[nn.Module, int] = WeakKeyDictionary()
_COUNTER = count()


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
        else:  # of what cannot be looked into, the identity
            found.append((path, id(value) if parts is None else len(parts)))
    content = digest_of_batch(tensors) if tensors else b""
    return content if content is None else (content, *found)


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
