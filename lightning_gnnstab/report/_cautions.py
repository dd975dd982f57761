"""Findings that change how every other number is to be read, and so come first."""

from collections.abc import Iterator

import torch

from ..model import Classification
from ..stability import StabilityResult
from ..study import StudyResult, collapsed_labels, collapsed_members, constant_accuracy
from ._words import class_name, counted, items, listed, percent

_NEARLY_ALL, _FAR_FROM_ALL = 0.98, 0.9


def cautions(result: StudyResult) -> Iterator[str]:
    stability = result.stability
    if stability is None:
        return
    collapsed = collapsed_members(stability)
    if collapsed:
        yield _collapse(result, stability, collapsed)
    if broken := stability.probs.isnan().flatten(1).any(1).nonzero().flatten().tolist():
        yield f"Disagreement cannot be measured: member(s) {broken} returned NaN and have probably diverged."
        return
    if len(collapsed) == len(stability.probs):
        return
    if labels := collapsed_labels(stability):
        names = listed([f"“{class_name(result, label)}”" for label in labels])
        yield (
            f"The models have collapsed on {counted(len(labels), 'label')}, {names}: each gives all "
            f"{stability.level}s the same answer there. Agreement on that is no sign of stability."
        )
    if stability.target is not None and stability.labels is None:
        yield from _neglected_classes(result, stability, stability.target, collapsed)
    if stability.target is not None:
        yield from _against_a_constant(result, stability, stability.target)
    if copies := _copies(stability, collapsed):
        yield (
            f"Members {listed(copies)} give identical outputs, so they are probably copies of one model, and the "
            "disagreement is too low. Check that the seeds or checkpoints differ."
        )


def _collapse(result: StudyResult, stability: StabilityResult, collapsed: list[int]) -> str:
    members, noun = len(stability.probs), stability.level
    if stability.labels is None:
        classes = Classification.decide(stability.probs[collapsed, 0]).unique().tolist()
        names = listed([f"“{class_name(result, chosen)}”" for chosen in classes], "or")
        answer = f"one class, {names}, for every {noun}"
    else:
        answer = f"the same set of labels for every {noun}"
    if len(collapsed) == members:
        return (
            f"All {members} models have collapsed: each predicts {answer}. The figures below say nothing about "
            "stability; mend the training first."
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
        yield f"Every {stability.level} here has the same true answer, so a model that always gives it looks perfect."
    elif right <= constant + 1e-9:
        yield (
            f"The models are no more accurate than always giving the most common answer: they are right on "
            f"{percent(right)} of the {items(result)}, and that on {percent(constant)}. Agreement among them may "
            "only mean that they have learned little."
        )


def _copies(stability: StabilityResult, collapsed: list[int]) -> list[int]:
    """The first group of members with equal outputs. Outputs of only 0 and 1 can be equal by merit."""
    probs = stability.probs.flatten(1)
    graded = ((probs > 0) & (probs < 1)).any(1).nonzero().flatten().tolist()
    groups: dict[bytes, list[int]] = {}
    for member in sorted(set(graded) - set(collapsed)):
        groups.setdefault(probs[member].detach().cpu().double().numpy().tobytes(), []).append(member)
    return next((group for group in groups.values() if len(group) > 1), [])
