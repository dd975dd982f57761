"""Which donor each node gets in each sample: by a hash of content, or where there are few in every way."""

import torch
from torch import Tensor

from ..._checks import warn
from ...numerics import derive, mix, segment_sum, wide_float
from ..masks import Copies, MaskSpace, NodeUnits, field_sizes
from ._batch import ExplainedBatch

_MANY = 2**20  # more than a call may have samples
_WITNESSES = 8


def donor_ways(space: MaskSpace, num_units: Tensor) -> Tensor:
    """``[graphs]``: at most how many ways there are to give donors to so many changed units; 1 without donors."""
    if space.perturb != "features":
        return torch.ones_like(num_units)
    nodes = field_sizes(space)
    touched = nodes * (num_units > 0) if space.on == "columns" else torch.minimum(num_units, nodes)
    return _power(max(map(len, space.donor_rows)), touched)


def _power(base: int, exponents: Tensor) -> Tensor:
    powers = exponents.new_tensor([min(base**exponent, _MANY) for exponent in range(_MANY.bit_length())])
    return powers[exponents.clamp(0, len(powers) - 1)]


def draw_donors(
    space: MaskSpace, changed: Tensor, ways: Tensor | None, seed: int, samples: range
) -> tuple[Tensor, Tensor]:
    """``[samples, nodes]`` donor rows, and ``[graphs, samples]`` the probability of those, up to a factor.

    Where ``ways[graph, sample]`` is not negative, its digits are the rows of the touched nodes. Numbers that spell no
    rows have the probability 0.
    """
    graphs, numbers = space.graphs, torch.arange(samples.start, samples.stop, device=space.graphs.device)
    nodes = NodeUnits.of(graphs, space.directed, space.features)
    hashes = mix(mix(nodes.key, mix(space.keys, derive("donors", seed))[graphs.batch]), numbers.unsqueeze(1))
    blocks = [(block.owned(graphs), pool) for block, pool in zip(space.features, space.donor_rows, strict=True)]
    drawn = sum((pool.draw(hashes) * owned for owned, pool in blocks), torch.zeros_like(hashes))
    if ways is None or not bool((ways >= 0).any()):
        return drawn, torch.ones(len(space), len(samples), device=graphs.device)

    base, way = max(map(len, space.donor_rows)), ways.t()[:, graphs.batch]
    listed = space.nodes_of(changed) & (way >= 0)
    before = torch.nn.functional.pad(listed.cumsum(1), (1, 0))
    digits = way // _power(base, before[:, :-1] - before[:, graphs.ptr[graphs.batch]]) % base
    log_share = torch.zeros_like(digits, dtype=wide_float(graphs.device))
    for owned, pool in blocks:
        counts = torch.nn.functional.pad(pool.counts, (0, base - len(pool))).to(log_share)
        log_share = (counts / counts.sum()).log()[digits].where(listed & owned, log_share)
    probability = segment_sum(log_share.t(), graphs.batch, len(space)).exp()
    is_spelled = ways < _power(base, before[:, graphs.ptr].diff(dim=1).t())
    return digits.where(listed & log_share.isfinite(), drawn), probability * is_spelled


def warn_if_features_do_nothing(batch: ExplainedBatch) -> None:
    """For a batch that no perturbation has moved. It tells a perfect explanation from features that nobody reads."""
    batch = batch.part(slice(0, min(len(batch), _WITNESSES)))
    graph = torch.arange(len(batch), device=batch.graphs.device)
    changed = batch.changeable(batch.in_field).unsqueeze(0)
    copies = Copies(~changed, graph, graph * 0, draw_donors(batch, changed, None, 0, range(1))[0])
    if batch.caller.is_unmoved(batch.caller.outputs(copies.build(batch, batch.graphs)), batch.outputs):
        warn(
            f"The model's output is the same with the donors' `{batch.features.blocks[0].key}` on all nodes, so every "
            "explanation scores as if it were perfect. Are the features constant, or does the model read another "
            "attribute? Name that with `ModelAdapter(feature_key=...)`, or use perturb='nodes' or 'edges'."
        )
