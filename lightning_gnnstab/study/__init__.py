"""Experiments that join both halves, and their results on disk."""

from .._files import keep_pickles_opening
from ..predictions import RecordedPredictions, read_predictions
from ..release import (
    ChangeSummary,
    ReleaseComparison,
    ReleaseHistory,
    SeedNoise,
    Verdict,
    check_release,
    compare_release,
    hold_back,
    record_predictions,
    release_history,
)
from ..remedies import Remedy, Stabilization, stabilize
from ._demo import run_demo
from ._difference import StabilityDifference, compare_stability
from ._examine import examine, why_unexplainable, with_explanations
from ._gate import check_limits
from ._item_names import read_names, with_names
from ._kept_members import fit_or_resume
from ._result import Correlation, Link, Result, StudyResult, as_study
from ._storage import load_result, save_result
from ._sweep import PAPER_SWEEPS, SweepPoint, SweepResult, split_setting, sweep, sweep_settings, sweep_with

__all__ = [
    "PAPER_SWEEPS",
    "ChangeSummary",
    "Correlation",
    "Link",
    "RecordedPredictions",
    "ReleaseComparison",
    "ReleaseHistory",
    "Remedy",
    "SeedNoise",
    "StabilityDifference",
    "Stabilization",
    "StudyResult",
    "SweepPoint",
    "SweepResult",
    "Verdict",
    "check_limits",
    "check_release",
    "compare_release",
    "compare_stability",
    "examine",
    "hold_back",
    "load_result",
    "read_predictions",
    "record_predictions",
    "release_history",
    "save_result",
    "stabilize",
    "sweep",
]

keep_pickles_opening(
    __name__, _change="..release._change", _comparison="..release", _limits="..release", _stabilization="..remedies"
)
