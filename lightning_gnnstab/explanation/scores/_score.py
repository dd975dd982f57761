"""What a score is: a sampler, a reduction, its own parameters, its direction, and the settings that it suits."""

from dataclasses import dataclass
from typing import ClassVar, Self

from torch import Tensor

from ..._checks import warn_ignored
from ..engine import ExplainedBatch, ForwardPass, OODLoss, Outcomes, Perturbations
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


class Score:
    """The base of every score of explanations. Subclass it, and hand an instance to ``register_score``.

    The engine calls ``sample``, runs the model on the perturbed graphs in batches, and calls ``reduce``. Parameters
    of your own belong to your constructor.

    Attributes:
        label: Its name in the report; by default the name that it is registered under.
        higher_is_better: Its direction, which signs its lift.
        num_samples: Perturbed graphs for each explanation, unless the call gives a number; 0 runs no model.
        takes: The fields of ``ScoreOptions`` that it honours; passing another draws a warning. The engine applies
            ``target``, ``num_samples``, ``drop_isolated``, ``perturb`` and ``donors`` for you.
        skips_nan: NaN means that the score is not defined for a graph, so means leave the graph out. Otherwise
            it means that the model has diverged, and a Metric is NaN too.
    """

    label = ""
    higher_is_better = True
    num_samples = 1
    takes: tuple[str, ...] = ("target", "num_samples", "drop_isolated", "seed")
    skips_nan = False
    _reads_explanation: ClassVar[bool] = True
    """And not only the importances."""
    _by_products: ClassVar[dict[str, str]] = {}
    """Further columns of ``reduce`` that tables and logs get, by the name that they have there."""

    def sample(self, batch: ExplainedBatch, samples: range, options: ScoreOptions) -> Tensor | Perturbations:
        """Choose the units to change. It may be called for a part of the graphs and of the samples at a time.

        Args:
            batch: The graphs and their explanations.
            samples: The numbers of the samples to draw.
            options: Those of the call.

        Returns:
            ``[samples, units]`` booleans, true for a unit that is deleted, or gets a donor's features.
        """
        raise NotImplementedError(f"{type(self).__name__} needs a `sample` method, or `num_samples = 0`.")

    def reduce(self, batch: ExplainedBatch, outcomes: Outcomes, options: ScoreOptions) -> Tensor | dict[str, Tensor]:
        """Turn the model's answers into the score.

        Args:
            batch: The graphs and their explanations.
            outcomes: The answers on all samples of those graphs.
            options: Those of the call.

        Returns:
            ``[graphs]``: the score of each explanation.
        """
        raise NotImplementedError(f"{type(self).__name__} needs a `reduce` method.")

    def _check(self, options: ScoreOptions) -> None:
        """Raise if something that it needs was not given."""

    def _why_not(self, setting: Setting, options: ScoreOptions) -> str | None:
        """What keeps it from being computed for such masks and such a model."""
        return None

    def _takes(self, options: ScoreOptions) -> tuple[str, ...]:
        return (*self.takes, "perturb", "donors") if self.num_samples else self.takes

    def _count(self, batch: ExplainedBatch, options: ScoreOptions) -> int:
        """Of samples."""
        return (options.num_samples or self.num_samples) if self.num_samples else 0

    def _inserts(self, options: ScoreOptions) -> bool:
        """Whether it adds edges, so that a node's crop must reach further."""
        return False

    def _prepare(self, batch: ExplainedBatch, options: ScoreOptions) -> ExplainedBatch:
        """With the absent units that ``sample`` may insert."""
        return batch

    def _preparation_costs(self, batch: ExplainedBatch) -> Tensor | None:
        """``[graphs]``, in nodes plus edges, if those units are so many that it takes a few graphs at a time."""
        return None

    def _ood_loss(self, options: ScoreOptions) -> OODLoss | None:
        return None
