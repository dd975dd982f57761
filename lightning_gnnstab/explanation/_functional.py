"""The scores as functions of a model, a batch and a mask. The model is left as it was.

``edge_mask`` is ``[E]`` for a graph task, and ``[T, E]`` with ``index`` ``[T]`` for T target nodes; a PyG
``Explanation`` works too. Booleans are the explanation itself. Floats are importances, cut by ``top_k``.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, Unpack

import torch
from torch import Tensor, nn
from torch_geometric.data import Data
from torch_geometric.explain import Explanation

from .._checks import check_count, check_share
from ..numerics import Estimate, estimate_mean
from . import _rivals
from ._generator import FILLS, EdgeGenerator, fill_confidence
from ._minimum import MinimumPerturbation, search
from ._robustness import ExplanationScores, robustness
from ._scene import staged
from ._scores import check_scores, direction, inserts, measure, measure_random
from ._selection import choose, given, unpack, warn_if_hard
from ._settings import MAX_SAMPLES, OOD, CommonOptions, Options, PerturbationOptions, Ratio, Settings
from ._subjects import Subjects

Mask: TypeAlias = Tensor | Explanation
Index = Tensor | Sequence[int] | int | None
RANDOM_DRAWS = 5


def evaluate(
    model: nn.Module,
    batch: Data,
    edge_mask: Mask,
    index: Index,
    settings: Settings,
    score: Callable[[Subjects], Any],
    columns: int,
    inserting: bool = False,
) -> list[Tensor]:
    """Apply ``score``, which returns ``columns`` tensors, to every explanation."""
    expected = "graph" if index is None else "node"
    with staged(model, batch, settings.adapter, expected, seed=settings.seed, chunk_size=settings.chunk_size) as scene:
        mask, index = unpack(edge_mask, index, scene)
        source = given(mask, scene.aim(index))
        warn_if_hard(mask, settings.top_k)
        found = [
            list(score(choose(subjects, source(subjects), settings.top_k, settings.truth_key)))
            for subjects in scene.subjects(settings.target, inserting=inserting)
        ]
        return [torch.cat([scene.output.new_empty(0), *(row[i] for row in found)]) for i in range(columns)]


def named_score(
    model: nn.Module, batch: Data, edge_mask: Mask, index: Index, settings: Settings, name: str, random_draws: int = 0
) -> Tensor:
    """One of ``SCORES``; with ``random_draws``, its lift."""

    def score(subjects: Subjects) -> list[Tensor]:
        own = measure(subjects, [name], settings)[name]
        if not random_draws:
            return [own]
        return [direction(name) * (own - measure_random(subjects, [name], settings, random_draws)[name])]

    check_scores([name], settings)
    return evaluate(model, batch, edge_mask, index, settings, score, 1, inserts([name], settings))[0]


def score_explanations(
    model: nn.Module,
    batch: Data,
    edge_mask: Mask,
    *,
    index: Index = None,
    ood: OOD | None = None,
    num_samples: int = 20,
    ratio: Ratio = 0.1,
    seed: int = 0,
    **options: Unpack[PerturbationOptions],
) -> ExplanationScores:
    """SimOAR, or with ``ood`` OAR: the mean of ``f(G')_c - f(G)_c`` over perturbed graphs ``G'``.

    Each ``G'`` keeps the explanation and loses ``max(1, round(ratio * edges))`` of the other edges. OAR
    weights it by ``1 / ood(G')``. A graph with nothing to delete scores 0.

    Args:
        model: A graph or node classifier.
        batch: A PyG ``Data`` or ``Batch``.
        edge_mask: The explanations.
        index: The target nodes of a node task.
        ood: From ``fit_ood``, or any callable from a batch to one positive loss for each graph.
        num_samples: Perturbed graphs for each explanation. Where no more exist, the score is exact.
        ratio: The share of edges to delete, or a range ``(low, high)``.
        seed: With a graph's structure it fixes the samples, whatever batch the graph is in.
        options: ``top_k``, ``adapter``, ``target``, ``protect``, ``drop_isolated``, ``insert_ratio``,
            ``edge_fill``, ``weighting``, ``truth_key`` and ``chunk_size``.
    """
    settings = Settings.of(options, ood=ood, num_samples=num_samples, ratio=ratio, seed=seed)

    def score(subjects: Subjects) -> Any:
        return vars(robustness(subjects, settings)).values()

    return ExplanationScores(*evaluate(model, batch, edge_mask, index, settings, score, 5, inserts([], settings)))


def removal_score(
    model: nn.Module,
    batch: Data,
    edge_mask: Mask,
    *,
    index: Index = None,
    drop_isolated: bool = False,
    **options: Unpack[CommonOptions],
) -> Tensor:
    """RM: the class's probability with the explanation's edges alone. Higher is better."""
    return named_score(model, batch, edge_mask, index, Settings.of(options, drop_isolated=drop_isolated), "removal")


def fidelity(
    model: nn.Module,
    batch: Data,
    edge_mask: Mask,
    *,
    index: Index = None,
    drop_isolated: bool = False,
    **options: Unpack[CommonOptions],
) -> tuple[Tensor, Tensor]:
    """Fidelity+ and fidelity-: the probability lost without the explanation, and with it alone.

    Edges are really deleted, not masked. Higher is better for the first, lower for the second.
    """

    def score(subjects: Subjects) -> list[Tensor]:
        return [_rivals.fidelity(subjects, plus, drop_isolated) for plus in (True, False)]

    plus, minus = evaluate(model, batch, edge_mask, index, Settings.of(options), score, 2)
    return plus, minus


def robust_fidelity(
    model: nn.Module,
    batch: Data,
    edge_mask: Mask,
    *,
    index: Index = None,
    drop: float = _rivals.ROBUST_DROP,
    num_samples: int = _rivals.ROBUST_SAMPLES,
    seed: int = 0,
    **options: Unpack[CommonOptions],
) -> tuple[Tensor, Tensor]:
    """As :func:`fidelity`, deleting each edge with probability ``drop``.

    Zheng et al. 2024, https://arxiv.org/abs/2310.01820.
    """
    check_share("drop", drop)

    def score(subjects: Subjects) -> list[Tensor]:
        return [_rivals.fidelity(subjects, plus, False, drop, num_samples, seed) for plus in (True, False)]

    plus, minus = evaluate(model, batch, edge_mask, index, Settings.of(options, num_samples=num_samples), score, 2)
    return plus, minus


def generative_score(
    model: nn.Module,
    batch: Data,
    edge_mask: Mask,
    generator: EdgeGenerator,
    *,
    index: Index = None,
    num_samples: int = FILLS,
    seed: int = 0,
    edge_fill: Mapping[str, Any] | None = None,
    **options: Unpack[CommonOptions],
) -> Tensor:
    """DSE: the class's mean probability after ``generator`` has filled the explanation up to a whole graph.

    Wu et al. 2022, https://arxiv.org/abs/2201.08802. Higher is better.
    """
    settings = Settings.of(options, generator=generator, num_samples=num_samples, seed=seed, edge_fill=edge_fill)

    def score(subjects: Subjects) -> list[Tensor]:
        return [fill_confidence(subjects, settings, num_samples)]

    return evaluate(model, batch, edge_mask, index, settings, score, 1, inserting=True)[0]


def recall_precision(
    model: nn.Module, batch: Data, edge_mask: Mask, *, index: Index = None, **options: Unpack[CommonOptions]
) -> tuple[Tensor, Tensor]:
    """Against the batch's true edges; NaN for a graph without any. The model gives the receptive field."""
    settings = Settings.of(options)
    recall, precision = evaluate(
        model, batch, edge_mask, index, settings, lambda s: _rivals.recall_precision(s, settings.truth_key), 2
    )
    return recall, precision


def minimum_perturbation(
    model: nn.Module,
    batch: Data,
    edge_mask: Mask,
    *,
    index: Index = None,
    budget: int = 1000,
    max_steps: int = 20,
    insertions: bool = False,
    edge_fill: Mapping[str, Any] | None = None,
    **options: Unpack[CommonOptions],
) -> MinimumPerturbation:
    """The fewest deletions outside the explanation that change the predicted class (Fang et al.'s Definition 1).

    All sets of one, two and more edges are tried while they number at most ``budget`` in all. Then a greedy
    search makes up to ``max_steps`` changes. With ``insertions``, new edges count as changes too.
    """
    check_count("budget", budget, 0, MAX_SAMPLES)
    check_count("max_steps", max_steps, 0)

    def score(subjects: Subjects) -> Any:
        return vars(search(subjects, budget, max_steps, insertions, edge_fill)).values()

    return MinimumPerturbation(*evaluate(model, batch, edge_mask, index, Settings.of(options), score, 2, insertions))


@dataclass(frozen=True)
class Lift:
    """How much better than chance the explanations are. Higher is better, whatever the score."""

    values: Tensor
    estimate: Estimate
    """The mean with its 95% interval over the explanations."""


def lift(
    model: nn.Module,
    batch: Data,
    edge_mask: Mask,
    score: str = "simoar",
    *,
    index: Index = None,
    num_random: int = RANDOM_DRAWS,
    **options: Unpack[Options],
) -> Lift:
    """One of ``SCORES`` minus its mean over random explanations of the same size, on shared random numbers."""
    check_count("num_random", num_random)
    values = named_score(model, batch, edge_mask, index, Settings.of(options), score, num_random)
    return Lift(values, estimate_mean(values))
