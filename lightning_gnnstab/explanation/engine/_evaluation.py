"""The model's answers on the perturbed graphs that a sampler asks for. Every score goes through here."""

import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

from ..._checks import check_tensor, warn
from ..._shortcuts import shortcuts_allowed
from ...identity import digest_of_batch, recall, remember
from ...numerics import Chunker, is_out_of_memory, segment_sum
from ..masks import Copies
from ._batch import ExplainedBatch
from ._cpu_executor import CpuExecutor
from ._donor_draws import draw_donors, warn_if_features_do_nothing
from ._executor import NUM_RESULTS, Executor, OODLoss
from ._stacking import check_nodes_can_go, warn_if_edges_do_nothing

_MOST_CACHED = 2**20  # nodes plus edges in the copies of one evaluation


@dataclass(frozen=True)
class Perturbations:
    changed: Tensor
    """``[samples, units]``: deleted or given to a donor; or inserted, if absent."""
    valid: Tensor | None = None
    """``[graphs, samples]``; by default all are."""
    donor_ways: Tensor | None = None
    """``[graphs, samples]``: the number of one way to give donors to the changed units; -1, or by default, random."""


Sampler = Callable[[ExplainedBatch, range], Tensor | Perturbations]


@dataclass(frozen=True)
class Outcomes:
    """The model's answers on perturbed graphs, which a ``Score`` reduces. Each is ``[graphs, samples]``.

    Attributes:
        confidence: The probability of the explained class; in regression, minus how far the output has moved.
        loss: Its cross-entropy; in regression, the square of that move.
        margin: How far its logit leads; -inf once another class is predicted.
        ood_loss: How unrealistic the graph is for OAR; 1 for other scores.
        divergence: The KL divergence of the class probabilities from those on the intact graph.
        weight: The sample's share of a mean. Shares are equal, unless all perturbations of a graph are listed.
    """

    confidence: Tensor
    loss: Tensor
    margin: Tensor
    ood_loss: Tensor
    divergence: Tensor
    weight: Tensor

    def mean(self, values: Tensor) -> Tensor:
        """The mean over the samples.

        Args:
            values: ``[graphs, samples]``.

        Returns:
            ``[graphs]``, with each sample at its ``weight``.
        """
        return (values * self.weight).where(self.weight > 0, 0).sum(1)


def evaluate(
    batch: ExplainedBatch,
    sampler: Sampler,
    num_samples: int,
    ood: OODLoss | None = None,
    drop_isolated: bool = False,
    seed: int = 0,
    name: Hashable = None,
) -> Outcomes:
    """Samples that are not valid give NaN. Flags are drawn for a bounded number of graphs and samples at a time.

    A sampler that depends on the graphs and the explanations alone has a ``name``. Its latest copies are cached.
    """
    if not num_samples:
        return Outcomes(*batch.outputs.new_empty(NUM_RESULTS + 1, len(batch), 0))
    if batch.perturb == "nodes" and batch.caller.one_by_one:
        check_nodes_can_go(batch.caller, batch.graphs)
    executor_class = CpuExecutor if batch.graphs.device.type == "cpu" else Executor
    executor = executor_class(batch.caller, ood, drop_isolated)
    cells, size = batch.caller.chunk_cells, batch.graphs.num_nodes + batch.graphs.num_edges
    if max(size, len(batch.units)) * num_samples <= min(cells, _MOST_CACHED):
        results = _evaluate_whole(executor, batch, sampler, num_samples, seed, name)
    else:
        results = _evaluate_in_pieces(executor, batch, sampler, num_samples, seed)
    *fields, weight = results.unbind(-1)
    outcomes = Outcomes(*fields, weight / weight.sum(1, keepdim=True))  # type: ignore[call-arg]
    _warn_of_odd_answers(batch, outcomes.confidence, weight > 0)
    return outcomes


@dataclass(frozen=True)
class _Drawn:
    copies: Copies
    copy_of: Tensor
    """``[graphs, samples]``; -1 for a sample that is not valid. Equal samples of a graph share one copy."""
    weight: Tensor

    def spread(self, results: Tensor) -> Tensor:
        """``[graphs, samples, fields]``, from a row for each copy."""
        return torch.cat([pad(results, (0, 0, 0, 1), value=math.nan)[self.copy_of], self.weight.unsqueeze(-1)], -1)


