"""A small study on generated graphs, which needs no download."""

import pathlib
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from lightning.pytorch.loggers import TensorBoardLogger

from ..callbacks import ChurnCallback, DisagreementCallback, OARCallback
from ..training import EnsembleModule
from ..zoo import GIN, GraphDataModule, ba3
from ._examine import examine
from ._fitting import fit_with_bar
from ._result import StudyResult
from ._stabilize import stabilize
from ._sweep import sweep


def run_demo(out: pathlib.Path, members: int, epochs: int, progress: bool) -> Iterator[StudyResult]:
    data, factory = GraphDataModule(ba3(1200)), partial(GIN, 1, 3)
    ensemble = EnsembleModule(factory, members, patience=15)
    oar = OARCallback("gradcam", every_n_epochs=5, max_explanations=64)
    callbacks = [ChurnCallback(), DisagreementCallback(), oar]
    logger = TensorBoardLogger(out, "logs", default_hp_metric=False)
    fit_with_bar(
        ensemble, data, "Training" if progress else None, max_epochs=epochs, callbacks=callbacks, logger=logger
    )
    result = examine(
        ensemble,
        data.test,
        explainers=["gradcam", "saliency", "gnnexplainer"],
        ood=oar.ood,
        title=f"Demo: {members} seeds of a GIN on generated graphs",
        class_names=["house", "grid", "cycle"],
    )
    yield result
    training: dict[str, Any] = {"max_epochs": epochs, "progress": progress}
    widths = sweep(factory, data, "width", [32, 64], num_members=4, ensemble_options={"patience": 15}, **training)
    yield (result := replace(result, sweeps=[widths]))
    release = ensemble.members[0]
    tried = stabilize(factory, data, reference=release, num_seeds=2, shares=[], weights=[16], patience=15, **training)
    yield replace(result, stabilization=tried)
