"""Training a node classifier on only the part of the graph that its loss can see."""

import copy

import torch
from torch_geometric.data import Data
from torch_geometric.transforms import BaseTransform

from .._checks import check_count
from ._graphs import Graphs
from ._node_indices import literally, other_edges
from .lazy import LazyMatrix, dense, sparsify


class CropToMask(BaseTransform):
    """Keeps what ``num_hops`` message-passing steps can see from the masked nodes.

    Outputs and gradients at those nodes equal the full graph's, degree normalisation included, unless the
    model looks further or normalises over all nodes, as BatchNorm does in training. Every other ``*_mask``
    is cut down to the masked nodes, since outputs elsewhere are wrong. ``n_id`` holds the original ids.

    Args:
        mask: The attribute that flags the nodes, such as ``"train_mask"``.
        num_hops: The model's number of message-passing steps.

    Example:
        >>> path = torch.stack([torch.arange(9), torch.arange(1, 10)])
        >>> data = Data(torch.ones(10, 1), path, train_mask=torch.arange(10) == 0)
        >>> CropToMask("train_mask", num_hops=1)(data).n_id  # one hop, and one more for the degrees
        tensor([0, 1, 2])
    """

    def __init__(self, mask: str, num_hops: int) -> None:
        check_count("num_hops", num_hops, 0)
        self.mask, self.num_hops = mask, num_hops

    def forward(self, data: Data) -> Data:
        graphs = Graphs.from_data(data)
        chosen = graphs.node.get(self.mask)
        if chosen is None or chosen.dtype != torch.bool or chosen.dim() != 1 or len(graphs) != 1:
            raise ValueError(f"`mask` must name one boolean for each node of one graph; got {self.mask!r}.")
        graphs, near = literally(graphs, data), chosen
        edges = torch.cat([graphs.edge_index, *other_edges(graphs).values()], 1)
        for _ in range(self.num_hops):
            near = near.index_fill(0, edges[:, near[edges].any(0)].flatten(), True)
        graphs = graphs.with_edges(near[graphs.edge_index].any(0).nonzero().flatten())
        keep = near.index_fill(0, edges[:, near[edges].any(0)].flatten(), True)
        ids = graphs.node.get("n_id", torch.arange(len(keep), device=keep.device))
        masks = {
            key: value & chosen.view(-1, *[1] * (value.dim() - 1))
            for key, value in graphs.node.items()
            if key.endswith("_mask") and value.dtype == torch.bool
        }
        cropped = graphs.with_attributes("node", n_id=ids, **masks).with_nodes(keep).to_data()

        out = copy.copy(data)
        for key, value in cropped.items():
            if key in data or key == "n_id":
                out[key] = dense(value)
        if isinstance(data.x, LazyMatrix):
            # The outermost nodes are there for their neighbours' degrees; their features reach no loss.
            out.x = sparsify(out.x * near[keep].unsqueeze(1))
        return out
