"""The callback that adds a teacher's term to each training step."""

import inspect
from collections.abc import Callable
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer

from ..._checks import warn_ignored
from ..._files import check_version
from ...graph import private_copy
from ...model import ModelAdapter, or_default
from ...predictions import AnyModel
from ...training import check_strategy, models_in
from ._run import Run
from ._settings import Settings, digest_of_teacher, read_teacher

_VERSION = 1


class DistillationCallback(Callback):
    """Trains an unchanged LightningModule to agree with a teacher, so that fewer predictions change.

    A step's loss becomes ``(task loss + weight * distillation) / (1 + weight)``. For classes and binary labels,
    distillation is ``T² * KL(teacher ‖ student)`` at the temperature T; for regression and for a ranking's scores it is
    the squared difference, on the scale that the student is trained on. It is the mean over the ``rows`` of the output,
    labelled or not, and then over the inputs: the batch, each copy of it, and the unlabelled batch. Each epoch's mean
    is logged as ``train/distillation``.

    No validation or test label is read. On a transductive graph, validation and test nodes are among the inputs.

    Args:
        teacher: A module; an ensemble or a list, for their average; a checkpoint of the trained module's class; or
            what ``record_predictions`` kept, or its folder, and then new items are skipped. Of classes or labels that
            differ, those that both have are distilled. It runs in evaluation mode, is never changed, and is not part of
            the student's checkpoints.
        weight: Of the distillation term, or a function from the epoch's number to it. At 0 training is untouched.
        temperature: Above 1, it softens both models' probabilities.
        correct_weight: Training rows that the teacher gets right count ``1 + correct_weight`` times
            (positive-congruent training, Yan et al. 2021). Regression needs the adapter's ``tolerance`` for it.
        drop_edges: Also agree on copies of each batch that lack this share of the edges.
        num_copies: How many such copies a step makes. Each costs a pass of both models.
        unlabelled: A loader, a data set or a graph of further inputs to agree on. Each step takes its next batch.
        log_validation: Log the term on the validation batches as ``val/distillation``, at the cost of one more pass
            there. Stop early on that key: the lowest validation loss often comes before the student agrees.
        adapter: How to call the student, and what its output means. It serves the teacher too.
        teacher_adapter: For a teacher with another ``forward``, ``output``, ``output_index`` or ``class_names``.
        seed: Decides the dropped edges, the order of ``unlabelled``, and dropout on those inputs.
        cache_bytes: Host memory for the teacher's answers, which are computed once for an unchanged input.
        rows: Which of a training batch and its copies are distilled: ``"all"``; ``"train"`` for those in ``train_mask``
            and a sampled batch's seeds; or those in the mask of this name.

    Example:
        >>> from torch_geometric.nn import GCN
        >>> deployed = GCN(4, 8, num_layers=2, out_channels=3)
        >>> trainer = Trainer(callbacks=[DistillationCallback(deployed)], logger=False)
    """

    def __init__(
        self,
        teacher: AnyModel,
        weight: float | Callable[[int], float] = 16.0,
        *,
        temperature: float = 1.0,
        correct_weight: float = 0.0,
        drop_edges: float = 0.0,
        num_copies: int = 1,
        unlabelled: Any = None,
        log_validation: bool = False,
        adapter: ModelAdapter | None = None,
        teacher_adapter: ModelAdapter | None = None,
        seed: int = 0,
        cache_bytes: int = 2**29,
        rows: str = "all",
    ) -> None:
        self._settings = Settings(
            teacher=read_teacher(teacher, teacher_adapter or adapter),
            weight=weight,
            temperature=temperature,
            correct_weight=correct_weight,
            drop_edges=drop_edges,
            num_copies=num_copies,
            unlabelled=unlabelled,
            adapter=or_default(adapter),
            teacher_adapter=teacher_adapter and or_default(teacher_adapter),
            seed=seed,
            cache_bytes=cache_bytes,
            rows=rows,
        )
        self._teacher_digest = digest_of_teacher(self._settings.teacher)  # a `fit_seeds` folder notices another
        self._validates = log_validation
        self._place = {"lap": 0, "position": 0}
        self._run: Run | None = None
        self._validation_batch: Any = None

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if stage == "validate" and self._validates:
            warn_ignored("log_validation", "nothing is distilled outside `fit`")
        if stage != "fit":
            return
        check_strategy(trainer, "DistillationCallback")
        for model in models_in(pl_module):
            _check_student(model)
        self._place = {"lap": 0, "position": 0}  # a checkpoint is loaded after this

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._run = Run(self._settings, trainer, models_in(pl_module), self._place)
        self._run.begin_epoch()  # a fit that resumes within an epoch calls no hook for it

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        assert self._run is not None
        self._run.begin_epoch()

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int) -> None:
        assert self._run is not None
        self._run.begin_batch(self._settings.weight_in(trainer.current_epoch), batch, batch_idx)

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        assert self._run is not None
        self._run.end_batch()
        if self._run.unlabelled is not None:
            self._place = {"lap": self._run.unlabelled.lap, "position": self._run.unlabelled.position}

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._run is not None and (mean := self._run.end_epoch()) is not None:
            pl_module.log("train/distillation", mean, sync_dist=True)

    def on_validation_batch_start(
        self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        if self._validates and self._run is not None:
            self._validation_batch = private_copy(batch)  # the step may change it

    def on_validation_batch_end(
        self,
        trainer: Trainer,
        pl_module: LightningModule,
        outputs: Any,
        batch: Any,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        kept, self._validation_batch = self._validation_batch, None
        if kept is not None and self._run is not None:
            self._run.validate(kept)

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._validates and self._run is not None and (mean := self._run.end_validation()) is not None:
            pl_module.log("val/distillation", mean, sync_dist=True)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._run is not None:
            self._run.close()
        self._run = None

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        self.on_train_end(trainer, pl_module)

    def state_dict(self) -> dict[str, Any]:
        return {"version": _VERSION, "unlabelled": self._place}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        check_version(state_dict, _VERSION, "DistillationCallback's state in this checkpoint")
        self._place = state_dict["unlabelled"]


def _check_student(model: Any) -> None:
    name = type(model).__name__
    if not getattr(model, "automatic_optimization", True):
        raise NotImplementedError(
            f"DistillationCallback cannot add to the loss under manual optimisation (`automatic_optimization = False` "
            f"in {name}), where the step calls backward itself. Return the loss, and let Lightning optimise."
        )
    if hasattr(model, "training_step") and "dataloader_iter" in inspect.signature(model.training_step).parameters:
        raise NotImplementedError(
            "DistillationCallback cannot see the batches of a step that takes `dataloader_iter`. Let the step take "
            "`batch`."
        )
