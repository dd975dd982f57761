"""Where the members of ``gnnstab study`` come from: checkpoints, an earlier run, or training."""

import copy
import inspect
import sys
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from lightning.pytorch import Callback, LightningDataModule, Trainer
from lightning.pytorch.loggers import TensorBoardLogger
from torch import nn

from .._files import expanded
from ..callbacks import DisagreementCallback
from ..model import OF_EACH_MEMBER, ModelAdapter
from ..predictions import Checkpoint, Predictor, opened
from ..study import fit_or_resume
from ..training import EnsembleModule, fit_seeds
from ._classes import Builder

Factory = Callable[..., nn.Module]


def models_in_files(paths: str | list[str], name: str, factory: Builder) -> list[Any]:
    """Checkpoints as models of the factory's, with their own hyperparameters, required ones too; folders as records."""
    entries, build = opened(paths, name), partial(factory)
    for saved in [entry.saved for entry in entries if isinstance(entry, Checkpoint)][:1]:
        held = next(iter(saved.get(OF_EACH_MEMBER, ())), saved).get("hyper_parameters", {})
        required = (p.name for p in inspect.signature(factory.cls).parameters.values() if p.default is p.empty)
        build = partial(factory, **{key: held[key] for key in required if key in held and key not in factory.arguments})
    return Predictor.of(entries, name, like=[build()], build=build).models()


class Training:
    def __init__(self, options: Any, adapter: ModelAdapter) -> None:
        self._options, self._adapter, self._out = options, adapter, expanded(options.out)
        trainer = {"max_epochs": options.max_epochs} | options.trainer
        self._trainer = Builder(Trainer, trainer, "trainer").build_arguments()
        self._stopping = {name: options[name] for name in ("patience", "monitor", "mode")}

    def of_study(self, factory: Builder, data: LightningDataModule) -> EnsembleModule:
        options = self._options
        if options.checkpoints:
            return EnsembleModule.from_members(models_in_files(options.checkpoints, "checkpoints", factory))
        if options.method == "separate":
            running = {"dirpath": self._out / "seeds", "n_jobs": options.n_jobs, "progress": options.progress}
            seeds = {"seeds": options.seeds, "base_seed": options.seed, "vary": options.vary}
            return fit_seeds(factory, datamodule=data, **seeds, **running, **self._stopping, **self._trainer)
        logger = TensorBoardLogger(self._out, "logs", default_hp_metric=False)
        bar, watching = "Training" if options.progress else None, DisagreementCallback(adapter=self._adapter)
        return self._in_lockstep(factory, data, options.vary, {}, bar, watching, logger=logger)

    def of_sweep_point(self, factory: Factory, data: LightningDataModule, setting: Mapping[str, Any]) -> EnsembleModule:
        vary = [source for source in self._options.vary if source != "data"]
        return self._in_lockstep(factory, data, vary, setting, None)

    def _in_lockstep(
        self,
        factory: Factory,
        data: LightningDataModule,
        vary: list[str],
        setting: Mapping[str, Any],
        bar: str | None,
        *first: Callback,
        **defaults: Any,
    ) -> EnsembleModule:
        options = self._options
        shared = {"seed": options.seed, "vary": sorted(vary), **self._stopping}
        ensemble = EnsembleModule(factory, options.seeds, **shared)
        settings = shared | {"model": options.model, "data": options.data, "swept": dict(setting)}
        trainer = defaults | copy.deepcopy(self._trainer)
        if kept := fit_or_resume(ensemble, data, self._out / "members", settings, bar, *first, **trainer):
            print(f"Using the trained members in {kept}.", file=sys.stderr)
        return ensemble
