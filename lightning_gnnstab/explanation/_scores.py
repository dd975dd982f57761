"""Every score by name, for the code that can compute any of them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from .._checks import check_choice
from . import _rivals
from ._generator import FILLS, fill_confidence
from ._robustness import robustness
from ._scene import Scene
from ._selection import random_like
from ._settings import Settings
from ._subjects import Subjects

SCORES = (
    "simoar",
    "oar",
    "removal",
    "fidelity_plus",
    "fidelity_minus",
    "robust_fidelity_plus",
    "robust_fidelity_minus",
    "dse",
    "recall",
    "precision",
)
NEED_TRUTH = ("recall", "precision")


def direction(score: str) -> int:
    """1 where higher is better, and -1 where lower is."""
    return -1 if score.endswith("_minus") else 1


def check_scores(names: Sequence[str], settings: Settings) -> None:
    for name in names:
        check_choice("score", name, SCORES)
    if "oar" in names and settings.ood is None:
        raise ValueError("The score 'oar' needs `ood=fit_ood(train_graphs)`; 'simoar' needs none.")
    if "dse" in names and settings.generator is None:
        raise ValueError("The score 'dse' needs `generator=fit_generator(train_graphs)`.")


def inserts(names: Sequence[str], settings: Settings) -> bool:
    return settings.insert_ratio > 0 or "dse" in names


def scored_subjects(scene: Scene, names: Sequence[str], settings: Settings) -> Iterator[Subjects]:
    """The groups that a mean of these scores is taken over: with ``top_k="truth"``, only graphs that have any."""
    for subjects in scene.subjects(settings.target, inserting=inserts(names, settings)):
        subjects = subjects.marked(settings.truth_key) if settings.top_k == "truth" else subjects
        if len(subjects):
            yield subjects


def measure(subjects: Subjects, names: Sequence[str], settings: Settings) -> dict[str, Tensor]:
    """The named scores of each explanation; ``oar`` brings ``oar_ess`` with it."""
    found: dict[str, Tensor] = {}
    if "oar" in names:
        scores = robustness(subjects, settings)
        found |= {"oar": scores.score, "simoar": scores.simoar, "oar_ess": scores.ess}
    elif "simoar" in names:
        found["simoar"] = robustness(subjects, replace(settings, ood=None, weighting="inverse")).score
    for name in names:
        plus = name.endswith("_plus")
        if name == "removal":
            found[name] = _rivals.removal(subjects, settings.drop_isolated)
        elif name.startswith("fidelity"):
            found[name] = _rivals.fidelity(subjects, plus, settings.drop_isolated)
        elif name.startswith("robust_fidelity"):
            sampling = (_rivals.ROBUST_DROP, _rivals.ROBUST_SAMPLES, settings.seed)
            found[name] = _rivals.fidelity(subjects, plus, settings.drop_isolated, *sampling)
        elif name == "dse":
            found[name] = fill_confidence(subjects, settings, FILLS)
        elif name in NEED_TRUTH:
            found[name] = _rivals.recall_precision(subjects, settings.truth_key)[NEED_TRUTH.index(name)]
    return {name: found[name] for name in (*names, "oar_ess") if name in found}


def measure_random(subjects: Subjects, names: Sequence[str], settings: Settings, draws: int) -> dict[str, Tensor]:
    """The mean scores of random explanations of the same size, on the same random numbers."""
    found = [measure(random_like(subjects, settings.seed, draw), names, settings) for draw in range(draws)]
    return {name: torch.stack([scores[name] for scores in found]).mean(0) for name in found[0]}
