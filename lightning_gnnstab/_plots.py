"""The two pictures that TensorBoard and the report share. They draw on axes that the caller made."""

from itertools import cycle
from typing import Any

import networkx as nx
import numpy as np
import torch
from torch import Tensor

ACCENT, TRUTH, MUTED, INK = "#c2410c", "#93c5fd", "#b6bcc6", "#1f2937"
_MARKERS, _ALL_LABELLED, _LABEL_LENGTH = "os^Dvph", 40, 14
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


def draw_graph(axes: Any, drawing: Any) -> None:
    """A ``Drawing``: the explanation in orange, over blue where the truth is known."""
    graph, edges, explained = nx.empty_graph(drawing.num_nodes), drawing.edges, drawing.explained
    graph.add_edges_from(edges.t().tolist())
    ends = [node for node in (drawing.target, drawing.destination) if node is not None]
    # Separate parts are tied together for the layout alone, or they would land on each other.
    tied = nx.Graph(graph)
    nx.add_path(tied, [min(part) for part in nx.connected_components(graph)], weight=2)
    layout = nx.kamada_kawai_layout(tied)
    points = np.array([layout[node] for node in range(drawing.num_nodes)])
    for chosen, colour, width in ((drawing.truth, TRUTH, 7.0), (~explained, MUTED, 1.2), (explained, ACCENT, 2.4)):
        if chosen is not None and chosen.any():
            pairs = points[edges[:, chosen].numpy()]
            line = np.pad(pairs, ((1, 0), (0, 0), (0, 0)), constant_values=np.nan).swapaxes(0, 1)  # NaN lifts the pen
            axes.plot(*line.reshape(-1, 2).T, color=colour, linewidth=width, solid_capstyle="round")
    _draw_nodes(axes, drawing, points)
    if len(ends) == 2:
        axes.plot(*points[ends].T, color=INK, linestyle="--", linewidth=1.2, zorder=4)
    for node, fill in zip(ends, (INK, "white"), strict=False):
        axes.scatter(*points[node], s=160, marker="*", color=fill, edgecolors=INK, zorder=5)
    axes.set_aspect("equal", adjustable="datalim")
    axes.set_axis_off()


def _draw_nodes(axes: Any, drawing: Any, points: np.ndarray) -> None:
    count, size = drawing.num_nodes, 14 if drawing.num_nodes < 50 else 6
    chosen = np.zeros(count, bool) if drawing.explained_nodes is None else drawing.explained_nodes.numpy()
    if drawing.true_nodes is not None:
        axes.scatter(*points[drawing.true_nodes.numpy()].T, s=10 * size, color=TRUTH, zorder=2)
    types = np.array(drawing.node_types or [""] * count)
    sizes, colours = size * (1 + 2 * chosen) * (2 if drawing.node_types else 1), np.where(chosen, ACCENT, INK)
    for name, marker in zip(sorted(set(types)), cycle(_MARKERS), strict=False):
        own = types == name
        axes.scatter(*points[own].T, s=sizes[own], c=colours[own], marker=marker, zorder=3)
        axes.scatter([], [], s=20, color=INK, marker=marker, label=_short(name))
    if drawing.node_types:
        axes.legend(loc="upper center", bbox_to_anchor=(0.5, 0.02), ncols=2, frameon=False, fontsize=8, handletextpad=0)
    if drawing.node_labels is not None:
        chosen = chosen | np.isin(np.arange(count), [drawing.target, drawing.destination])
        chosen[drawing.edges[:, drawing.explained].numpy()] = True
        for node in range(count) if count <= _ALL_LABELLED else np.flatnonzero(chosen)[:_ALL_LABELLED]:
            text = _short(drawing.node_labels[node])
            axes.annotate(text, points[node], (3, 3), textcoords="offset points", fontsize=7, parse_math=False)


def _short(text: str) -> str:
    return text if len(text) <= _LABEL_LENGTH else text[: _LABEL_LENGTH - 1] + "…"
