"""PyG's loaders that cut their batches from one graph: which graph, whether they draw, and where a batch lies in it."""

import copy
import random
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, SequentialSampler
from torch_geometric import loader as pyg
from torch_geometric.data import Data, HeteroData
from torch_geometric.sampler import NeighborSampler
from torch_geometric.utils import select

from .._compat import edge_type_of, users_sampler, without_workers_running
from ..graph import Cut, Origin, cut_of, graph_in, set_cut

_NUMBER = "number in the whole graph"
_SEEDS_AT_ONCE = 256
_REFUSED = {
    pyg.DataListLoader: "serves lists of graphs for PyG's `DataParallel`. Pass the module inside, and a `DataLoader`",
    pyg.NeighborSampler: "serves bipartite layers and no graphs. Use `NeighborLoader`, which has replaced it",
}


def _unwrapped(loader: Any) -> Any:
    return _unwrapped(loader.loader) if isinstance(loader, pyg.PrefetchLoader | pyg.CachedLoader) else loader


def _draws_neighbours(sampler: Any) -> bool:
    if type(sampler) is not NeighborSampler:
        return True
    counts = sampler.num_neighbors.values
    hops = [*counts.values(), sampler.num_neighbors.default or []] if isinstance(counts, dict) else [counts]
    return any(count > 0 for own in hops for count in own)  # also for the latest ones, since a type may have no time


def _of_neighbours(loader: Any) -> Origin:
    inputs, is_of_nodes = loader.input_data, isinstance(loader, pyg.NodeLoader)
    graph = loader.data if isinstance(loader.data, Data | HeteroData) else None
    draws = _draws_neighbours(loader.node_sampler if is_of_nodes else loader.link_sampler) or bool(loader.transform)
    asked = (
        inputs.node if is_of_nodes else inputs.row * (int(inputs.col.max()) + 1 if len(inputs.col) else 1) + inputs.col
    )
    repeats = inputs.time is not None and len(asked.unique()) < len(asked)
    num_links = None if is_of_nodes or inputs.input_id is not None else len(asked)
    return Origin(type(loader).__name__, "seeds" if is_of_nodes else "links", graph, draws, repeats, num_links)


def _before_clustering(clusters: pyg.ClusterData) -> Data:
    partition, data = clusters.partition, clusters.data
    order = partition.node_perm
    ends = [order.repeat_interleave(partition.indptr.diff()), order[partition.index]]
    graph = Data(edge_index=torch.stack(ends if partition.sparse_format == "csr" else ends[::-1]), num_nodes=len(order))
    for key, value in data.items():
        if not isinstance(value, Tensor) or value.dim() == 1:
            graph[key] = select(value, order.argsort(), 0) if data.is_node_attr(key) else value
    return graph


def _is_shuffled(loader: Any) -> bool:
    return not isinstance(getattr(loader, "sampler", None), SequentialSampler | None)


def _origin(loader: Any, holder: Any) -> Origin | None:
    name = type(loader).__name__
    if isinstance(loader, pyg.NodeLoader | pyg.LinkLoader):
        return _of_neighbours(loader)
    if isinstance(holder, pyg.ClusterData):
        joins_at_random = isinstance(loader, pyg.ClusterLoader) and _is_shuffled(loader) and loader.batch_size != 1
        return Origin(name, "parts", _before_clustering(holder), joins_at_random)
    if isinstance(loader, pyg.RandomNodeLoader | pyg.GraphSAINTSampler):
        return Origin(name, "parts", loader.data, isinstance(loader, pyg.GraphSAINTSampler) or _is_shuffled(loader))
    if isinstance(loader, pyg.ShaDowKHopSampler):
        return Origin(name, "seeds", loader.data, loader.num_neighbors >= 0)
    return Origin(name, "events", loader.data, False, True) if isinstance(loader, pyg.TemporalDataLoader) else None


def _cannot_be_cut(store: Any, key: str, holder: Any) -> bool:
    value, fails_on_lists = store[key], isinstance(holder, pyg.NodeLoader | pyg.LinkLoader | pyg.ClusterData)
    is_text = isinstance(value, np.ndarray) and value.dtype.kind in "OUSM"
    is_unfit = is_text or (fails_on_lists and isinstance(value, list | tuple))
    return is_unfit and (store.is_node_attr(key) or store.is_edge_attr(key))


