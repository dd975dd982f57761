"""The data sets and models of the two papers."""

from ._marked import Mutagenicity, read_marked_graphs
from ._models import GAT, GCN, GIN
from ._motifs import ba3, tr3
from ._named import GRAPH_DATASETS, GraphDataModule, graph_dataset
from ._nodes import NODE_DATASETS, NodeDataModule, node_dataset
from ._superpixels import mnist_superpixels, superpixel_graphs

__all__ = [
    "GAT",
    "GCN",
    "GIN",
    "GRAPH_DATASETS",
    "NODE_DATASETS",
    "GraphDataModule",
    "Mutagenicity",
    "NodeDataModule",
    "ba3",
    "graph_dataset",
    "mnist_superpixels",
    "node_dataset",
    "read_marked_graphs",
    "superpixel_graphs",
    "tr3",
]
