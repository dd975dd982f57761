"""Which attributes of a batch belong to nodes, edges or graphs.

PyG guesses from sizes and is wrong when two sizes coincide, so this rule also reads names and the slices
that collation recorded, and asks where neither tells.
"""

from typing import Any, Literal

import torch
from torch import Tensor
from torch_geometric.data import Data

from .._compat import collated_slices

Owner = Literal["node", "edge", "graph"]
_NODE_KEYS = ("x", "pos", "z", "n_id", "train_mask", "val_mask", "test_mask")
_LINK_KEYS = ("edge_label", "edge_label_index")


def owner_of(
    data: Data, key: str, sizes: dict[Owner, int], edge_keys: tuple[str, ...] | None, label: str
) -> Owner | None:
    """``None`` stands for an attribute that is passed on as it is."""
    value: Any = data[key]
    rows = len(value) if isinstance(value, Tensor) and value.dim() and value.layout == torch.strided else -1
    if key in (edge_keys or ()):
        if rows != sizes["edge"]:
            raise ValueError(f"`edge_keys` names {key!r}, which has {rows} rows for {sizes['edge']} edges.")
        return "edge"
    fits = [owner for owner, size in sizes.items() if size == rows]
    if key in _LINK_KEYS or (key.endswith("index") and rows >= 0 and value.dim() == 2):
        return None
    if "edge" in fits and ("edge" in key or key == "e_id"):
        return "edge"
    if key in (*_NODE_KEYS, label) or "node" in key or edge_keys is not None:
        fits = [owner for owner in fits if owner != "edge"]
    if "node" in fits and "edge" in fits:
        slices = collated_slices(data)
        if key in slices and "edge_index" in slices and "ptr" in data:
            by_node = torch.equal(slices[key].cpu(), data.ptr.cpu())
            if by_node != torch.equal(slices[key].cpu(), slices["edge_index"].cpu()):
                return "node" if by_node else "edge"
        raise ValueError(
            f"The batch has as many nodes as edges ({rows}), so {key!r} could belong to either. List the "
            f"edge attributes: `ModelAdapter(edge_keys=[{key!r}])`, or `edge_keys=[]` if there are none."
        )
    if "node" in fits and "graph" in fits:  # graphs of one node
        return "graph" if key == label else "node"
    return "graph" if "graph" in fits else fits[0] if fits else None
