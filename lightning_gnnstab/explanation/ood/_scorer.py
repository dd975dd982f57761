"""How realistic a graph is: the reconstruction loss of a VGAE trained on real ones."""

import math
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.nn import VGAE

from ..._checks import check_count
from ..._files import check_version
from ...graph import Graphs
from ...numerics import forked_rng
from ..networks import MAX_GRAPHS, GCNEncoder, NodeInputs, corpus, minibatches, training_mode
from ._reconstruction import reconstruction_loss

_VERSION = 1
_BATCH_SIZE, _LEARNING_RATE, _MIN_STEPS_PER_EPOCH = 128, 1e-2, 5
_HELD_OUT_SHARE, _MIN_HELD_OUT = 0.2, 10
_SMALLEST_LOSS = 1e-6


class OODScorer:
    """Maps a batch to one loss for each graph; ``fit_ood`` makes it. It follows the batch's device.

    It is no ``nn.Module``, so it never joins the parameters or the ``state_dict`` of a module that holds it.

    Args:
        encoder: The VGAE's.
        trend: The intercept and slope of real graphs' losses over their log size.
        residuals: The sorted distances of held-out real graphs from that line.
    """

    def __init__(self, encoder: GCNEncoder, trend: Tensor, residuals: Tensor) -> None:
        self._encoder, self._trend, self._residuals = encoder.requires_grad_(False), trend, residuals

    def __call__(self, batch: Data) -> Tensor:
        """How badly the VGAE reconstructs each graph.

        Args:
            batch: A PyG ``Data`` or ``Batch``.

        Returns:
            ``[graphs]``: the mean loss over a graph's edges plus that over its non-edges.
        """
        return self._loss(Graphs.from_data(batch, edge_keys=()))

    def typicality(self, batch: Data) -> Tensor:
        """How typical each graph's loss is of real graphs, which is OAR's calibrated weight.

        Args:
            batch: A PyG ``Data`` or ``Batch``.

        Returns:
            ``[graphs]``: the share of held-out real graphs whose loss is as unusual, high or low, for their size.
        """
        return self._weighting_loss(Graphs.from_data(batch, edge_keys=()), True).reciprocal()

    def _loss(self, graphs: Graphs) -> Tensor:
        if graphs.types is not None:
            raise NotImplementedError("The VGAE knows no types, so it cannot judge heterogeneous graphs.")
        with torch.inference_mode(False), torch.no_grad(), torch.autocast(graphs.device.type, enabled=False):
            encoder, graphs = self._encoder.to(graphs.device), graphs.by_destination()
            return reconstruction_loss(encoder.mean(encoder.hidden(graphs, graphs.edge_index)), graphs)

    def _weighting_loss(self, graphs: Graphs, calibrated: bool) -> Tensor:
        loss = self._loss(graphs)
        if not calibrated:
            return loss.clamp(min=_SMALLEST_LOSS)
        if not len(self._residuals):
            raise ValueError(
                f"Calibration needs at least {round(_MIN_HELD_OUT / _HELD_OUT_SHARE)} graphs in `fit_ood`. For "
                "one large graph, pass `num_hops` there."
            )
        known, residual = self._residuals.to(loss.device), loss - _size_terms(graphs) @ self._trend.to(loss.device)
        below = torch.searchsorted(known, residual + 1e-5)
        above = len(known) - torch.searchsorted(known, residual - 1e-5)
        return ((len(known) + 1) / (2 * torch.minimum(below, above) + 1)).clamp(min=1)

    def state_dict(self) -> dict[str, Any]:
        """The scorer in a form for saving.

        Returns:
            Tensors and built-in values alone, so ``torch.load(weights_only=True)`` reads it.
        """
        weights = {name: value.cpu() for name, value in self._encoder.state_dict().items()}
        return {"version": _VERSION, "encoder": weights, "trend": self._trend, "residuals": self._residuals}

    @classmethod
    def from_state_dict(cls, state: dict[str, Any]) -> "OODScorer":
        """Load a saved scorer.

        Args:
            state: What ``state_dict`` gave, in this or an earlier release.

        Returns:
            The scorer.
        """
        check_version(state, _VERSION, "The OOD scorer's state")
        weights = state["encoder"]
        width, features = weights["inputs.linear.weight"].shape
        with forked_rng(torch.device("cpu")), torch.inference_mode(False):
            inputs = NodeInputs(features, width, "inputs.degrees.weight" in weights)
            encoder = GCNEncoder(inputs, len(weights["mean.bias"])).float()
            encoder.load_state_dict(weights)
        return cls(encoder, state["trend"].cpu(), state["residuals"].cpu())


