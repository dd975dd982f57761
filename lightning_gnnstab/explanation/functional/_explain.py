"""Running explainers on a batch."""

import inspect
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ..._checks import warn_ignored
from ...graph import private_copy
from ...model import ModelAdapter, dtype_of, isolated
from ...predictions import AnyModel, Device
from ..engine import ExplainedBatch, ExplainedClass, ForwardPass, Importances, forward_pass
from ..explainers import (
    BatchedExplainer,
    Explainer,
    ReadyExplainer,
    fitted_copy,
    in_users_order,
    resolve_explainer,
    warn_if_none_learns,
)
from ..masks import DEFAULT_SHARE, On, TopK, choose, truth_keys
from ..scores import ScoreOptions, Scorer, takes_options
from ._question import Index, batch_for, likely_level, one_model, training_data
from ._user_masks import read_mask


def importances_of(explainer: ReadyExplainer, forward: ForwardPass, on: On, seed: int) -> Importances:
    if isinstance(explainer, BatchedExplainer):
        return partial(explainer._importances, seed=seed)
    takes_index = "index" in inspect.signature(getattr(explainer, "forward", explainer)).parameters
    with isolated(forward.caller.model, seed=seed, grad=True, device=forward.graphs.device) as model:
        data = private_copy(forward.data, dtype_of(model))
        mask = explainer(model, data, **({"index": forward.index} if takes_index else {}))
    return read_mask(mask, forward, [on], "The mask that `explainer` returned", shared=True)


def explained(batch: ExplainedBatch, mask: Tensor, top_k: TopK, truth_key: str) -> ExplainedBatch:
    """By an explainer's mask. What lowers a value explains it as much as what raises it."""
    is_signed = batch.decisions.is_floating_point() and mask.is_floating_point()
    return choose(batch, mask.abs() if is_signed else mask, top_k, truth_key)


def _warn_of_missing_truth(forward: ForwardPass, scorer: Scorer) -> None:
    """The truth is optional under the default name alone. Where a score needs it, its absence raises."""
    key, known = scorer.options.truth_key, truth_keys(forward.graphs, scorer.options.on)
    is_needed = scorer.options.top_k == "truth" or any("truth_key" in score.takes for score in scorer.scores.values())
    if key not in (ScoreOptions.truth_key, *known) and not is_needed:
        warn_ignored("truth_key", f"the batch has no such attribute {key!r} for its {scorer.options.on}, only {known}")


def explained_by_each(
    explainers: Mapping[str, ReadyExplainer], forward: ForwardPass, scorer: Scorer
) -> Iterator[dict[str, ExplainedBatch]]:
    """The same graphs with each explainer's explanations. ``top_k="truth"`` leaves out those without true units."""
    options = scorer.options
    scorer.check_for(forward, options.on)
    _warn_of_missing_truth(forward, scorer)
    importances = {name: importances_of(each, forward, options.on, options.seed) for name, each in explainers.items()}
    for batch in forward.batches(options.target, inserting=scorer.inserts, on=options.on):
        if options.top_k == "truth":
            batch = batch.select(batch.units.count(batch.truth(options.truth_key)).nonzero().flatten())
        if len(batch):
            masks = {name: of(batch) for name, of in importances.items()}
            if options.top_k not in (None, DEFAULT_SHARE, "truth") and all(
                m.dtype == torch.bool for m in masks.values()
            ):
                warn_ignored("top_k", "the explainers return booleans, which are the explanation itself")
            yield {name: explained(batch, mask, options.top_k, options.truth_key) for name, mask in masks.items()}


@takes_options()
def explain(
    model: AnyModel,
    batch: Any,
    explainer: Explainer,
    *,
    index: Index = None,
    seed: int = 0,
    adapter: ModelAdapter | None = None,
    target: ExplainedClass = "predicted",
    train_graphs: Any = None,
    chunk_size: int | None = None,
    on: On = "edges",
    options: ScoreOptions | None = None,
    device: Device = None,
) -> Any:
    """How important each edge, node or feature is to the model's prediction.

    The model is left as it was, and a graph's explanation does not depend on its batch mates.

    Args:
        model: Of graphs, nodes or links. An ensemble or a list stands for its average.
        batch: A PyG ``Data``, ``HeteroData`` or ``Batch``. A data set, a list, a loader or a data module's test split
            stands for the one batch of all its graphs, in the data set's order.
        explainer: ``"saliency"``, ``"integrated_gradients"``, ``"occlusion"``, ``"gradcam"``, ``"gnnexplainer"``,
            ``"pgexplainer"``, ``"cxplain"``, ``"refine"`` or ``"random"``; a ``BatchedExplainer``; a PyG
            ``ExplainerAlgorithm``; or a callable ``(model, batch) -> mask``, which also gets ``index`` if it has such a
            parameter.
        index: The nodes to explain, or the links by their positions in ``edge_label_index``.
        seed: For explainers that use chance.
        train_graphs: An explainer that learns is first fitted to these, as a copy.
        on: ``"edges"``, ``"nodes"``, each node's ``"features"``, or feature ``"columns"``.
        options: The scoring keywords as one ``ScoreOptions``, which describes each.

    Returns:
        ``[edges]``, ``[nodes]`` or ``[nodes, features]``. With ``index``, a first dimension has the targets, and all
        outside a receptive field is 0. Columns are ``[explanations, features]``. A heterogeneous graph gets a dict of
        those by type.

    Example:
        >>> from lightning_gnnstab import zoo
        >>> graph = zoo.tr3(1)[0]
        >>> explain(zoo.GIN(1, 3), graph, "saliency").shape == (graph.num_edges,)
        True
    """
    resolved, model = resolve_explainer(explainer), one_model(model, options or ScoreOptions())
    warn_if_none_learns([resolved], train_graphs)
    if target != "predicted" and not isinstance(resolved, BatchedExplainer):
        warn_ignored("target", "a callable chooses for itself what it explains")
    ready, level = fitted_copy(resolved, model, training_data(train_graphs), adapter, seed), likely_level(index)
    with forward_pass(
        model, batch_for(model, batch, device), adapter, level, seed=seed, chunk_size=chunk_size
    ) as forward:
        return in_users_order(forward.at_rows(index), importances_of(ready, forward, on, seed), target, on)
