"""PyG's own algorithms, on any model that the adapter can call."""

import copy
import warnings
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn
from torch_geometric import explain as pyg
from torch_geometric.explain.algorithm import ExplainerAlgorithm
from torch_geometric.nn import MessagePassing

from ..._checks import warn_ignored
from ..._compat import is_trained
from ...graph import dense
from ...model import check_single_network, dtype_of, isolated
from ...numerics import derive
from ..engine import ExplainedBatch
from ..networks import minibatches
from ._base import BatchedExplainer, TrainedExplainer
from ._masked import MaskedModel
from ._probes import graph_layers

_BATCH_SIZE = 64
_NODE_MASKS = {"nodes": "object", "features": "attributes", "columns": "common_attributes"}


class _Embeddings(MessagePassing):
    """PGExplainer takes the last graph layer's output for the nodes' embeddings. This one repeats the right one."""

    def __init__(self) -> None:
        super().__init__()
        self.explain = False

    def forward(self, embeddings: Tensor) -> Tensor:
        return embeddings


class _AsPyG(nn.Module):
    """The model as PyG's algorithms expect one: ``(x, edge_index)`` to multi-class logits, or to one value.

    The crop around a link passes for a graph with one output.
    """

    def __init__(self, batch: ExplainedBatch, explainer: str) -> None:
        super().__init__()
        if batch.decisions.size(1) > 1:
            raise NotImplementedError(f"{explainer} cannot explain multi-label outputs. Use 'gnnexplainer'.")
        if batch.graphs.types is not None:
            raise NotImplementedError(
                f"{explainer} is not run on heterogeneous graphs. Run PyG's Explainer in a callable that returns its "
                "HeteroExplanation, or score that directly."
            )
        if explainer == "PGExplainer":
            check_single_network(batch.caller.model, explainer, "the last graph layer")
        self.model, self.masked = batch.caller.model, MaskedModel(batch, explainer)
        # In a node task, PyG would count it as one more hop.
        self.embeddings = nn.Identity() if batch.graphs.rows_are_nodes else _Embeddings()
        self.training = False  # algorithms hand this mode on to the model

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        data, batch = copy.copy(self.masked.data), self.masked.batch
        if "x" in data:
            data.x = x
        data.edge_index = edge_index
        outputs: list[Tensor] = []
        layers = graph_layers(self.model, self.masked.explainer)
        with ExitStack() as hooks:
            for layer in layers:
                hooks.enter_context(layer.register_forward_hook(lambda _, inputs, out: outputs.append(out)))
            raw = batch.caller.raw(batch.graphs, data)
        for out in [out for out in outputs if isinstance(out, Tensor) and len(out) == len(x)][-1:]:
            self.embeddings(out)  # AttentiveFP's last layer gives one row for each molecule
        return batch.caller.task.read(raw)[:, 0]

    def connect(self, algorithm: ExplainerAlgorithm) -> dict[str, Any]:
        """Configure the algorithm, and return its arguments. A node task must have one target."""
        batch, data = self.masked.batch, self.masked.data
        masks = {"edge_mask_type": "object"} if batch.on == "edges" else {"node_mask_type": _NODE_MASKS[batch.on]}
        is_value, of_nodes = batch.decisions.is_floating_point(), batch.graphs.rows_are_nodes
        mode = "regression" if is_value else "multiclass_classification"
        algorithm.connect(
            pyg.ExplainerConfig("phenomenon", **masks), pyg.ModelConfig(mode, "node" if of_nodes else "graph", "raw")
        )
        index = batch.graphs.anchor_nodes if of_nodes else None
        target = batch.decisions if is_value else batch.decisions[:, 0]
        x = dense(data.x) if "x" in data else torch.ones(data.num_nodes, 1, device=target.device)
        target = target if index is None else target.expand(len(x), *target.shape[1:])
        return {"model": self, "x": x, "edge_index": data.edge_index, "target": target, "index": index}


def _run(algorithm: ExplainerAlgorithm, batch: ExplainedBatch) -> Tensor:
    name = type(algorithm).__name__
    wrapped = _AsPyG(batch, name)
    key = "edge_mask" if batch.on == "edges" else "node_mask"
    with wrapped.masked.refusing_misfits():
        mask = algorithm(**wrapped.connect(algorithm)).get(key)
    if mask is None:
        raise ValueError(f"{name} returned no `{key}`, which a mask of {batch.on} needs.")
    mask = mask.detach().to(batch.confidence.dtype)
    return mask[wrapped.masked.order.argsort()] if batch.on == "edges" else mask.reshape(batch.units.shape)


