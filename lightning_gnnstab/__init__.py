"""Prediction instability and explanation robustness of graph neural networks, in PyTorch Lightning.

A name is public if it stands in the ``__all__`` of this package or of a subpackage. Whatever else a subpackage
offers is for its neighbours, and may change in any release.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ._checks import GNNStabWarning
from ._shortcuts import no_shortcuts

if TYPE_CHECKING:
    from .callbacks import ChurnCallback, DisagreementCallback, DistillationCallback, OARCallback
    from .core import CropToMask, ModelAdapter, SparseFeatures
    from .explanation import OARMetric, SimOARMetric, compare_explainers, explain, fit_ood, score_explanations
    from .report import write_report
    from .stability import (
        Disagreement,
        EnsembleModule,
        FalseDisagreement,
        NormalizedDisagreement,
        OutputMAE,
        StabilityMetrics,
        TrueDisagreement,
        analyze_stability,
        average,
        fit_seeds,
    )
    from .study import (
        check_release,
        compare_release,
        examine,
        hold_back,
        load_result,
        read_predictions,
        record_predictions,
        save_result,
        stabilize,
    )
    from .training import SupervisedModule

__version__ = "0.1.0"
__all__ = [
    "ChurnCallback",
    "CropToMask",
    "Disagreement",
    "DisagreementCallback",
    "DistillationCallback",
    "EnsembleModule",
    "FalseDisagreement",
    "GNNStabWarning",
    "ModelAdapter",
    "NormalizedDisagreement",
    "OARCallback",
    "OARMetric",
    "OutputMAE",
    "SimOARMetric",
    "SparseFeatures",
    "StabilityMetrics",
    "SupervisedModule",
    "TrueDisagreement",
    "analyze_stability",
    "average",
    "check_release",
    "compare_explainers",
    "compare_release",
    "examine",
    "explain",
    "fit_ood",
    "fit_seeds",
    "hold_back",
    "load_result",
    "no_shortcuts",
    "read_predictions",
    "record_predictions",
    "save_result",
    "score_explanations",
    "stabilize",
    "write_report",
]
_HOMES = ("core", "stability", "training", "explanation", "callbacks", "study", "report")


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `gnnstab --help` does not wait for torch.
    if name in (*_HOMES, "zoo"):
        return import_module(f".{name}", __name__)
    for home in _HOMES if name in __all__ else ():
        package = import_module(f".{home}", __name__)
        if name in package.__all__:
            globals()[name] = getattr(package, name)
            return globals()[name]
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
