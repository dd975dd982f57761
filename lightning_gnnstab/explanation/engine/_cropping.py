"""One graph for each explained node, checked to give the output that the node has in the user's batch."""

import warnings
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, partial

import torch
from torch import Tensor
from torch_geometric.data import Data

from ...graph import HOP, Cropper, Graphs, is_sampled, literally, other_edges, take_rows, with_hops
from ...numerics import Chunker, split_by_cost
from ..masks import NodeCrops
from ._attempts import attempt, describe
from ._caller import ModelCaller
from ._receptive_field import WHOLE_GRAPH, ReceptiveField, measure_field
from ._stacking import StackingCheck, check_repeatable, unstackable

_CHUNKS_IN_A_GROUP = 4
Group = tuple[ModelCaller, NodeCrops, slice]


def _with_another_rim(crops: NodeCrops) -> NodeCrops:
    """The nodes outside the field get the attributes of others, which must make no difference."""
    nodes = torch.arange(crops.num_nodes, device=crops.device)
    donors = nodes.where(crops.in_field, crops.anchor_nodes[crops.batch])
    plain = [name for name in crops.node if name != HOP and not crops.irregular.is_numbering(name)]
    return crops.with_attributes("node", **{name: take_rows(crops.node[name], donors) for name in plain})


class NodeCropping:
    """``steps`` lists the flow of each message-passing call that the model made on ``data``."""

    def __init__(self, caller: ModelCaller, graphs: Graphs, data: Data, steps: list[str]) -> None:
        self._caller, self._steps, self._given_hops = caller, steps, caller.adapter.num_hops
        self._place = None
        if is_sampled(data):
            order = torch.arange(graphs.num_nodes, device=graphs.device)
            order = data.batch.argsort(stable=True) if len(graphs) > 1 else order
            self._place = order.argsort()
            graphs = with_hops(graphs, data, order) if "num_sampled_edges" in data else graphs
        graphs = graphs.keeping(graphs.names - caller.unread)
        # The ways to read the batch, of which the first that reproduces the model's output is taken.
        self._ways = [(caller, literally(graphs, data) if len(graphs) == 1 else graphs)]
        if len(graphs) == 1 and (graphs.irregular.rules or graphs.irregular.ragged):
            self._ways.append((caller, graphs))
        if caller.sampler is not None and HOP in graphs.node:
            self._ways.append((replace(caller, sampler=replace(caller.sampler, trims=True)), self._ways[0][1]))
        self._croppers: dict[int, Cropper] = {}
        self._can_stack: dict[int, bool] = {}

    @cached_property
    def _measured(self) -> ReceptiveField | None:
        ways = (way for way in self._ways if way[0] is self._caller)
        return next(filter(None, (measure_field(caller, graphs, len(self._steps)) for caller, graphs in ways)), None)

    @cached_property
    def field(self) -> ReceptiveField:
        counted = ReceptiveField(len(self._steps), tuple(self._steps))
        found = counted if self._measured is None or self._measured is WHOLE_GRAPH else self._measured
        return found if self._given_hops is None else replace(found, num_hops=self._given_hops)

    def groups(self, index: Tensor, outputs: Tensor, inserting: bool) -> Iterator[Group]:
        """The graphs of runs of ``index``, each of bounded size. ``outputs`` are those nodes'."""
        hops, targets = self.field.num_hops, index if self._place is None else self._place[index]
        # An inserted edge can bring the rim of the field to within one hop of the target.
        reach = max(hops, 2 * hops - 1) if inserting else hops
        budget = _CHUNKS_IN_A_GROUP * self._caller.chunk_size
        for run in split_by_cost(self._cropper(0).size_bound(targets, reach), budget):
            found = None if self._measured is WHOLE_GRAPH else self._crops(targets[run], outputs[run], hops, reach)
            if isinstance(found, tuple):
                yield *found, run
            else:
                for caller, crops, part in self._uncropped(targets[run], outputs[run], found):
                    yield caller, crops, slice(run.start + part.start, run.start + part.stop)

    def _cropper(self, way: int) -> Cropper:
        if way not in self._croppers:
            self._croppers[way] = Cropper(self._ways[way][1], self.field.flows)
        return self._croppers[way]

    def _crops(
        self, targets: Tensor, outputs: Tensor, hops: int, reach: int
    ) -> tuple[ModelCaller, NodeCrops] | Exception | None:
        """Those of the first way that gives the outputs; or else what the model raised, if anything."""
        failures = []
        for way, (caller, _) in enumerate(self._ways):
            crops = attempt(partial(self._checked, way, targets, outputs, hops, reach))
            if isinstance(crops, NodeCrops):
                return caller, crops
            failures.append(crops)
        return failures[0]

    def _checked(self, way: int, targets: Tensor, outputs: Tensor, hops: int, reach: int) -> NodeCrops | None:
        caller = self._ways[way][0]
        graphs, centre, in_field = self._cropper(way).crop(targets, hops, reach)
        crops = NodeCrops.of(graphs, centre=centre, in_field=in_field)
        needed = crops.keeping(caller.needs(crops))
        tested = _with_another_rim(needed) if self._given_hops is None else needed
        found = Chunker(caller.chunk_size).map(lambda run: caller.outputs(tested.part(run)), tested.sizes)
        if not caller.agree(torch.cat(found), outputs):
            return None
        # The ladder has shown that no node reads its mates, which leaves the attributes that belong to no node.
        is_shown = self._measured is not None and not (needed.irregular.ragged or needed.other)
        if way not in self._can_stack and crops.num_edges and not is_shown:
            self._can_stack[way] = StackingCheck(caller, needed, outputs).holds()
        return crops if self._can_stack.get(way, True) else None

    def _uncropped(self, targets: Tensor, outputs: Tensor, error: Exception | None) -> Iterator[Group]:
        """Each target with all of its graph, which is exact for any model once it is settled what G is."""
        hops, depth = self.field.num_hops, 0 if self._measured is None else self._measured.num_hops
        if depth > hops and isinstance(self._crops(targets[:8], outputs[:8], depth, depth), tuple):
            raise ValueError(f"The model reads {depth} hops, but `num_hops` is {hops}. Correct it, or leave it out.")
        caller, graphs = replace(self._caller, one_by_one=True), self._ways[0][1]
        for run in split_by_cost(graphs.sizes[graphs.batch[targets]], _CHUNKS_IN_A_GROUP * caller.chunk_size):
            whole, centre, in_field = self._cropper(0).whole(targets[run], hops)
            crops = NodeCrops.of(whole, centre=centre, in_field=in_field)
            first = crops.part(slice(0, 1))
            found = attempt(partial(caller.outputs, first))
            if isinstance(found, Exception):
                raise unstackable(graphs, found) from found
            check_repeatable(caller, caller.outputs(first), found)
            if self._given_hops is None and not bool(in_field.all()):
                raise self._refusal(error) from error
            if len(graphs) == 1 and not caller.agree(found, outputs[run][:1]):
                raise unstackable(graphs)
            warnings.warn(
                "The model cannot be run on the neighbourhood of a node alone, or among other graphs. Each perturbed "
                "graph is therefore run whole and alone, which is slow.",
                stacklevel=2,
            )
            yield caller, crops, run

    def _refusal(self, error: Exception | None) -> ValueError:
        hops, graphs = self.field.num_hops, self._ways[0][1]
        what = "output at a target node changes" if error is None else f"call fails ({describe(error)})"
        start = f"The model's {what} when the graph is cropped to {hops} hops around the node. "
        others = other_edges(graphs).keys() & self._caller.needs(graphs)
        cause = (
            "It reads the whole graph: global pooling, attention or normalisation, a virtual node, an embedding by "
            "position, or edges that it builds or has stored."
        )
        if others:
            cause = f"It also reads along {sorted(others)}."
        elif self._measured not in (None, WHOLE_GRAPH):
            cause = f"It reads further on your graph than it did on a test graph, or {cause[0].lower()}{cause[1:]}"
        return ValueError(
            f"{start}{cause} Say how many hops of `edge_index` an explanation covers, with "
            "`ModelAdapter(num_hops=...)`. Each perturbed graph is then run whole, which is slow."
        )
