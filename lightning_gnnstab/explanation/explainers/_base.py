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
from ...data import Items
from ...model import ModelAdapter, isolated
from ...numerics import Chunker, segment_sum
from ...predictions import AnyModel, Device, Predictor
from ..engine import ExplainedBatch, ExplainedClass, ForwardPass, Importances, forward_pass, forward_passes
from ..masks import On
from ..networks import MAX_TRAINING_SIZE

MAX_TRAINING_GRAPHS = 512


def in_users_order(forward: ForwardPass, importances: Importances, target: ExplainedClass, on: On = "edges") -> Any:
    """A mask of the user's batch, with zeros outside each receptive field."""
    layout, has_targets = forward.layout(on), forward.index is not None or on == "columns"
    shape, out = (len(forward) if has_targets else 1, *layout.shape), None
    for batch in forward.batches(target, on=on):
        values = importances(batch)
        out = values.new_zeros(shape) if out is None else out
        inside = values.where(batch.units.by_element(batch.in_field), values.new_zeros(()))
        out[layout.places(batch.graphs, batch.rows if has_targets else None)] = inside
    out = forward.raw.new_zeros(shape) if out is None else out
    return layout.as_users(out if has_targets else out[0])


def _call_as_pyg(names: list[str], constants: dict[str, Any], model: nn.Module, data: Data) -> Tensor:
    return model(data.x, data.edge_index, **{name: data[name] for name in names}, **constants)


class BatchedExplainer(ExplainerAlgorithm):
    """The base of explainers that work on many graphs at once, each as if it were alone.

    Override ``attribute`` for edges, and ``attribute_nodes``, ``attribute_features`` or ``attribute_columns`` for the
    other masks. An instance serves wherever an explainer is taken, and for edges as an algorithm of PyG's
    ``Explainer``. Cropping, chunking and leaving the model as it was are done for you.
    """

    def attribute(self, batch: ExplainedBatch, seed: int) -> Tensor:
        """Explain some graphs. Gradients are on, and the model is frozen and in evaluation mode.

        Args:
            batch: Whole graphs, or one crop for each explained node or link.
            seed: For anything random. The global generators are private meanwhile, and seeded with it.

        Returns:
            One importance for each column of ``batch.edge_index``; or booleans, which are the explanation.
        """
        raise NotImplementedError(f"{type(self).__name__} needs an `attribute` method.")

    def attribute_features(self, batch: ExplainedBatch, seed: int) -> Tensor:
        """As ``attribute``, for each feature of each node.

        Args:
            batch: The graphs.
            seed: For anything random.

        Returns:
            ``[nodes, features]``. A heterogeneous graph has its types' columns side by side.
        """
        raise NotImplementedError(
            f"{type(self).__name__} does not explain {batch.on}. 'integrated_gradients', 'occlusion', 'saliency', "
            "'gradcam' and 'gnnexplainer' do."
        )

    def attribute_nodes(self, batch: ExplainedBatch, seed: int) -> Tensor:
        """As ``attribute``, for nodes. By default each gets the sum over its features.

        Args:
            batch: The graphs.
            seed: For anything random.

        Returns:
            ``[nodes]``.
        """
        return self.attribute_features(batch, seed).sum(1)

    def attribute_columns(self, batch: ExplainedBatch, seed: int) -> Tensor:
        """As ``attribute``, for feature columns. By default each gets the sum over its graph's nodes.

        Args:
            batch: The graphs.
            seed: For anything random.

        Returns:
            ``[graphs, features]``.
        """
        return segment_sum(self.attribute_features(batch, seed), batch.graphs.batch, len(batch))

    def _attribute(self, batch: ExplainedBatch, seed: int) -> Tensor:
        name = "attribute" if batch.on == "edges" else f"attribute_{batch.on}"
        values = getattr(self, name)(batch, seed)
        meaning = "one value an edge" if batch.on == "edges" else f"a mask of {batch.on}"
        check_tensor(f"{type(self).__name__}.{name}", values, batch.units.shape, meaning)
        return values

    def _importances(self, batch: ExplainedBatch, seed: int) -> Tensor:
        def attribute_part(part: ExplainedBatch) -> Tensor | None:
            if not len(part.units):
                return None
            with isolated(batch.caller.model, seed=seed, grad=True, device=part.graphs.device):
                return self._attribute(part, seed).detach()

        chunker = Chunker(batch.caller.chunk_size)
        chunks = chunker.map(lambda run: batch.part(run).giving_way(attribute_part), batch.graphs.sizes)
        found = [values for chunk in chunks for values in chunk if values is not None]
        return torch.cat(found) if found else batch.confidence.new_zeros(batch.units.shape)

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
            raise NotImplementedError("On a heterogeneous graph, use `explain` in place of PyG's Explainer.")
        tensors = {name: value for name, value in kwargs.items() if isinstance(value, Tensor)}
        constants = {name: value for name, value in kwargs.items() if name not in tensors}
        adapter = ModelAdapter(
            level=self.model_config.task_level.value,
            output="probs" if self.model_config.return_type == ModelReturnType.probs else "logits",
            forward=partial(_call_as_pyg, list(tensors), constants),
        )
        with forward_pass(model, Data(x, edge_index, y=target, **tensors), adapter) as forward:
            nodes = torch.arange(len(x)) if index is None else index
            forward.at_rows(nodes if forward.level == "node" else None)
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

    def _check_target(self, batch: ExplainedBatch) -> None:
        of_links, has_types = batch.caller.links is not None, batch.graphs.types is not None
        if of_links or has_types or batch.decisions.is_floating_point() or batch.on != "edges":
            raise NotImplementedError(
                f"{type(self).__name__} explains the edges of homogeneous node and graph classifiers. For other masks "
                "and models use 'integrated_gradients', 'occlusion', 'saliency' or 'gnnexplainer'."
            )

    def fit(
        self,
        model: AnyModel,
        graphs: Any,
        *,
        adapter: ModelAdapter | None = None,
        seed: int = 0,
        max_graphs: int = MAX_TRAINING_GRAPHS,
        device: Device = None,
    ) -> Self:
        """Train from scratch, for the model's current weights.

        Args:
            model: A graph or node classifier. It is left as it was.
            graphs: A data set, a list, a loader, a data module or one graph. In a node task, ``train_mask`` selects the
                nodes.
            adapter: How to call the model.
            seed: For the initial weights and the order of the graphs.
            max_graphs: It learns from a fixed sample of this many graphs or nodes.
            device: Where it learns; by default where the model is.

        Returns:
            The explainer itself.
        """
        check_count("max_graphs", max_graphs)
        model = Predictor.of(model, "model", adapter, device=device).module()
        parts: list[ExplainedBatch] = []
        with closing(
            forward_passes(model, Items(graphs, "train", "graphs").source, adapter, "train", max_graphs)
        ) as passes:
            for batch in (batch for forward, _ in passes for batch in forward.batches()):
                self._check_target(batch)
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
        self._check_target(batch)
        if not self._fitted:
            raise ValueError(
                f"{type(self).__name__} must be trained first: call its `fit(model, train_graphs)`, or pass "
                "`train_graphs=`."
            )
        return super()._importances(batch, seed)
