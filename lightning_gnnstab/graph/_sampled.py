"""Handing graphs to a model in the form that a node sampler gives its batches."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch_geometric.data import Data

from ._batches import is_sampled
from ._graphs import Graphs

HOP = "hop of node"


@dataclass(frozen=True)
class SamplerLayout:
    """Such a model may return the first ``batch_size`` rows alone, and cut off the last hops (``trim_to_layer``)."""

    num_hops: int | None
    """How many hops the sampler counted the nodes and edges of, if it did."""
    trims: bool = False
    """Whether to order the nodes by hop, so that the model trims them as it does the sampler's."""

    @classmethod
    def of(cls, data: Data) -> Self | None:
        if not isinstance(data, Data) or not is_sampled(data):
            return None
        return cls(len(data.num_sampled_edges) if "num_sampled_edges" in data else None)

    def untrimmed(self, batch: Data, data_class: type[Data]) -> Data:
        """Every node is a seed, so that nothing is cut off."""
        none = [0] * (self.num_hops or 0)
        return self._counted(batch, data_class, [batch.num_nodes, *none], [batch.num_edges, *none[1:]])

    def by_hop(self, graphs: Graphs) -> tuple[Data, Tensor]:
        """The batch, and the row of each node in it."""
        hops, node_hop = self.num_hops or 1, graphs.node[HOP]
        source, destination = node_hop[graphs.edge_index]
        edge_hop = torch.maximum(destination, source - 1).clamp(max=hops - 1)
        nodes, edges = node_hop.argsort(stable=True), edge_hop.argsort(stable=True)
        place, each = nodes.argsort(), torch.arange(len(graphs), device=graphs.device)
        ordered = graphs.gather(each, nodes, graphs.batch[nodes], edges, place[graphs.edge_index[:, edges]])
        counts = node_hop.bincount(minlength=hops + 1).tolist(), edge_hop.bincount(minlength=hops).tolist()
        return self._counted(ordered.to_data(), graphs.data_class, *counts), place

    def _counted(self, batch: Data, data_class: type[Data], nodes: list[int], edges: list[int]) -> Data:
        data = data_class()  # on a `Batch`, `batch_size` is the number of graphs
        data.update({key: value for key, value in batch.items() if key != "ptr"})
        data.batch_size, data.input_id = nodes[0], torch.arange(nodes[0], device=batch.batch.device)
        if self.num_hops is not None:
            data.num_sampled_nodes, data.num_sampled_edges = nodes, edges
        return data


def with_hops(graphs: Graphs, data: Data) -> Graphs:
    """With each node's hop as an attribute."""
    counts = torch.as_tensor(data.num_sampled_nodes, device=graphs.device)
    return graphs.with_attributes("node", **{HOP: torch.repeat_interleave(counts)[graphs.node_ids]})
