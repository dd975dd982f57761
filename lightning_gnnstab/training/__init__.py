"""Training several seeds of one module: in lock-step, or each in a Trainer of its own."""

from ._ensemble import EnsembleModule, models_in, predictor_for
from ._logged_mean import log_mean
from ._member_hooks import call_with_arity, overrides
from ._named_runs import Fitted, Recipe, Variant
from ._seed_run import fit_quietly
from ._seeds import fit_seeds
from ._strategy import check_strategy, gathered
from ._supervised import SupervisedModule

__all__ = ["EnsembleModule", "SupervisedModule", "fit_seeds"]
