"""Copies of a user's batch that lack some of its edges, and ask what it asks."""

import copy
from typing import Any

import torch
from torch import Tensor

from .._compat import edge_type_of
from ._batches import asking_store, edges_of, without
from ._graphs import Graphs
from ._origin import cut_of, set_cut

_BY_SEED = ("batch", "seed_time", "edge_label_time")


class Thinning:
    """A sampler's batch keeps the order of its nodes, its seeds or links, and true counts of the edges of each hop."""

    def __init__(self, data: Any, edge_keys: tuple[str, ...] | None, label_key: str | None) -> None:
        self._data, self._is_sampled = data, asking_store(data) is not None
        self.graphs = Graphs.from_data(without(data, _BY_SEED) if self._is_sampled else data, edge_keys, label_key)

    def keeping(self, kept: Tensor) -> Any:
        """``kept`` flags edges of ``graphs``."""
        graphs, thinned = self.graphs, self.graphs.with_edges(kept.nonzero().flatten()).to_data()
        if not self._is_sampled:
            set_cut(thinned, cut_of(self._data))
            return thinned
        out = copy.copy(self._data)
        stores = [store for store in out.edge_stores if "edge_index" in store or "adj_t" in store]
        for store, flags in zip(stores, kept.split([edges_of(store).size(1) for store in stores]), strict=True):
            kind = edge_type_of(store)
            if graphs.types is None:
                keys = [graphs.irregular.key_of(name) for name in graphs.edge]
            else:
                keys = [key for owner, key in graphs.types.names if owner == kind]
            own = thinned if kind is None else thinned[kind]
            store.update({key: own[key] for key in ("edge_index", *keys) if key in store})
            if "num_sampled_edges" in store:
                counts = torch.as_tensor(store["num_sampled_edges"]).tolist()
                store["num_sampled_edges"] = [int(hop.sum()) for hop in flags.split(counts)]
        return out
