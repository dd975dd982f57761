"""What helps: instability beside the error as one setting changes."""

import copy
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from lightning.pytorch import LightningDataModule
from torch import nn
from tqdm.auto import tqdm

from .._checks import check_choice
from .._frames import Tabular
from ..data import held_out_loader, is_data_module, same_split
from ..model import ModelAdapter
from ..numerics import Estimate
from ..predictions import Device
from ..stability import (
    COLLAPSED_SHARE,
    Decision,
    StabilityResult,
    analyze_stability,
    collapsed_members,
    common_measure,
    leading_measure,
)
from ..training import EnsembleModule
from ._fitting import fit_with_bar
from ._welch import jackknife_variances

if TYPE_CHECKING:
    import pandas as pd

_LIKELIEST_CLASS = Decision()

SweepValues = Sequence[Mapping[str, Any]]
"""For each point of a sweep, the arguments that it sets."""


def _varying(argument: str, *values: Any) -> SweepValues:
    return [{argument: value} for value in values]


PAPER_SWEEPS: dict[str, SweepValues] = {
    "train_share": _varying("train_share", 0.01, 0.05, 0.1, 0.2, 0.4, 0.6),
    "optimizer": _varying("optimizer", "adam", "sgd", "sgd_momentum"),
    "weight_decay": _varying("weight_decay", 0.0, 1e-6, 1e-5, 1e-4, 1e-3),
    "dropout": _varying("dropout", 0.0, 0.2, 0.4, 0.6, 0.8),
    "width": _varying("width", 8, 16, 32, 64, 128, 256),
    "depth": _varying("depth", 2, 3, 4, 5, 6),
    "combination": [{}, {"width": 256, "dropout": 0.2, "weight_decay": 1e-4}],
}


@dataclass(frozen=True)
class SweepPoint:
    """One ensemble of a sweep.

    Attributes:
        label: The swept value as text; ``"default"`` if nothing was set.
        estimates: The task's measures by key. With labels, classification has ``error_rate`` and regression
            ``error``. If members give every item the same answer, ``collapsed_share`` is their share.
        cka: Mean linear CKA between members, by layer.
        decision: The task, with its threshold, tolerance or length of lists.
        measure: The key to read first: the task's own, or ``positive_overlap`` where positives are rare.
        variances: The jackknife's for each mean, from which ``compare_stability`` makes its intervals.
            ``None`` in a result of release 0.1.
        num_members: How many there were; 0 in a result of release 0.1.
    """

    label: str
    estimates: dict[str, Estimate]
    cka: dict[str, float]
    decision: Decision = _LIKELIEST_CLASS
    measure: str = "disagreement"
    variances: dict[str, float] | None = None
    num_members: int = 0


@dataclass(frozen=True, repr=False)
class SweepResult(Tabular):
    """What ``sweep`` found.

    Attributes:
        name: The swept argument.
        points: One for each value, in the order given.
    """

    name: str
    points: list[SweepPoint]

    @property
    def measure(self) -> str:
        """The key by which the points are ranked: the task's own, or ``positive_overlap`` where positives are rare."""
        return common_measure(point.measure for point in self.points)

    def to_frame(self) -> "pd.DataFrame":
        """The estimates as a table.

        Returns:
            A row for each point's label and measure, with the columns ``mean``, ``std``, ``low`` and ``high``.
        """
        rows = [(point.label, *found) for point in self.points for found in point.estimates.items()]
        return estimates_frame(rows, self.name)

    def _caption(self) -> str:
        return f"{len(self.points)} values of {self.name}"

    def _overview(self) -> "pd.DataFrame":
        frame = self.to_frame()
        return frame[frame.index.isin([self.measure, "error_rate", "error", COLLAPSED_SHARE], level=1)]


def estimates_frame(rows: Sequence[tuple[str, str, Estimate]], outer: str) -> "pd.DataFrame":
    """Each row has its place in the index's ``outer`` level, its measure and its estimate."""
    import pandas as pd

    index = pd.MultiIndex.from_tuples([row[:2] for row in rows], names=[outer, "measure"])
    return pd.DataFrame([vars(row[2]) for row in rows], index, ["mean", "std", "low", "high"], dtype=float)


