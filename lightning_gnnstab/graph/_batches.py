"""Reading, copying and moving a user's PyG batch as it is."""

import copy
from collections.abc import Callable, Container
from typing import Any, Literal

import torch
from lightning.fabric.utilities import move_data_to_device
from lightning_utilities import apply_to_collection
from torch import Tensor
from torch_geometric.data import Batch, Data, HeteroData, TemporalData
from torch_geometric.typing import SparseTensor

from .._compat import collated_slices, edge_type_of
from ._origin import cut_of, numbers_in_whole
from .collation import sparse_matrix
from .lazy import dense, detached

_GRAPHS = (Data, HeteroData, TemporalData)
TRIPLET_KEYS = ("src_index", "dst_pos_index", "dst_neg_index")
Layout = torch.layout | Literal["SparseTensor", "SparseTensor without values"]


def count_graphs(data: Data | HeteroData) -> int:
    """A sampler's batch is a part of one graph, also where ``disjoint=True`` gives each seed a subgraph."""
    store = data.node_stores[0]
    if "ptr" in store:
        return len(store["ptr"]) - 1
    if is_sampled(data) or any("input_id" in each for each in data.stores):
        return 1
    if "batch" in store and store["batch"].numel():
        return int(store["batch"].max()) + 1
    if is_dense(data):
        return len(store["adj" if "adj" in store else "x"])
    return getattr(data, "num_graphs", 1)


def graph_of_nodes(data: Data) -> tuple[Tensor, int]:
    """The batch vector, and the number of graphs or of a sampler's disjoint subgraphs."""
    if "batch" not in data:
        return torch.zeros(data.num_nodes, dtype=torch.long, device=device_of_batch(data)), 1
    is_disjoint = "ptr" not in data and asking_store(data) is not None and data.batch.numel() > 0
    return detached(data.batch), int(data.batch.max()) + 1 if is_disjoint else count_graphs(data)


def is_dense(data: Any) -> bool:
    """Whether graphs of one size are stacked along a first dimension, as ``DenseDataLoader`` does it."""
    if not isinstance(data, Data) or any(key in data for key in ("ptr", "batch")):
        return False
    adj = data.get("adj")
    return (isinstance(adj, Tensor) and adj.dim() > 2) or (
        isinstance(data, Batch) and not collated_slices(data) and "x" in data and data.x.dim() > 2
    )


def _is_bipartite(data: Data) -> bool:
    if "edge_index" not in data:
        return False
    if type(data).__inc__ is Data.__inc__:
        return "x" not in data and "x_s" in data and "x_t" in data
    increment = data.__inc__("edge_index", data.edge_index, data.stores[0])
    return isinstance(increment, Tensor) and increment.numel() > 1


def is_sampled(data: Any) -> bool:
    """Whether a node sampler made this batch, so that its first rows are the seeds."""
    return any("batch_size" in store and "n_id" in store for store in getattr(data, "node_stores", ()))


def asking_store(data: Any) -> Any:
    """The one with a sampler's seeds or links; ``None`` if no sampler of nodes or links made this batch."""
    if is_sampled(data):
        return next(store for store in data.node_stores if "batch_size" in store)
    has_triplets = any("dst_pos_index" in store for store in getattr(data, "node_stores", ()))
    asking = (store for store in getattr(data, "edge_stores", ()) if "input_id" in store)
    return next((store for store in asking if has_triplets or "edge_label_index" in store), None)


def has_roots(data: Any) -> bool:
    """Whether it has a subgraph around each seed, as ``ShaDowKHopSampler`` makes them."""
    return isinstance(data, Batch) and isinstance(data, Data) and "root_n_id" in data and not collated_slices(data)


def count_inputs(data: Any) -> int:
    """The seeds or links that a sampler was asked for; 0 for another batch."""
    if (store := asking_store(data)) is None:
        return len(data.root_n_id) if has_roots(data) else 0
    return store["batch_size"] if "batch_size" in store else len(store["input_id"])


def without(data: Any, keys: Container[str]) -> Any:
    data = copy.copy(data)
    for store in data.stores:
        for key in [key for key in store if key in keys]:
            del store[key]
    return data


def check_explainable(data: Any) -> None:
    if isinstance(data, HeteroData):
        return
    if isinstance(data, TemporalData):
        raise NotImplementedError(
            "Explanations of a `TemporalData` are not supported, since its events are no graph that could be "
            "perturbed. Measure instability alone."
        )
    if not isinstance(data, Data):
        raise TypeError(f"`batch` must be a PyG Data or Batch; got {type(data).__name__}.")
    if _is_bipartite(data):
        raise NotImplementedError(
            "Explanations of bipartite graphs, whose `edge_index` joins two sets of nodes, are not supported. Use a "
            "`HeteroData` with a type for each set, or measure instability alone."
        )
    if is_dense(data) and "edge_index" not in data:
        raise NotImplementedError(
            "Explanations of dense batches (`adj` of shape [graphs, nodes, nodes]) are not supported. Load the graphs "
            "with `edge_index`, and call `to_dense_batch` and `to_dense_adj` in `ModelAdapter(forward=...)`."
        )


def adjacency_layout(data: Any) -> Layout | None:
    """``None`` if there is no sparse ``adj_t``."""
    matrix = data.get("adj_t")
    if isinstance(matrix, SparseTensor):
        return "SparseTensor" if matrix.has_value() else "SparseTensor without values"
    return (
        matrix.layout if isinstance(matrix, Tensor) and matrix.layout in (torch.sparse_csr, torch.sparse_coo) else None
    )


