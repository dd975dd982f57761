"""Experiments that join both halves, and their results on disk."""

from ._demo import run_demo
from ._examine import examine
from ._fitting import fit_with_bar, held_out_loader, set_up
from ._gate import Verdict, check_limits
from ._result import Correlation, Link, Result, StudyResult, as_study
from ._storage import load_result, save_result
from ._sweep import PAPER_SWEEPS, SweepPoint, SweepResult, split_setting, sweep, sweep_settings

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
    "save_result",
    "sweep",
]
