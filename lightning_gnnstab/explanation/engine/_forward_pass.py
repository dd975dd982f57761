"""From a user's model and batch to explained batches."""

import copy
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import cached_property, partial
from itertools import chain, islice
from typing import Any, Literal, NamedTuple, Self
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from ..._checks import check_choice, check_count, warn
from ..._compat import edge_type_of
from ..._shortcuts import shortcuts_allowed
from ...graph import (
    ROOT,
    Features,
    Graphs,
    Links,
    SamplerLayout,
    anchors_of,
    asking_store,
    count_graphs,
    device_of_batch,
    explainable,
    has_roots,
    is_gathered_lazily,
    is_sampled,
    named_as_edges,
    reusing_products,
)
from ...identity import cached, digest_of_batch, kept_copy, recall, remember
from ...measures import UNLABELLED
from ...model import (
    Course,
    ModelAdapter,
    Recognition,
    adapter_for,
    cheaper_features,
    device_of,
    has_lazy_weights,
    has_wide_features,
    interpret,
    isolated,
    last_check,
    raw_output,
    recorded_steps,
    task_of,
    try_features,
    unwrap,
)
from ...numerics import Chunker
from ..masks import AnchoredGraphs, EdgeUnits, MaskLayout, On, units_and_keys
from ._attempts import attempt
from ._batch import ExplainedBatch, warn_that_graphs_run_alone
from ._caller import ModelCaller, Trust
from ._cropping import NodeCropping
from ._messages import FusedMessages
from ._receptive_field import ReceptiveField
from ._stacking import StackingCheck, outputs_one_by_one, unstackable, warn_that_edges_do_nothing
from ._stateless import check_stateless, watched
from ._ties import despite_ties

ExplainedClass = Literal["predicted", "label"]
_CPU_CHUNK, _ACCELERATOR_CHUNK = 2**16, 2**22
_FUSED_EDGES, _KEPT_EDGES = 2**14, 2**18


class _Observed(NamedTuple):
    raw: Tensor
    steps: list[str]
    course: Hashable


def _observed(model: nn.Module, adapter: ModelAdapter, data: Any) -> _Observed:
    with recorded_steps(model) as steps, Course(data) if shortcuts_allowed() else nullcontext(Course(data)) as course:
        raw = raw_output(adapter, model, data)
    return _Observed(raw, steps, course.key())


def _fused(run: Callable[[], _Observed]) -> _Observed:
    with suppress(Exception), FusedMessages():  # any fault of the model shows again on ordinary tensors
        return run()
    return run()


def _kept(model: nn.Module, key: Hashable, run: Callable[[], _Observed]) -> _Observed:
    """The last answer of the same weights to the same graph. The model gives it anew in its 8th, 64th, ... call."""
    key = None if has_lazy_weights(model) else key
    weights = key and digest_of_batch([*model.parameters(), *model.buffers()])
    observed, uses = recall(key, weights) or (None, 0)
    observed = run() if observed is None or uses + 1 == last_check(uses + 1) else observed
    if len(observed.raw) > 1:  # or else it is that of the graph, and nothing is cropped
        remember(key, (observed, uses + 1), weights)
    return observed


def _check_seeds(store: Any, index: Tensor) -> None:
    """The other nodes of a sampled batch lack neighbours, and a row's number is easily taken for a node's id."""
    if "batch_size" in store and "n_id" in store:
        seeds = torch.arange(store["batch_size"], device=index.device)
    elif ROOT in store:
        seeds = store[ROOT].nonzero().flatten()
    else:
        return
    for asked in index[~torch.isin(index, seeds)][:1].tolist():
        rows = seeds[store["n_id"][seeds] == asked].tolist() if "n_id" in store else []
        remedy = (
            f"Node {asked} of the whole graph is the seed in row {rows[0]}, so pass `index=[{rows[0]}]`."
            if rows
            else f"For node {asked} of the whole graph, pass that graph with `index=[{asked}]`, or the batch of a "
            f"loader with `input_nodes=torch.tensor([{asked}])` and `index=[0]`."
        )
        raise ValueError(
            f"`index` counts the rows of a sampled batch, and row {asked} is none of its {len(seeds):,} seed(s). Only "
            f"those have their whole neighbourhood. {remedy}"
        )


