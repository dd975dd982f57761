"""A few seeds from each of many sampled batches, explained in one batch that holds their surroundings alone."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any

from torch import Tensor
from torch_geometric.data import Data

from ..._shortcuts import shortcuts_allowed
from ...graph import HOP, Cropper, Graphs, SamplerLayout, TiedSizesError, is_sampled, with_hops
from ...model import ModelAdapter, last_check, raw_output
from ..masks import NodeCrops
from ._attempts import attempt
from ._forward_pass import ForwardPass
from ._receptive_field import ReceptiveField

_SEEDS_FOR_EACH, _MOST_MERGED = 16, 2**19
Asked = tuple[Any, Tensor | None]
"""A batch, and its rows to explain."""


def merged_passes(
    start: Callable[[Any], AbstractContextManager[ForwardPass]],
    asked: Sequence[Asked],
    may_merge: bool,
    inserting: bool,
) -> Generator[ForwardPass, None, None]:
    """Passes that cover what is asked. Explain each before you take the next, and close the iterator.

    The 1st, 8th, 64th, ... batch that could be merged runs whole. Unless its seeds' surroundings alone give the same
    answers, all do.
    """
    waiting, fields, count = [], set(), 0
    for batch, rows in asked:
        is_fit = may_merge and shortcuts_allowed() and _has_few_of_its_seeds(batch, rows)
        if is_fit and (count := count + 1) != last_check(count):
            waiting.append((batch, rows))
            continue
        with start(batch) as forward:
            yield forward.at_items(rows)
            if is_fit:
                fields.add(_checked_field(forward, inserting))
                adapter = forward.answer.adapter
    field = fields.pop() if len(fields) == 1 else None
    for batch, rows in waiting if field is None else _merged(waiting, adapter, field):
        with start(batch) as forward:
            yield forward.at_items(rows)


def _checked_field(forward: ForwardPass, inserting: bool) -> ReceptiveField | None:
    caller, field = forward.caller, forward.shown_field(inserting)
    if field is None or (crops := _surroundings(forward.data, forward.index, caller.adapter, field)) is None:
        return None
    data, rows = _as_one([crops], caller.sampler)
    found = attempt(lambda: caller.task.read(raw_output(caller.adapter, caller.model, data)[rows]), crops.device)
    return field if isinstance(found, Tensor) and caller.agree(found, forward.answer.outputs[forward.index]) else None


def _has_few_of_its_seeds(batch: Any, rows: Tensor | None) -> bool:
    is_counted = isinstance(batch, Data) and is_sampled(batch) and "num_sampled_edges" in batch
    return is_counted and rows is not None and len(rows) * _SEEDS_FOR_EACH <= batch["batch_size"]


def _merged(asked: Sequence[Asked], adapter: ModelAdapter, field: ReceptiveField) -> Iterator[Asked]:
    parts: list[NodeCrops] = []
    for batch, rows in asked:
        crops = _surroundings(batch, rows, adapter, field)
        if crops is None or (parts and not parts[0].is_like(crops)):
            yield batch, rows
            continue
        parts.append(crops)
        sampler = SamplerLayout.of(batch)
        if sum(part.num_nodes + part.num_edges for part in parts) >= _MOST_MERGED:
            yield _as_one(parts, sampler)
            parts = []
    if parts:
        yield _as_one(parts, sampler)


def _surroundings(batch: Data, rows: Any, adapter: ModelAdapter, field: ReceptiveField) -> NodeCrops | None:
    """``None`` if the batch has an attribute of no node, edge or subgraph, which one batch could not hold for all."""
    try:
        graphs = with_hops(Graphs.from_data(batch, adapter.edge_keys, adapter.target), batch)
    except TiedSizesError:
        return None
    if graphs.other or graphs.irregular.rules or graphs.irregular.ragged or graphs.graph.keys() - {"seed_time"}:
        return None
    seeds = (graphs.node[HOP] == 0).nonzero().flatten()  # in their order, also where subgraphs were put side by side
    crops, centre, in_field = Cropper(graphs, field.flows, by_id=False).crop(
        seeds[rows], field.num_hops, field.num_hops
    )
    return NodeCrops.of(crops, centre=centre, in_field=in_field)


def _as_one(parts: list[NodeCrops], sampler: Any) -> Asked:
    """As a sampler with ``disjoint=True`` would serve them, so a model that trims by hop does so as ever."""
    ordered, _ = parts[0].concat(parts[1:]).by_hop(sampler)
    data = sampler.served(ordered.to_data(), ordered, True)
    del data[HOP]
    return data, ordered.anchor_nodes
