"""The loss of an inner-product decoder, for each graph alone and without chance."""

import math

import torch
from torch import Tensor
from torch.nn.functional import softplus

from ...graph import Graphs
from ...numerics import Chunker, pointers, ranges, segment_sum, wide_float

MAX_ANCHORS = 128
_SMALL_LOGIT = 22.0  # the product of four exponentials stays within float32
_PADDING, _CPU_CELLS, _ACCELERATOR_CELLS = 4, 2**20, 2**26


def reconstruction_loss(z: Tensor, graphs: Graphs) -> Tensor:
    """``[graphs]``: the mean loss over edges plus that over non-edges; self-loops are neither.

    Non-edges are taken among at most 128 evenly spaced nodes of a graph, the anchors, so memory does not grow
    with its square. Their sum is that over all pairs of anchors, less the joined ones.
    """
    graphs = graphs.by_destination()
    source, destination = graphs.edge_index
    wide, real = wide_float(z.device), source != destination
    logits = torch.linalg.vecdot(z.index_select(0, source), z.index_select(0, destination))
    as_edge = softplus(-logits)

    anchors, count = _anchors(graphs)
    joined = real.clone()
    joined[1:] &= (source[1:] != source[:-1]) | (destination[1:] != destination[:-1])  # parallel edges count once
    if len(anchors) < graphs.num_nodes:
        is_anchor = torch.zeros_like(graphs.batch, dtype=torch.bool).index_fill_(0, anchors, True)
        joined &= is_anchor.index_select(0, source) & is_anchor.index_select(0, destination)
    terms = torch.stack([as_edge * real, real, (as_edge + logits) * joined, joined]).to(wide)
    totals = terms.new_zeros(4, len(graphs)).scatter_add(1, graphs.edge_batch.expand(4, -1), terms)
    edge_loss, edges, joined_loss, joined_pairs = totals
    others = count * (count - 1) - joined_pairs
    other_loss = (_all_pairs(z.index_select(0, anchors), count) - joined_loss).clamp(min=0) * (others > 0)
    return (edge_loss / edges.clamp(min=1) + other_loss / others.clamp(min=1)).to(z.dtype)


def _anchors(graphs: Graphs) -> tuple[Tensor, Tensor]:
    """The anchors, and how many each graph has."""
    sizes = graphs.ptr.diff()
    count = sizes.clamp(max=MAX_ANCHORS)
    slot, graph = ranges(torch.zeros_like(count), count)
    stretched = slot * sizes.clamp(min=MAX_ANCHORS).index_select(0, graph) // MAX_ANCHORS
    return graphs.ptr.index_select(0, graph) + stretched, count


def _softplus_by_fours(logits: Tensor) -> Tensor:
    """The sums of ``softplus`` over every four rows, at a quarter of the logarithms."""
    return logits.exp_().add_(1).unflatten(1, (4, -1)).prod(1).log_()


def _all_pairs(z: Tensor, count: Tensor) -> Tensor:
    """``[graphs]``: the loss as non-edges, summed over the ordered pairs of two different rows of each graph."""
    wide, cells = wide_float(z.device), _CPU_CELLS if z.is_cpu else _ACCELERATOR_CELLS
    # Graphs of like size share one batched product, filled up with rows of zeros.
    width = -(-count.clamp(min=1) // _PADDING) * _PADDING
    widths, order = width.sort(stable=True)
    row, graph = ranges(torch.empty_like(order).scatter_(0, order, pointers(widths)[:-1]), count)
    sides = widths.cpu()
    starts = pointers(sides).tolist()
    padded = z.new_zeros(starts[-1], z.size(1)).index_copy(0, row, z)
    squares = torch.linalg.vecdot(z, z)
    small = not z.requires_grad and bool((squares < _SMALL_LOGIT).all())  # no logit exceeds the largest square
    losses = _softplus_by_fours if small else softplus

    def sums_of(run: slice) -> Tensor:
        side, number = sides[run].unique_consecutive(return_counts=True)
        groups = padded[starts[run.start] : starts[run.stop]].split((side * number).tolist())
        blocks = (rows.view(-1, each, z.size(1)) for each, rows in zip(side.tolist(), groups, strict=True))
        return torch.cat([losses(block @ block.mT).sum(1).sum(1, dtype=wide) for block in blocks])

    sums = Chunker(cells).map(sums_of, sides**2)
    total = torch.empty_like(count, dtype=wide).scatter(0, order, torch.cat(sums))
    own = segment_sum(softplus(squares).to(wide), graph, len(count))
    return total - own - math.log(2) * (width**2 - count**2).to(wide)
