"""What our explainers share: running in isolation, in chunks, and as a PyG algorithm."""

from contextlib import closing
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch_geometric.data import Data
from torch_geometric.explain import Explanation
from torch_geometric.explain.algorithm import ExplainerAlgorithm
from torch_geometric.explain.config import ModelMode, ModelReturnType

from ..._checks import check_count
from ...model import ModelAdapter, isolated
from ...numerics import Chunker
from .._corpus import MAX_TRAINING_SIZE
from .._scene import Scene, Target, staged
from .._selection import Source
from .._subjects import Subjects
from .._tour import tour

MAX_TRAINING_GRAPHS = 512


def spread(scene: Scene, source: Source, target: Target) -> Tensor:
    """The importances in the user's order: ``[E]``, or ``[T, E]`` with zeros outside each receptive field."""
    rows = 1 if scene.index is None else len(scene)
    out = None
    for subjects in scene.subjects(target):
        graphs, values = subjects.graphs, source(subjects)
        out = values.new_zeros(rows, scene.graphs.num_edges) if out is None else out
        row = 0 if scene.index is None else graphs.graph["_row"][graphs.edge_batch]
        out[row, graphs.edge["_id"]] = values * subjects.field[subjects.units.of_edge]
    out = scene.output.new_zeros(rows, scene.graphs.num_edges) if out is None else out
    return out[0] if scene.index is None else out


def _call_as_pyg(names: list[str], constants: dict[str, Any], model: nn.Module, data: Data) -> Tensor:
    return model(data.x, data.edge_index, **{name: data[name] for name in names}, **constants)


class BatchedExplainer(ExplainerAlgorithm):
    """Explains many graphs at once, each as if it were alone."""

    def _attribute(self, subjects: Subjects, seed: int) -> Tensor:
        """One importance for each edge of the subjects. Gradients are on and the model is frozen."""
        raise NotImplementedError

    def _importances(self, subjects: Subjects, seed: int) -> Tensor:
        def attribute(run: slice) -> Tensor | None:
            chunk = subjects.part(run)
            if not chunk.graphs.num_edges:
                return None
            with isolated(subjects.caller.model, seed=seed, grad=True, device=chunk.graphs.device):
                return self._attribute(chunk, seed).detach()

        chunks = Chunker(subjects.caller.chunk_size).map(attribute, subjects.graphs.sizes)
        found = [values for values in chunks if values is not None]
        return torch.cat(found) if found else subjects.confidence.new_zeros(0)

    def forward(
        self, model: nn.Module, x: Tensor, edge_index: Tensor, *, target: Tensor, index: Any = None, **kwargs: Any
    ) -> Explanation:
        """As PyG's ``Explainer`` calls it. Several target nodes share one mask, the maximum of theirs."""
        if isinstance(x, dict):
            raise NotImplementedError("Explanations of heterogeneous graphs are not supported.")
        tensors = {name: value for name, value in kwargs.items() if isinstance(value, Tensor)}
        constants = {name: value for name, value in kwargs.items() if name not in tensors}
        adapter = ModelAdapter(
            level=self.model_config.task_level.value,
            output="probs" if self.model_config.return_type == ModelReturnType.probs else "logits",
            forward=partial(_call_as_pyg, list(tensors), constants),
        )
        with staged(model, Data(x, edge_index, y=target, **tensors), adapter) as scene:
            nodes = torch.arange(len(x)) if index is None else index
            scene.aim(nodes if scene.level == "node" else None)
            mask = spread(scene, partial(self._importances, seed=0), "label")
        if scene.level == "graph" and index is not None and "batch" in tensors:
            mask = mask * torch.isin(tensors["batch"][edge_index[0]], torch.as_tensor(index, device=x.device))
        return Explanation(edge_mask=mask.amax(0) if mask.dim() == 2 else mask)

    def supports(self) -> bool:
        """Classification of nodes or graphs, with an edge mask and no node mask."""
        config, model = self.explainer_config, self.model_config
        masks = config.edge_mask_type is not None and config.node_mask_type is None
        return masks and model.mode != ModelMode.regression and model.task_level.value != "edge"


class TrainedExplainer(BatchedExplainer):
    """An explainer that learns from the model first. It holds for the weights that it was fitted to."""

    def __init__(self, epochs: int) -> None:
        super().__init__()
        check_count("epochs", epochs)
        self.epochs, self._fitted = epochs, False

    def _fit(self, subjects: Subjects, seed: int) -> None:
        raise NotImplementedError

    def fit(
        self,
        model: nn.Module,
        graphs: Any,
        *,
        adapter: ModelAdapter | None = None,
        seed: int = 0,
        max_graphs: int = MAX_TRAINING_GRAPHS,
    ) -> Self:
        """Train from scratch on up to ``max_graphs`` training graphs, or training nodes, and return itself."""
        check_count("max_graphs", max_graphs)
        parts: list[Subjects] = []
        with closing(tour(model, graphs, adapter, "train", max_graphs)) as scenes:
            for subjects in (subjects for scene, _ in scenes for subjects in scene.subjects()):
                parts.append(subjects)
                if sum(part.graphs.num_nodes + part.graphs.num_edges for part in parts) >= MAX_TRAINING_SIZE:
                    break
        if not parts:
            raise ValueError(f"{type(self).__name__} found no graph or training node to learn from.")
        if any(part.caller.alone for part in parts):
            raise ValueError(f"{type(self).__name__} trains in batches, so the model's graphs must be independent.")
        with isolated(model, seed=seed, grad=True):
            self._fit(Subjects.concat(parts), seed)
        self._fitted = True
        return self

    def _importances(self, subjects: Subjects, seed: int) -> Tensor:
        if not self._fitted:
            raise ValueError(
                f"{type(self).__name__} must be trained first: call its `fit(model, train_graphs)`, or pass "
                "`train_graphs=`."
            )
        return super()._importances(subjects, seed)
