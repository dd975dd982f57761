"""Undoing PyG's collation for all graphs of a batch at once.

PyG guesses from sizes whether an attribute belongs to nodes, edges or graphs, and is wrong when two sizes coincide.
The rule here also reads names and the slices that collation recorded, and asks where neither tells.
"""

import copy
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, Literal

import torch
from torch import Tensor
from torch_geometric.data import Batch, Data

from ..._compat import collated_offsets, collated_slices
from ...numerics import pointers
from ..lazy import detached
from ._irregular import Irregular, Path, Ragged, Rule, by_row, ptr_key

Owner = Literal["node", "edge", "graph"]
_NODE_KEYS = ("x", "pos", "z", "n_id", "train_mask", "val_mask", "test_mask")
_LINK_KEYS = ("edge_label", "edge_label_index")
REBUILT = (
    *("edge_index", "batch", "ptr", "num_nodes"),
    *("batch_size", "input_id", "num_sampled_nodes", "num_sampled_edges"),
)


class TiedSizesError(ValueError):
    def __init__(self, keys: list[str]) -> None:
        super().__init__(
            f"The batch has as many nodes as edges, so {keys[0]!r} could belong to either. List the edge attributes: "
            f"`ModelAdapter(edge_keys=[{keys[0]!r}])`, or `edge_keys=[]` if there are none."
        )
        self.keys = keys

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.keys,)


def named_as_edges(key: str) -> bool:
    return "edge" in key or key in ("e_id", "adj_t")


def _of_other_edges(key: str, others: Iterable[str]) -> bool:
    """Whether it is named after a second set of edges, as ``far_edge_attr`` is after ``far_edge_index``."""
    affixes = (other.split("edge_index", 1) for other in others)
    return any(key.startswith(f"{prefix}edge") and key.endswith(suffix) for prefix, suffix in affixes)


def owner_of(
    key: str, fits: list[Owner], edge_keys: tuple[str, ...] | None, label: str, other_edges: Iterable[str]
) -> Owner | None:
    """Choose among the owners whose sizes the attribute ``fits``. ``None`` stands for a length of its own."""
    if key in _LINK_KEYS or _of_other_edges(key, other_edges):
        return None
    if key == "seed_time" and "graph" in fits:
        return "graph"
    if "edge" in fits and named_as_edges(key):
        return "edge"
    if key in (*_NODE_KEYS, label) or "node" in key or edge_keys is not None:
        fits = [owner for owner in fits if owner != "edge"]
    if "node" in fits and "edge" in fits:
        raise TiedSizesError([key])
    if "node" in fits and "graph" in fits:  # graphs of one node
        return "graph" if key == label else "node"
    return "graph" if "graph" in fits else fits[0] if fits else None


def _leaves(path: Path, value: Any, slices: Any, offsets: Any) -> Iterator[tuple[Path, Any, Any, Any]]:
    """PyG collates dicts, and lists of tensors, entry by entry."""
    entries = value if isinstance(value, Mapping) else dict(enumerate(value)) if isinstance(value, list) else {}
    collated = isinstance(slices, Mapping | list) and len(slices) == len(entries)
    if entries and (collated or (slices is None and all(isinstance(entry, Tensor) for entry in entries.values()))):
        for key, entry in entries.items():
            yield from _leaves((*path, key), entry, *((slices[key], offsets[key]) if collated else (None, None)))
    else:
        yield path, value, slices, offsets


