"""Experiments that join both halves, and their results on disk."""

from ._examine import examine
from ._gate import Verdict, check_limits
from ._result import Link, StudyResult
from ._storage import load_result, save_result
from ._sweep import PAPER_SWEEPS, SweepPoint, SweepResult, sweep

__all__ = [
    "PAPER_SWEEPS",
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
