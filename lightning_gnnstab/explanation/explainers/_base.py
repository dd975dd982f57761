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

from ..._checks import check_count, check_tensor
from ...model import ModelAdapter, isolated
from ...numerics import Chunker
from ..engine import ExplainedBatch, ExplainedClass, ForwardPass, Importances, forward_pass, forward_passes
from ..networks import MAX_TRAINING_SIZE

MAX_TRAINING_GRAPHS = 512


def in_users_order(forward: ForwardPass, importances: Importances, target: ExplainedClass) -> Tensor:
    """``[E]``, or for T nodes ``[T, E]`` with zeros outside each receptive field."""
    rows = 1 if forward.index is None else len(forward)
    out = None
    for batch in forward.batches(target):
        values = importances(batch)
        out = values.new_zeros(rows, forward.graphs.num_edges) if out is None else out
        row = 0 if forward.index is None else batch.rows[batch.graphs.edge_batch]
        out[row, batch.graphs.edge_ids] = values * batch.in_field[batch.units.of_edge]
    out = forward.raw.new_zeros(rows, forward.graphs.num_edges) if out is None else out
    return out[0] if forward.index is None else out


def _call_as_pyg(names: list[str], constants: dict[str, Any], model: nn.Module, data: Data) -> Tensor:
    return model(data.x, data.edge_index, **{name: data[name] for name in names}, **constants)


class BatchedExplainer(ExplainerAlgorithm):
    """The base of explainers that work on many graphs at once, each as if it were alone. Override ``attribute``.

    An instance serves wherever an explainer is taken, for graph and node tasks, and as an algorithm of PyG's
    ``Explainer``. Cropping, chunking and leaving the model as it was are done for you.
    """

    def attribute(self, batch: ExplainedBatch, seed: int) -> Tensor:
        """Explain some graphs. Gradients are on, and the model is frozen and in evaluation mode.

        Args:
            batch: Whole graphs, or in a node task one crop for each explained node.
            seed: For anything random. The global generators are private meanwhile, and seeded with it.

        Returns:
            One importance for each column of ``batch.edge_index``; or booleans, which are the explanation.
        """
        raise NotImplementedError(f"{type(self).__name__} needs an `attribute` method.")

    def _importances(self, batch: ExplainedBatch, seed: int) -> Tensor:
        def attribute_chunk(run: slice) -> Tensor | None:
            chunk = batch.part(run)
            if not chunk.graphs.num_edges:
                return None
            with isolated(batch.caller.model, seed=seed, grad=True, device=chunk.graphs.device):
                values = self.attribute(chunk, seed)
            check_tensor(f"{type(self).__name__}.attribute", values, (chunk.graphs.num_edges,), "one value an edge")
            return values.detach()

        chunks = Chunker(batch.caller.chunk_size).map(attribute_chunk, batch.graphs.sizes)
        found = [values for values in chunks if values is not None]
        return torch.cat(found) if found else batch.confidence.new_zeros(0)

    def forward(
        self, model: nn.Module, x: Tensor, edge_index: Tensor, *, target: Tensor, index: Any = None, **kwargs: Any
    ) -> Explanation:
        """What PyG's ``Explainer`` calls.

        Args:
            model: Called as ``model(x, edge_index, **kwargs)``.
            x: ``[nodes, features]``.
            edge_index: ``[2, edges]``.
            target: The class to explain, for each graph or node.
            index: The graphs or nodes to explain; by default all.
            kwargs: Further arguments of the model.

        Returns:
            An ``Explanation`` with an ``edge_mask``. Several nodes share one mask, the maximum of theirs.
        """
        if isinstance(x, dict):
            raise NotImplementedError("Explanations of heterogeneous graphs are not supported.")
        tensors = {name: value for name, value in kwargs.items() if isinstance(value, Tensor)}
        constants = {name: value for name, value in kwargs.items() if name not in tensors}
        adapter = ModelAdapter(
            level=self.model_config.task_level.value,
            output="probs" if self.model_config.return_type == ModelReturnType.probs else "logits",
            forward=partial(_call_as_pyg, list(tensors), constants),
        )
        with forward_pass(model, Data(x, edge_index, y=target, **tensors), adapter) as forward:
            nodes = torch.arange(len(x)) if index is None else index
            forward.at_nodes(nodes if forward.level == "node" else None)
            mask = in_users_order(forward, partial(self._importances, seed=0), "label")
        if forward.level == "graph" and index is not None and "batch" in tensors:
            mask = mask * torch.isin(tensors["batch"][edge_index[0]], torch.as_tensor(index, device=x.device))
        return Explanation(edge_mask=mask.amax(0) if mask.dim() == 2 else mask)

    def supports(self) -> bool:
        """What PyG's ``Explainer`` asks.

        Returns:
            Whether it is set up for classification of nodes or graphs, with an edge mask and no node mask.
        """
        config, model = self.explainer_config, self.model_config
        masks = config.edge_mask_type is not None and config.node_mask_type is None
        return masks and model.mode != ModelMode.regression and model.task_level.value != "edge"


class TrainedExplainer(BatchedExplainer):
    """An explainer that learns from the model first. It holds for the weights that it was fitted to."""

    def __init__(self, epochs: int) -> None:
        super().__init__()
        check_count("epochs", epochs)
        self.epochs, self._fitted = epochs, False

    def _fit(self, batch: ExplainedBatch, seed: int) -> None:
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
        """Train from scratch, for the model's current weights.

        Args:
            model: A graph or node classifier. It is left as it was.
            graphs: A data set, a list, a loader or one graph. In a node task, ``train_mask`` selects the nodes.
            adapter: How to call the model.
            seed: For the initial weights and the order of the graphs.
            max_graphs: It learns from a fixed sample of this many graphs or nodes.

        Returns:
            The explainer itself.
        """
        check_count("max_graphs", max_graphs)
        parts: list[ExplainedBatch] = []
        with closing(forward_passes(model, graphs, adapter, "train", max_graphs)) as passes:
            for batch in (batch for forward, _ in passes for batch in forward.batches()):
                parts.append(batch)
                if sum(part.graphs.num_nodes + part.graphs.num_edges for part in parts) >= MAX_TRAINING_SIZE:
                    break
        if not parts:
            raise ValueError(f"{type(self).__name__} found no graph or training node to learn from.")
        if any(part.caller.one_by_one for part in parts):
            raise ValueError(f"{type(self).__name__} trains in batches, so the model's graphs must be independent.")
        with isolated(model, seed=seed, grad=True):
            self._fit(parts[0].concat(parts[1:]), seed)
        self._fitted = True
        return self

    def _importances(self, batch: ExplainedBatch, seed: int) -> Tensor:
        if not self._fitted:
            raise ValueError(
                f"{type(self).__name__} must be trained first: call its `fit(model, train_graphs)`, or pass "
                "`train_graphs=`."
            )
        return super()._importances(batch, seed)
