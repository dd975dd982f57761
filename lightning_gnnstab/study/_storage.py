"""Saving and loading every kind of result."""

from typing import Any

from .._files import AnyPath
from .._storage import read_result, write_result
from ..explanation import Drawing, ExplainerTable, ExplanationAgreement, ExplanationScores, Lift, MinimumPerturbation
from ..numerics import Estimate
from ..release import ChangeSummary, ReleaseComparison, Verdict
from ..remedies import Remedy, Stabilization
from ..stability import Decision, RecordedPredictions, StabilityResult, StabilitySummary
from ._difference import StabilityDifference
from ._result import StudyResult
from ._sweep import SweepPoint, SweepResult

_TYPES: dict[str, Any] = {
    cls.__name__: cls
    for cls in (
        *(StudyResult, SweepResult, SweepPoint, Estimate, StabilityResult, StabilitySummary, Decision),
        *(ExplainerTable, ExplanationAgreement, ExplanationScores, Drawing, Lift, MinimumPerturbation),
        *(RecordedPredictions, ReleaseComparison, ChangeSummary, StabilityDifference, Stabilization, Remedy, Verdict),
    )
}


def save_result(result: Any, dirpath: AnyPath) -> None:
    """Save a result as JSON and safetensors. An interrupted save keeps the earlier one.

    Saves into one folder take turns, and the last one stays.

    Args:
        result: A ``StudyResult`` or any result that is part of one, recorded predictions, or a comparison.
        dirpath: The folder, which is made if need be. A result that it already holds is replaced.
    """
    if type(result) not in _TYPES.values():
        raise TypeError(f"`result` must be one of {', '.join(_TYPES)}; got {type(result).__name__}.")
    write_result(result, dirpath, _TYPES)


def load_result(dirpath: AnyPath) -> Any:
    """Load what ``save_result`` wrote. Nothing is unpickled, and no model is needed.

    Args:
        dirpath: The folder that the result was saved to.

    Returns:
        A result of the class that was saved, with its tensors on the CPU.

    Raises:
        ValueError: A file is damaged, or is from a later release.
    """
    return read_result(dirpath, _TYPES)
