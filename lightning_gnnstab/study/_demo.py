"""A small study on generated graphs, which needs no download."""

import pathlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from lightning.pytorch.loggers import TensorBoardLogger
from torch import nn

from ..callbacks import ChurnCallback, DisagreementCallback, OARCallback
from ..remedies import stabilize
from ..training import EnsembleModule
from ..zoo import GIN, GraphDataModule, ba3
from ._examine import examine
from ._fitting import fit_with_bar
from ._result import StudyResult
from ._sweep import sweep_with

_PATIENCE, _SWEPT_MEMBERS, _WIDTH = 15, 4, 32
_TRAINING_GRAPHS = 384  # few enough for short epochs, and for seeds that differ


def _normalised_gin(width: int = _WIDTH) -> GIN:
    """Without BatchNorm, it needs twice the epochs on these graphs."""
    model = GIN(1, 3, width)
    for conv in model.convs:
        conv.get_submodule("nn").add_module("norm", nn.BatchNorm1d(width))
    return model


def run_demo(out: pathlib.Path, members: int, epochs: int, progress: bool) -> Iterator[StudyResult]:
    data, factory = GraphDataModule(ba3(1200)), _normalised_gin
    del data.train[_TRAINING_GRAPHS:]
    ensemble = EnsembleModule(factory, members, patience=_PATIENCE)
    oar = OARCallback("gradcam", every_n_epochs=16, max_explanations=64)
    callbacks = [ChurnCallback(), DisagreementCallback(), oar]
    logger = TensorBoardLogger(out, "logs", default_hp_metric=False)
    fit_with_bar(
        ensemble, data, "Training" if progress else None, max_epochs=epochs, callbacks=callbacks, logger=logger
    )
    result = examine(
        ensemble,
        data.test,
        explainers=["gradcam", "saliency", "gnnexplainer"],
        max_explanations=64,
        ood=oar.ood,
        title=f"Demo: {members} seeds of a GIN on generated graphs",
        class_names=["house", "grid", "cycle"],
    )
    yield result

    def train(build: Callable[[], nn.Module], module: Any, setting: Mapping[str, Any]) -> EnsembleModule:
        if setting["width"] == _WIDTH:
            return ensemble
        other = EnsembleModule(build, min(members, _SWEPT_MEMBERS), patience=_PATIENCE)
        fit_with_bar(other, module, None, max_epochs=epochs)
        return other

    widths = sweep_with(train, factory, data, "width", [16, _WIDTH], None, progress)
    # BatchNorm makes the validation loss jump, and an early dip would stop the student: keep the best of all epochs.
    remedies: dict[str, Any] = {"num_seeds": 2, "shares": [], "weights": [16], "patience": epochs}
    tried = stabilize(factory, data, reference=ensemble.members[0], max_epochs=epochs, progress=progress, **remedies)
    yield replace(result, sweeps=[widths], stabilization=tried)
