"""From a mask to the set of edges that is the explanation."""

import warnings
from collections.abc import Callable
from numbers import Integral
from typing import Any, Literal

import torch
from torch import Tensor
from torch_geometric.explain import Explanation

from .._checks import check_count, check_share
from ..numerics import derive, wide_float
from ._scene import Scene
from ._subjects import Subjects

TopK = int | float | Literal["truth"] | None
Source = Callable[[Subjects], Tensor]
"""Gives one importance, or one boolean, for each edge of the subjects."""

DEFAULT_SHARE = 0.2
_TIES = derive("ties")


def check_top_k(top_k: TopK) -> None:
    if isinstance(top_k, Integral):
        check_count("top_k", top_k, 0)
    elif top_k is not None and top_k != "truth":
        check_share("top_k", top_k)


def share_of(counts: Tensor, share: float | Tensor) -> Tensor:
    """``max(1, round(share * count))``, with Python's rounding."""
    return (counts.to(wide_float(counts.device)) * share).round().long().clamp(min=1)


def unpack(edge_mask: Any, index: Any, scene: Scene) -> tuple[Any, Any]:
    """The mask and the targets, which a PyG ``Explanation`` brings with it."""
    if not isinstance(edge_mask, Explanation):
        return edge_mask, index
    if edge_mask.get("edge_mask") is None:
        raise ValueError("The Explanation has no `edge_mask`. Build the Explainer with edge_mask_type='object'.")
    return edge_mask.edge_mask, edge_mask.get("index") if index is None and scene.level == "node" else index


def given(mask: Any, scene: Scene, name: str = "`edge_mask`", *, shared: bool = False) -> Source:
    """A user's mask. With ``shared``, one ``[E]`` mask may serve every target."""
    if not isinstance(mask, Tensor):
        raise TypeError(f"{name} must be a tensor or a PyG Explanation; got {type(mask).__name__}.")
    edges, targets = scene.graphs.num_edges, len(scene)
    shape = (edges,) if scene.index is None else (targets, edges)
    if mask.shape != shape and not (mask.shape == (edges,) and (shared or targets == 1)):
        per = "each edge of the batch" if scene.index is None else "each target node and edge"
        raise ValueError(
            f"{name} has shape {list(mask.shape)}; expected {list(shape)}: one value for {per}, both "
            "directions counted."
        )
    mask = mask.detach().to(scene.graphs.device)
    if mask.is_floating_point() and mask.numel() and bool(mask.amax().isnan()) and not scene.output.isnan().any():
        raise ValueError(f"{name} holds {int(mask.isnan().sum())} NaN value(s), which cannot be ranked. Replace them.")
    if not mask.is_floating_point() and mask.dtype != torch.bool and bool(((mask == 0) | (mask == 1)).all()):
        mask = mask.bool()

    def source(subjects: Subjects) -> Tensor:
        graphs = subjects.graphs
        rows = () if mask.dim() == 1 else (graphs.graph["_row"][graphs.edge_batch],)
        return mask[*rows, graphs.edge["_id"]]

    return source


def warn_if_hard(mask: Tensor, top_k: TopK) -> None:
    if top_k is None and mask.is_floating_point() and mask.numel():
        low, high = mask.aminmax()
        if low == 0 and high == 1 and bool(((mask == 0) | (mask == 1)).all()):
            warnings.warn(
                "`edge_mask` holds only 0.0 and 1.0, but floats are importances, of which the top 20% are "
                "kept. If the ones are the explanation, pass `edge_mask.bool()`.",
                stacklevel=4,
            )


def choose(subjects: Subjects, values: Tensor, top_k: TopK, truth_key: str) -> Subjects:
    """Booleans are the explanation; importances are averaged over each unit and cut for each graph."""
    units = subjects.units
    if values.dtype == torch.bool:
        return subjects.explaining(units.any(values))
    if top_k == "truth":
        k = units.count(subjects.truth(truth_key))
    elif isinstance(top_k, Integral):
        k = units.graph.new_full((len(subjects),), int(top_k))
    else:
        k = share_of(units.count(subjects.field), DEFAULT_SHARE if top_k is None else float(top_k))
    wide = wide_float(values.device)
    limit = torch.finfo(wide).max / 1024
    importance = units.mean(values.to(wide).nan_to_num(0, limit, -limit))
    return subjects.explaining(units.top(importance, subjects.hashes(_TIES), subjects.field, k))


def random_like(subjects: Subjects, seed: int, draw: int) -> Subjects:
    """Random explanations of the same size."""
    ties, k = (
        subjects.hashes(derive("baseline", seed, draw)),
        subjects.units.count(subjects.explained & subjects.field),
    )
    return subjects.explaining(subjects.units.top(torch.zeros_like(ties), ties, subjects.field, k))
