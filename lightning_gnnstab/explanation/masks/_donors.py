"""The feature rows that take the place of a node's own."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData

from ...data import Items
from ...graph import FeatureBlock, dense, graph_in, has_roots, numbers_in_whole, take_rows
from ...numerics import forked_rng, row_keys, segment_sum, top_bits

MAX_DONOR_GRAPHS, MAX_DONOR_VALUES = 2000, 2**26


@dataclass(frozen=True)
class DonorRows:
    """Distinct rows, in an order that depends on their values alone, and how many donor nodes have each."""

    rows: Tensor
    counts: Tensor

    @classmethod
    def of(cls, values: Tensor) -> Self:
        distinct, number = row_keys(values).unique(return_inverse=True)
        first = torch.full_like(distinct, len(values))
        first.scatter_reduce_(0, number, torch.arange(len(values), device=values.device), "amin")
        return cls(values[first], segment_sum(torch.ones_like(number), number, len(distinct)))

    def __len__(self) -> int:
        return len(self.counts)

    def draw(self, hashes: Tensor) -> Tensor:
        """For each hash, the row of a uniformly random donor node."""
        ends = self.counts.cumsum(0)
        return torch.searchsorted(ends, top_bits(hashes, 62) % ends[-1], right=True)


class Donors:
    """Nodes whose features replace those of others. Make one to read the training graphs once for many calls.

    Args:
        graphs: The training graphs: a data set, a list, a loader, a data module or one graph. Where nodes have a
            ``train_mask``, it selects the donors. Of more than 2,000 graphs, or seeds of a sampler, a fixed sample is
            taken. A tensor is the feature rows themselves, and a dict has them by node type.

    Example:
        >>> from lightning_gnnstab import score_explanations, zoo
        >>> graph, donors = zoo.tr3(1)[0], Donors(torch.rand(50, 1))
        >>> nodes = torch.arange(graph.num_nodes) < 5
        >>> score_explanations(zoo.GIN(1, 3), graph, node_mask=nodes, donors=donors).score.shape
        torch.Size([1])
    """

    def __init__(self, graphs: Any) -> None:
        self._graphs = Items(graphs, "train", "donors").source
        self._stores: list[dict[str | None, Any]] | None = None
        self._rows: dict[tuple[Any, ...], DonorRows] = {}

    def _for(self, block: FeatureBlock, like: Tensor) -> DonorRows:
        """On the device and in the type of the features ``like``."""
        key = (block.node_type, block.key, like.shape[1:], like.device, like.dtype)
        if key not in self._rows:
            with torch.inference_mode(False):
                found = DonorRows.of(self._checked(self._values(block), block, like))
                self._rows[key] = DonorRows(found.rows.to(like.device, like.dtype), found.counts.to(like.device))
        return self._rows[key]

    def _values(self, block: FeatureBlock) -> list[Tensor]:
        if isinstance(self._graphs, Tensor | dict):
            given = self._graphs if isinstance(self._graphs, dict) else {None: self._graphs}
            return [dense(given[block.node_type]).detach().to_dense()] if block.node_type in given else []
        stores = (by_type.get(block.node_type, ({}, None)) for by_type in self._read())
        return [_training_rows(store, block.key, is_new) for store, is_new in stores if block.key in store]

    def _read(self) -> list[dict[str | None, Any]]:
        """The node stores of the graphs, by type, with flags for the nodes that count. A loader is run once."""
        if self._stores is None:
            stores, size, served = [], 0, defaultdict[Any, set[int]](set)
            items = Items(self._graphs, "train", "donors")
            with forked_rng(torch.device("cpu"), 0):
                for batch in map(graph_in, items.on_the_side(MAX_DONOR_GRAPHS)):
                    if not isinstance(batch, Data | HeteroData):
                        raise TypeError(f"`donors` must hold PyG graphs; got a {type(batch).__name__}.")
                    typed = dict(batch.node_items()) if isinstance(batch, HeteroData) else {None: batch.stores[0]}
                    stores.append(
                        {kind: (dict(own), _new_nodes(batch, own, served[kind])) for kind, own in typed.items()}
                    )
                    size += sum(v.numel() for store in batch.node_stores for v in store.values() if torch.is_tensor(v))
                    if size >= MAX_DONOR_VALUES:
                        break
            self._stores = stores
        return self._stores

    @staticmethod
    def _checked(parts: list[Tensor], block: FeatureBlock, like: Tensor) -> Tensor:
        whose = f"`{block.key}`" + ("" if block.node_type is None else f" of the type {block.node_type!r}")
        if not sum(map(len, parts)):
            raise ValueError(f"`donors` has no training node with {whose}. Pass the graphs that the model learnt from.")
        values = torch.cat(parts)
        if values.shape[1:] != like.shape[1:] or (values.is_floating_point() and not like.is_floating_point()):
            raise ValueError(
                f"In `donors`, {whose} has {values.dtype} rows of shape {list(values.shape[1:])}, and in the batch "
                f"{like.dtype} rows of shape {list(like.shape[1:])}. Give both the same transforms."
            )
        return values


def _new_nodes(batch: Any, store: Any, served: set[int]) -> Tensor | None:
    """Of a sampler's nodes, each once. Without a ``train_mask`` only its seeds count, if it has any."""
    if (numbers := numbers_in_whole(batch, store)) is None:
        return None
    rows = batch.root_n_id.tolist() if has_roots(batch) else range(store.get("batch_size", len(numbers)))
    rows, listed = range(len(numbers)) if "train_mask" in store else rows, numbers.tolist()
    new = {listed[row]: row for row in rows if listed[row] not in served}
    served.update(new)
    return torch.zeros_like(numbers, dtype=torch.bool).index_fill_(0, numbers.new_tensor(list(new.values())), True)


def _training_rows(store: Any, key: str, chosen: Tensor | None) -> Tensor:
    values, mask = store[key], store.get("train_mask")
    if isinstance(mask, Tensor) and len(mask) == len(values):
        flags = mask.unsqueeze(-1).flatten(1)[:, 0].bool()
        chosen = flags if chosen is None else flags & chosen
    return dense(values if chosen is None else take_rows(values, chosen.nonzero().flatten())).detach().to_dense()