def _entries(matrix: Any) -> tuple[Tensor, Tensor]:
    """Those of an ``adj_t`` as edges in their stored order, and their values."""
    if isinstance(matrix, Tensor):
        matrix = detached(matrix).to_sparse_coo().coalesce()
        return matrix.indices().flip(0), matrix.values()
    row, column, values = matrix.coo()
    ones = torch.ones((), device=row.device).expand(len(row))
    return torch.stack([column, row]), ones if values is None else values.detach().clone()


def adjacency_values(data: Any, edge_index: Tensor) -> Tensor | None:
    """The entry of ``adj_t`` for each edge; ``None`` if there is no such matrix, or it holds other edges."""
    if adjacency_layout(data) is None:
        return None
    edges, values = _entries(data.adj_t)
    if torch.equal(edge_index, edges):
        return values
    order = (edge_index[1] * data.adj_t.size(1) + edge_index[0]).argsort(stable=True)
    return values[order.argsort()] if torch.equal(edge_index[:, order], edges) else None


def adjacency_of(edge_index: Tensor, values: Tensor, shape: tuple[int, int], layout: Layout) -> Any:
    """The ``adj_t`` of edges that are sorted by destination and then by source."""
    if isinstance(layout, torch.layout):
        return sparse_matrix(edge_index.flip(0), values, shape, layout)
    column, row = edge_index.contiguous()
    kept = dense(values) if layout == "SparseTensor" else None
    return SparseTensor(row=row, col=column, value=kept, sparse_sizes=shape, is_sorted=True, trust_data=True)


def edges_of(data: Any) -> Tensor:
    """``edge_index``, or the entries of ``adj_t`` as edges in their stored order. ``data`` may be one edge type's."""
    if "edge_index" in data:
        return data.edge_index.as_tensor() if hasattr(data.edge_index, "as_tensor") else data.edge_index
    if adjacency_layout(data) is not None:
        return _entries(data.adj_t)[0]
    raise ValueError(
        f"The batch has neither `edge_index` nor an `adj_t` that is a `SparseTensor` or in torch's CSR or COO layout, "
        f"only {sorted(data.keys())}. Explanations are sets of edges."
    )


def private_copy(batch: Any, dtype: torch.dtype | None = None, *, clone: bool = True) -> Any:
    """A copy that a model may assign to, and with ``clone`` change in place, with its floats in ``dtype``."""

    def copied(value: Tensor) -> Tensor:
        if dtype not in (None, value.dtype) and value.is_floating_point():
            return value.to(dtype)
        return value.clone() if clone else value

    return with_tensors(batch, copied)


def with_tensors(batch: Any, copied: Callable[[Tensor], Tensor]) -> Any:
    """A batch of the same form, with what ``copied`` makes of each tensor."""

    def copied_graph(data: Data | HeteroData) -> Data | HeteroData:
        data = copy.copy(data)
        for store in data.stores:
            store.update({key: copied(value) for key, value in store.items() if isinstance(value, Tensor)})
        return data

    return apply_to_collection(
        batch, (*_GRAPHS, Tensor), lambda v: (copied if isinstance(v, Tensor) else copied_graph)(v)
    )


def device_of_batch(data: Data | HeteroData) -> torch.device:
    tensors = (value for store in data.stores for value in store.values() if isinstance(value, Tensor))
    return next((tensor.device for tensor in tensors), torch.device("cpu"))


def on_device(batch: Any, device: torch.device) -> Any:
    """The batch on the device. PyG's own ``to`` would move the caller's object."""
    return move_data_to_device(apply_to_collection(batch, _GRAPHS, copy.copy), device)


def as_texts(value: Any) -> list[str]:
    """Of a list, nested lists or a tensor. A row of several numbers stands for its highest column."""
    if isinstance(value, Tensor):
        value = value.unsqueeze(-1).flatten(1) if value.dim() else value.view(1, 1)
        return [f"{each:.6g}" if isinstance(each, float) else str(each) for each in _single(value).tolist()]
    if isinstance(value, str) or not hasattr(value, "__iter__"):
        return [str(value)]
    return [text for part in value for text in as_texts(part)]


def _single(rows: Tensor) -> Tensor:
    return rows[:, 0] if rows.size(1) == 1 else rows.max(1).indices


def _texts_of_nodes(data: Any, store: Any, key: str) -> list[str] | None:
    """Lists do not pass through a sampler, so they are looked up in its graph. ``None`` if there is no such key."""
    cut, numbers = cut_of(data), numbers_in_whole(data, store)
    whole = None if cut is None or numbers is None else cut.origin.store(edge_type_of(store))
    if whole is not None and numbers is not None and key in whole and not isinstance(store.get(key), Tensor):
        return as_texts([whole[key][number] for number in numbers.tolist()])
    return as_texts(store[key]) if key in store else None


def node_texts(data: Any, key: str) -> list[str]:
    """One type after the other. The nodes of a type without the attribute have empty texts."""
    by_type = [_texts_of_nodes(data, store, key) for store in data.node_stores]
    if all(own is None for own in by_type):
        known = sorted({name for store in data.node_stores for name in store})
        raise ValueError(f"`node_label_key` names {key!r}, but the nodes have only {known}.")
    found = []
    for store, own in zip(data.node_stores, by_type, strict=True):
        if own is not None and len(own) != store.num_nodes:
            raise ValueError(
                f"`node_label_key` names {key!r}, which has {len(own)} values for {store.num_nodes} nodes."
            )
        found += [""] * store.num_nodes if own is None else own
    return found
