"""Whether models that differ only by chance give the same explanations."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from torch import Tensor, nn

from ..._frames import Tabular, frame_of, frame_of_rows
from ...data import Stage
from ...model import ModelAdapter
from ...numerics import estimate_crossed, estimate_mean
from ...predictions import AnyModel, Device, Predictor
from ..engine import ExplainedClass
from ..explainers import Explainer, ReadyExplainer, name_of, resolve_explainer
from ..masks import On, Perturb, TopK
from ..scores import OOD, EdgeFill, Protect, Ratio, ScoreOptions, Scorer, Weighting, takes_options
from ._comparison import Comparison, default_scores
from ._table import ExplainerTable, lifts_by_member, values_by_member

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, repr=False)
class ExplanationAgreement(Tabular):
    """What ``explanation_agreement`` found.

    Attributes:
        explainer: Its name.
        score: ``"oar"`` or ``"simoar"``.
        ids: ``[items]``: node ids, or the positions of the graphs.
        overlap: ``[items]``: the share of one member's explanation that is also in another's, over all pairs.
        chance: ``[items]``: what random explanations of the same sizes would share.
        scores: ``[members, items]``.
        lifts: ``[members, items]``: the score minus that of random explanations.
        on: What the explanations consist of.
    """

    explainer: str
    score: str
    ids: Tensor
    overlap: Tensor
    chance: Tensor
    scores: Tensor
    lifts: Tensor
    on: str = "edges"

    def to_frame(self) -> "pd.DataFrame":
        """The items as a table.

        Returns:
            A row for each item: its ``id``, ``overlap`` and ``chance``, and for each member ``score_0``, ``lift_0``
            and so on.
        """
        columns = {"id": self.ids, "overlap": self.overlap, "chance": self.chance}
        for name, values in (("score", self.scores), ("lift", self.lifts)):
            columns |= {f"{name}_{member}": own for member, own in enumerate(values)}
        return frame_of(columns)

    def _caption(self) -> str:
        return f"{self.explainer} on {len(self.ids):,} items by {len(self.scores)} members"

    def _overview(self) -> "pd.DataFrame":
        rows = {"overlap": estimate_mean(self.overlap), "chance": estimate_mean(self.chance)}
        rows |= {self.score: estimate_crossed(self.scores), "lift": estimate_crossed(self.lifts)}
        return frame_of_rows({name: vars(estimate) for name, estimate in rows.items()})


@takes_options()
def explanation_agreement(
    members: AnyModel,
    data: Any,
    explainer: Explainer = "saliency",
    *,
    train_graphs: Any = None,
    stage: Stage = "test",
    max_explanations: int | None = 256,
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
    on: On = "edges",
    perturb: Perturb | None = None,
    donors: Any = None,
    options: ScoreOptions | None = None,
    device: Device = None,
) -> ExplanationAgreement:
    """Let each member explain its own prediction for the same items, and see how far the explanations overlap.

    Args:
        members: An ``EnsembleModule`` or a list of trained modules. They are left as they were.
        data, train_graphs, stage, max_explanations: As for ``compare_explainers``.
        explainer: As for ``explain``.
        options: The scoring keywords as one ``ScoreOptions``, which describes each.

    Returns:
        Each item's overlap, and each member's SimOAR, or with ``ood`` OAR, and its lift.
    """
    scorer = Scorer(["simoar" if ood is None else "oar"], options).checked()
    named = {name_of(explainer): resolve_explainer(explainer)}
    models = Predictor.of(members, "members", device=device).members()
    comparison = Comparison(models, named, scorer, consensus=False, overlap=True)
    return _read(comparison.run(data, stage, max_explanations, train_graphs))[1]


def table_and_agreement(
    members: Sequence[nn.Module],
    data: Any,
    explainers: Mapping[str, ReadyExplainer],
    options: ScoreOptions,
    stage: Stage,
    max_explanations: int | None,
    train_graphs: Any,
    node_label_key: str | None,
) -> tuple[ExplainerTable, ExplanationAgreement]:
    """``compare_explainers``, and the first explainer's agreement at no further cost."""
    scorer = Scorer(default_scores(options), options).checked("seed", "target", "truth_key")
    comparison = Comparison(members, explainers, scorer, adds_truth=True, overlap=True, node_label_key=node_label_key)
    return _read(comparison.run(data, stage, max_explanations, train_graphs))


def _read(comparison: Comparison) -> tuple[ExplainerTable, ExplanationAgreement]:
    table = comparison.table()
    name, score = next(iter(table.values)), table.scores[0]
    scores, lifts = values_by_member(table)[name][score], lifts_by_member(table)[name][score]
    return table, ExplanationAgreement(
        name, score, table.ids, scores=scores, lifts=lifts, on=table.on, **comparison.overlap(name)
    )
