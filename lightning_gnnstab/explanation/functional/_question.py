"""A model, a batch and a mask, in whatever form they were given, and the one way from them to a score's values."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset, IterableDataset
from torch_geometric.data import Batch, Data, HeteroData
from torch_geometric.loader.dataloader import Collater

from ...data import Items
from ...graph import asking_store, graph_in, graphs_in, on_device
from ...model import device_of
from ...numerics import forked_rng, joined
from ...predictions import AnyModel, Device, Predictor
from ..engine import ExplainedBatch, ForwardPass, forward_pass
from ..masks import On, choose
from ..scores import ScoreOptions, Scorer
from ._user_masks import Mask, one_mask, read_given

Index = Tensor | Sequence[int] | int | None
Columns = dict[str, Tensor]


def likely_level(index: Index) -> str:
    return "graph" if index is None else "node"


def training_data(graphs: Any) -> Any:
    """Read it before the held-out data: a data module may keep one data set for whichever stage it was set up last."""
    return None if graphs is None else Items(graphs, "train", "train_graphs").source


def one_model(model: AnyModel, options: ScoreOptions) -> nn.Module:
    return Predictor.of(model, "model", options.adapter, device=options.device).module()


def batch_for(model: nn.Module, data: Any, device: Device) -> Any:
    """A batch moves only to a ``device``. Other data becomes the one batch of all its graphs, on the model's device."""
    if _is_one_batch(data):
        return data if device is None else on_device(data, torch.device(device))
    items = Items(data, "test", "batch")
    with forked_rng(torch.device("cpu"), 0):  # a random transform gives `explain` and a score the same graphs
        batch = _collated(items)
    if batch is None or asking_store(graph_in(batch)) is not None:
        raise ValueError(
            f"`batch` is a {type(items.source).__name__}, whose batches do not join into one in a fixed order, so a "
            "mask or an `index` could mean other edges or nodes. Pass the graph, the data set, or one batch."
        )
    return on_device(batch, device_of(model))


def _is_one_batch(data: Any) -> bool:
    """A graph, or a tuple, list or dict around one. A list of nothing but graphs is a data set."""
    graphs = graphs_in(data)
    if graphs and isinstance(data, list | tuple) and len(graphs) == len(data):
        return len(data) == 1 and isinstance(data[0], Batch)
    return bool(graphs)


def _collated(items: Items) -> Any:
    """``None`` for a loader that may sample or shuffle, and whose data set cannot be read on the side."""
    source, order, batches = items.source, items.order(), items.batches()
    if order and isinstance(source, DataLoader):
        return source.collate_fn([source.dataset[place] for place in order])
    is_stream = isinstance(getattr(source, "dataset", source), IterableDataset | Iterator)
    is_listed = not is_stream and isinstance(source, Sequence | Dataset) and graphs_in(source[0])
    if order and is_listed:
        return Collater(source)([source[place] for place in order])
    if not (order or is_listed or is_stream):
        return None
    parts = list(batches)
    if not parts or not all(isinstance(part, Data | HeteroData) for part in parts):
        came = f"batches of the type {type(parts[0]).__name__}" if parts else "nothing"
        raise ValueError(f"`batch` yields {came}, and not PyG graphs. Pass the data set, or one batch.")
    graphs = (part.to_data_list() if isinstance(part, Batch) else [part] for part in parts)
    return Batch.from_data_list([graph for some in graphs for graph in some])


@dataclass(frozen=True)
class Question:
    model: AnyModel
    batch: Any
    edge_mask: Mask | None
    node_mask: Mask | None
    feature_mask: Mask | None
    index: Index

    def score(self, name: str, options: ScoreOptions | None) -> Tensor:
        return self.answer(Scorer([name], options).checked())[name]

    def answer(
        self,
        scorer: Scorer,
        measure: Callable[[ExplainedBatch], Columns] | None = None,
        check: Callable[[ForwardPass, On], None] | None = None,
    ) -> Columns:
        """``measure`` every explanation after a ``check``, by default the scorer's. With none, columns are empty."""
        name, given = one_mask(edge_mask=self.edge_mask, node_mask=self.node_mask, feature_mask=self.feature_mask)
        options, level, model = scorer.options, likely_level(self.index), one_model(self.model, scorer.options)
        batch = batch_for(model, self.batch, options.device)
        with forward_pass(
            model, batch, options.adapter, level, seed=options.seed, chunk_size=options.chunk_size
        ) as forward:
            mask = read_given(name, given, self.index, forward, options.top_k)
            (check or scorer.check_for)(forward, mask.layout.on)
            parts = [
                (measure or scorer.measure)(choose(part, mask(part), options.top_k, options.truth_key))
                for part in forward.batches(options.target, inserting=scorer.inserts, on=mask.layout.on)
            ]
            return joined(parts) if parts else defaultdict(lambda: forward.raw.new_empty(0))