class Sampler:
    """Such a loader, perhaps inside a ``PrefetchLoader``, ``CachedLoader`` or ``ZipLoader``."""

    def __init__(self, loader: Any, holder: Any, origin: Origin) -> None:
        self.origin, self._loader, self._holder = origin, loader, holder
        self._prepared: Any = None

    @classmethod
    def of(cls, loader: Any) -> Self | None:
        inner = _unwrapped(loader)
        inner = inner.loaders[0] if isinstance(inner, pyg.ZipLoader) else inner
        if why := next((why for kind, why in _REFUSED.items() if isinstance(inner, kind)), None):
            raise NotImplementedError(f"{type(inner).__name__} {why}.")
        holders = (getattr(inner, "cluster_data", None), getattr(inner, "dataset", None), inner)
        holder = next((each for each in holders if isinstance(each, pyg.ClusterData)), inner)
        return None if (origin := _origin(inner, holder)) is None else cls(loader, holder, origin)

    @property
    def is_fixed(self) -> bool:
        """Whether the global generators may have no say in its batches."""
        has_generator = getattr(_unwrapped(self._loader), "generator", None) is not None
        return has_generator or isinstance(self._loader, pyg.CachedLoader)

    @property
    def shuffles_seeds(self) -> bool:
        """A model with more layers than the loader has hops sees a seed's batch mates."""
        return self.origin.kind in ("seeds", "links") and _is_shuffled(_unwrapped(self._loader))

    @property
    def needs_numbers(self) -> bool:
        """Whether its batches do not tell by themselves which nodes they hold."""
        return self.origin.kind != "events" and not isinstance(self._holder, pyg.NodeLoader | pyg.LinkLoader)

    def _prepare(self, given: Any) -> Any:
        graph, holder = copy.copy(given), self._holder
        for store in (*graph.node_stores, *graph.edge_stores):
            for key in [key for key in store if _cannot_be_cut(store, key, holder)]:
                del store[key]
        for store in graph.node_stores if self.needs_numbers else ():
            is_permuted = isinstance(holder, pyg.ClusterData)
            store[_NUMBER] = holder.partition.node_perm if is_permuted else torch.arange(store.num_nodes)
        return graph

    @contextmanager
    def numbering(self) -> Iterator[None]:
        """Meanwhile the loader cuts from a shallow copy: parts get their nodes' numbers, and lists stay behind."""
        given = self._holder.data
        if not isinstance(given, Data | HeteroData) or any(_NUMBER in store for store in given.node_stores):
            yield
            return
        self._holder.data = self._prepared = self._prepare(given) if self._prepared is None else self._prepared
        try:
            yield
        finally:
            self._holder.data = given

    def _numbers(self, store: Any) -> Tensor | None:
        if _NUMBER in store:
            return store.pop(_NUMBER)
        whole, ids = self.origin.store(edge_type_of(store)), store.get("n_id")
        if not isinstance(ids, Tensor) or whole is None or "n_id" not in whole:
            return None if self.needs_numbers else ids
        ascending, order = self.origin.kept(
            ("n_id", edge_type_of(store)), lambda: torch.as_tensor(whole["n_id"]).sort()
        )
        if not self.origin.kept(("is unique", edge_type_of(store)), lambda: bool(ascending.diff().all())):
            return None
        return order[torch.searchsorted(ascending, ids.to(ascending.device))].to(ids.device)

    def located(self, batch: Any) -> Any:
        """The same batch, which now knows its place in the graph and shows no trace of :meth:`numbering`."""
        graph = graph_in(batch)
        if hasattr(graph, "node_stores"):
            stores = () if self.origin.kind == "events" else graph.node_stores
            found = {edge_type_of(store): self._numbers(store) for store in stores}
            earlier = {} if (cut := cut_of(graph)) is None else cut.numbers
            set_cut(graph, Cut(self.origin, earlier | {kind: own for kind, own in found.items() if own is not None}))
        return batch

    def served(self, loader: Iterable[Any]) -> Iterator[Any]:
        """The batches of the loader, or of one that stands in for it. Between two of them it is as it was."""
        with self.numbering():
            has_workers = isinstance(loader, DataLoader) and loader.persistent_workers
            iterator = iter(without_workers_running(loader) if has_workers else loader)  # type: ignore[arg-type]
        while True:
            with self.numbering():
                batch = next(iterator, None)
            if batch is None:
                return
            yield self.located(batch)

    def on_the_side(self, limit: int | None = None) -> Iterator[Any]:
        """A pass that leaves the loader's workers, generator and cache alone. It draws from the global generators.

        ``limit`` takes a fixed sample of the seeds or links, from all of them.
        """
        loader = _unwrapped(self._loader)
        if not isinstance(loader, DataLoader):
            return self.served(pyg.DataLoader(loader))
        sampler = users_sampler(loader)
        every = range(len(loader.dataset))  # type: ignore[arg-type]
        order = sampler if isinstance(sampler, list | range) else getattr(sampler, "indices", every)
        order = list(map(int, order))
        if self.origin.kind == "parts" and _is_shuffled(loader):
            order = [order[place] for place in torch.randperm(len(order)).tolist()]
        elif self.origin.kind in ("seeds", "links") and limit is not None and limit < len(order):
            order = sorted(random.Random(0).sample(order, limit))
        size = loader.batch_size or getattr(loader.batch_sampler, "batch_size", _SEEDS_AT_ONCE)
        batches: Iterable[Any] = DataLoader(loader.dataset, size, sampler=order, collate_fn=loader.collate_fn)
        if not getattr(loader, "filter_per_worker", True):
            batches = _mapped(loader.filter_fn, batches)  # type: ignore[attr-defined]
        if isinstance(self._loader, pyg.CachedLoader) and self._loader.transform is not None:
            batches = _mapped(self._loader.transform, batches)
        return self.served(batches)


def _mapped(function: Any, batches: Iterable[Any]) -> Iterator[Any]:
    """Lazily, even the call of ``iter``."""
    yield from map(function, batches)
