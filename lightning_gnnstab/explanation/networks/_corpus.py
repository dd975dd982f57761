"""Real graphs to train our own networks on."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from ..._checks import check_count
from ...data import Items
from ...graph import Cropper, Graphs, asking_store, count_inputs, explainable, has_roots, on_device
from ...numerics import forked_rng, pointers

MAX_GRAPHS = 2000
MAX_TRAINING_SIZE = 2**22
"""Nodes plus edges, after which no more training graphs are taken."""
_MAX_CROPS = 512
_USED = ("x", "y", "n_id", "train_mask")


@contextmanager
def training_mode(seed: int, device: torch.device) -> Iterator[None]:
    """Gradients on and random numbers private, whatever loop this is called from."""
    with (
        forked_rng(device, seed),
        torch.inference_mode(False),
        torch.enable_grad(),
        torch.autocast(device.type, enabled=False),
    ):
        yield


def corpus(
    data: Any,
    max_graphs: int,
    num_hops: int | None,
    seed: int,
    device: torch.device | str | None,
    labelled: bool = False,
) -> Graphs:
    """Up to ``max_graphs`` graphs; with ``num_hops``, neighbourhoods of training nodes."""
    check_count("max_graphs", max_graphs)
    parts: list[Graphs] = []
    items = Items(data, "train", "graphs")
    with training_mode(seed, torch.device("cpu")):
        wanted = max_graphs if num_hops is None else min(max_graphs, _MAX_CROPS)
        for batch in items.on_the_side(wanted if items.origins else max_graphs):
            batch = batch if device is None else on_device(batch, torch.device(device))
            data = explainable(batch, None if labelled else "y")
            graphs = Graphs.from_data(data, edge_keys=())
            if graphs.types is not None:
                raise NotImplementedError(
                    "The VGAE and DSE's generator know no types, so they cannot learn from heterogeneous graphs. "
                    "SimOAR needs neither."
                )
            graphs = graphs.keeping(_USED)
            parts.append(_essentials(graphs if num_hops is None else _neighbourhoods(graphs, num_hops, _seeds(data))))
            enough = sum(map(len, parts)) >= wanted
            if enough or sum(part.num_nodes + part.num_edges for part in parts) >= MAX_TRAINING_SIZE:
                break
        if not parts:
            raise ValueError("`graphs` is empty.")
        graphs = parts[0] if len(parts) == 1 else parts[0].concat(parts[1:])
        return graphs.select(torch.randperm(len(graphs))[:max_graphs].to(graphs.device))


def _seeds(data: Any) -> Tensor | None:
    """The nodes that a sampler has drawn neighbourhoods around: its seeds, or one end of each of its links."""
    if (store := asking_store(data)) is None:
        return data.root_n_id if has_roots(data) else None
    if "batch_size" in store:
        return torch.arange(store["batch_size"], device=store["n_id"].device)
    return (store["src_index"] if "src_index" in store else store["edge_label_index"][0])[: count_inputs(data)]


def _neighbourhoods(graphs: Graphs, num_hops: int, seeds: Tensor | None) -> Graphs:
    check_count("num_hops", num_hops, 0)
    usable = graphs.node.get("train_mask", torch.ones_like(graphs.batch)).reshape(graphs.num_nodes, -1)[:, 0]
    assert graphs.node_ids is not None
    if seeds is not None:
        is_seed = torch.isin(graphs.node_ids, seeds)
        usable = is_seed & usable.bool() if bool(usable[is_seed].any()) else is_seed
    nodes = usable.nonzero().flatten()
    nodes = nodes[torch.randperm(len(nodes))[:_MAX_CROPS].to(graphs.device)]
    cropper = Cropper(graphs, [])
    nodes = nodes[pointers(cropper.size_bound(nodes, num_hops))[:-1] < MAX_TRAINING_SIZE]
    crops, _, in_field = cropper.crop(nodes, num_hops, num_hops)
    crops = crops.with_attributes("graph", y=graphs.node["y"][nodes]) if "y" in graphs.node else crops
    return crops.with_nodes(in_field)


def _essentials(graphs: Graphs) -> Graphs:
    node = {"x": graphs.node["x"]} if "x" in graphs.node else {}
    graph = {"y": graphs.graph["y"]} if "y" in graphs.graph else {}
    return Graphs(graphs.edge_index, graphs.batch, graphs.ptr, node, {}, graph, {})


def minibatches(count: int, size: int, epochs: int, device: torch.device) -> Iterator[Tensor]:
    for _ in range(epochs):
        yield from torch.randperm(count).to(device).split(size)
