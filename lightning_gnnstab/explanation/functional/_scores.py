"""The scores as functions of a model, a batch and a mask."""

from dataclasses import dataclass, fields
from functools import partial
from typing import TYPE_CHECKING, Any

from torch import Tensor

from ..._checks import check_count
from ..._frames import Tabular, frame_of, frame_of_rows
from ...model import ModelAdapter
from ...numerics import Estimate, estimate_mean, joined
from ...predictions import AnyModel, Device
from ..engine import ExplainedBatch, ExplainedClass, ForwardPass
from ..masks import On, Perturb, TopK
from ..ood import EdgeGenerator
from ..scores import (
    MAX_SAMPLES,
    OOD,
    RANDOM_DRAWS,
    EdgeFill,
    ExplanationScores,
    MinimumPerturbation,
    Protect,
    Ratio,
    ScoreOptions,
    Scorer,
    Setting,
    Weighting,
    check_search,
    fewest_changes,
    takes_options,
)
from ._question import Columns, Index, Question
from ._user_masks import Mask

if TYPE_CHECKING:
    import pandas as pd


@takes_options()
def score_explanations(
    model: AnyModel,
    batch: Any,
    edge_mask: Mask | None = None,
    *,
    index: Index = None,
    ood: OOD | None = None,
    num_samples: int = 20,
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
    weighting: Weighting = "inverse",
    node_mask: Mask | None = None,
    feature_mask: Mask | None = None,
    perturb: Perturb | None = None,
    donors: Any = None,
    options: ScoreOptions | None = None,
    device: Device = None,
) -> ExplanationScores:
    """SimOAR, or with ``ood`` OAR: the mean of ``f(G')_c - f(G)_c`` over perturbed graphs ``G'``.

    ``f(G)_c`` is the probability of the explained class. In regression it is the mean of ``-|f(G') - f(G)|``. Each
    ``G'`` keeps the explanation, and ``max(1, round(ratio * units))`` of the other units change as ``perturb`` says.
    OAR weights it by ``1 / ood(G')``. A graph with nothing to change scores 0. Fang et al. 2023, "Evaluating Post-hoc
    Explanations for Graph Neural Networks via Robustness Analysis".

    Args:
        model: Of graphs, nodes or links. An ensemble or a list stands for its average. It is left as it was.
        batch: A PyG ``Data``, ``HeteroData`` or ``Batch``. A data set, a list, a loader or a data module's test split
            stands for the one batch of all its graphs, in the data set's order.
        edge_mask: ``[edges]``, or ``[len(index), edges]``; for a heterogeneous graph a dict of those by type; or a PyG
            ``Explanation`` or ``HeteroExplanation``. Booleans are the explanation itself. Floats are importances, which
            are cut at ``top_k``.
        index: The nodes to explain, or the links by their positions in ``edge_label_index``.
        node_mask: In place of ``edge_mask``, and in its forms: ``[nodes]``, or ``[nodes, features]``.
        feature_mask: Likewise: ``[features]`` for all explanations, a row for each, or ``[nodes, features]``.
        num_samples: Perturbed graphs for each explanation. Where no more exist, the score is exact.
        options: The scoring keywords as one ``ScoreOptions``, which describes each.

    Returns:
        The ``score`` of each explanation with its ``stderr``. 0 is unmoved, and higher is better.

    Example:
        >>> from lightning_gnnstab import zoo
        >>> model, graph = zoo.GIN(1, 3), zoo.tr3(1)[0]
        >>> score_explanations(model, graph, graph.edge_truth, ratio=0.2).score.shape
        torch.Size([1])
    """
    name = "simoar" if ood is None and weighting == "inverse" else "oar"
    scorer = Scorer([name], options).checked()
    question = Question(model, batch, edge_mask, node_mask, feature_mask, index)
    found = question.answer(scorer, partial(scorer.columns, name))
    return ExplanationScores(*(found[field.name] for field in fields(ExplanationScores)))