def _evaluate_whole(
    executor: Executor, batch: ExplainedBatch, sampler: Sampler, num_samples: int, seed: int, name: Hashable
) -> Tensor:
    caller, reads = batch.caller, executor.ood and sorted(executor.ood.reads or batch.graphs.names)
    how = batch.on, batch.perturb, num_samples, executor.drop_isolated, seed, caller.chunk_size, *(reads or ())
    is_kept = name is not None and batch.perturb != "features" and caller.lazy and caller.stacks
    key = caller.known.of_both("copies", name, *how) if is_kept else None
    tag = key and digest_of_batch([batch.keys, batch.rows, *batch.graphs.origins, batch.explanation])
    if (kept := recall(key, tag)) is not None:
        try:
            return kept[0].spread(executor.run_again(batch, kept[1]))
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error):  # or else the chunker cuts the stacks anew
                raise
    drawn, stacks = _draw(batch, sampler, range(num_samples), seed), []  # type: ignore[var-annotated]
    results = drawn.spread(executor.run(batch, drawn.copies, None if key is None else stacks))
    remember(key, (drawn, stacks), tag)
    return results


def _evaluate_in_pieces(
    executor: Executor, batch: ExplainedBatch, sampler: Sampler, num_samples: int, seed: int
) -> Tensor:
    chunker = Chunker(batch.caller.chunk_cells)

    def of_graphs(run: slice) -> Tensor:
        group = batch.part(run)

        def of_samples(window: slice) -> Tensor:
            drawn = _draw(group, sampler, range(window.start, window.stop), seed)
            return drawn.spread(executor.run(group, drawn.copies))

        cells = max(1, group.graphs.num_nodes + group.graphs.num_edges, len(group.units))
        return torch.cat(chunker.map_alike(of_samples, num_samples, cells), 1)

    return torch.cat(chunker.map(of_graphs, batch.costs * num_samples))


def _draw(batch: ExplainedBatch, sampler: Sampler, samples: range, seed: int) -> _Drawn:
    drawn = sampler(batch, samples)
    drawn = drawn if isinstance(drawn, Perturbations) else Perturbations(drawn)
    check_tensor("A score's `sample`", drawn.changed, (len(samples), len(batch.units)), "[samples, units]", torch.bool)
    changed, donors = batch.changeable(drawn.changed), None
    weight = batch.outputs.new_ones(len(batch), len(samples)) if drawn.valid is None else drawn.valid.to(batch.outputs)
    if batch.perturb == "features":
        donors, probability = draw_donors(batch, changed, drawn.donor_ways, seed, samples)
        weight = weight * probability.to(weight)
    if donors is None and shortcuts_allowed():
        graph, sample, copy_of = _distinct(batch, Perturbations(changed, drawn.valid))
    else:
        graph, sample, copy_of = _each(weight > 0)
    return _Drawn(Copies(changed == batch.absent, graph, sample, donors), copy_of, weight)


def _warn_of_odd_answers(batch: ExplainedBatch, confidence: Tensor, valid: Tensor) -> None:
    intact = batch.confidence.unsqueeze(1)
    noise = batch.caller.noise(batch.outputs)
    flags = valid & confidence.isnan() & ~intact.isnan(), (confidence - intact).abs() > noise
    has_nan, has_moved = torch.stack([each.any() for each in flags]).tolist()
    if has_nan:
        warn(
            "The model returned NaN for a perturbed graph but not for the intact one. Does it divide by a "
            "degree or a count that can be 0? Such a graph's score is NaN, and tables leave it out."
        )
    if not has_moved and batch.perturb == "features":
        warn_if_features_do_nothing(batch)
    elif not has_moved and batch.perturb == "edges" and batch.graphs.num_edges:
        warn_if_edges_do_nothing(batch.caller, batch.graphs, batch.outputs)  # it may have collapsed since its check


def _each(valid: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """As :func:`_distinct`, with a copy for each valid sample."""
    graph, sample = valid.nonzero().t()
    return graph, sample, (valid.flatten().cumsum(0) - 1).view_as(valid).where(valid, -1)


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
