"""Experiments that join both halves, and their results on disk."""

from ._collapse import COLLAPSED_SHARE, collapsed_labels, collapsed_members, constant_accuracy
from ._demo import run_demo
from ._examine import examine, with_explanations
from ._gate import Verdict, check_limits
from ._kept_members import fit_or_resume
from ._loaders import held_out_loader, held_out_stage, set_up
from ._reference import changed_hyperparameters, read_reference
from ._release import record_predictions
from ._result import Correlation, Link, Result, StudyResult, as_study
from ._storage import load_result, save_result
from ._sweep import PAPER_SWEEPS, SweepPoint, SweepResult, split_setting, sweep, sweep_settings, sweep_with

__all__ = [
    "PAPER_SWEEPS",
    "Correlation",
    "Link",
    "StudyResult",
    "SweepPoint",
    "SweepResult",
    "Verdict",
    "check_limits",
    "examine",
    "load_result",
    "record_predictions",
    "save_result",
    "sweep",
]
