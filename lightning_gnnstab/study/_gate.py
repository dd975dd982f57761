"""Limits on a study's results, for a release check."""

import warnings
from dataclasses import dataclass

from .._checks import check_choice, check_share, warn_ignored
from ..explanation import RANDOM_ROW
from ._collapse import collapsed_members
from ._result import Result, StudyResult, as_study


@dataclass(frozen=True)
class Verdict:
    """One value of a result against its limit.

    Attributes:
        what: What was measured, in words.
        value: Its mean.
        limit: The most that is allowed; for a lift, the least.
        passed: Whether the value keeps the limit. A value of NaN never does.
    """

    what: str
    value: float
    limit: float
    passed: bool


def _negative_flips(result: StudyResult) -> tuple[str, float]:
    if "negative_flips" in result.flips:
        return "negative flips against the reference", result.flips["negative_flips"]
    if result.stability is None or result.stability.target is None:
        raise ValueError("`max_negative_flips` cannot be checked: the result has no labelled predictions.")
    # Over ordered pairs, the share that the first gets right and the second wrong.
    right = (result.stability.votes.gather(1, result.stability.target.unsqueeze(1))).double()
    members = len(result.stability.probs)
    return "negative flips between seeds", float((right * (members - right)).mean() / (members * (members - 1)))


def check_limits(
    result: Result,
    *,
    max_disagreement: float | None = None,
    max_negative_flips: float | None = None,
    min_lift: float | None = None,
    explainer: str | None = None,
) -> list[Verdict]:
    """Compare the means in a result with limits. A limit on something that the result lacks is an error, never a pass.

    Args:
        result: A ``StudyResult``, or a part of one.
        max_disagreement: The highest disagreement that passes, as a share.
        max_negative_flips: The highest share of items that go from right to wrong: against the result's
            reference model, or else between two seeds.
        min_lift: The lowest lift over random explanations that passes, in the first score of the explainer table.
        explainer: Apply ``min_lift`` to this explainer alone, not to every one.

    Returns:
        A verdict for each limit, in the order above, and for ``min_lift`` one for each explainer.
    """
    result, verdicts = as_study(result), []
    if explainer is not None and min_lift is None:
        warn_ignored("explainer", "it needs `min_lift`")
    if max_disagreement is not None:
        check_share("max_disagreement", max_disagreement, allow_zero=True)
        if result.stability is None:
            raise ValueError("`max_disagreement` cannot be checked: the result has no predictions.")
        value = result.stability.summary["disagreement"].mean
        verdicts.append(Verdict("disagreement", value, max_disagreement, value <= max_disagreement))
    if max_negative_flips is not None:
        check_share("max_negative_flips", max_negative_flips, allow_zero=True)
        what, value = _negative_flips(result)
        verdicts.append(Verdict(what, value, max_negative_flips, value <= max_negative_flips))
    if min_lift is not None:
        table = result.explainers
        names = [] if table is None else [name for name in table.lifts if name != RANDOM_ROW]
        if table is None or not names:
            raise ValueError("`min_lift` cannot be checked: the result has no explainers.")
        check_choice("explainer", explainer or names[0], names)
        for name in [explainer] if explainer else names:
            value = float(table.lifts[name][table.scores[0]].mean())
            verdicts.append(Verdict(f"{table.scores[0]} lift of {name}", value, min_lift, value >= min_lift))
    if not verdicts:
        raise ValueError("No limit was given. Set `max_disagreement`, `max_negative_flips` or `min_lift`.")
    if result.stability is not None and (collapsed := collapsed_members(result.stability)):
        warnings.warn(
            f"Member(s) {collapsed} have collapsed: each gives every item the same answer. A limit that such models "
            "keep says nothing about them.",
            stacklevel=2,
        )
    return verdicts