class ForwardPass:
    """A user's batch, and an isolated model's answer to it."""

    def __init__(
        self, model: nn.Module, data: Any, adapter: ModelAdapter, likely_level: str | None, chunk_size: int | None
    ) -> None:
        self.data = kept_copy(data) if has_wide_features(data) else data
        self.index: Tensor | None = None
        self._given = model, adapter, likely_level, chunk_size
        self._run(*self._given, lazy=shortcuts_allowed())

    def _run(
        self, model: nn.Module, adapter: ModelAdapter, likely_level: str | None, chunk_size: int | None, *, lazy: bool
    ) -> None:
        data = self.data
        known = Recognition.of(model, adapter, data) if lazy else Recognition(None, None)

        def taken_apart(batch: Any, edge_keys: tuple[str, ...] | None, label_key: str | None) -> Graphs:
            key = known.of_batch("graphs", edge_keys, label_key, batch is data)
            return cached(key, lambda: Graphs.from_data(kept_copy(batch), edge_keys, label_key)).afresh()

        cheaper, run = cheaper_features(data, known), partial(_observed, model, adapter)
        self.graphs = despite_ties(taken_apart, model, adapter, cheaper)  # it checks the batch before the model gets it
        ran, gains = (None, True) if cheaper is data else try_features(cheaper, run)
        self.graphs = self.graphs if gains else despite_ties(taken_apart, model, adapter, data)
        # A large graph is cropped, and the crops' outputs on ordinary tensors must be those that are found here.
        may_be_cropped = lazy and ran is None and count_graphs(data) == 1 and likely_level != "graph"
        edges, whole = self.graphs.num_edges * may_be_cropped, partial(run, data)
        whole = partial(_fused, whole) if edges >= _FUSED_EDGES and self.graphs.device.type == "cpu" else whole
        self._is_cheaper, self._kept_under = edges >= _FUSED_EDGES, known.lasting("answer")
        self.raw, self._steps, course = ran or (
            _kept(model, self._kept_under, whole) if edges >= _KEPT_EDGES else whole()
        )
        known = known.after(course)
        self.answer = interpret(self._with_level(adapter, likely_level), data, self.raw, None)
        self.level, store, types = self.answer.adapter.level, self.answer.store, self.graphs.types
        links = Links.of(store, self.graphs, len(self.raw)) if self.level == "edge" else None
        self.graphs = self.graphs if links is None or types is not None else links.taken_from(self.graphs)
        output_type = types.node_types.index(edge_type_of(store)) if types and self.level == "node" else None
        if self.answer.outputs.isnan().any():
            warn("The model returned NaN, so these explanations score NaN. Has it diverged?")
        default = _CPU_CHUNK if self.graphs.device.type == "cpu" else _ACCELERATOR_CHUNK
        # The subgraph around a root is explained whole, if the model answers for each with one row.
        self._has_crops = self.level != "graph" and not (has_roots(data) and len(self.raw) == len(self.graphs))
        settled = self.answer.adapter if self._has_crops else replace(self.answer.adapter, level="graph")
        self.caller = ModelCaller(model, settled, chunk_size or default, chunk_size is not None, known)
        self.caller = replace(self.caller, links=links, output_type=output_type)
        self.caller = replace(self.caller, lazy=lazy, trust=cached(known.lasting("trust"), partial(Trust, lazy)))
        unread = cached(known.of_both("unread"), self._unread)
        self.caller = replace(self.caller, sampler=SamplerLayout.of(data), unread=unread)
        is_guessed = adapter.edge_keys is None and types is None
        if is_guessed and cached(known.of_both("guessed wrong"), self._guessed_edge_attributes_wrong):
            self.graphs = Graphs.from_data(kept_copy(data), (), adapter.target)
        self.features = Features.of(self.graphs, adapter.feature_key)

    def _with_level(self, adapter: ModelAdapter, likely: str | None) -> ModelAdapter:
        """Settle between graphs and nodes where their numbers are equal. As many links leave the level open."""
        data = self.data
        if asking_store(data) is not None and not is_sampled(data):  # its rows are links
            return adapter
        if adapter.level is None and has_roots(data) and likely != "graph":
            return replace(adapter, level="node")
        rows = {"graph": [-1 if is_sampled(data) else count_graphs(data)]}
        rows["node"] = [store.num_nodes for store in data.node_stores]
        fitting = [level for level in (likely, *rows) if len(self.raw) in rows.get(level or "", ())]
        links = [store["edge_label_index"].size(-1) for store in data.edge_stores if "edge_label_index" in store]
        suggests_links = likely == "edge" or (likely == "node" and len(self.raw) not in rows["node"])
        if adapter.level is None and len(self.raw) in links and suggests_links:
            return replace(adapter, level="edge")  # one link in one graph
        if adapter.level is None and fitting and len(self.raw) not in links:
            return replace(adapter, level=fitting[0])  # type: ignore[arg-type]
        return adapter

    @property
    def predicts_classes(self) -> bool:
        return task_of(self.answer.adapter).has_classes

    def layout(self, on: On) -> MaskLayout:
        return MaskLayout(self.graphs, self.features.required() if on in ("features", "columns") else self.features, on)

    def _unread(self) -> frozenset[str]:
        """The attributes with a length or numbering of their own, if the model does without them: they cost time."""
        irregular = self.graphs.irregular
        keys = {irregular.key_of(name) for name in (*irregular.rules, *irregular.ragged)} - {"x"}
        needed = keys & self.caller.needs(self.graphs)
        if needed:
            bare = copy.copy(self.data)
            for key in needed:
                del bare[key]
            raw = attempt(lambda: raw_output(self.caller.adapter, self.caller.model, bare), self.graphs.device)
            if not (isinstance(raw, Tensor) and raw.shape == self.raw.shape and torch.allclose(raw, self.raw)):
                return frozenset(keys - needed)
        return frozenset(keys)

    def _guessed_edge_attributes_wrong(self) -> bool:
        """An attribute may be as long as its edges by chance. The model then fails once an edge is gone."""
        graphs = self.graphs.keeping(self.caller.needs(self.graphs))
        if not self._has_crops and graphs.num_edges and not all(map(named_as_edges, graphs.edge)):
            largest = graphs.select(graphs.edge_ptr.diff().argmax().view(1))
            fewer = EdgeUnits.of(largest, directed=False).of_edge.nonzero().flatten()
            fails = isinstance(attempt(lambda: self.caller.raw(largest.with_edges(fewer)), graphs.device), Exception)
            return fails and isinstance(attempt(lambda: self.caller.raw(largest), graphs.device), Tensor)
        return False

    @cached_property
    def _cropping(self) -> NodeCropping:
        return NodeCropping(self.caller, self.graphs, self.data, self._steps)

    @property
    def num_hops(self) -> int | None:
        """The depth of a model of nodes or links."""
        return self._cropping.field.num_hops if self._has_crops else None

    def shown_field(self, inserting: bool) -> ReceptiveField | None:
        """After its batches have been explained."""
        return self._cropping.shown_field(inserting) if self._has_crops else None

    def __len__(self) -> int:
        return len(self.graphs if self.index is None else self.index)

    def at_rows(self, index: Any) -> Self:
        """Choose the nodes to explain, or the links by their positions; ``None`` in a graph task."""
        if self.level == "graph":
            if index is not None:
                raise ValueError("`index` chooses target nodes, but the model classifies graphs. Leave it out.")
            return self
        things, ids = ("links", "positions in `edge_label_index`") if self.level == "edge" else ("nodes", "node ids")
        if index is None:
            raise ValueError(f"The model's rows are {things}, so `index` must say which of them to explain.")
        size = len(self.raw) if self.level == "edge" else self.answer.store.num_nodes
        index = torch.as_tensor(index, device=self.graphs.device)
        if index.dtype == torch.bool and index.shape == (size,):
            index = index.nonzero().flatten()
        whole = not index.is_floating_point() and index.dtype != torch.bool and index.dim() <= 1
        if index.numel() and whole and self.level == "node":
            _check_seeds(self.answer.store, index.flatten())
        if index.numel() and not (whole and 0 <= int(index.min()) <= int(index.max()) < size):
            raise ValueError(f"`index` must be {ids} from 0 to {size - 1}, or a mask of {size}; got {index}.")
        if index.numel() and int(index.max()) >= len(self.raw):
            raise ValueError(f"`index` names node {int(index.max())}, but the model returns only {len(self.raw)} rows.")
        self.index = index.long().flatten().clone()
        return self

    def at_items(self, rows: Tensor | None) -> Self:
        """As :meth:`at_rows`, with the rows that ``OutputForm`` has found."""
        is_of_roots = rows is not None and self._has_crops and has_roots(self.data)
        return self.at_rows(self.data.root_n_id[rows] if is_of_roots else rows)

    def batches(
        self, target: ExplainedClass = "predicted", *, inserting: bool = False, on: On = "edges"
    ) -> Iterator[ExplainedBatch]:
        """With empty explanations, in order. Crops, and masks of each node's features, come in bounded parts."""
        check_choice("target", target, ("predicted", "label"))
        if target == "label" and not self.predicts_classes:
            raise ValueError(
                "`target='label'` needs classes. In regression and ranking, the output itself is followed."
            )
        for caller, graphs, rows, outputs in self._groups(inserting, on):
            if not caller.trust.stacks and shortcuts_allowed():  # as an earlier call has found
                warn_that_graphs_run_alone()
            output_rows = rows if self.index is None else self.index[rows]
            decisions = caller.task.decide(outputs) if target == "predicted" else self._labels(output_rows)
            for batch in self._in_parts(caller, graphs, on, rows=rows, outputs=outputs, decisions=decisions):
                for part in replace(batch, follows_labels=target == "label").as_trusted():
                    yield from part.one_by_one() if caller.one_by_one else [part]

    def _groups(self, inserting: bool, on: On) -> Iterator[tuple[ModelCaller, AnchoredGraphs, Tensor, Tensor]]:
        """A model is not refused for what it does on cheaper features, nor for a fused or kept pass."""
        groups = (
            self._crops(self.index, inserting, on) if self._has_crops and self.index is not None else self._graphs()
        )
        try:
            return chain(list(islice(groups, 1)), groups)
        except ValueError:
            if not (self._is_cheaper or (self.caller.lazy and any(map(is_gathered_lazily, self.graphs.node.values())))):
                raise
        remember(self._kept_under, None)
        vars(self).pop("_cropping", None)
        self._run(*self._given, lazy=False)
        return self._groups(inserting, on)

    def _in_parts(
        self, caller: ModelCaller, graphs: AnchoredGraphs, on: On, **per_graph: Tensor
    ) -> Iterable[ExplainedBatch]:
        def explained(run: slice) -> ExplainedBatch:
            key = caller.known.of_both("units", on, run.start, run.stop) if self.index is None else None
            part, directed = graphs.part(run), caller.adapter.directed
            units = cached(key, partial(units_and_keys, part, directed, on, self.features))
            answers = {name: values[run] for name, values in per_graph.items()}
            return ExplainedBatch.of(part, directed, on, self.features, units, caller=caller, **answers)

        if on != "features":
            return [explained(slice(0, len(graphs)))]
        return Chunker(caller.chunk_cells).stream(explained, graphs.ptr.diff() * self.features.width)

    def _labels(self, rows: Tensor) -> Tensor:
        if self.answer.labels is None or bool((self.answer.labels[rows] == UNLABELLED).any()):
            raise ValueError(
                "`target` is 'label', but a label is missing or no class. Give `y`, or use target='predicted'."
            )
        return self.answer.labels[rows]

    def _graphs(self) -> Iterator[tuple[ModelCaller, AnchoredGraphs, Tensor, Tensor]]:
        """How to call the model, the graphs, the positions of their explanations in the call, and their outputs."""
        caller, graphs, outputs = self.caller, AnchoredGraphs.of(self.graphs), self.answer.outputs
        needed = graphs.keeping(caller.needs(graphs))
        check, key = StackingCheck(caller, needed, outputs), caller.known.of_both("stacks")
        if not graphs.num_nodes or recall(key) or check.holds():
            caller = replace(caller, ranks=check.ranks)
            remember(key, not check.ranks)  # ties depend on the weights
            if not caller.trust.stacks and graphs.num_nodes:
                caller.trust.stacks = check.fails_on_one  # for such a model there is no plainer way
        else:
            rebuilt = attempt(lambda: caller.outputs(needed), graphs.device)
            caller = replace(caller, one_by_one=True)
            alone = outputs_one_by_one(caller, needed)
            if isinstance(rebuilt, Exception) or not caller.agree(rebuilt, outputs):
                raise unstackable(needed, rebuilt if isinstance(rebuilt, Exception) else None)
            outputs = alone
            warn_that_graphs_run_alone()
        if self.index is not None:
            graphs, outputs = graphs.select(self.index), outputs[self.index]
        if self.index is None or len(graphs):
            yield caller, graphs, torch.arange(len(graphs), device=graphs.device), outputs

    def _crops(
        self, index: Tensor, inserting: bool, on: On
    ) -> Iterator[tuple[ModelCaller, AnchoredGraphs, Tensor, Tensor]]:
        if not len(index):
            return
        numbers, outputs = torch.arange(len(index), device=index.device), self.answer.outputs[index]
        if self.num_hops == 0 and self.caller.adapter.num_hops is None and self.graphs.num_edges and on == "edges":
            warn_that_edges_do_nothing()
        targets = anchors_of(self.graphs, self.answer.store, self.level, index)
        for caller, crops, run in self._cropping.groups(targets, index, outputs, inserting):
            yield caller, crops, numbers[run], caller.outputs(crops) if caller.one_by_one else outputs[run]


@contextmanager
def forward_pass(
    model: nn.Module,
    data: Any,
    adapter: ModelAdapter | None,
    likely_level: str | None = None,
    *,
    seed: int = 0,
    chunk_size: int | None = None,
) -> Iterator[ForwardPass]:
    """Isolate the model and run it on the batch. ``likely_level`` settles a level that shapes leave open."""
    adapter = adapter_for(unwrap(model), adapter)
    data = explainable(data, adapter.target)
    if chunk_size is not None:
        check_count("chunk_size", chunk_size)
    device = device_of_batch(data)
    with (
        watched(unwrap(model)) as before,
        isolated(model, seed=seed, device=device) as eager,
        reusing_products(WeakKeyDictionary()),
    ):
        if device_of(eager, device) != device:
            raise ValueError(f"The model is on {device_of(eager)} and the batch on {device}. Move one of them.")
        forward = ForwardPass(eager, data, adapter, likely_level, chunk_size)
        check_stateless(eager, adapter, data, before)
        yield forward
