"""The graph classification data sets of Fang et al. by name, and their split."""

from collections.abc import Sequence

import torch
from lightning.pytorch import LightningDataModule
from torch_geometric.data import Data
from torch_geometric.loader import DataLoader

from .._checks import check_choice, check_count, warn_ignored
from .._files import AnyPath, expanded
from ._marked import Mutagenicity, read_marked_graphs
from ._motifs import ba3, tr3
from ._superpixels import mnist_superpixels

GRAPH_DATASETS = ("BA3", "TR3", "Mutagenicity", "MNIST-sp")


def graph_dataset(name: str, root: AnyPath = "data", *, num_graphs: int | None = None) -> list[Data]:
    """A graph classification data set with its true explanations.

    TR3 is the published one if ``root/TR3/raw`` holds it as TU text, and generated otherwise. In
    Mutagenicity, only mutagens keep their marks, since the groups explain nothing in the others.

    Args:
        name: One of ``GRAPH_DATASETS``.
        root: Where the files are kept or downloaded to. BA3 needs none.
        num_graphs: At most this many, always the same ones. By default 3,000 generated graphs, 10,000 digits, or all.

    Returns:
        Graphs with the class in ``y``, and ``edge_truth``, ``[edges]``, which flags the true edges.
    """
    check_choice("name", name, GRAPH_DATASETS)
    if num_graphs is not None:
        check_count("num_graphs", num_graphs)
    if name == "BA3" and str(root) != "data":
        warn_ignored("root", "BA3 is generated, not read")
    folder = expanded(root) / name
    if name == "MNIST-sp":
        return mnist_superpixels(root, num_graphs or 10_000)
    if name == "Mutagenicity":
        graphs = list(Mutagenicity(folder))
        for graph in graphs:
            graph.edge_truth = graph.edge_truth & (graph.y == 0)
    elif name == "TR3" and (folder / "raw").is_dir():
        graphs = read_marked_graphs(folder / "raw", name)
    else:
        return (ba3 if name == "BA3" else tr3)(num_graphs or 3000)
    return fixed_sample(graphs, num_graphs)


def fixed_sample(graphs: Sequence[Data], num_graphs: int | None) -> list[Data]:
    sample = torch.randperm(len(graphs), generator=torch.Generator().manual_seed(0))[:num_graphs]
    return [graphs[index] for index in sample.sort().values.tolist()]


class GraphDataModule(LightningDataModule):
    """A seeded 80/10/10 split of graphs.

    Args:
        graphs: At least ten.
        batch_size: The graphs in a batch.
        seed: Decides the split.

    Attributes:
        train: The training graphs, as a list.
        val: The validation graphs.
        test: The test graphs.

    Example:
        >>> data = GraphDataModule(ba3(20))
        >>> len(data.train), len(data.val), len(data.test)
        (16, 2, 2)
    """

    def __init__(self, graphs: Sequence[Data], batch_size: int = 64, seed: int = 0) -> None:
        super().__init__()
        if len(graphs) < 10:
            raise ValueError(f"`graphs` must hold at least ten graphs to be split; got {len(graphs)}.")
        order = torch.randperm(len(graphs), generator=torch.Generator().manual_seed(seed))
        parts = order.tensor_split([len(graphs) * 8 // 10, len(graphs) * 9 // 10])
        self.train, self.val, self.test = ([graphs[index] for index in part.tolist()] for part in parts)
        self.batch_size = batch_size

    def train_dataloader(self) -> DataLoader:
        """Batches of the training graphs, shuffled."""
        return DataLoader(self.train, self.batch_size, shuffle=True)

    def val_dataloader(self) -> DataLoader:
        """Batches of the validation graphs, in order."""
        return DataLoader(self.val, self.batch_size)

    def test_dataloader(self) -> DataLoader:
        """Batches of the test graphs, in order."""
        return DataLoader(self.test, self.batch_size)
