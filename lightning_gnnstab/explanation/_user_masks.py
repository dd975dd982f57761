"""Reading the masks that users and their explainers hand in."""

import warnings
from typing import Any

import torch
from torch import Tensor
from torch_geometric.explain import Explanation

from .._checks import warn_ignored
from .engine import ExplainedBatch, ForwardPass, Importances
from .masks import TopK


def unpack_explanation(edge_mask: Any, index: Any, forward: ForwardPass) -> tuple[Any, Any]:
    """The mask and the targets, which a PyG ``Explanation`` brings with it."""
    if not isinstance(edge_mask, Explanation):
        return edge_mask, index
    if edge_mask.get("edge_mask") is None:
        raise ValueError("The Explanation has no `edge_mask`. Build the Explainer with edge_mask_type='object'.")
    return edge_mask.edge_mask, edge_mask.get("index") if index is None and forward.level == "node" else index


def _remedy(mask: Tensor, forward: ForwardPass) -> str:
    """For the masks of other things that explainers commonly return."""
    graphs, length = forward.graphs, mask.shape[:1]
    edges, nodes = graphs.num_edges, graphs.num_nodes
    loops = int((graphs.edge_index[0] == graphs.edge_index[1]).sum())
    if {edges + nodes, edges - loops + nodes} & {*mask.shape}:
        kept = f"`mask[:{edges}]`" if not loops else "those of the batch's own edges, in their order,"
        return (
            f" It seems to include a self-loop for each of the {nodes} nodes, which layers such as GATConv and GCNConv "
            f"append. Keep {kept} and average over any attention heads."
        )
    if length == (edges,) and mask.dim() == 2:
        return " It has several columns for each edge, such as attention heads. Reduce them, as with `mask.mean(1)`."
    if length == (nodes,):
        return (
            " It seems to be a mask of nodes or their features. Make one of edges from it, as with "
            "`mask.abs().view(len(mask), -1).sum(1)[batch.edge_index].prod(0)`."
        )
    if length == (edges // 2,):
        return " It seems to have one value for both directions of an edge. Give that value to each."
    return ""


def read_mask(mask: Any, forward: ForwardPass, name: str = "`edge_mask`", *, shared: bool = False) -> Importances:
    """A user's mask. With ``shared``, one ``[E]`` mask may serve every target."""
    if not isinstance(mask, Tensor):
        raise TypeError(f"{name} must be a tensor or a PyG Explanation; got {type(mask).__name__}.")
    edges, targets = forward.graphs.num_edges, len(forward)
    shape = (edges,) if forward.index is None else (targets, edges)
    mask = mask.squeeze(-1) if mask.shape in ((edges, 1), (*shape, 1)) and mask.shape != shape else mask
    if mask.shape != shape and not (mask.shape == (edges,) and (shared or targets == 1)):
        per = "each edge of the batch" if forward.index is None else "each target node and edge"
        raise ValueError(
            f"{name} has shape {list(mask.shape)}; expected {list(shape)}: one value for {per}, both "
            f"directions counted.{_remedy(mask, forward)}"
        )
    mask = mask.detach().to(forward.graphs.device)
    if mask.is_floating_point() and mask.numel() and bool(mask.amax().isnan()) and not forward.raw.isnan().any():
        raise ValueError(f"{name} holds {int(mask.isnan().sum())} NaN value(s), which cannot be ranked. Replace them.")
    mask = mask.bool() if _is_hard(mask) else mask

    def importances(batch: ExplainedBatch) -> Tensor:
        rows = () if mask.dim() == 1 else (batch.rows[batch.graphs.edge_batch],)
        return mask[*rows, batch.graphs.edge_ids]

    return importances


def check_cut(mask: Tensor, top_k: TopK) -> None:
    """Warn where a mask is not read as its giver seems to expect."""
    if mask.is_floating_point() and top_k is None and mask.numel():
        low, high = mask.aminmax()
        if low == 0 and high == 1 and bool(((mask == 0) | (mask == 1)).all()):
            warnings.warn(
                "`edge_mask` holds only 0.0 and 1.0, but floats are importances, of which the top 20% are "
                "kept. If the ones are the explanation, pass `edge_mask.bool()`.",
                stacklevel=5,
            )
    if top_k is not None and _is_hard(mask):
        warn_ignored("top_k", "the mask holds booleans, which are the explanation itself")


def _is_hard(mask: Tensor) -> bool:
    return mask.dtype == torch.bool or (not mask.is_floating_point() and bool(((mask == 0) | (mask == 1)).all()))
