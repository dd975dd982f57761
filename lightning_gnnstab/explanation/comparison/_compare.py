"""Several explainers on the same items, by several scores."""

from collections.abc import Mapping, Sequence
from typing import Any

from torch import nn

from ..._checks import check_count
from ...data import Stage
from ...model import ModelAdapter, members_of, unwrap
from ...training import EnsembleModule
from ..engine import ExplainedClass
from ..explainers import Explainer, resolve_explainers
from ..masks import On, Perturb, TopK
from ..ood import EdgeGenerator
from ..scores import (
    OOD,
    RANDOM_DRAWS,
    EdgeFill,
    Protect,
    Ratio,
    ScoreOptions,
    Scorer,
    Weighting,
    takes_options,
)
from ._comparison import Comparison, default_scores
from ._table import ExplainerTable


@takes_options()
def compare_explainers(
    model: nn.Module | Sequence[nn.Module],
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
    consensus: bool = True,
    on: On = "edges",
    perturb: Perturb | None = None,
    donors: Any = None,
    options: ScoreOptions | None = None,
) -> ExplainerTable:
    """Explain the same graphs, nodes or links with each explainer, and score them on shared random numbers.

    With ``top_k="truth"``, graphs without true units are left out.

    Args:
        model: One model; or an ``EnsembleModule`` or a list of members, each of which explains its own prediction
            for the same items. Intervals then cover the choice of seeds too. Models are left as they were.
        data: A graph, a data set, a list, a loader or a data module.
        explainers: As for ``explain``; a dict names them.
        scores: Names from ``SCORES`` or ``register_score``. By default OAR if ``ood`` is given, SimOAR, both
            fidelities, DSE if ``generator`` is given, and where the truth is known recall, and for other masks
            than edges attribution AUROC.
        train_graphs: For the explainers that learn, which are fitted once for each member.
        stage: The split of a data module, and whose mask selects the nodes of a node task.
        max_explanations: A fixed sample of this many graphs or nodes; ``None`` for all.
        num_random: The row ``"random"`` and each lift average over this many random explanations.
        consensus: With several members, add a row for each explainer's consensus across them. On each member it is
            the consensus of the others, so that none scores an explanation that is partly its own.
        options: The scoring keywords as one ``ScoreOptions``, which describes each.

    Returns:
        Every score and lift of every explanation.

    Example:
        >>> from lightning_gnnstab import zoo
        >>> table = compare_explainers(zoo.GIN(1, 3), zoo.tr3(4), ["saliency"])
        >>> list(table.values), table.scores
        (['saliency', 'random'], ['simoar', 'fidelity_plus', 'fidelity_minus', 'recall'])
    """
    options, resolved = options or ScoreOptions(), resolve_explainers(explainers)
    names = [scores] if isinstance(scores, str) else list(scores or default_scores(options))
    scorer = Scorer(names, options).checked("seed", "target", "truth_key")
    check_count("num_random", num_random)
    comparison = Comparison(
        _one_or_several(model), resolved, scorer, num_random=num_random, adds_truth=scores is None, consensus=consensus
    )
    return comparison.run(data, stage, max_explanations, train_graphs).table()


def _one_or_several(model: Any) -> list[nn.Module]:
    """A module of the user's is one model even if it has ``members``, whose outputs it may average."""
    is_several = isinstance(model, list | tuple | nn.ModuleList) or isinstance(unwrap(model), EnsembleModule)
    return members_of(model) if is_several else [model]
