"""The loss of an inner-product decoder, for each graph alone and without chance."""

import torch
from torch import Tensor
from torch.nn.functional import softplus

from ..core._graphs import Graphs
from ..core._segments import pointers, segment_sum

MAX_ANCHORS = 128
_PADDING = 8


def reconstruction_loss(z: Tensor, graphs: Graphs) -> Tensor:
    """``[graphs]``: the mean loss over edges plus that over non-edges; self-loops are neither.

    Non-edges are taken among at most 128 evenly spaced nodes of a graph, so memory does not grow with its
    square.
    """
    source, destination = graphs.edge_index
    logits = (z.index_select(0, source) * z.index_select(0, destination)).sum(1)
    real = (source != destination).to(z.dtype)
    totals = segment_sum(softplus(-logits) * real, graphs.edge_batch, len(graphs))
    return totals / segment_sum(real, graphs.edge_batch, len(graphs)).clamp(min=1) + _non_edge_loss(z, graphs)


def _non_edge_loss(z: Tensor, graphs: Graphs) -> Tensor:
    sizes = graphs.ptr.diff()
    anchors = sizes.clamp(max=MAX_ANCHORS)
    # Graphs of like size share one batched product; `cells` holds their padded squares end to end.
    widths, order = (-(-anchors // _PADDING) * _PADDING).sort(stable=True)
    width, start = (torch.empty_like(order).scatter_(0, order, v) for v in (widths, pointers(widths**2)[:-1]))
    slot = torch.arange(graphs.num_nodes, device=z.device) - graphs.ptr[graphs.batch]
    edge_index = graphs.edge_index
    if int(sizes.max()) > MAX_ANCHORS:
        size, count, local = sizes[graphs.batch], anchors[graphs.batch], slot
        slot = -(-local * count // size)
        edge_index = edge_index[:, (slot * size // count == local)[edge_index].all(0)]
    row = start[graphs.batch] + slot * width[graphs.batch]
    cells = z.new_ones(int((widths**2).sum()))
    cells.index_fill_(0, row.index_select(0, edge_index[0]) + slot.index_select(0, edge_index[1]), 0)

    losses, offset = [], 0
    sides, counts = (values.tolist() for values in widths.unique_consecutive(return_counts=True))
    for side, members in zip(sides, order.split(counts), strict=True):
        unjoined = cells[offset : offset + len(members) * side**2].view(len(members), side, side)
        offset += unjoined.numel()
        slots, count = torch.arange(side, device=z.device), anchors[members].unsqueeze(1)
        used = slots < count
        nodes = graphs.ptr[members].unsqueeze(1) + (slots * sizes[members].unsqueeze(1) // count) * used
        latent = z.index_select(0, nodes.flatten()).view(len(members), side, z.size(1))
        inside = used.to(z.dtype)
        weights = (unjoined * inside.unsqueeze(1)).mul_(inside.unsqueeze(2))
        weights.diagonal(dim1=1, dim2=2).zero_()
        loss = (softplus(latent @ latent.transpose(1, 2)) * weights).sum((1, 2))
        losses.append(loss / weights.sum((1, 2)).clamp(min=1))
    return z.new_empty(len(graphs)).scatter(0, order, torch.cat(losses))
