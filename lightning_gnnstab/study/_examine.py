"""Both questions for a trained ensemble, in one call."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any, Unpack

import torch
from torch import nn

from ..explanation import Explainer, Options, compare_explainers, explanation_agreement, fit_ood, resolve_all, tour
from ..model import Stage, members_of
from ..stability import analyze_stability, flips
from ..training import EnsembleModule
from ._result import StudyResult

_EXPLAINING_MEMBERS = 10


def examine(
    ensemble: EnsembleModule | Sequence[nn.Module],
    data: Any,
    *,
    explainers: Sequence[Explainer] | Mapping[str, Explainer] = ("saliency", "gnnexplainer"),
    train_graphs: Any = None,
    reference: nn.Module | None = None,
    stage: Stage = "test",
    max_explanations: int | None = 256,
    title: str = StudyResult.title,
    class_names: Sequence[str] = (),
    **options: Unpack[Options],
) -> StudyResult:
    """Measure instability, compare explainers on the first member, and join the two.

    Args:
        ensemble: An ``EnsembleModule`` or a list of trained modules.
        data: The held-out graph, data set or loader.
        explainers: As for ``compare_explainers``; empty to study instability alone. The first ten members
            each apply the first one, to see whether they agree.
        train_graphs: For OAR's VGAE and the explainers that learn. Without them or ``ood``, the score is SimOAR.
        reference: A model, such as the last release, against which to count flips.
        stage: Whose mask selects the nodes of a node task.
        max_explanations: How many graphs or nodes to explain.
        title: Of the report.
        class_names: For the report.
        options: Those of ``score_explanations``, ``adapter`` among them.
    """
    members, adapter = members_of(ensemble), options.get("adapter")
    named = resolve_all(explainers) if explainers else {}
    stability = analyze_stability(members, data, stage=stage, adapter=adapter)
    result = StudyResult(title, stability, class_names=[str(name) for name in class_names])
    if reference is not None:
        old, *new = analyze_stability(
            [reference, *members], data, stage=stage, adapter=adapter, layers=[], statistics=False
        ).probs
        found = [flips(probs, old, stability.target, multilabel=False) for probs in new]
        result = replace(result, flips={key: float(torch.stack([f[key] for f in found]).mean()) for key in found[0]})
    if not named:
        return result
    if stability.level == "edge":
        raise NotImplementedError(
            "Link predictions cannot be explained. Pass `explainers=[]` to study instability alone."
        )

    if train_graphs is not None and options.get("ood") is None:
        with closing(tour(members[0], data, adapter, stage, 1)) as scenes:
            num_hops = next(scenes)[0].num_hops
        options["ood"] = fit_ood(train_graphs, num_hops=num_hops, seed=options.get("seed", 0))
    shared: dict[str, Any] = {"train_graphs": train_graphs, "stage": stage, "max_explanations": max_explanations}
    name, first = next(iter(named.items()))
    agreement = explanation_agreement(members[:_EXPLAINING_MEMBERS], data, first, **shared, **options)
    table = compare_explainers(members[0], data, named, **shared, **options)
    return replace(result, explainers=table, agreement=replace(agreement, explainer=name))
