"""Findings that change how every other number is to be read, and so come first."""

from collections.abc import Iterator

import torch

from ..stability import (
    StabilityResult,
    collapsed_labels,
    collapsed_members,
    constant_accuracy,
    constant_errors,
    diverged_members,
    has_rare_positives,
)
from ..study import StudyResult
from ._words import class_name, counted, items, list_sizes, listed, noun, number, percent

_NEARLY_ALL, _FAR_FROM_ALL = 0.98, 0.9
_MANY_TIES = 0.05  # of the listed items


def cautions(result: StudyResult) -> Iterator[str]:
    stability = result.stability
    if stability is None:
        return
    collapsed = collapsed_members(stability)
    if collapsed:
        yield _collapse(result, stability, collapsed)
    task = stability._task
    if broken := diverged_members(stability):
        what = "Disagreement" if task.has_classes else "Stability"
        returned = "NaN or infinity" if task.is_continuous else "NaN"
        yield f"{what} cannot be measured: member(s) {broken} returned {returned} and have probably diverged."
        return
    if len(collapsed) == len(stability.probs):
        return
    if labels := collapsed_labels(stability):
        names = listed([f"“{class_name(result, label)}”" for label in labels])
        columns = counted(len(labels), task.column)
        yield (
            f"The models have collapsed on {columns}, {names}: each gives all {noun(stability.level)}s the same "
            "answer there. Agreement on that is no sign of stability."
        )
    if task.has_queries:
        yield from _short_lists(stability)
        yield from _ties(stability, collapsed)
        if stability.target is not None:
            yield from _against_random_lists(stability, stability.target > 0)
    elif stability.target is not None and "error" in stability.summary:
        yield from _against_the_median(result, stability, stability.target)
    elif stability.target is not None and "accuracy" in stability.summary:
        if stability.labels is None:
            yield from _neglected_classes(result, stability, stability.target, collapsed)
        yield from _against_a_constant(result, stability, stability.target)
    if copies := _copies(stability, collapsed):
        yield (
            f"Members {listed(copies)} give identical outputs, so they are probably copies of one model, and the "
            "figures look too steady. Check that the seeds or checkpoints differ."
        )


def _collapse(result: StudyResult, stability: StabilityResult, collapsed: list[int]) -> str:
    members, item, task = len(stability.probs), noun(stability.level), stability._task
    if task.has_queries:
        answer = "one score for all candidates of a query"
    elif task.is_continuous:
        answer = f"the same value{'s' * (stability.labels is not None)} for every {item}"
    elif stability.labels is None:
        classes = stability.decisions[collapsed, 0].unique().tolist()
        names = listed([f"“{class_name(result, chosen)}”" for chosen in classes], "or")
        answer = f"one class, {names}, for every {item}"
    else:
        answer = f"the same set of labels for every {item}"
    if len(collapsed) == members:
        threshold = " or the threshold" if task.has_classes and stability.probs.size(2) == 2 else ""
        return (
            f"All {members} models have collapsed: each predicts {answer}. The figures below say nothing about "
            f"stability; mend the training{threshold} first."
        )
    who = "has collapsed: member {} predicts" if len(collapsed) == 1 else "have collapsed: members {} each predict"
    return (
        f"{len(collapsed)} of the {members} models {who.format(listed(collapsed))} {answer}. The figures below "
        "include that, so they mix failed training with the effect of chance."
    )


def _neglected_classes(
    result: StudyResult, stability: StabilityResult, target: torch.Tensor, collapsed: list[int]
) -> Iterator[str]:
    predicted = stability.prevalence
    true = target.bincount(minlength=predicted.size(1)).double() / len(target)
    lopsided = ((predicted >= _NEARLY_ALL) & (true <= _FAR_FROM_ALL)).any(1).nonzero().flatten().tolist()
    if nearly := [member for member in lopsided if member not in collapsed]:
        yield (
            f"{counted(len(nearly), 'model')} of {len(predicted)} nearly collapsed: member(s) {listed(nearly)} put at "
            f"least {_NEARLY_ALL:.0%} of the {items(result)} into one class, far more than belong there."
        )
    if never := ((predicted == 0).all(0) & (true > 0)).nonzero().flatten().tolist():
        names = listed([f"“{class_name(result, label)}”" for label in never], "or")
        yield (
            f"No model ever predicts {names}, the true class of {percent(float(true[never].sum()))} of the "
            f"{items(result)}. Low disagreement there means that they are steadily wrong."
        )


