"""Reading the masks that users and their explainers hand in."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch_geometric.explain import Explanation, HeteroExplanation

from ..._checks import warn, warn_ignored
from ..engine import ExplainedBatch, ForwardPass
from ..masks import MaskLayout, On, TopK

Mask: TypeAlias = Tensor | Mapping[Any, Tensor] | Explanation | HeteroExplanation
_KINDS: dict[str, tuple[On, ...]] = {
    "edge_mask": ("edges",),
    "node_mask": ("nodes", "features", "columns"),  # PyG keeps all three under this name
    "feature_mask": ("columns", "features"),
}
_EACH = {
    "edges": "edge, both directions counted",
    "nodes": "node",
    "features": "feature of each node",
    "columns": "feature",
}


@dataclass(frozen=True)
class UserMask:
    """Called with a batch of explanations, it gives their part."""

    layout: MaskLayout
    flat: Tensor

    def __call__(self, batch: ExplainedBatch) -> Tensor:
        return self.flat[self.layout.places(batch.graphs, batch.rows if len(self.flat) > 1 else None)]


def one_mask(**masks: Mask | None) -> tuple[str, Mask]:
    """The one that was given, with its keyword."""
    given = [(name, mask) for name, mask in masks.items() if mask is not None]
    if len(given) != 1:
        raise TypeError(f"Pass one of `edge_mask`, `node_mask` and `feature_mask`; got {len(given)}.")
    return given[0]


def read_given(name: str, mask: Any, index: Any, forward: ForwardPass, top_k: TopK) -> UserMask:
    """It also points the pass at the targets, which an ``Explanation`` brings with it."""
    is_pygs = isinstance(mask, Explanation | HeteroExplanation)
    if is_pygs:
        index = getattr(mask, "index", None) if index is None and forward.level != "graph" else index
        name = "node_mask" if name != "edge_mask" or _inside(mask, name) is None else name
    found = read_mask(mask, forward.at_rows(index), _KINDS[name], f"`{name}`", shared=is_pygs)
    _check_cut(found.flat, top_k, name)
    return found


def _inside(explanation: Explanation | HeteroExplanation, key: str) -> Any:
    if isinstance(explanation, HeteroExplanation):
        return explanation.collect(key, allow_empty=True) or None
    return explanation.get(key)


def read_mask(mask: Any, forward: ForwardPass, kinds: Sequence[On], name: str, *, shared: bool) -> UserMask:
    """As the first of the ``kinds`` whose shape it has. With ``shared``, one mask may serve every target."""
    if isinstance(mask, Explanation | HeteroExplanation):
        key = "edge_mask" if kinds[0] == "edges" else "node_mask"
        if (mask := _inside(mask, key)) is None:
            raise ValueError(f"The Explanation has no `{key}`. Build the Explainer with {key}_type='object'.")
    by_type = _by_type(mask, forward, name)
    possible = [on for on in kinds if on in ("edges", "nodes") or forward.features.blocks] or kinds
    complaints = []
    for layout in map(forward.layout, possible):
        parts = _fitted(by_type, layout, forward, shared)
        if not isinstance(parts, str):
            return UserMask(layout, _joined(_checked(parts, forward, name), layout))
        complaints.append(parts)
    raise ValueError(f"{name}{complaints[0]}")


def _by_type(mask: Any, forward: ForwardPass, name: str) -> Mapping[Any, Tensor]:
    if forward.graphs.types is None:
        if not isinstance(mask, Tensor):
            raise TypeError(f"{name} must be a tensor or a PyG Explanation; got {type(mask).__name__}.")
        return {None: mask}
    if not isinstance(mask, Mapping) or not mask or not all(isinstance(each, Tensor) for each in mask.values()):
        raise TypeError(
            f"The graph is heterogeneous, so {name} must be a dict of tensors by type, or a PyG HeteroExplanation; got "
            f"{type(mask).__name__}."
        )
    return mask


def _fitted(
    masks: Mapping[Any, Tensor], layout: MaskLayout, forward: ForwardPass, shared: bool
) -> dict[Any, Tensor] | str:
    """Each type's mask with a first dimension for the targets; or else the end of a sentence on what does not fit."""
    has_targets = forward.index is not None or layout.on == "columns"
    targets, parts, fitted = len(forward) if has_targets else 1, layout.parts, {}
    for kind, mask in masks.items():
        if kind not in parts:
            return f" has the key {kind!r}; the types with {layout.on} are {list(parts)}."
        shape = tuple(part.stop - part.start for part in parts[kind])
        forms = [(targets, *shape)] if has_targets else []
        forms += [shape] if shared or targets == 1 or layout.on == "columns" else []
        forms += [(1, *shape)] if layout.on == "columns" else []
        form = next((form for form in forms if mask.shape in (form, (*form, 1))), None)
        if form is None:
            which, per = "" if kind is None else f"[{kind!r}]", "for each target, " * (forward.index is not None)
            remedy = _remedy(mask, forward) if layout.on == "edges" and kind is None else ""
            meaning = f"{per}one value for each {_EACH[layout.on]}"
            return f"{which} has shape {list(mask.shape)}; expected {list(forms[0])}: {meaning}.{remedy}"
        fitted[kind] = mask.reshape(1 if form == shape else form[0], *shape)
    return fitted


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
        return " It seems to be a mask of nodes or their features: pass `node_mask=`, or for an explainer `on='nodes'`."
    if length == (edges // 2,):
        return " It seems to have one value for both directions of an edge. Give that value to each."
    return ""


def _checked(parts: dict[Any, Tensor], forward: ForwardPass, name: str) -> dict[Any, Tensor]:
    """On the device; as booleans if all are hard."""
    parts = {kind: mask.detach().to(forward.graphs.device) for kind, mask in parts.items()}
    for mask in parts.values():
        if mask.is_floating_point() and mask.numel() and bool(mask.amax().isnan()) and not forward.raw.isnan().any():
            count = int(mask.isnan().sum())
            raise ValueError(f"{name} holds {count} NaN value(s), which cannot be ranked. Replace them.")
    if all(map(_is_hard, parts.values())):
        return {kind: mask.bool() for kind, mask in parts.items()}
    if any(mask.dtype == torch.bool for mask in parts.values()):
        raise ValueError(f"{name} has booleans for some types and importances for others. Give one kind for all.")
    return parts


def _joined(parts: dict[Any, Tensor], layout: MaskLayout) -> Tensor:
    """A type that is left out is no part of the explanation, unless its reverse is."""
    if None in parts:
        return parts[None]
    first = next(iter(parts.values()))
    shape = (max(map(len, parts.values())), *layout.shape)
    dtype = torch.promote_types(first.dtype, torch.float32)
    flat = first.new_zeros(shape) if first.dtype == torch.bool else first.new_full(shape, math.nan, dtype=dtype)
    for kind, place in layout.parts.items():
        if kind in parts:
            flat[:, *place] = parts[kind]
    return flat


def _check_cut(mask: Tensor, top_k: TopK, name: str) -> None:
    """Warn where a mask is not read as its giver seems to expect."""
    if mask.is_floating_point() and top_k is None and mask.numel():
        is_one = mask == 1
        if bool((is_one | (mask == 0) | mask.isnan()).all() & is_one.any() & ~is_one.all()):
            warn(
                f"`{name}` holds only 0.0 and 1.0, but floats are importances, of which the top 20% are kept. If the "
                f"ones are the explanation, pass `{name}.bool()`."
            )
    if top_k is not None and mask.dtype == torch.bool:
        warn_ignored("top_k", "the mask holds booleans, which are the explanation itself")


def _is_hard(mask: Tensor) -> bool:
    return mask.dtype == torch.bool or (not mask.is_floating_point() and bool(((mask == 0) | (mask == 1)).all()))
