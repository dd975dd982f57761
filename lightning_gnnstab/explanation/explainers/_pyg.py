"""PyG's own algorithms, on any model that the adapter can call."""

import copy
import warnings
from typing import Any

import torch
from torch import Tensor, nn
from torch_geometric import explain as pyg
from torch_geometric.explain.algorithm import ExplainerAlgorithm

from ..._compat import is_trained
from ...graph import dense
from ...model import dtype_of, isolated, raw_output, task_of
from ...numerics import derive
from .._corpus import minibatches
from .._subjects import Subjects, target_nodes
from ._base import BatchedExplainer, TrainedExplainer
from ._probes import Masked

_BATCH_SIZE = 64


class _AsPyG(nn.Module):
    """The model as PyG's algorithms expect one: ``(x, edge_index)`` to multi-class logits."""

    def __init__(self, subjects: Subjects, explainer: str) -> None:
        super().__init__()
        if subjects.classes.size(1) > 1:
            raise NotImplementedError(f"{explainer} cannot explain multi-label outputs. Use 'gnnexplainer'.")
        self.model, self.masked = subjects.caller.model, Masked(subjects, explainer)
        self.training = False  # algorithms hand this mode on to the model

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        data, adapter = copy.copy(self.masked.data), self.masked.subjects.caller.adapter
        if "x" in data:
            data.x = x
        data.edge_index = edge_index
        return task_of(adapter).read(raw_output(adapter, self.model, data))[:, 0]

    def connect(self, algorithm: ExplainerAlgorithm) -> dict[str, Any]:
        """Configure the algorithm, and return its arguments. A node task must have one target."""
        subjects, data = self.masked.subjects, self.masked.data
        algorithm.connect(
            pyg.ExplainerConfig("phenomenon", edge_mask_type="object"),
            pyg.ModelConfig("multiclass_classification", subjects.caller.adapter.level, "raw"),
        )
        index, target = target_nodes(subjects.graphs), subjects.classes[:, 0]
        x = dense(data.x) if "x" in data else torch.ones(data.num_nodes, 1, device=target.device)
        target = target if index is None else target.expand(len(x))
        return {"model": self, "x": x, "edge_index": data.edge_index, "target": target, "index": index}


def _run(algorithm: ExplainerAlgorithm, subjects: Subjects) -> Tensor:
    name = type(algorithm).__name__
    wrapped = _AsPyG(subjects, name)
    with wrapped.masked.refusing_misfits():
        mask = algorithm(**wrapped.connect(algorithm)).get("edge_mask")
    if mask is None:
        raise ValueError(f"{name} returned no `edge_mask`, and explanations here are sets of edges.")
    return mask.detach().to(subjects.confidence.dtype)[wrapped.masked.order.argsort()]


def _singly(subjects: Subjects) -> list[Subjects]:
    each = subjects.split(torch.ones_like(subjects.classes[:, 0]), 1)
    return [one for one in each if one.graphs.num_edges]


class OneAtATime(BatchedExplainer):
    """Any PyG algorithm: a fresh copy for each graph, seeded by that graph."""

    def __init__(self, algorithm: ExplainerAlgorithm) -> None:
        super().__init__()
        self._held = (algorithm,)  # no submodule: some algorithms override `train`

    def _attribute(self, subjects: Subjects, seed: int) -> Tensor:
        masks = []
        for one in _singly(subjects):
            with isolated(subjects.caller.model, seed=derive(seed, int(one.graphs.graph["_key"])), grad=True):
                algorithm = copy.deepcopy(self._held[0])
                masks.append(_run(algorithm.to(one.graphs.device), one))
        return torch.cat(masks)


class PGExplainer(TrainedExplainer):
    """PyG's PGExplainer (Luo et al. 2020, https://arxiv.org/abs/2011.04573), with its training loop.

    The arguments are PyG's. Graph tasks run in batches, and node tasks one target at a time. Call ``fit``
    first.
    """

    def __init__(self, epochs: int = 30, lr: float = 0.003, **coefficients: Any) -> None:
        super().__init__(epochs)
        self.lr, self.coefficients = lr, coefficients

    def _fit(self, subjects: Subjects, seed: int) -> None:
        algorithm = pyg.PGExplainer(self.epochs, self.lr)
        algorithm.coeffs = algorithm.coeffs | self.coefficients  # PyG's dict is shared by all instances
        model, edge_size = subjects.caller.model, algorithm.coeffs["edge_size"]
        algorithm.to(subjects.graphs.device, dtype_of(model))
        size = _BATCH_SIZE if subjects.caller.adapter.level == "graph" else 1
        for epoch in range(self.epochs):
            for chosen in minibatches(len(subjects), size, 1, subjects.graphs.device):
                batch = subjects.select(chosen)
                if batch.graphs.num_edges:
                    wrapped = _AsPyG(batch, "PGExplainer")
                    algorithm.coeffs["edge_size"] = edge_size / len(batch)  # PyG sums it but averages the rest
                    with wrapped.masked.refusing_misfits(), warnings.catch_warnings():
                        warnings.filterwarnings("ignore", "Converting a tensor with requires_grad")  # PyG's own
                        algorithm.train(epoch, **wrapped.connect(algorithm))
        self._held = (algorithm,)  # no submodule: it overrides `train`

    def _attribute(self, subjects: Subjects, seed: int) -> Tensor:
        algorithm = self._held[0].to(subjects.graphs.device)
        parts = [subjects] if subjects.caller.adapter.level == "graph" else _singly(subjects)
        return torch.cat([_run(algorithm, part) for part in parts])


def from_pyg(algorithm: ExplainerAlgorithm) -> BatchedExplainer:
    if isinstance(algorithm, BatchedExplainer):
        return algorithm
    if isinstance(algorithm, pyg.PGExplainer) and not is_trained(algorithm):
        return PGExplainer(algorithm.epochs, algorithm.lr, **algorithm.coeffs)
    return OneAtATime(algorithm)
