"""The two pictures that TensorBoard and the report share. They draw on axes that the caller made."""

from typing import Any

import networkx as nx
import numpy as np
import torch
from torch import Tensor

ACCENT, TRUTH, MUTED, INK = "#c2410c", "#93c5fd", "#b6bcc6", "#1f2937"
_PAIR_MEASURES = {
    "disagreement": ("Disagreement, %", 100),
    "mae": ("Mean absolute difference", 1),
    "positive_overlap": ("Overlap of positives, %", 100),
    "top_k_overlap": ("Overlap of the top lists, %", 100),
}


def draw_pairs(axes: Any, pairs: Tensor, measure: str = "disagreement") -> None:
    """A heat map of a measure for each pair of members."""
    label, scale = _PAIR_MEASURES[measure]
    values = scale * pairs.clone().fill_diagonal_(torch.nan)
    highest = max(float(values.nan_to_num().max()), scale / 100 if scale > 1 else 1e-12)
    colours, highest = ("Oranges_r", scale) if "overlap" in measure else ("Oranges", highest)  # white is steady
    image = axes.imshow(values.numpy(), cmap=colours, vmin=0, vmax=highest)
    axes.set(xlabel="Member", ylabel="Member")
    axes.locator_params(integer=True)
    axes.figure.colorbar(image, ax=axes, label=label, shrink=0.8)


def draw_graph(
    axes: Any, num_nodes: int, edges: Tensor, explained: Tensor, truth: Tensor | None, target: int | None
) -> None:
    """The explanation in orange, over a blue band where the true edges are known."""
    graph = nx.empty_graph(num_nodes)
    graph.add_edges_from(edges.t().tolist())
    # Separate parts are tied together for the layout alone, or they would land on each other.
    tied = nx.Graph(graph)
    nx.add_path(tied, [min(part) for part in nx.connected_components(graph)], weight=2)
    layout = nx.kamada_kawai_layout(tied)
    points = np.array([layout[node] for node in range(num_nodes)])
    for chosen, colour, width in ((truth, TRUTH, 7.0), (~explained, MUTED, 1.2), (explained, ACCENT, 2.4)):
        if chosen is not None and chosen.any():
            ends = points[edges[:, chosen].numpy()]
            line = np.pad(ends, ((1, 0), (0, 0), (0, 0)), constant_values=np.nan).swapaxes(0, 1)  # NaN lifts the pen
            axes.plot(*line.reshape(-1, 2).T, color=colour, linewidth=width, solid_capstyle="round")
    axes.scatter(*points.T, s=14 if num_nodes < 50 else 6, color=INK, zorder=3)
    if target is not None:
        axes.scatter(*points[target], s=160, marker="*", color=INK, zorder=4)
    axes.set_aspect("equal", adjustable="datalim")
    axes.set_axis_off()
