"""The options of the scores, stated and checked in one place."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, TypedDict

from torch import Tensor
from torch_geometric.data import Batch

from .._checks import check_choice, check_count, check_share
from ..model import ModelAdapter, or_default
from ._scene import Target
from ._selection import TopK, check_top_k

if TYPE_CHECKING:
    from ._generator import EdgeGenerator

MAX_SAMPLES = 100_000
OOD = Callable[[Batch], Tensor]
Ratio = float | tuple[float, float]


class CommonOptions(TypedDict, total=False):
    """What every score takes."""

    top_k: TopK
    """How many edges of each graph a float mask keeps: a count, a share (by default 0.2) or ``"truth"``."""
    adapter: ModelAdapter | None
    target: Target
    """The class whose probability is followed: ``"predicted"`` on the intact graph, or its ``"label"``."""
    truth_key: str
    """The edge attribute that flags true edges; by default ``edge_truth``."""
    chunk_size: int | None
    """Nodes plus edges in one call of the model. It changes memory and speed, never a score."""


class PerturbationOptions(CommonOptions, total=False):
    """What SimOAR and OAR take as well."""

    protect: Literal["edges", "induced"]
    """``"induced"`` also freezes every edge among the explanation's nodes."""
    drop_isolated: bool
    """Remove the nodes that are left without edges."""
    insert_ratio: float
    """Also insert this share of the graph's edge count, never between two nodes of the explanation."""
    edge_fill: Mapping[str, Any] | None
    """The edge attributes of inserted edges, by name."""
    weighting: Literal["inverse", "calibrated"]
    """OAR's weights: one over the loss, or how typical the loss is of held-out real graphs."""


class Options(PerturbationOptions, total=False):
    """What a call that can compute any score takes."""

    ood: OOD | None
    generator: "EdgeGenerator | None"
    num_samples: int
    ratio: Ratio
    seed: int


@dataclass(frozen=True)
class Settings:
    top_k: TopK = None
    adapter: ModelAdapter | None = None
    target: Target = "predicted"
    truth_key: str = "edge_truth"
    chunk_size: int | None = None
    protect: Literal["edges", "induced"] = "edges"
    drop_isolated: bool = False
    insert_ratio: float = 0.0
    edge_fill: Mapping[str, Any] | None = None
    weighting: Literal["inverse", "calibrated"] = "inverse"
    ood: OOD | None = None
    generator: "EdgeGenerator | None" = None
    num_samples: int = 20
    ratio: Ratio = 0.1
    seed: int = 0

    @classmethod
    def of(cls, options: Mapping[str, Any], **more: Any) -> "Settings":
        for name in options.keys() - Options.__optional_keys__:
            raise TypeError(f"Unknown option {name!r}; the options are {sorted(Options.__optional_keys__)}.")
        return cls(**options, **more)

    def __post_init__(self) -> None:
        check_top_k(self.top_k)
        or_default(self.adapter)
        check_choice("target", self.target, ("predicted", "label"))
        check_choice("protect", self.protect, ("edges", "induced"))
        check_choice("weighting", self.weighting, ("inverse", "calibrated"))
        check_count("num_samples", self.num_samples, 1, MAX_SAMPLES)
        check_share("insert_ratio", self.insert_ratio, allow_zero=True)
        bounds = self.ratio if isinstance(self.ratio, tuple | list) else (self.ratio, self.ratio)
        for bound in bounds:
            check_share("ratio", bound, allow_zero=self.insert_ratio > 0 or bounds[0] != bounds[-1])
        if len(bounds) != 2 or bounds[0] > bounds[1]:
            raise ValueError(f"`ratio` must be a share or a range (low, high); got {self.ratio!r}.")
        object.__setattr__(self, "ratio", bounds[0] if bounds[0] == bounds[1] else tuple(bounds))
        if self.ood is not None and not callable(self.ood):
            raise TypeError(f"`ood` must come from `fit_ood`, or map a batch to one loss a graph; got {self.ood!r}.")
