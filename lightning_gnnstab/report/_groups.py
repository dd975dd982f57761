"""The page's table of classes, labels, targets or degrees of relevance, and its figures of septiles."""

from dataclasses import dataclass

from torch import Tensor

from ..stability import Group, StabilityResult
from ..study import StudyResult
from ._words import STATISTICS, class_name, percent

_MOST_DEGREES = 10


@dataclass(frozen=True)
class GroupRow:
    name: str
    group: Group
    shares: list[str]


@dataclass(frozen=True)
class GroupTable:
    kind: str
    heading: str
    share_headings: list[str]
    keys: list[str]
    """The measures, with the one to judge by last."""
    rows: list[GroupRow]


def group_table(result: StudyResult, stability: StabilityResult) -> GroupTable | None:
    task, target = stability._task, stability.target
    if task.has_queries:
        if target is None or len(target.unique()) > _MOST_DEGREES:
            return None
        rows = [GroupRow(f"{group.low:g}", group, []) for group in stability.by_class()]
        return GroupTable("relevance", "True relevance", [], ["top_k_overlap"], rows)
    if stability.labels is None and (target is None or task.is_continuous):
        return None
    rows = [GroupRow(class_name(result, g.low), g, _shares(stability, int(g.low))) for g in stability.by_class()]
    if task.is_continuous:
        keys = [key for key in ("error", "normalized", "disagreement", "mae") if key in stability.summary]
        return GroupTable("target", "Target", [], keys, rows)
    if stability.labels is None:
        return GroupTable("class", "True class", ["Predicted share, across models"], ["accuracy", "disagreement"], rows)
    keys = [key for key in ("accuracy", "disagreement", "positive_overlap") if key in stability.summary]
    headings = ["Truly positive"] * (target is not None) + ["Called positive, across models"]
    return GroupTable("label", "Label", headings, keys, rows)


def _shares(stability: StabilityResult, group: int) -> list[str]:
    if not stability._task.has_classes:
        return []
    if stability.labels is None:
        true, predicted = [], stability.prevalence[:, group]
    else:
        own = stability.labels == group
        true = [] if stability.target is None else [percent(float(stability.target[own].float().mean()))]
        predicted = stability.decisions[:, own].mean(1)
    return [*true, f"{percent(float(predicted.min()))} to {percent(float(predicted.max()))}"]


def septile_statistics(stability: StabilityResult) -> dict[str, str]:
    """Keys of ``by_statistic`` with their names."""
    names = {key: STATISTICS.get(key, key) for key in stability.statistics}
    if not stability._task.is_continuous:
        return names
    if stability.labels is not None:
        return {key: name for key, name in names.items() if _groups_have_every_target(stability, stability.labels, key)}
    return names if stability.target is None else {"target": "true value"} | names


def _groups_have_every_target(stability: StabilityResult, targets: Tensor, statistic: str) -> bool:
    """A group that lacks one would differ from the others by that target's unit."""
    values, count = stability.statistics[statistic], len(targets.unique())
    inside = ((values >= group.low) & (values <= group.high) for group in stability.by_statistic(statistic))
    return all(len(targets[own].unique()) == count for own in inside)
