"""One graph for each explained node, checked to give the output that the node has in the user's batch."""

import warnings
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, partial

import torch
from torch import Tensor
from torch_geometric.data import Data

from ...graph import HOP, Cropper, Graphs, is_sampled, take_rows, with_hops
from ...numerics import Chunker, split_by_cost
from ..masks import NodeCrops
from ._attempts import attempt, describe
from ._caller import ModelCaller
from ._receptive_field import ReceptiveField, measure_field
from ._stacking import StackingCheck, check_repeatable, unstackable

_CHUNKS_IN_A_GROUP = 4
Group = tuple[ModelCaller, NodeCrops, slice]


def _with_another_rim(crops: NodeCrops) -> NodeCrops:
    """The nodes outside the field get the attributes of others, which must make no difference."""
    nodes = torch.arange(crops.num_nodes, device=crops.device)
    donors = nodes.where(crops.in_field, crops.anchor_nodes[crops.batch])
    plain = crops.node.keys() - {*crops.irregular.rules, HOP}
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
        self._ways = [(caller, graphs.literally(data) if len(graphs) == 1 else graphs)]
        if len(graphs) == 1 and (graphs.irregular.rules or graphs.irregular.ragged):
            self._ways.append((caller, graphs))
        if caller.sampler is not None and HOP in graphs.node:
            self._ways.append((replace(caller, sampler=replace(caller.sampler, trims=True)), self._ways[0][1]))
        self._can_stack: dict[int, bool] = {}

    @cached_property
    def _measured(self) -> ReceptiveField | None:
        ways = (way for way in self._ways if way[0] is self._caller)
        return next(filter(None, (measure_field(caller, graphs, len(self._steps)) for caller, graphs in ways)), None)

    @cached_property
    def field(self) -> ReceptiveField:
        found = self._measured or ReceptiveField(len(self._steps), tuple(self._steps))
        return found if self._given_hops is None else replace(found, num_hops=self._given_hops)

    def groups(self, index: Tensor, outputs: Tensor, inserting: bool) -> Iterator[Group]:
        """The graphs of runs of ``index``, each of bounded size. ``outputs`` are those nodes'."""
        hops, targets = self.field.num_hops, index if self._place is None else self._place[index]
        # An inserted edge can bring the rim of the field to within one hop of the target.
        reach = max(hops, 2 * hops - 1) if inserting else hops
        croppers = [Cropper(self._ways[0][1], self.field.flows)]
        budget = _CHUNKS_IN_A_GROUP * self._caller.chunk_size
        for run in split_by_cost(croppers[0].size_bound(targets, reach), budget):
            errors = []
            for number, (caller, graphs) in enumerate(self._ways):
                if number == len(croppers):
                    croppers.append(Cropper(graphs, self.field.flows))
                crops = attempt(
                    partial(self._checked_crops, number, croppers[number], targets[run], reach, outputs[run])
                )
                if isinstance(crops, NodeCrops):
                    yield caller, crops, run
                    break
                errors.append(crops)
            else:
                for caller, crops, part in self._uncropped(croppers[0], targets[run], outputs[run], errors[0]):
                    yield caller, crops, slice(run.start + part.start, run.start + part.stop)

    def _checked_crops(
        self, way: int, cropper: Cropper, targets: Tensor, reach: int, outputs: Tensor
    ) -> NodeCrops | None:
        caller = self._ways[way][0]
        graphs, centre, in_field = cropper.crop(targets, self.field.num_hops, reach)
        crops = NodeCrops.of(graphs, centre=centre, in_field=in_field)
        needed = crops.keeping(caller.needs(crops))
        tested = _with_another_rim(needed) if self._given_hops is None else needed
        found = Chunker(caller.chunk_size).map(lambda run: caller.outputs(tested.part(run)), tested.sizes)
        if not caller.agree(torch.cat(found), outputs):
            return None
        if way not in self._can_stack and crops.num_edges:
            self._can_stack[way] = StackingCheck(caller, needed, outputs).holds()
        return crops if self._can_stack.get(way, True) else None

    def _uncropped(
        self, cropper: Cropper, targets: Tensor, outputs: Tensor, error: Exception | None
    ) -> Iterator[Group]:
        """Each target with all of its graph, which is exact for any model once it is settled what G is."""
        caller, graphs = replace(self._caller, one_by_one=True), cropper.graphs
        too_shallow = self._measured is not None and self._measured.num_hops > self.field.num_hops
        costs = graphs.sizes[graphs.batch[targets]]
        for run in split_by_cost(costs, _CHUNKS_IN_A_GROUP * caller.chunk_size):
            whole, centre, in_field = cropper.whole(targets[run], self.field.num_hops)
            crops = NodeCrops.of(whole, centre=centre, in_field=in_field)
            first = crops.part(slice(0, 1))
            found = attempt(partial(caller.outputs, first))
            if isinstance(found, Tensor):
                check_repeatable(caller, caller.outputs(first), found)
            is_settled = not too_shallow if self._given_hops is not None else bool(in_field.all())
            if not is_settled or isinstance(found, Exception):
                raise self._refusal(error, too_shallow) from error
            if len(graphs) == 1 and not caller.agree(found, outputs[run][:1]):
                raise unstackable(graphs)
            warnings.warn(
                "The model cannot be run on the neighbourhood of a node alone, or among other graphs. Each perturbed "
                "graph is therefore run whole and alone, which is slow.",
                stacklevel=2,
            )
            yield caller, crops, run

    def _refusal(self, error: Exception | None, too_shallow: bool) -> ValueError:
        hops, graphs = self.field.num_hops, self._ways[0][1]
        what = "output at a target node changes" if error is None else f"call fails ({describe(error)})"
        start = f"The model's {what} when the graph is cropped to {hops} hops around the node. "
        if too_shallow and self._measured is not None:
            return ValueError(f"{start}It reads {self._measured.num_hops} hops: correct `num_hops`, or leave it out.")
        others = graphs.other_edges.keys() & self._caller.needs(graphs)
        cause = (
            f"It also reads along {sorted(others)}."
            if others
            else "It reads the whole graph: global pooling, attention or normalisation, a virtual node, an embedding "
            "by position, or edges that it builds or has stored."
        )
        return ValueError(
            f"{start}{cause} Say how many hops of `edge_index` an explanation covers, with "
            "`ModelAdapter(num_hops=...)`. Each perturbed graph is then run whole, which is slow."
        )
