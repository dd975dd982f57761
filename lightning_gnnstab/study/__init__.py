"""Experiments that join both halves, and their results on disk."""

from ..stability import RecordedPredictions
from ._change import ChangeSummary
from ._collapse import (
    COLLAPSED_SHARE,
    collapsed_labels,
    collapsed_members,
    constant_accuracy,
    constant_errors,
    diverged_members,
)
from ._comparison import ReleaseComparison, SeedNoise
from ._demo import run_demo
from ._difference import StabilityDifference, compare_stability
from ._examine import examine, why_unexplainable, with_explanations
from ._gate import check_limits
from ._item_names import read_names, with_names
from ._kept_members import fit_or_resume
from ._leading import HIGHER_IS_STEADIER, has_rare_positives, leading_measure
from ._limits import Verdict
from ._reference_flips import flips_reference
from ._release import compare_release, record_predictions
from ._release_gate import check_release
from ._result import Correlation, Link, Result, StudyResult, as_study
from ._stabilization import Remedy, Stabilization
from ._stabilize import stabilize
from ._storage import holds_result, load_result, save_result
from ._sweep import PAPER_SWEEPS, SweepPoint, SweepResult, split_setting, sweep, sweep_settings, sweep_with

__all__ = [
    "PAPER_SWEEPS",
    "ChangeSummary",
    "Correlation",
    "Link",
    "RecordedPredictions",
    "ReleaseComparison",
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
    "load_result",
    "record_predictions",
    "save_result",
    "stabilize",
    "sweep",
]
