"""Handing graphs to a model in the form that a sampler of nodes or links gives its batches."""

import copy
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData

from .._compat import edge_type_of
from ._batches import TRIPLET_KEYS, asking_store, is_sampled
from ._graphs import AnyGraphs, Graphs
from ._types import EDGE_TYPE, NODE_TYPE

HOP = "hop of node"


def _store(data: Any, kind: Any) -> Any:
    return data.stores[0] if kind is None else data[kind]


def _end_stores(data: Any, kind: Any) -> tuple[Any, Any]:
    return (data.stores[0], data.stores[0]) if kind is None else (data[kind[0]], data[kind[2]])


def _edge_hops(graphs: Graphs, num_hops: int) -> Tensor:
    source, destination = graphs.node[HOP][graphs.edge_index]
    return torch.maximum(destination, source - 1).clamp(max=num_hops - 1)


@dataclass(frozen=True)
class SamplerLayout:
    """Such a model may return the first ``batch_size`` rows alone, and cut off the last hops (``trim_to_layer``)."""

    kind: Any
    """The type of the seeds or links."""
    of_nodes: bool
    num_hops: int | None
    """How many hops the sampler counted the nodes and edges of, if it did."""
    negatives: tuple[int, ...] | None
    """If links come as triplets, the shape of each one's negatives."""
    trims: bool = False
    """Whether to order the nodes by hop, so that the model trims them as it does the sampler's."""

    @classmethod
    def of(cls, data: Data | HeteroData) -> Self | None:
        if (store := asking_store(data)) is None:
            return None
        counted = [len(each["num_sampled_edges"]) for each in data.edge_stores if "num_sampled_edges" in each]
        drawn = [tuple(each["dst_neg_index"].shape[1:]) for each in data.node_stores if "dst_neg_index" in each]
        return cls(edge_type_of(store), is_sampled(data), max(counted, default=None), next(iter(drawn), None))

    def by_hop(self, graphs: AnyGraphs) -> tuple[AnyGraphs, Tensor]:
        """With the nodes and edges of all graphs in the order of their hops, and the new place of each node."""
        nodes, edges = (
            graphs.node[HOP].argsort(stable=True),
            _edge_hops(graphs, self.num_hops or 1).argsort(stable=True),
        )
        place, each = nodes.argsort(), torch.arange(len(graphs), device=graphs.device)
        return graphs.gather(each, nodes, graphs.batch[nodes], edges, place[graphs.edge_index[:, edges]]), place

    def served(self, batch: Any, graphs: Graphs, is_by_hop: bool) -> Any:
        """``batch`` holds these graphs. Unless they are by hop, every node is a seed, so that nothing is cut off."""
        if graphs.types is None:
            data = graphs.data_class()  # on a `Batch`, `batch_size` is the number of graphs
            data.update({key: value for key, value in batch.items() if key != "ptr"})
        else:
            data = copy.copy(batch)
        if self.num_hops is not None:
            self._count(data, graphs, self.num_hops, is_by_hop)
        store = _store(data, self.kind)
        if self.of_nodes:
            store["batch_size"] = size = store["num_sampled_nodes"][0] if is_by_hop else store.num_nodes
            if "seed_time" in store and not is_by_hop:
                _time_for_each_seed(data, store)
        else:
            size = store["edge_label_index"].size(1) if "edge_label_index" in store else 0
            if self.negatives is not None and size:
                self._as_triplets(data, store, self.negatives)
        store["input_id"] = torch.arange(size, device=graphs.device)
        return data

    @staticmethod
    def _count(data: Any, graphs: Graphs, num_hops: int, is_by_hop: bool) -> None:
        nodes = graphs.node[HOP] if is_by_hop else torch.zeros_like(graphs.batch)
        edges = _edge_hops(graphs, num_hops) if is_by_hop else torch.zeros_like(graphs.edge_index[0])
        types, first = graphs.types, torch.zeros((), dtype=torch.long, device=graphs.device)
        for key, hops, length, numbers, kinds in (
            ("num_sampled_nodes", nodes, num_hops + 1, graphs.node.get(NODE_TYPE, first), types and types.node_types),
            ("num_sampled_edges", edges, num_hops, graphs.edge.get(EDGE_TYPE, first), types and types.edge_types),
        ):
            counts = (numbers * length + hops).bincount(minlength=len(kinds or [None]) * length).view(-1, length)
            for kind, own in zip(kinds or [None], counts.tolist(), strict=True):
                _store(data, kind)[key] = own

    def _as_triplets(self, data: Any, store: Any, negatives: tuple[int, ...]) -> None:
        """Each link stands in for its own negatives, whose rows nobody reads."""
        (sources, destinations), (first, second) = _end_stores(data, self.kind), store["edge_label_index"]
        drawn = second.view(-1, *[1] * len(negatives)).expand(-1, *negatives).contiguous()
        for own, key, nodes in zip(
            (sources, destinations, destinations), TRIPLET_KEYS, (first, second, drawn), strict=True
        ):
            own[key] = nodes
        for key in ("edge_label_index", "edge_label", "edge_label_time"):
            store.pop(key, None)

    def asked_rows(self, raw: Tensor, data: Any) -> Tensor:
        """Of the output for what :meth:`served` gave, without the rows of negatives."""
        return raw if self.negatives is None else raw[: len(_store(data, self.kind)["input_id"])]


def _time_for_each_seed(data: Any, seeds: Any) -> None:
    """A sampler's ``batch`` names a seed of the node's subgraph, and ``seed_time`` has a row for each seed."""
    graph, times = seeds["batch"], seeds["seed_time"]
    a_seed = graph.new_zeros(len(times)).scatter_reduce_(
        0, graph, torch.arange(len(graph), device=graph.device), "amax"
    )
    seeds["seed_time"] = times[graph]
    for store in data.node_stores:
        store["batch"] = a_seed[store["batch"]]


def with_hops(graphs: Graphs, data: Data | HeteroData) -> Graphs:
    """With each node's hop as an attribute."""
    counts = (torch.as_tensor(store.get("num_sampled_nodes", [store.num_nodes])) for store in data.node_stores)
    hops = torch.cat([torch.repeat_interleave(each.long()) for each in counts]).to(graphs.device)
    return graphs.with_attributes("node", **{HOP: hops[graphs.node_ids]})
