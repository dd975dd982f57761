"""Walking over whatever a user passes as data."""

import random
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, chain
from typing import Any

from torch.utils.data import DataLoader, Dataset, IterableDataset
from torch_geometric.data import Batch, Data, HeteroData, TemporalData
from torch_geometric.loader import DataLoader as GraphLoader

from .._compat import users_sampler
from ..graph import graph_in
from ..numerics import rng_state
from ._samplers import Sampler

_BATCH_SIZE = 256


def _is_plain_loader(data: Any) -> bool:
    plain = type(data) in (DataLoader, GraphLoader) and not isinstance(data.dataset, IterableDataset)
    return plain and data.batch_sampler is not None


def _is_dataset(data: Any) -> bool:
    indexable = hasattr(data, "__len__") and hasattr(data, "__getitem__") and not isinstance(data, DataLoader)
    return indexable and not isinstance(data, str | dict | Data | HeteroData | TemporalData | IterableDataset)


def _is_combined(data: Any) -> bool:
    """Whether it is a ``CombinedLoader``; by name, since ``pytorch_lightning`` has its own class."""
    return any(cls.__name__ == "CombinedLoader" for cls in type(data).__mro__)


def _is_nest(data: Any) -> bool:
    """Whether it is a list or dict of loaders or data sets, and not one of graphs."""
    if not isinstance(data, list | tuple | Mapping) or not data:
        return False
    first = next(iter(data.values() if isinstance(data, Mapping) else data))
    only_iterable = hasattr(first, "__iter__") and not hasattr(first, "__getitem__")
    return only_iterable or isinstance(first, DataLoader | Dataset) or _is_nest(first)


def _each_loader(data: Any) -> list[Any]:
    """The loaders in nested lists, dicts and ``CombinedLoader``s, in Lightning's order; or else the data alone."""
    if _is_combined(data):
        parts = data.flattened
    elif _is_nest(data):
        parts = data.values() if isinstance(data, Mapping) else data
    else:
        return [data]
    return [loader for part in parts for loader in _each_loader(part)]


def has_order(data: Any) -> bool:
    """Whether :func:`batches` can read this without running a loader that someone else uses."""
    return all(_is_plain_loader(part) or _is_dataset(part) for part in _each_loader(data))


def _dataset(data: Any) -> Any:
    return data.dataset if isinstance(data, DataLoader) else data


def _own_order(data: Any) -> Sequence[int] | None:
    if not has_order(data) or (_is_dataset(data) and len(data) and isinstance(graph_in(data[0]), Batch)):
        return None
    sampler = users_sampler(data)
    subset = sampler if isinstance(sampler, list | range) else getattr(sampler, "indices", None)
    return range(len(_dataset(data))) if subset is None else sorted(map(int, subset))


def _starts(parts: list[Any]) -> list[int]:
    return list(accumulate((len(_dataset(part)) for part in parts), initial=0))


def dataset_order(data: Any, limit: int | None = None) -> Sequence[int] | None:
    """The positions in the data set that :func:`batches` yields; ``None`` where there is no such order.

    The data sets of several loaders count as one, end to end.
    """
    parts = _each_loader(data)
    orders = [order for order in map(_own_order, parts) if order is not None]
    if len(orders) < len(parts):
        return None
    shifted = (start + place for start, own in zip(_starts(parts), orders, strict=False) for place in own)
    order = orders[0] if len(parts) == 1 else list(shifted)
    return order if limit is None or limit >= len(order) else sorted(random.Random(0).sample(order, limit))


class Passes:
    """Passes over a graph, a data set, a list, or one or several loaders.

    Attributes:
        samplers: For each loader, what is known of it if it cuts its batches from one graph.
        drew: Whether another loader or a data set took random numbers while it served its batches.
    """

    def __init__(self, data: Any, name: str) -> None:
        self._data, self._name, self._parts = data, name, _each_loader(data)
        self.samplers, self.drew = [Sampler.of(part) for part in self._parts], False

    @property
    def graphs(self) -> list[Any]:
        """For each loader, the one that it cuts its batches from, if it shows that."""
        pairs = zip(self._parts, self.samplers, strict=True)
        return [getattr(part, "data", None) if sampler is None else sampler.origin.graph for part, sampler in pairs]

    @property
    def is_batched_here(self) -> bool:
        """Whether several graphs come without a loader."""
        return any(_is_dataset(part) and len(part) > 1 and _own_order(part) is not None for part in self._parts)

    @property
    def can_repeat(self) -> bool:
        return not any(isinstance(part, Iterator) for part in self._parts)

    def batches(self, limit: int | None = None, *, on_the_side: bool = False) -> Iterator[Any]:
        data, parts = self._data, self._parts
        if isinstance(data, Data | HeteroData | TemporalData):
            return iter([data])
        for part in parts:
            if isinstance(part, str | dict) or not (_is_dataset(part) or hasattr(part, "__iter__")):
                raise TypeError(
                    f"`{self._name}` must be a graph, a data set, a list or a loader; got {type(part).__name__}."
                )
        order = dataset_order(data, limit)
        if order is not None and not order:
            raise ValueError(f"`{self._name}` is empty.")
        chosen, starts = set(order or ()), [0] * len(parts) if order is None else _starts(parts)

        def of_part(part: Any, sampler: Sampler | None, start: int) -> Iterator[Any]:
            if (own := _own_order(part)) is not None:
                part = _in_order(part, own if order is None else [place for place in own if start + place in chosen])
            elif sampler and (on_the_side or (limit is not None and sampler.origin.kind in ("seeds", "links"))):
                return sampler.on_the_side(limit)
            return self._watched(iter(part)) if sampler is None else sampler.served(part)

        return chain.from_iterable(map(of_part, parts, self.samplers, starts))

    def _watched(self, iterator: Iterator[Any]) -> Iterator[Any]:
        before = rng_state()
        yield from iterator
        self.drew |= rng_state() != before


def batches(data: Any, name: str, limit: int | None = None) -> Iterator[Any]:
    """Batches of a graph, a data set, a list or a loader, in the data set's order where there is one.

    ``limit`` then takes a fixed sample of the graphs, or of a sampler's seeds or links. Several loaders are read one
    after the other.
    """
    return Passes(data, name).batches(limit)


def _in_order(data: Any, order: Sequence[int]) -> DataLoader:
    if isinstance(data, DataLoader):
        return DataLoader(data.dataset, data.batch_size or _BATCH_SIZE, sampler=order, collate_fn=data.collate_fn)
    return GraphLoader(data, _BATCH_SIZE, sampler=order)