def sweep_settings(name: str, values: Sequence[Any] | None) -> SweepValues:
    if values is None:
        check_choice("name", name, PAPER_SWEEPS)
        return PAPER_SWEEPS[name]
    if isinstance(values, str) or not values:
        raise ValueError(f"`values` must be a list with at least one value for {name!r}; got {values!r}.")
    return [value if isinstance(value, Mapping) else {name: value} for value in values]


def split_setting(setting: Mapping[str, Any], factory: Any, data: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """The parts of a setting that go to the model and to the data."""
    of_data = {} if is_data_module(data) else inspect.signature(data).parameters
    of_model = inspect.signature(factory).parameters
    open_ended = any(parameter.kind == parameter.VAR_KEYWORD for parameter in of_model.values())
    for key in setting:
        if key not in of_model and key not in of_data and not open_ended:
            raise ValueError(f"Cannot sweep {key!r}: the model and data take only {[*of_model, *of_data]}.")
    to_model = {key: value for key, value in setting.items() if key in of_model or key not in of_data}
    return to_model, {key: value for key, value in setting.items() if key in of_data}


def _point(label: str, result: StabilityResult) -> SweepPoint:
    estimates, variances = dict(result.summary.estimates), jackknife_variances(result.summary)
    if "accuracy" in estimates:
        right = estimates["accuracy"]
        estimates["error_rate"] = Estimate(1 - right.mean, right.std, 1 - right.high, 1 - right.low)
        variances["error_rate"] = variances["accuracy"]
    if collapsed := collapsed_members(result):
        estimates[COLLAPSED_SHARE] = Estimate(len(collapsed) / len(result.probs))
    return SweepPoint(
        label, estimates, result.cka, result.decision, leading_measure(result), variances, len(result.probs)
    )


def sweep(
    factory: Callable[..., nn.Module],
    data: LightningDataModule | Callable[..., LightningDataModule],
    name: str,
    values: Sequence[Any] | None = None,
    *,
    num_members: int = 10,
    adapter: ModelAdapter | None = None,
    ensemble_options: Mapping[str, Any] | None = None,
    progress: bool = True,
    device: Device = None,
    **trainer_options: Any,
) -> SweepResult:
    """Train an ensemble for each value of one argument, and measure it on the held-out data.

    Args:
        factory: Builds a LightningModule, and takes the swept argument by name.
        data: A data module, or a function that builds one and may take the swept argument too.
        name: The argument. Without ``values``, a key of ``PAPER_SWEEPS``.
        values: Its values, or dicts that set several arguments at once.
        num_members: The members of each ensemble; the same seeds serve every value.
        adapter: How to call the members, and their task.
        ensemble_options: Arguments of ``EnsembleModule``, such as ``patience``.
        progress: Show a progress bar.
        device: Where the members are measured; by default on the CPU. The Trainer's options say where they train.
        **trainer_options: Go on to each Lightning ``Trainer``, such as ``max_epochs``.

    Returns:
        The measures for each value, on the test loader, or on the validation loader if there is none.
    """

    def train(
        build: Callable[[], nn.Module], module: LightningDataModule, setting: Mapping[str, Any]
    ) -> EnsembleModule:
        ensemble = EnsembleModule(build, num_members, **(ensemble_options or {}))
        fit_with_bar(ensemble, module, None, **copy.deepcopy(trainer_options))
        return ensemble

    return sweep_with(train, factory, data, name, values, adapter, progress, device)


def sweep_with(
    train: Callable[[Callable[[], nn.Module], LightningDataModule, Mapping[str, Any]], EnsembleModule],
    factory: Callable[..., nn.Module],
    data: Any,
    name: str,
    values: Sequence[Any] | None,
    adapter: ModelAdapter | None,
    progress: bool,
    device: Device = None,
) -> SweepResult:
    """``train`` gets the factory, the data module and the setting of each point."""
    routed = [(setting, *split_setting(setting, factory, data)) for setting in sweep_settings(name, values)]
    points = []
    for setting, to_model, to_data in tqdm(routed, f"Sweep over {name}", disable=not progress):
        with same_split():
            module = data if is_data_module(data) else data(**to_data)
        ensemble = train(partial(factory, **to_model), module, setting)
        loader, stage = held_out_loader(module)
        label = ", ".join(str(v) if key == name else f"{key}={v}" for key, v in setting.items()) or "default"
        result = analyze_stability(ensemble, loader, stage=stage, adapter=adapter, statistics=False, device=device)
        points.append(_point(label, result))
    return SweepResult(name, points)
