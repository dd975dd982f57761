"""The data sets and models of the two papers, and molecules from a CSV file."""

from ._marked import Mutagenicity, read_marked_graphs
from ._models import GAT, GCN, GIN
from ._molecule_model import MoleculeGNN
from ._molecules import MoleculeDataModule, MoleculeTable, read_molecules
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
    "MoleculeDataModule",
    "MoleculeGNN",
    "MoleculeTable",
    "Mutagenicity",
    "NodeDataModule",
    "ba3",
    "graph_dataset",
    "mnist_superpixels",
    "node_dataset",
    "read_marked_graphs",
    "read_molecules",
    "superpixel_graphs",
    "tr3",
]
