"""The options of the scores, each with one default, check and description. Each works or draws a warning."""

import inspect
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass
from functools import wraps
from numbers import Integral
from typing import Any, Literal, TypeVar, cast

from torch import Tensor
from torch_geometric.data import Batch

from ..._checks import check_choice, check_count, check_share, warn_ignored
from ...model import ModelAdapter, or_default
from ...predictions import Device
from ..engine import ExplainedClass
from ..masks import UNITS, Donors, On, Perturb, TopK
from ..ood import EdgeGenerator

MAX_SAMPLES = 100_000
OOD = Callable[[Batch], Tensor]
Ratio = float | tuple[float, float]
Protect = Literal["edges", "induced"]
Weighting = Literal["inverse", "calibrated"]
EdgeFill = Mapping[str, Any] | None
F = TypeVar("F", bound=Callable[..., Any])


@dataclass(frozen=True)
class ScoreOptions:
    """The scoring keywords as one object, for ``options=`` of whatever takes them.

    A field that is not at its default counts as that keyword. If the keyword is given too, it wins, and a warning
    names the field. A ``Score`` gets the fields that it ``takes``, and the defaults of the others.

    Args:
        top_k: How many units of each graph a float mask keeps: a count, a share (by default 0.2), or ``"truth"``
            for as many as there are true ones. A unit is an edge with its reverse, a node, or a feature.
        adapter: How to call the model and read its output.
        target: The class that is followed: ``"predicted"`` on the intact graph, or its ``"label"``.
        truth_key: The attribute that flags true edges. For other masks, the default stands for ``node_truth``, or for
            columns ``feature_truth``.
        chunk_size: Nodes plus edges in one call of the model. It changes memory and speed, never a score.
        protect: What SimOAR and OAR leave alone: the explanation's ``"edges"``, or with ``"induced"`` every edge
            among its nodes.
        drop_isolated: Remove the nodes that a perturbation leaves without edges.
        insert_ratio: SimOAR and OAR also insert this share of a graph's edge count, never between two nodes of
            the explanation.
        edge_fill: The edge attributes of inserted edges, by name.
        weighting: OAR's weights: the ``"inverse"`` of the OOD loss, or with ``"calibrated"`` how typical that
            loss is of held-out real graphs.
        ood: For OAR: a scorer from ``fit_ood``, or any callable from a batch to one positive loss for each graph.
        generator: For DSE: a generator from ``fit_generator``.
        num_samples: Perturbed graphs for each explanation. ``None`` is each score's own number: 20 for SimOAR and
            OAR, 50 for robust fidelity, 10 for DSE; 20 for the others if they draw donors.
        ratio: The share of units that SimOAR and OAR change, or a range ``(low, high)``.
        seed: With a graph's structure it fixes all that is random, whatever batch the graph is in.
        drop: The probability with which robust fidelity changes each unit.
        on: What explainers explain: ``"edges"``, ``"nodes"``, each node's ``"features"``, or feature ``"columns"``.
        perturb: Delete ``"edges"``, delete ``"nodes"``, or put in the ``"features"`` of donors. By default edges for a
            mask of edges, and features for any other.
        donors: Where those features come from: the training graphs, or a ``Donors`` made of them.
        device: Where a function runs the models and the data. A model that is elsewhere is copied. A Metric or a
            callback runs them where they are.
    """

    top_k: TopK = None
    adapter: ModelAdapter | None = None
    target: ExplainedClass = "predicted"
    truth_key: str = "edge_truth"
    chunk_size: int | None = None
    protect: Protect = "edges"
    drop_isolated: bool = False
    insert_ratio: float = 0.0
    edge_fill: EdgeFill = None
    weighting: Weighting = "inverse"
    ood: OOD | None = None
    generator: EdgeGenerator | None = None
    num_samples: int | None = None
    ratio: Ratio = 0.1
    seed: int = 0
    drop: float = 0.1
    on: On = "edges"
    perturb: Perturb | None = None
    donors: Any = None
    device: Device = None

    def __post_init__(self) -> None:
        if isinstance(self.top_k, Integral):
            check_count("top_k", self.top_k, 0)
        elif self.top_k not in (None, "truth"):
            check_share("top_k", self.top_k)
        or_default(self.adapter)
        check_choice("target", self.target, ("predicted", "label"))
        check_choice("on", self.on, UNITS)
        check_choice("perturb", self.perturb, (None, "edges", "nodes", "features"))
        if self.donors is not None and not isinstance(self.donors, Donors):
            object.__setattr__(self, "donors", Donors(self.donors))
        check_choice("protect", self.protect, ("edges", "induced"))
        check_choice("weighting", self.weighting, ("inverse", "calibrated"))
        if self.num_samples is not None:
            check_count("num_samples", self.num_samples, 1, MAX_SAMPLES)
        check_share("drop", self.drop)
        check_share("insert_ratio", self.insert_ratio, allow_zero=True)
        bounds = self.ratio if isinstance(self.ratio, tuple | list) else (self.ratio, self.ratio)
        for bound in bounds:
            check_share("ratio", bound, allow_zero=self.insert_ratio > 0 or bounds[0] != bounds[-1])
        if len(bounds) != 2 or bounds[0] > bounds[1]:
            raise ValueError(f"`ratio` must be a share or a range (low, high); got {self.ratio!r}.")
        object.__setattr__(self, "ratio", bounds[0] if bounds[0] == bounds[1] else tuple(bounds))
        if self.ood is not None and not callable(self.ood):
            raise TypeError(f"`ood` must come from `fit_ood`, or map a batch to one loss a graph; got {self.ood!r}.")

    def _perturbing(self, on: On) -> Perturb:
        return self.perturb or ("edges" if on == "edges" else "features")


