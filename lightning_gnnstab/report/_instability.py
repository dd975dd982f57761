"""How far another seed changes the answers, and where, in sentences."""

import math
from collections.abc import Iterator

from torch import Tensor

from ..stability import StabilityResult, collapsed_members, leading_measure
from ..study import StudyResult, compare_stability
from ._contrasts import is_clear, mean_of, steadiest_first
from ._groups import septile_statistics
from ._measures import measures_of
from ._words import class_name, counted, items, list_sizes, listed, number, percent, with_interval


def instability(result: StudyResult, stability: StabilityResult) -> Iterator[str]:
    task, overall = stability._task, stability.summary[stability.main_measure].mean
    if math.isnan(overall) or len(collapsed_members(stability)) == len(stability.probs):
        return  # a caution has said all that holds
    if not task.has_queries and not overall:
        yield _all_the_same(result, stability)
        yield from _sampling(stability)
        return
    yield from _BY_MAIN_MEASURE.get(stability.main_measure, _of_any_task)(result, stability)
    yield from _sampling(stability)
    yield from _by_statistic(result, stability)
    yield from _averaging(stability)


def _sampling(stability: StabilityResult) -> Iterator[str]:
    if (noise := stability.sampling_noise) is not None:
        key = leading_measure(stability)
        measure = measures_of(stability)[key]
        meaning = (
            "All models saw the same batches, so that is not in the other figures; in service it comes on top."
            if stability.same_batches
            else "The models saw different batches, so the other figures include such noise beside that of the seeds."
        )
        yield (
            f"The loader samples, so even one model answers otherwise on a second draw: its {measure.name.lower()} "
            f"with itself is {measure.write(noise[key].mean)}. {meaning} Evaluating with all neighbours removes it."
        )


def _total(result: StudyResult, stability: StabilityResult) -> str:
    return counted(stability.summary.num_items, items(result).removesuffix("s"))


def _all_the_same(result: StudyResult, stability: StabilityResult) -> str:
    summary = stability.summary
    right = f" They are right on {percent(summary['accuracy'].mean)}." if "accuracy" in summary else ""
    return (
        f"All {len(stability.probs)} models predict the same as each other on the {_total(result, stability)}.{right}"
    )


def _classification(result: StudyResult, stability: StabilityResult) -> Iterator[str]:
    summary, is_rare = stability.summary, leading_measure(stability) == "positive_overlap"
    differ = summary["disagreement"]
    changes = f"{percent(differ.mean)} of the predictions{with_interval(differ, True)}"
    if is_rare:
        yield _positives(result, stability)
        yield f"Another seed changes {changes}. Positives are rare, so a low rate is no comfort."
    else:
        yield (
            f"Another seed changes {changes}. All {len(stability.probs)} models agree on "
            f"{percent(summary['stable_fraction'].mean)} of the {_total(result, stability)}."
        )
        if "positive_overlap" in summary:
            yield _positives(result, stability)
    if stability.target is not None and is_rare:
        yield from _caught(stability, stability.target == 1)
    elif stability.target is not None and not math.isnan(summary["true"].mean + summary["false"].mean):
        yield (
            f"The models are right on {percent(summary['accuracy'].mean)}. Another seed changes "
            f"{percent(summary['true'].mean)} of the right predictions and {percent(summary['false'].mean)} "
            "of the wrong ones."
        )
    if stability.target is not None or stability.labels is not None:
        yield from _by_class(result, stability)


def _positives(result: StudyResult, stability: StabilityResult) -> str:
    overlap = stability.summary["positive_overlap"]
    return (
        f"Two seeds' positives overlap by {percent(overlap.mean)}{with_interval(overlap, True)}, as a share of "
        f"those that either has. A model calls {percent(float(stability.decisions.mean()))} of the "
        f"{_total(result, stability)} positive."
    )


def _caught(stability: StabilityResult, is_positive: Tensor) -> Iterator[str]:
    if is_positive.any():
        called = stability.decisions == 1
        yield (
            f"A model finds {percent(float(called[:, is_positive].float().mean()))} of the "
            f"{counted(int(is_positive.sum()), 'true positive')}, and "
            f"{percent(float((called & is_positive).sum() / called.sum()))} of its positives are true."
        )


