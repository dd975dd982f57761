"""One graph for each explained node or link, checked to give the output that it has in the user's batch."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial

import torch
from torch import Tensor
from torch_geometric.data import Data

from ..._checks import warn
from ..._shortcuts import shortcuts_allowed
from ...graph import HOP, Cropper, Graphs, is_plain, literally, other_edges, take_rows, with_hops
from ...identity import cached, digest_of_batch, recall, remember
from ...model import last_check
from ...numerics import Chunker, mix, uniform
from ..masks import LinkCrops, NodeCrops
from ._attempts import attempt, describe
from ._caller import ModelCaller
from ._receptive_field import WHOLE_GRAPH, ReceptiveField, measure_field
from ._stacking import StackingCheck, check_repeatable, unstackable

_CHUNKS_IN_A_GROUP = 4
_CHECKED_AGAIN = 8  # of the crops that have all passed before, with other weights
_CHECKED_PERTURBED = 4
Group = tuple[ModelCaller, NodeCrops, slice]


def _with_another_rim(crops: NodeCrops) -> NodeCrops:
    """The nodes outside the field get the attributes of others, which must make no difference."""
    nodes = torch.arange(crops.num_nodes, device=crops.device)
    donors = nodes.where(crops.in_field, crops.anchor_nodes.view(len(crops), -1)[crops.batch, 0])
    plain = [name for name in crops.node if is_plain(crops, name)]
    return crops.with_attributes("node", **{name: take_rows(crops.node[name], donors) for name in plain})


def _thinned(crops: NodeCrops, draws: Tensor) -> NodeCrops:
    """Without a seeded third of the user's edges, and those of the first target if its draw is 0.

    ``draws`` has a number for each crop, which loses the same edges however far it reaches.
    """
    assert crops.node_ids is not None
    draw = draws[crops.edge_batch]
    goes = uniform(mix(draw, *crops.node_ids[crops.edge_index].aminmax(dim=0))) < 1 / 3
    goes |= (crops.edge_index == crops.anchor_nodes.flatten()[0]).any(0) & (draw == 0)
    return crops.with_edges((~goes).nonzero().flatten())


@dataclass(frozen=True)
class _Targets:
    nodes: Tensor
    """``[targets]``, or ``[targets, 2]`` for links."""
    rows: Tensor
    outputs: Tensor

    def part(self, run: slice | Tensor) -> "_Targets":
        return _Targets(self.nodes[run], self.rows[run], self.outputs[run])


def _outputs(caller: ModelCaller, crops: NodeCrops) -> Tensor:
    return torch.cat(Chunker(caller.chunk_size).map(lambda run: caller.outputs(crops.part(run)), crops.sizes))


def _shifted(groups: Iterator[Group], start: int) -> Iterator[Group]:
    return ((caller, crops, slice(start + run.start, start + run.stop)) for caller, crops, run in groups)


class NodeCropping:
    """``steps`` lists the flow of each message-passing call that the model made on ``data``."""

    def __init__(self, caller: ModelCaller, graphs: Graphs, data: Data, steps: list[str]) -> None:
        self._caller, self._steps, self._given_hops = caller, steps, caller.adapter.num_hops
        self._given = graphs, data, steps
        if caller.sampler is not None and caller.sampler.num_hops is not None:
            graphs = with_hops(graphs, data)
        graphs = graphs.keeping(graphs.names - caller.unread)
        # The ways to read the batch, of which the first that reproduces the model's output is taken.
        self._ways = [(caller, literally(graphs, data) if len(graphs) == 1 else graphs)]
        if len(graphs) == 1 and (graphs.irregular.rules or graphs.irregular.ragged):
            self._ways.append((caller, graphs))
        if caller.sampler is not None and HOP in graphs.node:
            self._ways.append((replace(caller, sampler=replace(caller.sampler, trims=True)), self._ways[0][1]))
        self._croppers: dict[int, Cropper] = {}
        self._can_stack: dict[int, bool] = {}
        self._groups_checked, self._reads_further, self._has_failed = 0, False, False

    @cached_property
    def _measured(self) -> ReceptiveField | None:
        return cached(self._caller.known.of_both("field", *self._steps), self._measure)

    def _measure(self) -> ReceptiveField | None:
        ways = (way for way in self._ways if way[0] is self._caller)
        return next(filter(None, (measure_field(caller, graphs, len(self._steps)) for caller, graphs in ways)), None)

    @cached_property
    def field(self) -> ReceptiveField:
        counted = ReceptiveField(len(self._steps), tuple(self._steps))
        graphs = self._ways[0][1]
        if graphs.types is not None and graphs.num_edges and self._measured is None and self._given_hops is None:
            raise ValueError(  # its steps are no guide, since each edge type may take its own
                "The depth of this heterogeneous model cannot be measured, since it does not run on a test graph. "
                "Give its number of layers with `ModelAdapter(num_hops=...)`."
            )
        found = counted if self._measured is None or self._measured is WHOLE_GRAPH else self._measured
        return found if self._given_hops is None else replace(found, num_hops=self._given_hops)

    def _reach(self, inserting: bool) -> int:
        """An inserted edge can bring the rim of the field to within one hop of the target."""
        return max(self.field.num_hops, 2 * self.field.num_hops - 1) if inserting else self.field.num_hops

    def shown_field(self, inserting: bool) -> ReceptiveField | None:
        """All that crops and their checks need around a target, if the ladder and all crops so far have shown it."""
        if self._has_failed or self._measured != self.field:
            return None
        return replace(self.field, num_hops=self._reach(inserting) + 1)

    def groups(self, targets: Tensor, index: Tensor, outputs: Tensor, inserting: bool) -> Iterator[Group]:
        """The graphs of runs of ``targets``, each of bounded size. These are the rows ``index`` of the output."""
        hops, reach = self.field.num_hops, self._reach(inserting)
        sizes = torch.ones(1, dtype=torch.long, device="cpu")  # one target is a group, whatever its size
        if len(targets) > 1:
            sizes = cached(
                self._key("sizes", targets, reach), lambda: self._cropper(0).size_bound(targets, reach).cpu()
            )
        every = _Targets(targets, index, outputs)

        def cropped(run: slice) -> tuple[slice, tuple[ModelCaller, NodeCrops] | Exception | None]:
            return run, None if self._measured is WHOLE_GRAPH else self._crops(every.part(run), hops, reach)

        for run, found in Chunker(_CHUNKS_IN_A_GROUP * self._caller.chunk_size).stream(cropped, sizes):
            self._has_failed |= not isinstance(found, tuple)
            if isinstance(found, tuple):
                yield *found, run
            elif self._caller.known.is_fresh:
                yield from _shifted(self._uncropped(every.part(run), found), run.start)
            else:  # the depth is from an earlier call, and may no longer hold
                again = NodeCropping(replace(self._caller, known=self._caller.known.anew()), *self._given)
                rest = every.part(slice(run.start, None))
                yield from _shifted(again.groups(rest.nodes, rest.rows, rest.outputs, inserting), run.start)
                return

    def _key(self, what: str, targets: Tensor | list[Tensor], *numbers: int) -> Hashable:
        return self._caller.known.of_both(what, digest_of_batch(targets), self.field, *numbers)

    def _anchored(self, targets: _Targets, graphs: Graphs, centre: Tensor, in_field: Tensor) -> NodeCrops:
        if (links := self._caller.links) is None:
            return NodeCrops.of(graphs, centre=centre, in_field=in_field)
        graphs = graphs.with_attributes("graph", **links.of_graphs(targets.rows))
        directed = self._caller.adapter.directed
        return LinkCrops.of(graphs, centre=centre, in_field=in_field, link_type=links.edge_type, directed=directed)

    def _cropper(self, way: int) -> Cropper:
        if way not in self._croppers:
            self._croppers[way] = Cropper(self._ways[way][1], self.field.flows)
        return self._croppers[way]

    def _crops(self, targets: _Targets, hops: int, reach: int) -> tuple[ModelCaller, NodeCrops] | Exception | None:
        """Those of the first way that gives the outputs; or else what the model raised, if anything."""
        failures = []
        for way, (caller, _) in enumerate(self._ways):
            crops = attempt(partial(self._checked, way, targets, hops, reach), targets.nodes.device)
            if isinstance(crops, NodeCrops):
                return caller, crops
            failures.append(crops)
        return failures[0]

    def _checked(self, way: int, targets: _Targets, hops: int, reach: int) -> NodeCrops | None:
        caller, outputs = self._ways[way][0], targets.outputs
        which = [targets.nodes, targets.rows], way, hops, reach
        crops = cached(
            self._key("crops", *which),
            lambda: self._anchored(targets, *self._cropper(way).crop(targets.nodes, hops, reach)),
        ).afresh()
        needed, passed = crops.keeping(caller.needs(crops)), self._key("crops agree", *which)
        has_passed, seed = recall(passed), torch.Generator().manual_seed(caller.known.calls)
        order = torch.randperm(len(crops), generator=seed, device="cpu").to(crops.device)
        if has_passed and len(crops) > _CHECKED_AGAIN:
            agrees = self._agree(caller, needed.select(order[:_CHECKED_AGAIN]), outputs[order[:_CHECKED_AGAIN]])
        else:
            agrees = self._agree(caller, needed, outputs)
        if not agrees or not (has_passed or self._agree_perturbed(way, targets, needed, order, hops, reach)):
            return None
        remember(passed, True)
        # The ladder has shown that no node reads its mates, which leaves the attributes that belong to no node.
        is_shown = self._measured is not None and not (needed.irregular.ragged or needed.other)
        if way not in self._can_stack and crops.num_edges and not is_shown:
            self._can_stack[way] = StackingCheck(caller, needed, outputs).holds()
        return crops if self._can_stack.get(way, True) else None

    def _agree(self, caller: ModelCaller, crops: NodeCrops, outputs: Tensor) -> bool:
        tested = _with_another_rim(crops) if self._given_hops is None else crops
        return caller.agree(_outputs(caller, tested), outputs)

    def _agree_perturbed(
        self, way: int, targets: _Targets, crops: NodeCrops, order: Tensor, hops: int, reach: int
    ) -> bool:
        """Whether the first crops of this ``order`` answer as wider ones do, once both have lost the same edges.

        Without shortcuts every crop is compared, and with all of its graph.
        """
        caller, cropper = self._ways[way][0], self._cropper(way)

        def agree(chosen: Tensor, draws: Tensor) -> bool:
            own = targets.part(chosen)
            around = cropper.crop(own.nodes, hops, reach + 1) if shortcuts_allowed() else cropper.whole(own.nodes, hops)
            wider = self._anchored(own, *around)
            both = crops.select(chosen), wider.keeping(caller.needs(wider))
            return caller.agree(*(_outputs(caller, _thinned(each, draws)) for each in both))

        self._groups_checked += 1
        if not shortcuts_allowed():
            trials = [(one, torch.full_like(one, draw)) for one in order.unsqueeze(1) for draw in range(3)]
        elif self._groups_checked == last_check(self._groups_checked):
            room = caller.chunk_size * len(crops) // (16 * (crops.num_nodes + crops.num_edges))  # wider ones are larger
            chosen = order[: min(max(1, room), _CHECKED_PERTURBED)]
            trials = [(chosen, torch.arange(len(chosen), device=crops.device))]
        else:
            trials = []
        # A model that fails once edges are deleted does so again when it is scored.
        self._reads_further |= any(
            attempt(partial(agree, *each), crops.device, needed=False) is False for each in trials
        )
        return not self._reads_further

    def _uncropped(self, targets: _Targets, error: Exception | None) -> Iterator[Group]:
        """Each target with all of its graph, which is exact for any model once it is settled what G is."""
        hops, depth = self.field.num_hops, 0 if self._measured is None else self._measured.num_hops
        if depth > hops and isinstance(self._crops(targets.part(slice(8)), depth, depth), tuple):
            raise ValueError(f"The model reads {depth} hops, but `num_hops` is {hops}. Correct it, or leave it out.")
        caller, graphs = replace(self._caller, one_by_one=True), self._ways[0][1]
        sizes = graphs.sizes[graphs.batch[targets.nodes.view(len(targets.rows), -1)[:, 0]]]

        def whole(run: slice) -> Group:
            crops = self._anchored(targets.part(run), *self._cropper(0).whole(targets.nodes[run], hops))
            first = crops.part(slice(0, 1))
            found = attempt(partial(caller.outputs, first), first.device)
            if isinstance(found, Exception):
                raise unstackable(graphs, found) from found
            check_repeatable(caller, caller.outputs(first), found)
            if self._given_hops is None and not self._reads_further and not bool(crops.in_field.all()):
                raise self._refusal(error) from error
            if len(graphs) == 1 and not caller.agree(found, targets.outputs[run][:1]):
                raise unstackable(graphs)
            warn(
                "The model cannot be run on the neighbourhood of a target alone, or among other graphs. Each perturbed "
                "graph is therefore run whole and alone, which is slow."
            )
            return caller, crops, run

        return Chunker(_CHUNKS_IN_A_GROUP * caller.chunk_size).stream(whole, sizes)

    def _refusal(self, error: Exception | None) -> ValueError:
        hops, graphs = self.field.num_hops, self._ways[0][1]
        what = "output for a target changes" if error is None else f"call fails ({describe(error)})"
        start = f"The model's {what} when the graph is cropped to {hops} hops around it. "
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
