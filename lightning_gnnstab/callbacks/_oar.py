"""Whether the model's explanations hold, as it trains."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Literal

import torch
from lightning.pytorch import LightningModule, Trainer

from .._checks import check_count, warn
from .._compat import generate_state_key
from .._files import check_version
from ..data import Items, Stage
from ..explanation import (
    OOD,
    Donors,
    EdgeFill,
    EdgeGenerator,
    ExplainedClass,
    Explainer,
    On,
    OODScorer,
    OutputForm,
    Perturb,
    Protect,
    Ratio,
    RunningScores,
    ScoreOptions,
    Scorer,
    Setting,
    Weighting,
    any_learns,
    fit_ood,
    fitted_copy,
    forward_pass,
    refusal_of_state,
    resolve_explainers,
    takes_options,
    truth_key_for,
    truth_scores,
    warn_if_none_learns,
)
from ..graph import explainable
from ..model import ModelAdapter, Snapshot, adapter_for
from ..training import gathered, models_in
from ._boards import Boards
from ._ranks import without_padding
from ._reservoir import Reservoir
from ._state_keys import StatefulCallback
from ._stepped import SteppedMemories
from ._training_data import TrainingData

_VERSION = 1
_EPOCHS_BESIDE_A_SAMPLER = 4  # more do not move the inverse weights enough to show in OAR


class OARCallback(StatefulCallback):
    """Explains a fixed sample of the evaluated graphs, nodes or links, and logs how well the explanations hold.

    By default it logs ``oar``, ``simoar`` and ``oar_ess``, and ``recall`` where the batches have true units; for
    other masks than edges, ``attribution_auroc`` too. On an ensemble it logs the mean over members. Training ends
    with the same weights as without it.

    Args:
        explainer: As for ``explain``; a dict of them compares explainers. One that learns is trained anew
            for the current weights each time.
        ood: ``"fit"`` trains a VGAE once on the training data and keeps it in the checkpoint. ``None``
            gives SimOAR alone. A scorer from ``fit_ood``, or any callable, is used as it is. The VGAE sees neither
            features nor types, so with those it is not fitted.
        every_n_epochs: During ``fit``, score at the first validation and then in every n-th epoch.
        max_explanations: The size of the sample, over all ranks; ``None`` for every item.
        num_samples: Perturbed graphs for each explanation, for every score that samples.
        top_k: How many units explain: a count, a share or ``"truth"``.
        truth_key: The attribute that flags true units; by default ``edge_truth`` or ``node_truth``, if there is one.
        seed: For the samples, the VGAE and the explainers.
        train_graphs: What the VGAE and the explainers learn from, in place of the training loader's data.
        donors: For ``perturb="features"``; by default that training data.
        figures: In TensorBoard, also draw the worst and best explanations by the first score.
        name: Appended to the keys, to tell two of these callbacks apart.
        scores: What to log in place of the default: names from ``SCORES`` or ``register_score``.
        options: The scoring keywords as one ``ScoreOptions``, which describes each.
    """

    @takes_options(own=("ood", "truth_key"))
    def __init__(
        self,
        explainer: Explainer | Mapping[str, Explainer] = "saliency",
        ood: Literal["fit"] | OOD | None = "fit",
        every_n_epochs: int = 1,
        max_explanations: int | None = 64,
        *,
        num_samples: int = 20,
        ratio: Ratio = 0.1,
        top_k: int | float | Literal["truth"] = 0.2,
        truth_key: str | None = None,
        seed: int = 0,
        adapter: ModelAdapter | None = None,
        train_graphs: Any = None,
        figures: bool = True,
        name: str | None = None,
        scores: Sequence[str] | None = None,
        target: ExplainedClass = "predicted",
        chunk_size: int | None = None,
        protect: Protect = "edges",
        drop_isolated: bool = False,
        insert_ratio: float = 0.0,
        edge_fill: EdgeFill = None,
        weighting: Weighting = "inverse",
        generator: EdgeGenerator | None = None,
        drop: float = 0.1,
        on: On = "edges",
        perturb: Perturb | None = None,
        donors: Any = None,
        options: ScoreOptions | None = None,
    ) -> None:
        super().__init__(adapter, name)
        check_count("every_n_epochs", every_n_epochs)
        if max_explanations is not None:
            check_count("max_explanations", max_explanations)
        if isinstance(ood, str) and ood != "fit":
            raise ValueError(f"`ood` must be 'fit', None or a scorer from `fit_ood`; got {ood!r}.")
        self.every_n_epochs, self.max_explanations = every_n_epochs, max_explanations
        self.ood = None if isinstance(ood, str) else ood
        self._chosen = (scores,) if isinstance(scores, str) else tuple(scores or ())
        self._explainers, self._train_graphs = resolve_explainers(explainer), train_graphs
        self._options = replace(options or ScoreOptions(), ood=self.ood, truth_key=truth_key or "edge_truth")
        beyond_the_text = {"explainer": explainer, "train_graphs": train_graphs, "figures": figures, "name": name}
        self._remember_arguments(
            vars(self._options) | beyond_the_text | {"ood": ood, "truth_key": truth_key, "donors": donors}
        )
        of_features = self._options._perturbing(on) == "features"
        is_weighted = ood is not None and not (isinstance(ood, str) and of_features)
        self._scores = self._chosen or (("oar", "simoar") if is_weighted else ("simoar",))
        self._fits_ood, self._needs_truth = isinstance(ood, str) and "oar" in self._scores, truth_key is not None
        self._learns, self._finds_donors = any_learns(self._explainers.values()), of_features and donors is None
        self._donors = self._options.donors
        scorer = Scorer(self._scores, replace(self._options, num_samples=None if num_samples == 20 else num_samples))
        scorer.checked("seed", "target", "truth_key", pending="oar" if self._fits_ood else None)
        warn_if_none_learns(self._explainers.values(), None if self._fits_ood or self._finds_donors else train_graphs)
        self._boards, self._data = Boards(figures), TrainingData()
        self._ood_is_provisional = False
        self._logged: dict[str, float] = {}
        self._reservoirs: list[Reservoir] = []
        self._has_truth: list[bool] = []
        self._snapshots: dict[int, Snapshot] = {}
        self._num_hops: int | None = None
        self._outputs: dict[tuple[Stage, int], OutputForm] = {}
        self._skips_vgae = False
        self._steps: SteppedMemories | None = None

    def _label(self) -> str:
        return "+".join(self._explainers)

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        super().setup(trainer, pl_module, stage)
        self._steps = None
        self._logged, self._data = {}, TrainingData()  # a checkpoint is loaded after this
        self._outputs, self._donors, self._skips_vgae = {}, self._options.donors, False
        if self._ood_is_provisional:
            self.ood, self._ood_is_provisional = None, False

    def _is_due(self, trainer: Trainer) -> bool:
        in_turn = trainer.state.fn != "fit" or (trainer.current_epoch + 1) % self.every_n_epochs == 0
        return super()._is_due(trainer) and (in_turn or not self._logged)

    def _lacks_ood(self) -> bool:
        return self._fits_ood and self.ood is None and not self._skips_vgae

    def _lacks_donors(self) -> bool:
        return self._finds_donors and self._donors is None

    def _needs_graphs(self) -> bool:
        return self._train_graphs is None and (self._learns or self._lacks_ood() or self._lacks_donors())

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int) -> None:
        if self._needs_graphs():
            self._data.observe_training(trainer, batch, batch_idx)

    def _adapter_for(self, loader: int) -> ModelAdapter:
        """With what the loader's earlier batches have settled. Another loader may serve another task."""
        return self._outputs[self._stage, loader].adapter if (self._stage, loader) in self._outputs else self.adapter

    def _start(self, trainer: Trainer, module: LightningModule, stage: Stage, step: Callable[..., Any]) -> None:
        super()._start(trainer, module, stage, step)
        self._steps = self._steps or SteppedMemories(trainer, models_in(module)[:1], reuses=False)
        self._steps.begin_pass(stage)

    def _before_step(self, batch_idx: int, dataloader_idx: int) -> None:
        assert self._steps is not None
        self._steps.before_step(None)

    def _after_step(self, module: LightningModule, batch: Any) -> None:
        assert self._steps is not None
        model = models_in(module)[0]
        self._steps.after_step(adapter_for(model, self.adapter), (batch,))
        if self._steps.has_state:
            raise refusal_of_state(model)

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        super().teardown(trainer, pl_module, stage)
        self._steps = None

    def _dry_run(self, module: LightningModule, batch: Any, loader: int) -> None:
        with forward_pass(models_in(module)[0], batch, self._adapter_for(loader)) as forward:
            if loader == 0 or not self._outputs:  # the VGAE learns for the first loader's task
                self._num_hops = forward.num_hops
            self._outputs[self._stage, loader] = OutputForm.of(forward)
            why = Setting.of(forward, self._options.on, self._options).why_no_vgae()
        if why and self._fits_ood and not self._skips_vgae:
            if self._chosen:
                raise ValueError(f"The score 'oar' does not apply: {why}. Log 'simoar', or pass an `ood` of your own.")
            warn(f"OARCallback logs SimOAR alone: {why}. `ood=None` ends this warning.")
            self._skips_vgae = True

    def _begin(self, trainer: Trainer, module: LightningModule) -> None:
        self._reservoirs = [Reservoir(self.max_explanations) for _ in self._loaders]
        self._has_truth, self._snapshots = [self._needs_truth] * len(self._loaders), {}

    def _batch(self, module: LightningModule, batch: Any, loader: int) -> None:
        batch = explainable(batch, self.adapter.target)
        if (self._stage, loader) not in self._outputs:
            self._dry_run(module, batch, loader)
        if loader not in self._snapshots:  # by the epoch's end, averaged weights are gone, or another head is chosen
            self._snapshots[loader] = Snapshot(module, next(iter(self._snapshots.values()), None))
        if self._needs_graphs() and loader == 0:
            self._data.observe_evaluation(module.trainer, batch)
        key = truth_key_for(self._options.on, self._options.truth_key)
        self._has_truth[loader] |= any(key in store for store in batch.stores)
        rows = self._outputs[self._stage, loader].rows_of(batch, self._stage)
        self._reservoirs[loader].add(models_in(module)[0], batch, without_padding(batch, rows, self._num_real))

    def _as_evaluated(self, loader: int) -> AbstractContextManager[None]:
        return self._snapshots[loader].in_place() if loader in self._snapshots else nullcontext()

    def _graphs(self, trainer: Trainer, purpose: str) -> Any:
        if self._train_graphs is None:
            return self._data.get(trainer, purpose)
        return Items(self._train_graphs, "train", "train_graphs").source

    def _fit_ood(self, trainer: Trainer) -> OODScorer:
        state = None
        if trainer.is_global_zero:
            graphs = self._graphs(trainer, "the VGAE")
            is_brief = self._options.weighting == "inverse" and Items(graphs, "train").origins
            fit = partial(fit_ood, epochs=_EPOCHS_BESIDE_A_SAMPLER) if is_brief else fit_ood
            state = fit(graphs, seed=self._options.seed, num_hops=self._num_hops, device=self._device).state_dict()
        return OODScorer.from_state_dict(gathered(trainer, state)[0])

    def _end(self, trainer: Trainer, module: LightningModule) -> None:
        with torch.inference_mode(False):
            self._score(trainer, module)
        self._snapshots = {}
        self._boards.validated(trainer)

    def _score(self, trainer: Trainer, module: LightningModule) -> None:
        if self._lacks_donors():
            self._donors = Donors(self._graphs(trainer, "the choice of donors"))
        if self._lacks_ood():
            self.ood = self._fit_ood(trainer)
            # One that learnt from the evaluated graphs gives way in the next run.
            self._ood_is_provisional = self._train_graphs is None and trainer.train_dataloader is None
        drawing = self._boards.wanted(trainer)
        graphs = self._graphs(trainer, "the explainer") if self._learns else None
        first = min(self._snapshots, default=0)
        fitted = partial(fitted_copy, graphs=graphs, adapter=self._adapter_for(first), seed=self._options.seed)
        with self._as_evaluated(first):
            ready = [(m, {name: fitted(e, m) for name, e in self._explainers.items()}) for m in models_in(module)]
        for loader, reservoir in enumerate(self._reservoirs):
            reservoir.settle(trainer)
            options = replace(self._options, ood=self.ood, adapter=self._adapter_for(loader), donors=self._donors)
            scores = ["simoar"] if self._skips_vgae else list(self._scores)
            if not self._chosen and any(gathered(trainer, self._has_truth[loader])):
                scores += truth_scores(options.on)
            running = RunningScores(self._explainers, Scorer(scores, options), module.device)
            with self._as_evaluated(loader):
                asked = list(reservoir.drain())
                for model, explainers in ready:
                    running.add(model, explainers, asked, draw=drawing and model is ready[0][0])
            for explainer, metrics in running.metrics.items():
                suffix = f"/{explainer}" if len(self._explainers) > 1 else ""
                values = {name + suffix: metric.compute() for name, metric in metrics.items()}
                self._log(module, values, loader)
                self._logged |= {self._key(name, loader): float(value) for name, value in values.items()}
                key = self._key(f"explanations{suffix}", loader)
                self._boards.drawings(key, [each.drawing for each in running.drawings[explainer]], trainer.global_step)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._boards.flush(trainer)

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not self._running and not trainer.sanity_checking:
            # Monitors find the latest values in between, after a resume too. Loggers do not get them twice.
            for key, value in self._logged.items():
                trainer.callback_metrics.setdefault(key, torch.tensor(value))
        super().on_validation_epoch_end(trainer, pl_module)

    @cached_property
    def _key_text(self) -> str:  # Lightning reads the key at every hook
        plain = {k: v for k, v in vars(self._options).items() if isinstance(v, int | float | str | tuple)}
        defaults = vars(ScoreOptions(num_samples=20)) | {"scores": ()}
        changed = {key: value for key, value in (plain | {"scores": self._chosen}).items() if value != defaults[key]}
        sample = (self.every_n_epochs, self.max_explanations)
        return generate_state_key(self, name=self.name or self._label(), fit=self._fits_ood, sample=sample, **changed)

    def state_dict(self) -> dict[str, Any]:
        fitted = self.ood.state_dict() if self._fits_ood and isinstance(self.ood, OODScorer) else None
        return {"version": _VERSION, "ood": fitted, "logged": dict(self._logged)}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        check_version(state_dict, _VERSION, "OARCallback's state in this checkpoint")
        self._logged = dict(state_dict["logged"])
        if self._fits_ood and state_dict["ood"] is not None:
            self.ood = OODScorer.from_state_dict(state_dict["ood"])
