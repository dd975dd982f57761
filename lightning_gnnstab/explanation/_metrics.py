"""Mean scores as torchmetrics Metrics, alone or for several explainers. They get the model and never hold it."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torchmetrics import Metric

from .._checks import warn
from ..model import ModelAdapter
from ..numerics import SummedMetric
from ..predictions import AnyModel
from .comparison import Chosen, Draughtsman, keep_extremes
from .engine import Asked, ExplainedClass, forward_pass, merged_passes
from .explainers import BatchedExplainer, ReadyExplainer
from .functional import Index, Mask, Question, explained_by_each
from .masks import Perturb, TopK
from .ood import EdgeGenerator
from .scores import (
    OOD,
    SCORE_REGISTRY,
    EdgeFill,
    Protect,
    Ratio,
    ScoreOptions,
    Scorer,
    Weighting,
    find_score,
    takes_options,
)


class MeanScore(SummedMetric):
    """The mean of one score. A graph for which it is not defined, such as recall without true edges, is left out."""

    total: Tensor
    count: Tensor

    def __init__(self, score: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._score, self._skips_nan = score, score in SCORE_REGISTRY and SCORE_REGISTRY[score].skips_nan
        self._add_sum("total", real=True)
        self._add_sum("count")

    def update(self, values: Tensor) -> None:
        values = values[~values.isnan()] if self._skips_nan else values
        self._accumulate("total", values.sum(dtype=self.total.dtype))
        self._accumulate("count", torch.tensor(len(values), device=values.device))

    def compute(self) -> Tensor:
        """The result so far.

        Returns:
            The mean over all explanations, as a scalar; NaN, with a warning, if there was none.
        """
        mean = (self.total / self.count).to(torch.get_default_dtype())
        if mean.isnan():
            none = "no graph had what it needs, such as true edges" if self._skips_nan else "no explanation was seen"
            warn(f"{self._score} is NaN: {'the model returned NaN' if self.count else none}.")
        return mean


class ExplanationMetric(MeanScore):
    """The mean of any score over explanations, as a torchmetrics Metric. It holds no model.

    Args:
        score: One of ``SCORES``, such as ``"fidelity_plus"``, or a name from ``register_score``.
        lift: Give the score's lift over random explanations instead.
        options: The scoring keywords as one ``ScoreOptions``, which describes each.
        kwargs: Those of every torchmetrics Metric, such as ``sync_on_compute``.
    """

    @takes_options()
    def __init__(
        self,
        score: str,
        *,
        lift: bool = False,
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
        generator: EdgeGenerator | None = None,
        drop: float = 0.1,
        perturb: Perturb | None = None,
        donors: Any = None,
        options: ScoreOptions | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(score, **kwargs)
        # A plain object, so that an OOD model stays out of the parameters of a module that holds this metric.
        self._scorer, self._lift = Scorer([score], options).checked(*(["seed"] if lift else [])), lift
        vars(self)["higher_is_better"] = lift or find_score(score).higher_is_better
        self._configure(score, lift, replace(self._scorer.options, donors=None), id(ood), id(donors))

    def _check_wrapper(self, wrapper: Metric, direct: bool) -> None:
        if type(self).update is ExplanationMetric.update:
            raise TypeError(
                f"{type(wrapper).__name__} slices tensors, and {type(self).__name__} takes a model and graphs. Wrap "
                "torchmetrics' `MeanMetric`, and give it each explanation's score, such as "
                "`score_explanations(...).score`."
            )

    def update(  # type: ignore[override]
        self,
        model: AnyModel,
        batch: Any,
        edge_mask: Mask | None = None,
        index: Index = None,
        *,
        node_mask: Mask | None = None,
        feature_mask: Mask | None = None,
    ) -> None:
        """Score some explanations, and add them to the mean.

        Args:
            model, batch, edge_mask, index, node_mask, feature_mask: As for ``score_explanations``.
        """
        measure = self._scorer.measure_lift if self._lift else None
        question = Question(model, batch, edge_mask, node_mask, feature_mask, index)
        super().update(question.answer(self._scorer, measure)[self._score])


class SimOARMetric(ExplanationMetric):
    """The mean change of the predicted class's probability when the graph is perturbed outside the explanation.

    0 is unmoved, and higher is better. It is the mean of ``score_explanations``, as a torchmetrics Metric.

    Args:
        num_samples: Perturbed graphs for each explanation.
        lift: Give the lift over random explanations instead.
        options: The scoring keywords as one ``ScoreOptions``, which describes each.
        kwargs: Those of every torchmetrics Metric, such as ``sync_on_compute``.

    Example:
        >>> from lightning_gnnstab import zoo
        >>> graph = zoo.tr3(1)[0]
        >>> SimOARMetric()(zoo.GIN(1, 3), graph, torch.ones_like(graph.edge_truth)).abs()  # nothing can be deleted
        tensor(0.)
    """

    @takes_options()
    def __init__(
        self,
        num_samples: int = 20,
        ratio: Ratio = 0.1,
        seed: int = 0,
        *,
        lift: bool = False,
        top_k: TopK = None,
        adapter: ModelAdapter | None = None,
        target: ExplainedClass = "predicted",
        truth_key: str = "edge_truth",
        chunk_size: int | None = None,
        protect: Protect = "edges",
        drop_isolated: bool = False,
        insert_ratio: float = 0.0,
        edge_fill: EdgeFill = None,
        perturb: Perturb | None = None,
        donors: Any = None,
        options: ScoreOptions | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__("simoar", lift=lift, options=options, **kwargs)


class OARMetric(ExplanationMetric):
    """As :class:`SimOARMetric`, with each perturbed graph weighted by how realistic ``ood`` finds it.

    Args:
        num_samples: Perturbed graphs for each explanation.
        lift: Give the lift over random explanations instead.
        options: The scoring keywords as one ``ScoreOptions``, which describes each.
        kwargs: Those of every torchmetrics Metric, such as ``sync_on_compute``.
    """

    @takes_options()
    def __init__(
        self,
        ood: OOD | None = None,
        num_samples: int = 20,
        ratio: Ratio = 0.1,
        seed: int = 0,
        *,
        lift: bool = False,
        weighting: Weighting = "inverse",
        top_k: TopK = None,
        adapter: ModelAdapter | None = None,
        target: ExplainedClass = "predicted",
        truth_key: str = "edge_truth",
        chunk_size: int | None = None,
        protect: Protect = "edges",
        drop_isolated: bool = False,
        insert_ratio: float = 0.0,
        edge_fill: EdgeFill = None,
        perturb: Perturb | None = None,
        donors: Any = None,
        options: ScoreOptions | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__("oar", lift=lift, options=options, **kwargs)


class RunningScores:
    """``metrics[explainer][score]`` sums over ranks. ``drawings[explainer]`` are the worst and best so far."""

    def __init__(self, explainers: Iterable[str], scorer: Scorer, device: torch.device) -> None:
        self._scorer = scorer
        self.metrics = {each: {name: MeanScore(name).to(device) for name in scorer.names} for each in explainers}
        self.drawings: dict[str, list[Chosen]] = defaultdict(list)

    def add(
        self, model: nn.Module, explainers: Mapping[str, ReadyExplainer], asked: Sequence[Asked], draw: bool
    ) -> None:
        scorer, options = self._scorer, self._scorer.options
        start = partial(forward_pass, model, adapter=options.adapter, seed=options.seed, chunk_size=options.chunk_size)
        sees_crops_alone = all(isinstance(each, BatchedExplainer) for each in explainers.values())
        with closing(merged_passes(start, asked, sees_crops_alone, scorer.inserts)) as passes:
            for forward, explained in (
                (one, each) for one in passes for each in explained_by_each(explainers, one, scorer)
            ):
                for name, batch in explained.items():
                    measured = scorer.measure(batch)
                    for score, values in measured.items():
                        self.metrics[name][score].update(values)
                    if draw:
                        draughtsman = Draughtsman(forward, torch.arange(len(forward)), options.truth_key)
                        found = draughtsman.extremes(batch, scorer.names[0], measured[scorer.names[0]])
                        self.drawings[name] = keep_extremes(self.drawings[name] + found, scorer.names[0])