@takes_options()
def removal_score(
    model: AnyModel,
    batch: Any,
    edge_mask: Mask | None = None,
    *,
    index: Index = None,
    drop_isolated: bool = False,
    top_k: TopK = None,
    adapter: ModelAdapter | None = None,
    target: ExplainedClass = "predicted",
    truth_key: str = "edge_truth",
    chunk_size: int | None = None,
    node_mask: Mask | None = None,
    feature_mask: Mask | None = None,
    perturb: Perturb | None = None,
    donors: Any = None,
    num_samples: int | None = None,
    seed: int = 0,
    options: ScoreOptions | None = None,
    device: Device = None,
) -> Tensor:
    """The probability of the explained class after all outside the explanation is taken away (RM).

    Args:
        model, batch, edge_mask, index, node_mask, feature_mask: As for ``score_explanations``.
        options: The scoring keywords as one ``ScoreOptions``, which describes each.

    Returns:
        ``[explanations]`` values from 0 to 1, or in regression minus how far the output moves; higher is better.
    """
    return Question(model, batch, edge_mask, node_mask, feature_mask, index).score("removal", options)


@takes_options()
def fidelity(
    model: AnyModel,
    batch: Any,
    edge_mask: Mask | None = None,
    *,
    index: Index = None,
    drop_isolated: bool = False,
    top_k: TopK = None,
    adapter: ModelAdapter | None = None,
    target: ExplainedClass = "predicted",
    truth_key: str = "edge_truth",
    chunk_size: int | None = None,
    node_mask: Mask | None = None,
    feature_mask: Mask | None = None,
    perturb: Perturb | None = None,
    donors: Any = None,
    num_samples: int | None = None,
    seed: int = 0,
    options: ScoreOptions | None = None,
    device: Device = None,
) -> tuple[Tensor, Tensor]:
    """The probability that the explained class loses without the explanation, and with it alone.

    Edges and nodes are really deleted, not masked. In regression, both are how far the output moves.

    Args:
        model, batch, edge_mask, index, node_mask, feature_mask: As for ``score_explanations``.
        options: The scoring keywords as one ``ScoreOptions``, which describes each.

    Returns:
        Fidelity+ and fidelity-, each ``[explanations]``. Higher is better for the first, lower for the second.

    Example:
        >>> from lightning_gnnstab import zoo
        >>> model, graph = zoo.GIN(1, 3), zoo.tr3(1)[0]
        >>> plus, minus = fidelity(model, graph, graph.edge_truth | True)
        >>> float(minus.abs()) < 1e-6  # the explanation is the whole graph, so nothing is lost with it alone
        True
    """
    question = Question(model, batch, edge_mask, node_mask, feature_mask, index)
    found = question.answer(Scorer(["fidelity_plus", "fidelity_minus"], options).checked())
    return found["fidelity_plus"], found["fidelity_minus"]


@takes_options()
def robust_fidelity(
    model: AnyModel,
    batch: Any,
    edge_mask: Mask | None = None,
    *,
    index: Index = None,
    drop: float = 0.1,
    num_samples: int = 50,
    seed: int = 0,
    drop_isolated: bool = False,
    top_k: TopK = None,
    adapter: ModelAdapter | None = None,
    target: ExplainedClass = "predicted",
    truth_key: str = "edge_truth",
    chunk_size: int | None = None,
    node_mask: Mask | None = None,
    feature_mask: Mask | None = None,
    perturb: Perturb | None = None,
    donors: Any = None,
    options: ScoreOptions | None = None,
    device: Device = None,
) -> tuple[Tensor, Tensor]:
    """As :func:`fidelity`, but each of those units changes only with the probability ``drop``.

    Zheng et al. 2024, https://arxiv.org/abs/2310.01820.

    Args:
        model, batch, edge_mask, index, node_mask, feature_mask: As for ``score_explanations``.
        num_samples: Perturbed graphs for each explanation.
        options: The scoring keywords as one ``ScoreOptions``, which describes each.

    Returns:
        Robust fidelity+ and -, each ``[explanations]``. Higher is better for the first, lower for the second.
    """
    question = Question(model, batch, edge_mask, node_mask, feature_mask, index)
    found = question.answer(Scorer(["robust_fidelity_plus", "robust_fidelity_minus"], options).checked())
    return found["robust_fidelity_plus"], found["robust_fidelity_minus"]


