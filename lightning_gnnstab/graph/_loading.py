"""Walking over whatever a user passes as data."""

import random
from collections.abc import Iterator, Sequence
from typing import Any

from torch.utils.data import DataLoader, IterableDataset
from torch_geometric.data import Batch, Data, HeteroData
from torch_geometric.loader import DataLoader as GraphLoader

from .._compat import users_sampler

_BATCH_SIZE = 256


def _is_plain_loader(data: Any) -> bool:
    plain = type(data) in (DataLoader, GraphLoader) and not isinstance(data.dataset, IterableDataset)
    return plain and data.batch_sampler is not None


def _is_dataset(data: Any) -> bool:
    indexable = hasattr(data, "__len__") and hasattr(data, "__getitem__")
    return indexable and not isinstance(data, str | dict | Data | HeteroData | IterableDataset)


def has_order(data: Any) -> bool:
    """Whether :func:`batches` can read this without running a loader that someone else uses."""
    return _is_plain_loader(data) or _is_dataset(data)


def dataset_order(data: Any, limit: int | None = None) -> Sequence[int] | None:
    """The positions in the data set that :func:`batches` yields; ``None`` where there is no such order."""
    if not has_order(data) or (_is_dataset(data) and len(data) and isinstance(data[0], Batch)):
        return None
    dataset: Any = data.dataset if isinstance(data, DataLoader) else data
    order: Sequence[int] = range(len(dataset))
    sampler = users_sampler(data)
    subset = sampler if isinstance(sampler, list | range) else getattr(sampler, "indices", None)
    order = order if subset is None else sorted(map(int, subset))
    return order if limit is None or limit >= len(order) else sorted(random.Random(0).sample(order, limit))


def batches(data: Any, name: str, limit: int | None = None) -> Iterator[Any]:
    """Batches of a graph, a data set, a list or a loader, in the data set's order where there is one.

    ``limit`` then takes a fixed sample of the graphs.
    """
    if isinstance(data, Data | HeteroData):
        return iter([data])
    if isinstance(data, str | dict) or not (_is_dataset(data) or hasattr(data, "__iter__")):
        raise TypeError(f"`{name}` must be a graph, a data set, a list or a loader; got {type(data).__name__}.")
    order = dataset_order(data, limit)
    if order is None:
        return iter(data)
    if not order:
        raise ValueError(f"`{name}` is empty.")
    if isinstance(data, DataLoader):
        return iter(DataLoader(data.dataset, data.batch_size or _BATCH_SIZE, sampler=order, collate_fn=data.collate_fn))
    return iter(GraphLoader(data, _BATCH_SIZE, sampler=order))
