"""The node classification data sets of Klabunde and Lemmerich, and Cora."""

import copy
import pathlib

import torch
from lightning.pytorch import LightningDataModule
from torch.utils.data import DataLoader
from torch_geometric import datasets
from torch_geometric.data import Data
from torch_geometric.io import read_planetoid_data
from torch_geometric.loader import DataLoader as GraphLoader

from .._checks import check_choice, warn_ignored
from .._files import AnyPath, expanded
from ..graph import CropToMask, SparseFeatures

NODE_DATASETS = ("CiteSeer", "PubMed", "CS", "Physics", "Computers", "Photo", "WikiCS", "Cora")
_TRAIN_PER_CLASS, _VALIDATION_NODES, _VALIDATION_SHARE = 20, 500, 0.15


def _load(name: str, root: pathlib.Path) -> Data:
    if name in ("CS", "Physics"):
        return datasets.Coauthor(str(root / "Coauthor"), name)[0]
    if name in ("Computers", "Photo"):
        return datasets.Amazon(str(root / "Amazon"), name)[0]
    if name == "WikiCS":
        data = datasets.WikiCS(str(root / "WikiCS"), is_undirected=True)[0]
        data.train_mask, data.val_mask = data.train_mask[:, 0], data.val_mask[:, 0]
        del data.stopping_mask
        return data
    raw = root / "Planetoid" / name / "raw"
    if (raw / f"ind.{name.lower()}.test.index").exists():  # writes nothing, so `root` may be read-only
        return read_planetoid_data(str(raw), name)
    return datasets.Planetoid(str(root / "Planetoid"), name)[0]


def _split(data: Data, train_share: float | None, seed: int) -> None:
    generator = torch.Generator().manual_seed(seed)
    part = torch.full_like(data.y, 2)
    for label in data.y.unique():
        nodes = (data.y == label).nonzero().flatten()
        nodes = nodes[torch.randperm(len(nodes), generator=generator)]
        train = _TRAIN_PER_CLASS if train_share is None else max(1, round(train_share * len(nodes)))
        part[nodes[:train]] = 0
        if train_share is not None:
            part[nodes[-max(1, round(_VALIDATION_SHARE * len(nodes))) :]] = 1
    if train_share is None:
        rest = (part == 2).nonzero().flatten()
        part[rest[torch.randperm(len(rest), generator=generator)[:_VALIDATION_NODES]]] = 1
    data.train_mask, data.val_mask, data.test_mask = part == 0, part == 1, part == 2


def node_dataset(name: str, root: AnyPath = "data", *, train_share: float | None = None, seed: int = 0) -> Data:
    """A node classification data set with raw features and its split.

    The split is the public one (WikiCS: the first). Without one, 20 nodes of each class train and 500 validate.

    Args:
        name: One of ``NODE_DATASETS``.
        root: Where the files are kept, or downloaded to by PyG.
        train_share: Split at random instead: this share of each class trains, and 15% validates.
        seed: Decides a split that is not the public one.

    Returns:
        One graph with ``x``, ``y``, ``train_mask``, ``val_mask`` and ``test_mask``.
    """
    check_choice("name", name, NODE_DATASETS)
    if train_share is not None and not 0 < train_share < 1 - _VALIDATION_SHARE:
        raise ValueError(f"`train_share` must lie between 0 and 0.85; got {train_share!r}.")
    data = copy.copy(_load(name, expanded(root)))
    if train_share is not None or "train_mask" not in data:
        _split(data, train_share, seed)
    elif seed:
        warn_ignored("seed", f"{name} has a public split; pass `train_share` for a random one")
    return data


class NodeDataModule(LightningDataModule):
    """Serves one graph whole, with sparse features.

    Args:
        data: A graph with ``train_mask``, ``val_mask`` and ``test_mask``.
        num_hops: The model's depth. Training and validation then get only what such a model can see from their
            nodes; see ``CropToMask``.

    Attributes:
        data: The whole graph, after ``SparseFeatures``.
    """

    def __init__(self, data: Data, num_hops: int | None = None) -> None:
        super().__init__()
        self.data = SparseFeatures()(data)
        self._parts = {
            stage: self.data if num_hops is None else CropToMask(f"{stage}_mask", num_hops)(self.data)
            for stage in ("train", "val")
        }

    def train_dataloader(self) -> DataLoader:
        """One batch, cropped to ``train_mask`` if there is a ``num_hops``."""
        return GraphLoader([self._parts["train"]])

    def val_dataloader(self) -> DataLoader:
        """One batch, cropped to ``val_mask`` if there is a ``num_hops``."""
        return GraphLoader([self._parts["val"]])

    def test_dataloader(self) -> DataLoader:
        """One batch: the whole graph."""
        return GraphLoader([self.data])
