"""Several explainers on the same items, by several scores."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import closing
from typing import Any

import torch
from torch import nn

from .._checks import check_count
from ..model import ModelAdapter, Stage
from ..numerics import joined
from ._drawing import Drawing, extreme_drawings, keep_extremes
from ._explain import explained_by_each
from ._functional import Columns
from ._table import RANDOM_ROW, ExplainerTable
from .engine import ExplainedClass, forward_passes
from .explainers import Explainer, fitted_copy, resolve_explainers, warn_if_none_learns
from .masks import TopK
from .ood import EdgeGenerator
from .scores import (
    OOD,
    RANDOM_DRAWS,
    EdgeFill,
    Protect,
    Ratio,
    ScoreOptions,
    Scorer,
    Weighting,
    options_in,
    takes_options,
)


@takes_options()
def compare_explainers(
    model: nn.Module,
    data: Any,
    explainers: Sequence[Explainer] | Mapping[str, Explainer] = ("saliency", "gradcam", "gnnexplainer"),
    *,
    scores: Sequence[str] | None = None,
    train_graphs: Any = None,
    stage: Stage = "test",
    max_explanations: int | None = 256,
    num_random: int = RANDOM_DRAWS,
    ood: OOD | None = None,
    weighting: Weighting = "inverse",
    num_samples: int | None = None,
    ratio: Ratio = 0.1,
    seed: int = 0,
    top_k: TopK = None,
    adapter: ModelAdapter | None = None,
    target: ExplainedClass = "predicted",
    truth_key: str = "edge_truth",
    chunk_size: int | None = None,
    protect: Protect = "edges",
    drop_isolated: bool = False,
    insert_ratio: float = 0.0,
    edge_fill: EdgeFill = None,
    generator: EdgeGenerator | None = None,
    drop: float = 0.1,
) -> ExplainerTable:
    """Explain the same graphs or nodes with each explainer, and score them on shared random numbers.

    With ``top_k="truth"``, graphs without true edges are left out.

    Args:
        model: A graph or node classifier. It is left as it was.
        data: A graph, a data set, a list or a loader.
        explainers: As for ``explain``; a dict names them.
        scores: Names from ``SCORES`` or ``register_score``. By default OAR if ``ood`` is given, SimOAR, both
            fidelities, DSE if ``generator`` is given, and recall if there are true edges.
        train_graphs: For the explainers that learn.
        stage: Whose mask selects the nodes of a node task.
        max_explanations: A fixed sample of this many graphs or nodes; ``None`` for all.
        num_random: The row ``"random"`` and each lift average over this many random explanations.

    Returns:
        Every score and lift of every explanation.

    Example:
        >>> from lightning_gnnstab import zoo
        >>> table = compare_explainers(zoo.GIN(1, 3), zoo.tr3(4), ["saliency"])
        >>> list(table.values), table.scores
        (['saliency', 'random'], ['simoar', 'fidelity_plus', 'fidelity_minus', 'recall'])
    """
    options, resolved = ScoreOptions(**options_in(locals())), resolve_explainers(explainers)
    names = [scores] if isinstance(scores, str) else list(scores or _default_scores(options))
    scorer = Scorer(names, options).checked("seed", "target", "truth_key")
    check_count("num_random", num_random)
    warn_if_none_learns(resolved.values(), train_graphs)
    ready = {name: fitted_copy(each, model, train_graphs, adapter, seed) for name, each in resolved.items()}

    values: dict[str, list[Columns]] = defaultdict(list)
    baselines: dict[str, list[Columns]] = defaultdict(list)
    drawings: dict[str, list[Drawing]] = defaultdict(list)
    ids, level = [], ""
    with closing(forward_passes(model, data, adapter, stage, max_explanations, chunk_size)) as passes:
        for forward, pass_ids in passes:
            if scores is None and not level and truth_key in forward.graphs.edge:
                scorer = Scorer([*names, "recall"], options)
            level = str(forward.level)
            for explained in explained_by_each(ready, forward, scorer):
                by_size: dict[tuple[int, ...], Columns] = {}  # explainers of one size share their baseline
                for name, batch in explained.items():
                    values[name].append(scorer.measure(batch))
                    sizes = tuple(batch.units.count(batch.explanation & batch.in_field).tolist())
                    if sizes not in by_size:
                        by_size[sizes] = scorer.baseline(batch, num_random)
                    baselines[name].append(by_size[sizes])
                    drawings[name] += extreme_drawings(batch, names[0], values[name][-1], pass_ids, truth_key)
                ids.append(pass_ids[batch.rows.cpu()])
    if not ids:
        raise ValueError("`data` has nothing to explain. Check `stage`, the masks and, with top_k='truth', the marks.")

    own, random = ({name: _on_cpu(parts) for name, parts in table.items()} for table in (values, baselines))
    lifts = {name: scorer.lifts(own[name], random[name]) for name in own}
    own.setdefault(RANDOM_ROW, next(iter(random.values())))
    drawn = {name: keep_extremes(found, names[0]) for name, found in drawings.items()}
    return ExplainerTable(own, lifts, torch.cat(ids), level, drawn)


def _default_scores(options: ScoreOptions) -> list[str]:
    weighted, generated = ["oar"] * (options.ood is not None), ["dse"] * (options.generator is not None)
    return [*weighted, "simoar", "fidelity_plus", "fidelity_minus", *generated]


def _on_cpu(parts: list[Columns]) -> Columns:
    return {score: values.cpu() for score, values in joined(parts).items()}
