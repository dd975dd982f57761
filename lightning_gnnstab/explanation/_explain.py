"""Running explainers on a batch."""

import inspect
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch_geometric.data import Data

from .._checks import warn_ignored
from ..graph import private_copy
from ..model import ModelAdapter, dtype_of, isolated
from ._functional import Index
from ._user_masks import read_mask, unpack_explanation
from .engine import ExplainedBatch, ExplainedClass, ForwardPass, Importances, forward_pass
from .explainers import (
    BatchedExplainer,
    Explainer,
    ReadyExplainer,
    fitted_copy,
    in_users_order,
    resolve_explainer,
    warn_if_none_learns,
)
from .masks import DEFAULT_SHARE, choose
from .scores import ScoreOptions, Scorer


def _importances_of(explainer: ReadyExplainer, forward: ForwardPass, seed: int) -> Importances:
    if isinstance(explainer, BatchedExplainer):
        return partial(explainer._importances, seed=seed)
    takes_index = "index" in inspect.signature(getattr(explainer, "forward", explainer)).parameters
    with isolated(forward.caller.model, seed=seed, grad=True, device=forward.graphs.device) as model:
        data = private_copy(forward.data, dtype_of(model))
        mask = explainer(model, data, **({"index": forward.index} if takes_index else {}))
    mask, _ = unpack_explanation(mask, None, forward)
    return read_mask(mask, forward, "The mask that `explainer` returned", shared=True)


def _warn_of_missing_truth(forward: ForwardPass, scorer: Scorer) -> None:
    """True edges are optional under the default name alone. Where a score needs them, their absence raises."""
    key, known = scorer.options.truth_key, sorted(forward.graphs.edge)
    is_needed = scorer.options.top_k == "truth" or any("truth_key" in score.takes for score in scorer.scores.values())
    if key not in (ScoreOptions.truth_key, *known) and not is_needed:
        warn_ignored("truth_key", f"the batch has no edge attribute {key!r}, only {known}")


def explained_by_each(
    explainers: Mapping[str, ReadyExplainer], forward: ForwardPass, scorer: Scorer
) -> Iterator[dict[str, ExplainedBatch]]:
    """The same graphs with each explainer's explanations. ``top_k="truth"`` leaves out those without true edges."""
    options = scorer.options
    _warn_of_missing_truth(forward, scorer)
    importances = {name: _importances_of(explainer, forward, options.seed) for name, explainer in explainers.items()}
    for batch in forward.batches(options.target, inserting=scorer.inserts):
        if options.top_k == "truth":
            batch = batch.select(batch.units.count(batch.truth(options.truth_key)).nonzero().flatten())
        if len(batch):
            masks = {name: of(batch) for name, of in importances.items()}
            if options.top_k not in (None, DEFAULT_SHARE, "truth") and all(
                m.dtype == torch.bool for m in masks.values()
            ):
                warn_ignored("top_k", "the explainers return booleans, which are the explanation itself")
            yield {name: choose(batch, mask, options.top_k, options.truth_key) for name, mask in masks.items()}


def explain(
    model: nn.Module,
    batch: Data,
    explainer: Explainer,
    *,
    index: Index = None,
    seed: int = 0,
    adapter: ModelAdapter | None = None,
    target: ExplainedClass = "predicted",
    train_graphs: Any = None,
    chunk_size: int | None = None,
) -> Tensor:
    """How important each edge is to the model's prediction.

    The model is left as it was, and a graph's explanation does not depend on its batch mates.

    Args:
        model: A graph or node classifier.
        batch: A PyG ``Data`` or ``Batch``.
        explainer: ``"saliency"``, ``"gradcam"``, ``"gnnexplainer"``, ``"pgexplainer"``, ``"cxplain"``,
            ``"refine"`` or ``"random"``; a ``BatchedExplainer``; a PyG ``ExplainerAlgorithm``; or a callable
            ``(model, batch) -> mask``, which also gets ``index`` if it has such a parameter.
        index: The nodes to explain, in a node task.
        seed: For explainers that use chance.
        adapter: How to call the model.
        target: Explain the ``"predicted"`` class or the ``"label"``.
        train_graphs: An explainer that learns is first fitted to these, as a copy.
        chunk_size: Nodes plus edges in one call of the model.

    Returns:
        ``[edges]``, or ``[len(index), edges]`` with zeros outside each node's receptive field.

    Example:
        >>> from lightning_gnnstab import zoo
        >>> graph = zoo.tr3(1)[0]
        >>> explain(zoo.GIN(1, 3), graph, "saliency").shape == (graph.num_edges,)
        True
    """
    resolved = resolve_explainer(explainer)
    warn_if_none_learns([resolved], train_graphs)
    if target != "predicted" and not isinstance(resolved, BatchedExplainer):
        warn_ignored("target", "a callable chooses for itself what it explains")
    ready, level = fitted_copy(resolved, model, train_graphs, adapter, seed), "graph" if index is None else "node"
    with forward_pass(model, batch, adapter, level, seed=seed, chunk_size=chunk_size) as forward:
        return in_users_order(forward.at_nodes(index), _importances_of(ready, forward, seed), target)
