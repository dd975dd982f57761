"""Graphs in TU text files with marked edges. PyG's reader sorts the edges, which would scramble the marks."""

import pathlib
import zipfile
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import one_hot
from torch_geometric.data import Data, InMemoryDataset, download_url

from .._files import AnyPath, replacing


def read_marked_graphs(folder: AnyPath, name: str) -> list[Data]:
    """Read graphs with marked edges from TU text files, keeping the order of the edges.

    Args:
        folder: Holds ``{name}_A.txt``, and likewise ``graph_indicator``, ``graph_labels`` and ``edge_gt``, the marks.
            ``node_labels`` and ``edge_labels`` are optional.
        name: What the files' names start with.

    Returns:
        Graphs with ``y`` and ``edge_truth``. Node and edge labels become one-hot ``x`` and ``edge_attr``; without
        node labels, ``x`` is 1.
    """

    def file(part: str) -> pathlib.Path:
        return pathlib.Path(folder) / f"{name}_{part}.txt"

    def read(part: str, rows: int | None = None) -> Tensor:
        values = np.loadtxt(file(part), np.int64, delimiter=",", encoding="utf-8-sig", ndmin=2)
        if rows not in (None, len(values)):
            raise ValueError(f"{file(part)} has {len(values)} lines; expected {rows}.")
        return torch.from_numpy(values).squeeze(1)

    edges, graph = read("A") - 1, read("graph_indicator") - 1
    labels = read("graph_labels", int(graph.max()) + 1)
    x = one_hot(read("node_labels", len(graph))) if file("node_labels").exists() else torch.ones(len(graph), 1)
    per_edge = {"edge_truth": read("edge_gt", len(edges)).bool()}
    if file("edge_labels").exists():
        per_edge["edge_attr"] = one_hot(read("edge_labels", len(edges))).float()

    sizes, owner = graph.bincount(), graph[edges[:, 0]]
    local = edges - (sizes.cumsum(0) - sizes)[owner].unsqueeze(1)
    members = owner.argsort(stable=True).split(owner.bincount(minlength=len(sizes)).tolist())
    return [
        Data(own.clone(), local[ids].t().contiguous(), y=y.clone(), **{k: v[ids] for k, v in per_edge.items()})
        for own, ids, y in zip(x.float().split(sizes.tolist()), members, labels.unsqueeze(1), strict=True)
    ]


class Mutagenicity(InMemoryDataset):
    """4,337 molecules; class 0 is mutagenic, and ``edge_truth`` marks the bonds of NO2 and NH2 groups.

    Molecules: Kazius et al. 2005, and Riesen and Bunke 2008. Marks: Luo et al. 2020.

    Args:
        root: The files are read from ``root/raw``, and downloaded there if they are missing.
        transform: Applied to a graph each time that it is taken.
    """

    url = "https://github.com/flyingdoog/PGExplainer/raw/master/dataset/Mutagenicity.zip"

    def __init__(self, root: AnyPath, transform: Callable[[Data], Data] | None = None) -> None:
        super().__init__(str(root), transform)
        self.data, self.slices = self.collate(read_marked_graphs(self.raw_dir, "Mutagenicity"))

    @property
    def raw_file_names(self) -> list[str]:
        """The files that ``root/raw`` must hold."""
        parts = ("A", "graph_indicator", "graph_labels", "node_labels", "edge_labels", "edge_gt")
        return [f"Mutagenicity_{part}.txt" for part in parts]

    def download(self) -> None:
        """Fetch the archive at ``url``, and unpack it into ``root/raw``."""
        path = pathlib.Path(download_url(self.url, self.raw_dir))
        try:
            with zipfile.ZipFile(path) as archive:
                inside = {pathlib.PurePosixPath(name).name: name for name in archive.namelist()}
                for name in self.raw_file_names:
                    with replacing(pathlib.Path(self.raw_dir) / name) as scratch:
                        scratch.write_bytes(archive.read(inside[name]))
        finally:
            path.unlink()
