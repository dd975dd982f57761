"""Reading, copying and moving a user's PyG batch as it is."""

import copy
from typing import Any

import torch
from lightning.fabric.utilities import move_data_to_device
from lightning_utilities import apply_to_collection
from torch import Tensor
from torch_geometric.data import Data, HeteroData

from ._lazy import LazyMatrix


def count_graphs(data: Data | HeteroData) -> int:
    store = data.node_stores[0]
    if "ptr" in store:
        return len(store["ptr"]) - 1
    if "batch" in store and store["batch"].numel():
        return int(store["batch"].max()) + 1
    return getattr(data, "num_graphs", 1)


def is_sampled(data: Any) -> bool:
    """Whether a node sampler made this batch, so that its first rows are the seeds."""
    return any("batch_size" in store and "n_id" in store for store in getattr(data, "node_stores", ()))


def check_homogeneous(data: Any) -> None:
    if isinstance(data, HeteroData):
        raise NotImplementedError("Explanations of heterogeneous graphs (HeteroData) are not supported.")
    if not isinstance(data, Data):
        raise TypeError(f"`batch` must be a PyG Data or Batch; got {type(data).__name__}.")


def edges_of(data: Data) -> Tensor:
    """``edge_index``, or the entries of ``adj_t`` as edges in their stored order."""
    if "edge_index" in data:
        return data.edge_index.as_tensor() if hasattr(data.edge_index, "as_tensor") else data.edge_index
    if isinstance(data.get("adj_t"), Tensor) and data.adj_t.layout in (torch.sparse_csr, torch.sparse_coo):
        return detached(data.adj_t).to_sparse_coo().coalesce().indices().flip(0)
    raise ValueError(
        f"The batch has neither `edge_index` nor an `adj_t` in torch's CSR or COO layout, only "
        f"{sorted(data.keys())}. Explanations are sets of edges."
    )


def detached(value: Tensor) -> Tensor:
    """Cut from the user's autograd graph, and no inference tensor, which autograd would refuse."""
    if isinstance(value, LazyMatrix):
        return value
    return value.clone() if value.is_inference() else value.detach()


def private_copy(batch: Any, dtype: torch.dtype | None = None) -> Any:
    """A copy that a model may assign to or change in place, with its floats in ``dtype``."""

    def copied(value: Tensor) -> Tensor:
        return value.to(dtype) if dtype not in (None, value.dtype) and value.is_floating_point() else value.clone()

    def copied_graph(data: Data | HeteroData) -> Data | HeteroData:
        data = copy.copy(data)
        for store in data.stores:
            store.update({key: copied(value) for key, value in store.items() if isinstance(value, Tensor)})
        return data

    return apply_to_collection(
        batch, (Data, HeteroData, Tensor), lambda v: (copied if isinstance(v, Tensor) else copied_graph)(v)
    )


def device_of_batch(data: Data | HeteroData) -> torch.device:
    tensors = (value for store in data.stores for value in store.values() if isinstance(value, Tensor))
    return next((tensor.device for tensor in tensors), torch.device("cpu"))


def on_device(batch: Any, device: torch.device) -> Any:
    """The batch on the device. PyG's own ``to`` would move the caller's object."""
    return move_data_to_device(copy.copy(batch) if isinstance(batch, Data | HeteroData) else batch, device)