def _by_class(result: StudyResult, stability: StabilityResult) -> Iterator[str]:
    """By its disagreement, the rarest of several labels would pass for the most stable."""
    key = "disagreement" if stability.labels is None else "positive_overlap"
    ranked = steadiest_first(stability.by_class(), key)
    if len(ranked) < 2:
        return
    best, worst = ranked[0], ranked[-1]
    if is_clear(compare_stability(best, worst, measure=key, paired=True), math.comb(len(ranked), 2)):
        kind = "Class" if stability.labels is None else "Label"
        at = "at" if key == "disagreement" else "with positives that overlap by"
        yield (
            f"{kind} “{class_name(result, worst.low)}” is the least stable, {at} {percent(mean_of(worst, key))}, and "
            f"“{class_name(result, best.low)}” the most, at {percent(mean_of(best, key))}."
        )


def _regression(result: StudyResult, stability: StabilityResult) -> Iterator[str]:
    summary, moved = stability.summary, stability.summary["mae"]
    unit = "in the target's unit" if stability.labels is None else "as a mean over the targets, each in its own unit"
    yield f"Another seed moves a prediction by {number(moved.mean)} on average{with_interval(moved)}, {unit}."
    if "disagreement" in summary:
        differ = summary["disagreement"]
        yield (
            f"It moves {percent(differ.mean)} of the predictions{with_interval(differ, True)} by more "
            f"than the tolerance of {stability.decision.tolerance:g}."
        )
    if "error" in summary and summary["error"].mean:
        yield (
            f"The models' mean absolute error is {number(summary['error'].mean)}, so the difference between two seeds "
            f"is {percent(moved.mean / summary['error'].mean)} of its size."
        )
    if stability.labels is not None:
        groups = steadiest_first(stability.by_class(), "mae")[::-1]
        each = [f"{number(mean_of(group, 'mae'))} for “{class_name(result, group.low)}”" for group in groups]
        yield f"By target, the mean difference is {listed(each)}."


def _ranking(result: StudyResult, stability: StabilityResult) -> Iterator[str]:
    overlap, sizes, k = stability.summary["top_k_overlap"], list_sizes(stability), stability.decision.top_k
    chance = float((sizes.clamp(max=k) / sizes).mean())
    lists = "" if len(sizes) == 1 else f", as a mean over {len(sizes):,} queries"
    yield (
        f"Two seeds share {percent(overlap.mean)} of their top {k}{with_interval(overlap, True)}{lists}. Random "
        f"lists would share {percent(chance)}."
    )


def _of_any_task(result: StudyResult, stability: StabilityResult) -> Iterator[str]:
    measure, found = measures_of(stability)[stability.main_measure], stability.summary[stability.main_measure]
    yield f"{measure.name} between two seeds is {measure.write(found.mean)}{with_interval(found, measure.is_share)}."


_BY_MAIN_MEASURE = {"disagreement": _classification, "mae": _regression, "top_k_overlap": _ranking}


def _by_statistic(result: StudyResult, stability: StabilityResult) -> Iterator[str]:
    key, statistics, clear = leading_measure(stability), septile_statistics(stability), {}
    for name in statistics:
        groups = stability.by_statistic(name)
        if is_clear(compare_stability(groups[0], groups[-1], measure=key, paired=True), len(statistics)):
            clear[name] = mean_of(groups[0], key), mean_of(groups[-1], key)
    if clear:
        name, measure = max(clear, key=lambda name: abs(clear[name][0] - clear[name][1])), measures_of(stability)[key]
        low, high = map(measure.write, clear[name])
        statistic = statistics[name]
        yield f"{measure.name} is {low} among the {items(result)} of lowest {statistic}, and {high} among the highest."


def _averaging(stability: StabilityResult) -> Iterator[str]:
    key, largest = leading_measure(stability), stability.ensemble_sizes()[-1]
    if largest.size > 1 and not math.isnan(value := largest.measures[key]):
        how = {
            "disagreement": f"disagree on {percent(value)}",
            "positive_overlap": f"have positives that overlap by {percent(value)}",
            "mae": f"differ by {number(value)}",
            "top_k_overlap": f"share {percent(value)} of their lists",
        }
        measure = measures_of(stability)[key]
        yield f"Two ensembles of {largest.size} models each {how.get(key, f'reach {measure.write(value)}')}."
