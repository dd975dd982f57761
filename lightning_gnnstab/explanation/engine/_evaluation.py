"""The model's answers on the perturbed graphs that a sampler asks for. Every score goes through here."""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

from ..._checks import check_tensor
from ...numerics import segment_sum
from ._batch import ExplainedBatch
from ._cpu_executor import CpuExecutor
from ._executor import Executor, OODLoss

_CELLS_PER_CHUNK = 32  # a sampler's flags are far smaller than a model's activations


@dataclass(frozen=True)
class Perturbations:
    changed: Tensor
    """``[samples, units]``: deleted, or inserted if absent."""
    valid: Tensor | None = None
    """``[graphs, samples]``; by default all are."""


Sampler = Callable[[ExplainedBatch, range], Tensor | Perturbations]


@dataclass(frozen=True)
class Outcomes:
    """The model's answers on perturbed graphs, which a ``Score`` reduces. Each is ``[graphs, samples]``.

    Attributes:
        confidence: The probability of the explained class.
        loss: Its cross-entropy.
        margin: How far its logit leads; -inf once another class is predicted.
        ood_loss: How unrealistic the graph is for OAR; 1 for other scores.
    """

    confidence: Tensor
    loss: Tensor
    margin: Tensor
    ood_loss: Tensor


def evaluate(
    batch: ExplainedBatch, sampler: Sampler, num_samples: int, ood: OODLoss | None = None, drop_isolated: bool = False
) -> Outcomes:
    """Samples that are not valid give NaN. Flags are drawn for a bounded number of graphs and samples at a time."""
    if not num_samples:
        return Outcomes(*batch.outputs.new_empty(4, len(batch), 0))
    executor_class = CpuExecutor if batch.graphs.device.type == "cpu" else Executor
    executor = executor_class(batch.caller, ood, drop_isolated)
    cells, rows = _CELLS_PER_CHUNK * batch.caller.chunk_size, []
    for group in batch.split(batch.graphs.sizes * num_samples, cells):
        step = max(1, cells // (group.graphs.num_nodes + group.graphs.num_edges))
        windows = (range(start, min(start + step, num_samples)) for start in range(0, num_samples, step))
        rows.append(torch.cat([_evaluate_once(executor, group, sampler, samples) for samples in windows], 1))
    return Outcomes(*torch.cat(rows).unbind(-1))


def _evaluate_once(executor: Executor, batch: ExplainedBatch, sampler: Sampler, samples: range) -> Tensor:
    """``[graphs, samples, 4]``. Equal samples of a graph share one copy."""
    drawn = sampler(batch, samples)
    drawn = drawn if isinstance(drawn, Perturbations) else Perturbations(drawn)
    check_tensor("A score's `sample`", drawn.changed, (len(samples), len(batch.units)), "[samples, units]", torch.bool)
    graph, sample, copy_of = _distinct(batch, drawn)
    results = executor.run(batch, drawn.changed == batch.absent, graph, sample)
    if bool((results[:, 0].isnan() & ~batch.confidence.isnan()[graph]).any()):
        warnings.warn(
            "The model returned NaN for a perturbed graph but not for the intact one. Does it divide by a "
            "degree or a count that can be 0? Such a graph's score is NaN, and tables leave it out.",
            stacklevel=2,
        )
    return pad(results, (0, 0, 0, 1), value=math.nan)[copy_of]


def _distinct(batch: ExplainedBatch, drawn: Perturbations) -> tuple[Tensor, Tensor, Tensor]:
    """The graph and the sample of each distinct copy, and ``[graphs, samples]`` the copy of each; -1 if not valid."""
    units, samples, invalid = batch.units, len(drawn.changed), 1
    sample, unit = drawn.changed.nonzero().t()
    signature = segment_sum(units.key[unit], units.graph[unit] * samples + sample, len(batch) * samples)
    signature = signature.view(-1, samples) & -2  # even, and so never `invalid`
    signature, order = (signature if drawn.valid is None else signature.where(drawn.valid, invalid)).sort(1)
    first = (signature.diff(prepend=signature[:, :1] - 1) != 0) & (signature != invalid)
    copy_of = (first.flatten().cumsum(0) - 1).view_as(first).where(signature != invalid, -1)
    graph, place = first.nonzero().t()
    return graph, order[graph, place], torch.empty_like(copy_of).scatter_(1, order, copy_of)
