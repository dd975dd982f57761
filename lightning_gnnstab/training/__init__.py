"""Training several seeds of one module: in lock-step, or each in a Trainer of its own."""

from .._files import keep_pickles_opening
from ._ensemble import EnsembleModule, members_of, models_in
from ._fit_seeds import fit_seeds
from ._ranks import check_strategy, gathered, log_mean
from ._supervised import SupervisedModule
from .members import call_with_arity, overrides
from .seeds import Fitted, Recipe, Variant, fit_quietly

__all__ = ["EnsembleModule", "SupervisedModule", "fit_seeds"]

keep_pickles_opening(
    __name__,
    _late_weights=".members._late_weights",
    _packages=".members._packages",
    _sharing=".members._sharing",
    _stopping=".members._stopping",
    _streams=".members._streams",
    _member_logs=".lockstep._logs",
    _member_trainer=".lockstep._trainer",
    _optimizers=".lockstep._optimizers",
    _runner=".lockstep._runner",
    _stacked_optimizer=".stacked._optimizer",
    _stacked_runner=".stacked._runner",
)