def _size_terms(graphs: Graphs) -> Tensor:
    log_size = graphs.ptr.diff().clamp(min=1).float().log()
    return torch.stack([torch.ones_like(log_size), log_size], 1)


def fit_ood(
    graphs: Any,
    *,
    epochs: int = 20,
    seed: int = 0,
    hidden: int = 16,
    latent: int = 8,
    structure: bool = True,
    num_hops: int | None = None,
    max_graphs: int = MAX_GRAPHS,
    device: torch.device | str | None = None,
) -> OODScorer:
    """Train a VGAE (Kipf and Welling 2016, https://arxiv.org/abs/1611.07308) and return the OOD scorer.

    Args:
        graphs: A graph, a data set, a list, a loader, or a data module for its training graphs. From 50 graphs on, a
            fifth calibrates the scorer.
        epochs: Passes over the graphs.
        seed: The same seed and graphs give the same scorer. Global random numbers are left alone.
        hidden: The width of the GCN encoder.
        latent: The size of a node's code.
        structure: Give the encoder node degrees beside the features.
        num_hops: For a node task, the model's depth: the VGAE then learns from receptive fields.
        max_graphs: A larger data set is sampled.
        device: Where to train; by default where the graphs are.

    Returns:
        The scorer, to pass as ``ood``.

    Example:
        >>> from lightning_gnnstab import zoo
        >>> graphs = zoo.tr3(8)
        >>> fit_ood(graphs, epochs=1)(graphs[0]).shape
        torch.Size([1])
    """
    for name, value in (("epochs", epochs), ("hidden", hidden), ("latent", latent)):
        check_count(name, value)
    real = corpus(graphs, max_graphs, num_hops, seed, device).by_destination()
    held_out = round(_HELD_OUT_SHARE * len(real))
    learning = len(real) - held_out if held_out >= _MIN_HELD_OUT else len(real)
    with training_mode(seed, real.device):
        encoder = GCNEncoder(NodeInputs.fitted(real, hidden, structure), latent)
        vgae = VGAE(encoder).to(real.device, torch.float32)
        optimizer = torch.optim.Adam(vgae.parameters(), _LEARNING_RATE)
        steps_per_pass = math.ceil(learning / _BATCH_SIZE)
        passes = epochs * math.ceil(_MIN_STEPS_PER_EPOCH / steps_per_pass)
        for chosen in minibatches(learning, _BATCH_SIZE, passes, real.device):
            batch = real.select(chosen)
            loss = reconstruction_loss(vgae.encode(batch, batch.edge_index), batch).mean()
            optimizer.zero_grad()
            (loss + vgae.kl_loss() / batch.num_nodes).backward()
            optimizer.step()
        optimizer.zero_grad()

        scorer = OODScorer(encoder, torch.zeros(2), torch.zeros(0))
        if learning < len(real):
            rest = real.select(torch.arange(learning, len(real), device=real.device))
            terms, losses = _size_terms(rest).cpu(), scorer._loss(rest).cpu()
            trend = (torch.linalg.pinv(terms.double(), rtol=1e-6) @ losses.double()).float()
            scorer = OODScorer(encoder, trend, (losses - terms @ trend).sort().values)
    return scorer