OPTION_DEFAULTS = vars(ScoreOptions())


def _set_in(options: ScoreOptions | None) -> dict[str, Any]:
    """The fields that are not at their defaults."""
    if options is not None and not isinstance(options, ScoreOptions):
        raise TypeError(f"`options` must be a ScoreOptions; got {type(options).__name__}.")
    return {
        name: value
        for name, value in (vars(options) if options else {}).items()
        if (value is not None if OPTION_DEFAULTS[name] is None else value != OPTION_DEFAULTS[name])
    }


def warn_unused(options: ScoreOptions, used: Container[str], why: str) -> None:
    for name in _set_in(options):
        if name not in used:
            warn_ignored(name, why)


def takes_options(
    own: Container[str] = (), tolerates: Callable[[str, dict[str, Any]], bool] = lambda name, given: False
) -> Callable[[F], F]:
    """For a function that has scoring keywords and ``options``. However it is called, it finds the two in agreement.

    A field that is set in ``options`` counts as that keyword, and the function's ``options`` are made of its keywords,
    but for its ``own``, which take further values. An option that it has no keyword for, and a keyword that it
    ``tolerates``, is taken with a warning, since programs that pass them must keep working.
    """

    def decorate(function: F) -> F:
        parameters, public = inspect.signature(function).parameters, function.__qualname__.split(".")[0]
        defaults = {name: each.default for name, each in parameters.items() if name in OPTION_DEFAULTS}

        @wraps(function)
        def with_options(*args: Any, options: ScoreOptions | None = None, **keywords: Any) -> Any:
            positional = dict(zip(parameters, args, strict=False))
            for name, value in _set_in(options).items():
                if name in positional or name in keywords:
                    warn_ignored(f"options.{name}", f"the argument `{name}` is given too, and takes its place")
                else:
                    keywords[name] = value
            for name in sorted(keywords.keys() - parameters.keys()):
                if name in OPTION_DEFAULTS or tolerates(name, keywords):
                    warn_ignored(name, f"{public} has no use for it")
                    del keywords[name]
            given = defaults | positional | keywords
            merged = ScoreOptions(**{name: given[name] for name in defaults if name not in own})
            return function(*args, **keywords, options=merged)

        return cast(F, with_options)

    return decorate