@takes_options()
def generative_score(
    model: AnyModel,
    batch: Any,
    edge_mask: Mask | None = None,
    generator: EdgeGenerator | None = None,
    *,
    index: Index = None,
    num_samples: int = 10,
    seed: int = 0,
    edge_fill: EdgeFill = None,
    drop_isolated: bool = False,
    top_k: TopK = None,
    adapter: ModelAdapter | None = None,
    target: ExplainedClass = "predicted",
    truth_key: str = "edge_truth",
    chunk_size: int | None = None,
    node_mask: Mask | None = None,
    feature_mask: Mask | None = None,
    perturb: Perturb | None = None,
    options: ScoreOptions | None = None,
    device: Device = None,
) -> Tensor:
    """The explained class's mean probability after a generator has filled the explanation up to a whole graph (DSE).

    Wu et al. 2022, https://arxiv.org/abs/2201.08802. Graphs and receptive fields are limited to 1,000 nodes.

    Args:
        model, batch, edge_mask, index, node_mask, feature_mask: As for ``score_explanations``.
        num_samples: Fills for each explanation.
        options: The scoring keywords as one ``ScoreOptions``, which describes each.

    Returns:
        ``[explanations]`` values from 0 to 1; higher is better.
    """
    return Question(model, batch, edge_mask, node_mask, feature_mask, index).score("dse", options)


@takes_options()
def unfaithfulness(
    model: AnyModel,
    batch: Any,
    edge_mask: Mask | None = None,
    *,
    index: Index = None,
    node_mask: Mask | None = None,
    feature_mask: Mask | None = None,
    perturb: Perturb | None = None,
    donors: Any = None,
    num_samples: int | None = None,
    seed: int = 0,
    drop_isolated: bool = False,
    top_k: TopK = None,
    adapter: ModelAdapter | None = None,
    truth_key: str = "edge_truth",
    chunk_size: int | None = None,
    options: ScoreOptions | None = None,
    device: Device = None,
) -> Tensor:
    """``1 - exp(-KL(f(the explanation alone) || f(G)))``, as in PyG's ``unfaithfulness`` (Agarwal et al. 2023).

    PyG scales messages and features by the mask. Here the rest is really taken away, as in every other score.

    Args:
        model, batch, edge_mask, index, node_mask, feature_mask: As for ``score_explanations``.
        options: The scoring keywords as one ``ScoreOptions``, which describes each.

    Returns:
        ``[explanations]`` values from 0 to 1; lower is better.
    """
    return Question(model, batch, edge_mask, node_mask, feature_mask, index).score("unfaithfulness", options)


@takes_options()
def attribution_auroc(
    model: AnyModel,
    batch: Any,
    edge_mask: Mask | None = None,
    *,
    index: Index = None,
    node_mask: Mask | None = None,
    feature_mask: Mask | None = None,
    adapter: ModelAdapter | None = None,
    truth_key: str = "edge_truth",
    chunk_size: int | None = None,
    options: ScoreOptions | None = None,
    device: Device = None,
) -> Tensor:
    """The chance that the mask puts a true unit above a false one of the same graph; a tie counts half.

    Args:
        model, batch, edge_mask, index, node_mask, feature_mask: As for ``score_explanations``.
        options: The scoring keywords as one ``ScoreOptions``, which describes each.

    Returns:
        ``[explanations]``; NaN for a graph whose units are all true or all false.
    """
    return Question(model, batch, edge_mask, node_mask, feature_mask, index).score("attribution_auroc", options)


@takes_options()
def recall_precision(
    model: AnyModel,
    batch: Any,
    edge_mask: Mask | None = None,
    *,
    index: Index = None,
    top_k: TopK = None,
    adapter: ModelAdapter | None = None,
    truth_key: str = "edge_truth",
    chunk_size: int | None = None,
    node_mask: Mask | None = None,
    feature_mask: Mask | None = None,
    options: ScoreOptions | None = None,
    device: Device = None,
) -> tuple[Tensor, Tensor]:
    """How far the explanations are the batch's true edges or nodes. The model gives a node's receptive field.

    Args:
        model, batch, edge_mask, index, node_mask, feature_mask: As for ``score_explanations``.
        options: The scoring keywords as one ``ScoreOptions``, which describes each.

    Returns:
        Recall and precision, each ``[explanations]``; NaN for a graph without true ones.

    Example:
        >>> from lightning_gnnstab import zoo
        >>> model, graph = zoo.GIN(1, 3), zoo.tr3(1)[0]
        >>> recall_precision(model, graph, graph.edge_truth)
        (tensor([1.]), tensor([1.]))
    """
    question = Question(model, batch, edge_mask, node_mask, feature_mask, index)
    found = question.answer(Scorer(["recall", "precision"], options).checked())
    return found["recall"], found["precision"]


