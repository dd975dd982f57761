"""The model and the batch of a function that explains one batch, from whatever form they were given in."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset, IterableDataset
from torch_geometric.data import Batch, Data, HeteroData
from torch_geometric.loader.dataloader import Collater

from ...data import Items
from ...graph import graph_in, graphs_in, is_sampled, on_device
from ...model import device_of
from ...numerics import forked_rng

Index = Tensor | Sequence[int] | int | None


def likely_level(index: Index) -> str:
    return "graph" if index is None else "node"


def training_data(graphs: Any) -> Any:
    """Read it before the held-out data: a data module may keep one data set for whichever stage it was set up last."""
    return None if graphs is None else Items(graphs, "train", "train_graphs").source


def batch_for(model: nn.Module, data: Any) -> Any:
    """A batch stays as it is. Other data becomes the one batch of all its graphs, on the model's device."""
    if _is_one_batch(data):
        return data
    items = Items(data, "test", "batch")
    with forked_rng(torch.device("cpu"), 0):  # a random transform gives `explain` and a score the same graphs
        batch = _collated(items)
    if batch is None or is_sampled(graph_in(batch)):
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
