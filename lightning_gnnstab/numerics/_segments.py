"""Vectorised work on ragged segments, such as the edges of each graph in a batch."""

from collections.abc import Mapping, Sequence

import torch
from scipy.sparse import coo_array
from torch import Tensor
from torch.nn.functional import embedding_bag


def wide_float(device: torch.device) -> torch.dtype:
    """The widest float that the device has."""
    return torch.float32 if device.type == "mps" else torch.float64


def pointers(counts: Tensor) -> Tensor:
    """``[0, c0, c0 + c1, ...]``: where each segment starts, and the total."""
    return torch.nn.functional.pad(counts.cumsum(0), (1, 0))


def ranges(starts: Tensor, counts: Tensor) -> tuple[Tensor, Tensor]:
    """Concatenate ``range(start, start + count)``; also return the range that each value is from."""
    owner = torch.repeat_interleave(counts)
    shift = starts - pointers(counts)[:-1]
    return torch.arange(owner.numel(), device=owner.device).add_(shift.index_select(0, owner)), owner


def segment_sum(values: Tensor, segment: Tensor, size: int) -> Tensor:
    """Sum the rows of each segment; booleans are counted."""
    values = values.long() if values.dtype == torch.bool else values
    return values.new_zeros((size, *values.shape[1:])).index_add(0, segment, values)


def gathered_sum(matrix: Tensor, rows: Tensor, segment: Tensor, size: int, weights: Tensor | None = None) -> Tensor:
    """``segment_sum(weights * matrix[rows], ...)`` without building ``matrix[rows]``."""
    if matrix.is_cpu and matrix.dtype in (torch.float32, torch.float64) and not torch.is_grad_enabled():
        values = (matrix.new_ones(len(rows)) if weights is None else weights).numpy(force=True)
        product = coo_array((values, (segment.numpy(), rows.numpy())), (size, len(matrix))) @ matrix.numpy(force=True)
        return torch.from_numpy(product)  # it needs no sorting
    order, starts = segment.argsort(stable=True), pointers(segment.bincount(minlength=size))[:-1]
    weights = None if weights is None else weights[order]
    return embedding_bag(rows[order], matrix.contiguous(), starts, mode="sum", per_sample_weights=weights)


def segment_mean(values: Tensor, segment: Tensor, size: int) -> Tensor:
    """Average the rows of each segment; an empty segment gives 0."""
    counts = segment_sum(torch.ones_like(segment), segment, size).clamp(min=1)
    return segment_sum(values, segment, size) / counts.view(-1, *[1] * (values.dim() - 1))


def positions(segment: Tensor, size: int) -> Tensor:
    """The position of each element inside its segment; ``segment`` is sorted."""
    starts = torch.searchsorted(segment, torch.arange(size, device=segment.device))
    return torch.arange(segment.numel(), device=segment.device) - starts.index_select(0, segment)


def ranks(order: Tensor, segment: Tensor, size: int) -> Tensor:
    """The rank of each element inside its sorted segment, given an order that keeps segments together."""
    return torch.empty_like(order).scatter_(0, order, positions(segment, size))


def joined(parts: Sequence[Mapping[str, Tensor]]) -> dict[str, Tensor]:
    """The columns of a table that came in parts."""
    return {name: torch.cat([part[name] for part in parts]) for name in parts[0]}


def doubled_ranks(values: Tensor, segment: Tensor, count: int) -> Tensor:
    """1, 3, 5, ... from each sorted segment's lowest value up. Equal values share their mean, which is an integer."""
    order = values.argsort(stable=True)
    order = order[segment[order].argsort(stable=True)]
    values, place = values[order], positions(segment, count)
    starts = (place == 0) | (values != values.roll(1))
    run = starts.cumsum(0) - 1
    return torch.empty_like(order).scatter_(0, order, (2 * place[starts] + run.bincount())[run])