class Separation:
    """Sorts the attributes into ``rows`` by owner, ``irregular`` ones, and ``other`` ones that have no graph."""

    def __init__(
        self, data: Data, batch: Tensor, counts: dict[Owner, Tensor], graph_of_edge: Tensor, label: str
    ) -> None:
        self._data, self._batch, self._counts, self._label = data, batch, counts, label
        self._num_graphs = len(counts["graph"])
        self._graph_of: dict[Owner, Tensor] = {"node": batch, "edge": graph_of_edge}
        self._graph_of["graph"] = torch.arange(self._num_graphs, device=batch.device)
        self._slices = collated_slices(data)
        self._has_own_inc = type(data).__inc__ is not Data.__inc__
        self.rows: dict[Owner, dict[str, Tensor]] = {"node": {}, "edge": {}, "graph": {}}
        self.irregular = Irregular()
        self.other: dict[str, Any] = {}

    def read(self, edge_keys: tuple[str, ...] | None) -> None:
        data, offsets = self._data, collated_offsets(self._data)
        self._edge_keys, keys = edge_keys, [key for key, _ in data.items() if key not in (*REBUILT, "adj_t")]
        followers = [key for key in keys if self._is_follower(key)]
        indices = [key for key in keys if "edge_index" in key and key not in (*followers, *(edge_keys or ()))]
        self._other_edges = [key for key in indices if isinstance(data[key], Tensor) and data[key].dim() == 2]
        tied = []
        for key in (key for key in keys if key not in (*followers, *map(ptr_key, followers))):
            for leaf in _leaves((key,), data[key], self._slices.get(key), offsets.get(key)):
                try:
                    self._add(*leaf)
                except TiedSizesError as tie:
                    tied += tie.keys
        if tied:
            raise TiedSizesError(tied)
        for key in followers:
            self._add_follower(key)

    def _is_follower(self, key: str) -> bool:
        named = key.endswith("_batch") and key not in self._slices and key.removesuffix("_batch") in self._data
        return named and isinstance(self._data[key], Tensor) and self._data[key].dim() == 1

    def _add_follower(self, key: str) -> None:
        followed, graph = key.removesuffix("_batch"), self._data[key]
        owners = [owner for owner, rows in self.rows.items() if followed in rows]
        owner = "edge" if followed == "edge_index" else next(iter(owners), None)
        self.irregular.rules[key] = Rule((key,), numbers="graph", has_ptr=ptr_key(key) in self._data)
        if owner is None:
            self.irregular.ragged[key] = Ragged(graph * 0, graph.bincount(minlength=self._num_graphs))
        else:
            self.rows[owner][key] = torch.zeros_like(self._graph_of[owner])

    def _add(self, path: Path, value: Any, slices: Any, offsets: Any) -> None:
        name = path[0] + "".join(f"[{key!r}]" for key in path[1:])
        key = next(part for part in reversed(path) if isinstance(part, str))  # what PyG asks `__inc__` about
        rule: Rule | None = Rule(path)
        if isinstance(value, Tensor) and value.dim() and not value.is_nested:
            dim = self._data.__cat_dim__(key, value, self._data.stores[0])
            if isinstance(dim, tuple):
                rule = self._add_matrix(name, path, detached(value))
            else:
                rule = self._add_tensor(name, key, path, detached(value), dim, slices, offsets)
        elif isinstance(value, list) and slices is not None and len(value) == self._num_graphs:
            self.irregular.listed[name] = value
        else:
            self.other[name] = value
        if rule is None:
            self.other[name], rule = detached(value), Rule(path)
        if rule != Rule((name,)):
            self.irregular.rules[name] = rule

    def _add_matrix(self, name: str, path: Path, matrix: Tensor) -> Rule | None:
        if matrix.shape != (len(self._batch),) * 2:
            return None
        entries = matrix.to_sparse_coo().coalesce()
        graph = self._batch[entries.indices()[0]]
        ends = entries.indices().t() - pointers(self._counts["node"])[graph].unsqueeze(1)
        self.irregular.ragged[name] = Ragged(ends, graph.bincount(minlength=self._num_graphs), entries.values())
        return Rule(path, numbers="node", layout=matrix.layout)

    def _add_tensor(
        self, name: str, key: str, path: Path, value: Tensor, dim: int | None, slices: Any, offsets: Any
    ) -> Rule | None:
        if dim is None and not self._slices and self._num_graphs == 1:  # PyG would stack it along a new dimension
            self.irregular.ragged[name] = Ragged(value.unsqueeze(0), self._counts["graph"])
            return Rule(path)
        rule = Rule(path, (dim or 0) % value.dim(), layout=value.layout)
        is_sparse = value.layout != torch.strided
        rows = value.to_sparse_coo() if is_sparse else value.movedim(rule.dim, 0) if rule.dim else value
        if is_sparse or not isinstance(slices, Tensor) or int(slices[-1]) != len(rows):  # changed since collation
            slices = offsets = None
        is_plain = is_sparse or value.dtype == torch.bool or (slices is not None and offsets is None)
        increments = None if is_plain else self._increments(key, value, rule.dim, offsets)
        owner = self._owner(name, rows, slices, is_index=increments is not None and rule.dim > 0)
        sizes = self._counts[owner] if owner else self._sizes(rows, slices, increments)
        if sizes is None or (is_sparse and owner is None):
            return None
        if increments is not None:
            graph = self._graph_of[owner] if owner else torch.repeat_interleave(sizes)
            rows = rows - by_row((increments.cumsum(0) - increments)[graph], rows).to(rows.dtype)
            rule = replace(rule, numbers=self._numbered(rows, graph, increments, owner))
            if rule.numbers == "own":
                self.irregular.increments[name] = increments
        if owner:
            self.rows[owner][name] = rows
        else:
            self.irregular.ragged[name] = Ragged(rows, sizes)
        return rule

    def _owner(self, name: str, rows: Tensor, slices: Tensor | None, is_index: bool) -> Owner | None:
        fits = [owner for owner, graph in self._graph_of.items() if len(graph) == len(rows)]
        if name in (self._edge_keys or ()):
            if "edge" not in fits:
                edges = len(self._graph_of["edge"])
                raise ValueError(f"`edge_keys` names {name!r}, which has {len(rows)} rows for {edges} edges.")
            return "edge"
        if slices is not None and name not in ("x", "edge_attr"):
            fits = [owner for owner in fits if torch.equal(slices.diff().to(self._counts[owner]), self._counts[owner])]
        return None if is_index else owner_of(name, fits, self._edge_keys, self._label, self._other_edges)

    def _sizes(self, rows: Tensor, slices: Tensor | None, increments: Tensor | None) -> Tensor | None:
        """Each graph's number of rows. Where collation has not recorded it, an index tells by the nodes it names."""
        if slices is not None:
            return slices.diff().to(self._batch.device)
        if self._num_graphs == 1:
            return self._counts["graph"] * len(rows)
        if increments is None or rows.is_floating_point() or not rows.numel():
            return None
        if not 0 <= int(rows.min()) <= int(rows.max()) < len(self._batch):
            return None
        graph = self._batch[rows.reshape(len(rows), -1)[:, 0]]
        return None if bool((graph.diff() < 0).any()) else graph.bincount(minlength=self._num_graphs)

    def _increments(self, key: str, value: Tensor, dim: int, offsets: Tensor | None) -> Tensor | None:
        """``[graphs, ...]``: what ``__inc__`` says for each graph, or ``None`` if that is 0."""
        is_root = key == "root_n_id" and isinstance(self._data, Batch) and not self._slices  # of ShaDow's subgraphs
        by_nodes = self._counts["node"] if "index" in key or key == "face" or is_root else None
        unrecorded = offsets is None and self._num_graphs > 1
        if unrecorded or not (self._has_own_inc or "batch" in key):
            return by_nodes
        last = self._last_graph
        own = last[key] if isinstance(last.get(key), Tensor) else value
        increments = torch.as_tensor(last.__inc__(key, own, last.stores[0])).cpu().unsqueeze(0)
        if offsets is not None and self._num_graphs > 1:
            increments = torch.cat([offsets.diff(dim=0).cpu(), increments])
        if increments.dim() > 1:  # one for each row of a bipartite index, say
            shape = [1] * (value.dim() + 1 - increments.dim()) + list(increments.shape[1:])
            increments = increments.view(-1, *shape).squeeze(dim + 1)
        return increments.to(self._batch.device) if bool(increments.any()) else None

    def _numbered(self, rows: Tensor, graph: Tensor, increments: Tensor, owner: Owner | None) -> Any:
        if rows.is_floating_point() or increments.dim() > 1:
            return "own"
        inside = bool((rows < by_row(increments[graph], rows)).all())  # a data set's `graph_index` is not
        kinds: list[Owner] = ["edge", "node"] if owner == "edge" else ["node", "edge"]
        kinds = kinds if self._has_own_inc else ["node"]
        return next((kind for kind in kinds if inside and torch.equal(increments, self._counts[kind])), "own")

    @cached_property
    def _last_graph(self) -> Data:
        """Collation records every graph's increment but the last one's."""
        if self._num_graphs == 1 or not isinstance(self._data, Batch):
            return self._data
        data = copy.copy(self._data)
        for key, value in self._data.items():
            if key in self._slices and isinstance(value, Tensor) and not self._is_as_collated(key, value):
                del data[key]
        return data.get_example(self._num_graphs - 1)

    def _is_as_collated(self, key: str, value: Tensor) -> bool:
        if value.layout != torch.strided or not value.dim():
            return False
        return value.size(self._data.__cat_dim__(key, value, self._data.stores[0]) or 0) == int(self._slices[key][-1])