def _singly(batch: ExplainedBatch) -> list[ExplainedBatch]:
    return [one for one in batch.one_by_one() if len(one.units)]


class OneAtATime(BatchedExplainer):
    """Any PyG algorithm: a fresh copy for each graph, seeded by that graph."""

    def __init__(self, algorithm: ExplainerAlgorithm) -> None:
        super().__init__()
        self._held = (algorithm,)  # no submodule: some algorithms override `train`

    def attribute(self, batch: ExplainedBatch, seed: int) -> Tensor:
        masks = []
        for one in _singly(batch):
            with isolated(batch.caller.model, seed=derive(seed, int(one.keys)), grad=True):
                algorithm = copy.deepcopy(self._held[0])
                masks.append(_run(algorithm.to(one.graphs.device), one))
        return torch.cat(masks)

    attribute_nodes = attribute_features = attribute_columns = attribute


class PGExplainer(TrainedExplainer):
    """PyG's PGExplainer (Luo et al. 2020, https://arxiv.org/abs/2011.04573), with its training loop.

    The arguments are PyG's. Graph tasks run in batches, and node tasks one at a time. Call ``fit`` first.

    Args:
        epochs: Passes over the training graphs.
        lr: Adam's learning rate.
        edge_size: The weight of the mask's sum in the loss.
        edge_ent: The weight of its mean entropy.
        temp: The first and the last temperature of the mask's noise.
        bias: How far that noise stays from 0 and 1.
        unknown: PyG takes any other keyword and ignores it; here it draws a warning.
    """

    def __init__(
        self,
        epochs: int = 30,
        lr: float = 0.003,
        *,
        edge_size: float = 0.05,
        edge_ent: float = 1.0,
        temp: Sequence[float] = (5.0, 2.0),
        bias: float = 0.01,
        **unknown: Any,
    ) -> None:
        super().__init__(epochs)
        for name in unknown:
            warn_ignored(name, "PGExplainer has no such coefficient")
        self.lr, self.coefficients = lr, {"edge_size": edge_size, "edge_ent": edge_ent, "temp": temp, "bias": bias}

    def _fit(self, batch: ExplainedBatch, seed: int) -> None:
        algorithm = pyg.PGExplainer(self.epochs, self.lr)
        algorithm.coeffs = algorithm.coeffs | self.coefficients  # PyG's dict is shared by all instances
        model, edge_size = batch.caller.model, algorithm.coeffs["edge_size"]
        algorithm.to(batch.graphs.device, dtype_of(model))
        size = _BATCH_SIZE if batch.caller.adapter.level == "graph" else 1
        for epoch in range(self.epochs):
            for chosen in minibatches(len(batch), size, 1, batch.graphs.device):
                part = batch.select(chosen)
                if part.graphs.num_edges:
                    wrapped = _AsPyG(part, "PGExplainer")
                    algorithm.coeffs["edge_size"] = edge_size / len(part)  # PyG sums it but averages the rest
                    with wrapped.masked.refusing_misfits(), warnings.catch_warnings():
                        warnings.filterwarnings("ignore", "Converting a tensor with requires_grad")  # PyG's own
                        algorithm.train(epoch, **wrapped.connect(algorithm))
        self._held = (algorithm,)  # no submodule: it overrides `train`

    def attribute(self, batch: ExplainedBatch, seed: int) -> Tensor:
        algorithm = self._held[0].to(batch.graphs.device)
        parts = [batch] if batch.caller.adapter.level == "graph" else _singly(batch)
        return torch.cat([_run(algorithm, part) for part in parts])


def from_pyg(algorithm: ExplainerAlgorithm) -> BatchedExplainer:
    if isinstance(algorithm, BatchedExplainer):
        return algorithm
    if isinstance(algorithm, pyg.PGExplainer) and not is_trained(algorithm):
        return PGExplainer(algorithm.epochs, algorithm.lr, **algorithm.coeffs)
    return OneAtATime(algorithm)