def _against_a_constant(result: StudyResult, stability: StabilityResult, target: torch.Tensor) -> Iterator[str]:
    right, constant = stability.summary["accuracy"].mean, constant_accuracy(stability, target)
    if constant == 1:
        item = noun(stability.level)
        yield f"Every {item} here has the same true answer, so a model that always gives it looks perfect."
    elif has_rare_positives(stability):  # a useful threshold often costs accuracy
        yield from _against_random_positives(result, stability, target)
    elif right <= constant + 1e-9:
        yield (
            f"The models are no more accurate than always giving the most common answer: they are right on "
            f"{percent(right)} of the {items(result)}, and that on {percent(constant)}. Agreement among them may "
            "only mean that they have learned little."
        )


def _precision_and_chance(stability: StabilityResult, is_true: torch.Tensor, part: torch.Tensor | None) -> list[float]:
    """Of what the members choose. Each label or query has its own base rate, or favouring some would count as skill."""
    part = torch.zeros_like(stability.ids) if part is None else part.unique(return_inverse=True)[1]
    base_rate = (part.bincount(is_true.double()) / part.bincount())[part]
    chosen = stability.decisions.double().sum(0)
    return [float((chosen * truth).sum() / chosen.sum()) for truth in (is_true, base_rate)]


def _against_random_lists(stability: StabilityResult, is_relevant: torch.Tensor) -> Iterator[str]:
    precision, chance = _precision_and_chance(stability, is_relevant, stability.queries)
    if 0 < chance < 1 - 1e-9 and precision <= chance + 1e-9:
        yield (
            f"The models' lists are no better than random ones: {percent(precision)} of their entries are relevant, "
            f"and {percent(chance)} would be by chance. Agreement on them is no merit."
        )


def _against_random_positives(result: StudyResult, stability: StabilityResult, target: torch.Tensor) -> Iterator[str]:
    precision, chance = _precision_and_chance(stability, target == 1, stability.labels)
    if precision <= chance + 1e-9:
        yield (
            f"The models' positives are no better than a random choice of {items(result)}: {percent(precision)} of "
            f"them are true, and {percent(chance)} would be by chance. Agreement on them is no merit."
        )


def _against_the_median(result: StudyResult, stability: StabilityResult, target: torch.Tensor) -> Iterator[str]:
    constant = constant_errors(stability, target).tolist()
    doubt = "Agreement among them may only mean that they have learned little."
    if stability.labels is not None:
        poor = [group for group in stability.by_class() if group.summary["error"].mean >= constant[int(group.low)]]
        if poor:
            names = listed([f"“{class_name(result, group.low)}”" for group in poor])
            yield f"On {names}, the models are no more accurate than always giving the median. {doubt}"
    elif (error := stability.summary["error"].mean) >= constant[0]:
        yield (
            f"The models are no more accurate than always giving the median: their mean absolute error is "
            f"{number(error)}, and its {number(constant[0])}. {doubt} If they were trained on scaled targets, undo "
            "that in the adapter's `forward`."
        )


def _short_lists(stability: StabilityResult) -> Iterator[str]:
    sizes, k = list_sizes(stability), stability.decision.top_k or 0
    if short := int((sizes <= k).sum()):
        which = "No query has" if short == len(sizes) else f"{short:,} of the {len(sizes):,} queries have no"
        yield (
            f"{which} more than {counted(k, 'candidate')}. Any model lists them all there, which counts as full "
            "overlap. Score more candidates, or choose a smaller `top_k`."
        )


def _ties(stability: StabilityResult, collapsed: list[int]) -> Iterator[str]:
    """Of equal scores the earlier item is listed, by every member alike. The reversed order shows what that decides."""
    queries = None if stability.queries is None else stability.queries.flip(0)
    backwards = stability._task.answers(stability.probs.flip(1), queries=queries).decided.flip(1)
    by_position = (stability.decisions > backwards).sum(1) / stability.decisions.sum(1)
    if tied := [member for member, share in enumerate(by_position) if share >= _MANY_TIES and member not in collapsed]:
        yield (
            f"Equal scores leave {percent(float(by_position[tied].mean()))} of the lists of member(s) {listed(tied)} "
            "to the order of the items, which all models share, so the overlap may be too high. If a sigmoid has "
            "saturated, rank by its logits."
        )


def _copies(stability: StabilityResult, collapsed: list[int]) -> list[int]:
    """The first group of members with equal outputs. Outputs of only 0 and 1 can be equal by merit."""
    probs = stability.probs.flatten(1)
    graded = ((probs != 0) & (probs != 1)).any(1).nonzero().flatten().tolist()
    groups: dict[bytes, list[int]] = {}
    for member in sorted(set(graded) - set(collapsed)):
        groups.setdefault(probs[member].detach().cpu().double().numpy().tobytes(), []).append(member)
    return next((group for group in groups.values() if len(group) > 1), [])
