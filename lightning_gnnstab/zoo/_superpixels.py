"""MNIST digits as graphs of superpixels. ``x`` is intensity and position; true edges join two lit ones."""

import gzip

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.datasets import MNISTSuperpixels
from torch_geometric.utils import coalesce, remove_self_loops, to_undirected

from .._files import AnyPath, expanded
from ..numerics import segment_mean

_SIDE, _LIT, _ITERATIONS = 28, 0.25, 5
_INTENSITY_WEIGHT = 8.0  # black against white counts like this many pixels of distance


def _marked(intensity: Tensor, pos: Tensor, edge_index: Tensor, y: Tensor) -> Data:
    truth = (intensity.flatten() > _LIT)[edge_index].all(0)
    return Data(torch.cat([intensity, 2 * pos / _SIDE - 1], 1), edge_index, y=y.view(1), edge_truth=truth)


def superpixel_graphs(images: Tensor, labels: Tensor) -> list[Data]:
    """Cut images into about 75 regions, and join those that touch.

    The regions are k-means clusters of intensity and position, as in SLIC (Achanta et al. 2012).

    Args:
        images: ``[images, 28, 28]``, with values from 0 to 1.
        labels: ``[images]``.

    Returns:
        Graphs with intensity and position in ``x``, ``[regions, 3]``, and the label in ``y``. ``edge_truth`` flags the
        edges between two regions whose intensity is above 0.25.
    """
    if images.shape[1:] != (_SIDE, _SIDE) or len(images) != len(labels):
        raise ValueError(f"`images` must be [{len(labels)}, 28, 28], one for each label; got {list(images.shape)}.")
    pixels = torch.cartesian_prod(torch.arange(_SIDE), torch.arange(_SIDE)).float()
    grid = torch.arange(_SIDE**2).view(_SIDE, _SIDE)
    touching = torch.cat([torch.stack([g[:-1].flatten(), g[1:].flatten()]) for g in (grid, grid.t())], 1)
    staggered = [(row + 0.5, column + 0.5 + row % 2 / 2) for row in range(10) for column in range(8 - row % 2)]
    seeds = torch.tensor(staggered) * torch.tensor([_SIDE / 10, _SIDE / 8]) - 0.5
    cells = torch.cdist(pixels, seeds).argmin(1)

    graphs = []
    for image, label in zip(images, labels, strict=True):
        points, region = torch.cat([image.reshape(-1, 1) * _INTENSITY_WEIGHT, pixels], 1), cells
        for _ in range(_ITERATIONS):
            centres = segment_mean(points, region, int(region.max()) + 1)
            region = torch.cdist(points, centres).argmin(1).unique(return_inverse=True)[1]
        centres = segment_mean(points, region, int(region.max()) + 1)
        edge_index = to_undirected(remove_self_loops(region[touching])[0])
        graphs.append(_marked(centres[:, :1] / _INTENSITY_WEIGHT, centres[:, 1:], edge_index, label.long()))
    return graphs


def mnist_superpixels(root: AnyPath = "data", num_graphs: int = 10_000) -> list[Data]:
    """MNIST digits as graphs of superpixels.

    Args:
        root: If ``root/MNIST/raw`` has the test digits' gzipped IDX files, the graphs are built from them. Otherwise
            PyG's ``MNISTSuperpixels`` is downloaded into ``root``.
        num_graphs: Take at most this many, from the start.

    Returns:
        Graphs in the form that ``superpixel_graphs`` gives.
    """
    raw = expanded(root) / "MNIST" / "raw"
    files = [raw / "t10k-images-idx3-ubyte.gz", raw / "t10k-labels-idx1-ubyte.gz"]
    if not all(file.exists() for file in files):
        published = MNISTSuperpixels(str(expanded(root) / "MNISTSuperpixels"))[:num_graphs]
        return [_marked(data.x, data.pos, coalesce(data.edge_index), data.y) for data in published]
    images, labels = (
        torch.tensor(np.frombuffer(gzip.decompress(file.read_bytes()), np.uint8, offset=header))
        for file, header in zip(files, (16, 8), strict=True)
    )
    return superpixel_graphs(images.view(-1, _SIDE, _SIDE)[:num_graphs] / 255, labels[:num_graphs])
