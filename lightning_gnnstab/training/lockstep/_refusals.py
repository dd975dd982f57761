"""Which of a member's hooks lock-step training honours, and the refusal of all others."""

import inspect

from lightning.pytorch import Trainer
from lightning.pytorch.core.hooks import CheckpointHooks, DataHooks, ModelHooks
from torch import nn

from ..._compat import prunes_globally
from ..members import PREPARING_HOOKS, check_trainable, is_lightning_module, lightning_classes, overrides

LOADER_HOOKS = ("train_dataloader", "val_dataloader", "test_dataloader", "predict_dataloader")
_LOOP_HOOKS = (
    f"on_{loop}_{event}"
    for loop in ("train", "validation", "test", "predict")
    for event in ("start", "end", "epoch_start", "epoch_end", "batch_start", "batch_end")
)
WHOLE_RUN_HOOKS = (*PREPARING_HOOKS, "teardown", "on_fit_start", "on_fit_end", "on_train_start", "on_train_end")
"""Those that a member gets even after it has stopped early."""
_GRADIENT_HOOKS = ("on_before_backward", "on_after_backward", "on_before_optimizer_step", "on_before_zero_grad")
PASSED_ON_HOOKS = {*_LOOP_HOOKS, *WHOLE_RUN_HOOKS, *_GRADIENT_HOOKS}
_ALL_HOOKS = {name for mixin in (ModelHooks, DataHooks, CheckpointHooks) for name in vars(mixin) if name[0] != "_"}
_ALL_HOOKS |= {"backward", "optimizer_step", "optimizer_zero_grad", "configure_callbacks"}
_REFUSED = sorted(_ALL_HOOKS - PASSED_ON_HOOKS - set(LOADER_HOOKS))


def unsupported(what: str) -> NotImplementedError:
    return NotImplementedError(
        f"EnsembleModule trains its members in lock-step and cannot honour {what}. Use `fit_seeds`, which "
        "gives each seed a Trainer of its own."
    )


def check_member(member: nn.Module, training: bool) -> None:
    if not training and not is_lightning_module(member):
        return
    member, name = check_trainable(member), type(member).__name__
    if training and not member.automatic_optimization:
        raise unsupported(f"manual optimisation (`automatic_optimization = False` in {name})")
    if training and not overrides(member, "training_step"):
        raise TypeError(f"{name} has no `training_step`.")
    for hook in _REFUSED:
        if overrides(member, hook) and (training or "batch" in hook or "_model_" in hook):
            raise unsupported(f"the hook `{name}.{hook}`")
    for step in ("training_step", "validation_step", "test_step"):
        if "dataloader_iter" in inspect.signature(getattr(member, step)).parameters:
            raise unsupported(f"`{name}.{step}(dataloader_iter)`")


def check_trainer(trainer: Trainer) -> None:
    tested = (*lightning_classes("strategies.SingleDeviceStrategy"), *lightning_classes("strategies.DDPStrategy"))
    if type(trainer.strategy) not in tested:
        raise unsupported(f"{type(trainer.strategy).__name__}, which is untested; one device and DDP are")
    if getattr(trainer.precision_plugin, "scaler", None) is not None:
        raise unsupported("precision='16-mixed', whose loss scale would couple the members ('bf16-mixed' works)")
    for callback in trainer.callbacks:  # type: ignore[attr-defined]
        if isinstance(callback, lightning_classes("callbacks.StochasticWeightAveraging")):
            raise unsupported("StochasticWeightAveraging")
        if isinstance(callback, lightning_classes("callbacks.ModelPruning")) and prunes_globally(callback):
            raise unsupported(
                "ModelPruning with `use_global_unstructured`, which would rank all members' weights together"
            )