@takes_options()
def minimum_perturbation(
    model: AnyModel,
    batch: Any,
    edge_mask: Mask | None = None,
    *,
    index: Index = None,
    budget: int = 1000,
    max_steps: int = 20,
    insertions: bool = False,
    edge_fill: EdgeFill = None,
    top_k: TopK = None,
    adapter: ModelAdapter | None = None,
    target: ExplainedClass = "predicted",
    truth_key: str = "edge_truth",
    chunk_size: int | None = None,
    node_mask: Mask | None = None,
    feature_mask: Mask | None = None,
    perturb: Perturb | None = None,
    options: ScoreOptions | None = None,
    device: Device = None,
) -> MinimumPerturbation:
    """The fewest deletions outside the explanation that change the predicted class (Fang et al.'s Definition 1).

    Args:
        model, batch, edge_mask, index, node_mask, feature_mask: As for ``score_explanations``.
        budget: All sets of one, two and more units are tried while they number at most this in all.
        max_steps: Beyond the budget, a greedy search makes up to this many changes.
        insertions: New edges count as changes too. Graphs and receptive fields are then limited to 1,000 nodes.
        options: The scoring keywords as one ``ScoreOptions``, which describes each.

    Returns:
        The number of ``changes`` for each explanation, and whether it is exact. Higher is better.
    """
    check_count("budget", budget, 0, MAX_SAMPLES)
    check_count("max_steps", max_steps, 0)
    scorer = Scorer([], options, inserts=insertions).checked("target", "edge_fill", "perturb")

    def check(forward: ForwardPass, on: On) -> None:
        check_search(Setting.of(forward, on, scorer.options), insertions, forward.answer.adapter.tolerance)

    def search(part: ExplainedBatch) -> Columns:
        part = part.perturbed_by(scorer.options._perturbing(part.on))
        return vars(fewest_changes(part, budget, max_steps, insertions, edge_fill))

    found = Question(model, batch, edge_mask, node_mask, feature_mask, index).answer(
        scorer, lambda part: joined(part.giving_way(search)), check
    )
    return MinimumPerturbation(found["changes"], found["lower_bound"])


@dataclass(frozen=True, repr=False)
class Lift(Tabular):
    """How much better than chance the explanations are. Higher is better, whatever the score.

    Attributes:
        values: ``[explanations]``.
        estimate: Their mean, with its 95% interval.
    """

    values: Tensor
    estimate: Estimate

    def to_frame(self) -> "pd.DataFrame":
        """The values as a table.

        Returns:
            A row for each explanation, with its ``lift``.
        """
        return frame_of({"lift": self.values})

    def _caption(self) -> str:
        return f"{len(self.values):,} explanations"

    def _overview(self) -> "pd.DataFrame":
        return frame_of_rows({"lift": vars(self.estimate)})


@takes_options()
def lift(
    model: AnyModel,
    batch: Any,
    edge_mask: Mask | None = None,
    score: str = "simoar",
    *,
    index: Index = None,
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
    node_mask: Mask | None = None,
    feature_mask: Mask | None = None,
    perturb: Perturb | None = None,
    donors: Any = None,
    options: ScoreOptions | None = None,
    device: Device = None,
) -> Lift:
    """A score minus its mean over random explanations of the same size, on shared random numbers.

    Args:
        model, batch, edge_mask, index, node_mask, feature_mask: As for ``score_explanations``.
        score: One of ``SCORES``, or a name from ``register_score``.
        num_random: Random explanations for each graph.
        options: The scoring keywords as one ``ScoreOptions``, which describes each.

    Returns:
        The lift of each explanation and their mean, signed so that higher is better.
    """
    check_count("num_random", num_random)
    scorer = Scorer([score], options).checked("seed")
    question = Question(model, batch, edge_mask, node_mask, feature_mask, index)
    values = question.answer(scorer, partial(scorer.measure_lift, draws=num_random))[score]
    return Lift(values, estimate_mean(values))
