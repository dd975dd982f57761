"""Every score by name. Functions, Metrics, the callback, tables and the report all look here."""

from ..._checks import check_choice
from ._fidelity import Fidelity, Removal, RobustFidelity, Unfaithfulness
from ._generative import DSE
from ._options import OPTION_DEFAULTS
from ._robustness import OAR, SimOAR
from ._score import Score
from ._truth import AttributionAUROC, Precision, Recall

SCORE_REGISTRY: dict[str, Score] = {
    "simoar": SimOAR(),
    "oar": OAR(),
    "removal": Removal(),
    "fidelity_plus": Fidelity("Fidelity+", plus=True),
    "fidelity_minus": Fidelity("Fidelity−", plus=False),
    "robust_fidelity_plus": RobustFidelity("Robust fidelity+", plus=True),
    "robust_fidelity_minus": RobustFidelity("Robust fidelity−", plus=False),
    "dse": DSE(),
    "recall": Recall(),
    "precision": Precision(),
    "attribution_auroc": AttributionAUROC(),
    "unfaithfulness": Unfaithfulness(),
}
SCORES = tuple(SCORE_REGISTRY)
"""The names of the built-in scores."""


def register_score(name: str, score: Score) -> None:
    """Add a score, for ``ExplanationMetric``, ``lift``, ``compare_explainers``, ``OARCallback`` and the report.

    Args:
        name: What those take, and the key in tables and logs. It replaces an earlier score of yours by that name.
        score: An instance of your subclass of ``Score``.
    """
    if not isinstance(score, Score):
        raise TypeError(f"`score` must be an instance of a subclass of Score; got {score!r}.")
    if not isinstance(name, str) or not name.isidentifier() or name in (*SCORES, *OAR._by_products):
        raise ValueError(f"`name` must be an identifier that no built-in score has; got {name!r}.")
    for option in score.takes:
        check_choice("takes", option, OPTION_DEFAULTS)
    SCORE_REGISTRY[name] = score


def find_score(name: str) -> Score:
    check_choice("score", name, SCORE_REGISTRY)
    return SCORE_REGISTRY[name]


def direction(name: str) -> int:
    """1 where higher is better, and -1 where lower is."""
    return 1 if find_score(name).higher_is_better else -1
