"""The kind of mask, perturbation and model in a call, and which of those go together."""

from dataclasses import dataclass
from typing import Self

from ..._checks import warn_ignored
from ..engine import ForwardPass
from ..masks import On, Perturb
from ._options import ScoreOptions


@dataclass(frozen=True)
class Setting:
    on: On
    perturb: Perturb
    has_types: bool
    predicts_classes: bool

    @classmethod
    def of(cls, forward: ForwardPass, on: On, options: ScoreOptions) -> Self:
        return cls(on, options._perturbing(on), forward.graphs.types is not None, forward.predicts_classes)

    def check(self, options: ScoreOptions) -> None:
        """For a call that perturbs."""
        if self.on in ("features", "columns") and self.perturb != "features":
            raise ValueError(f"A mask of {self.on} is scored with perturb='features', not {self.perturb!r}.")
        if self.perturb == "features" and options.donors is None:
            instead = "" if self.on in ("features", "columns") else " Or delete instead: perturb='nodes' or 'edges'."
            raise ValueError(
                "perturb='features' gives nodes the features of donors. Pass the graphs that the model learnt from, as "
                f"`donors=train_graphs`.{instead}"
            )
        if self.perturb != "features" and options.donors is not None:
            warn_ignored("donors", f"{self.perturb} are deleted; they serve perturb='features'")
        if options.protect != "edges" and (self.on, self.perturb) != ("edges", "edges"):
            warn_ignored("protect", "it needs a mask of edges, and perturb='edges'")

    def why_no_insertions(self) -> str | None:
        if self.has_types:
            return "edges cannot be inserted into a heterogeneous graph, since their type would be unknown"
        return None if self.perturb == "edges" else f"edges are not inserted with perturb={self.perturb!r}"

    def why_no_vgae(self) -> str | None:
        if self.has_types:
            return "the VGAE knows no types, so it cannot tell how realistic a heterogeneous graph is"
        if self.perturb == "features":
            return "the VGAE judges edges, so it cannot tell how realistic features are"
        return None
