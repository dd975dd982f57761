"""Several seeds of one LightningModule in one ``Trainer.fit``."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, Self

import torch
from lightning.pytorch import LightningModule
from torch import Tensor, nn

from .._checks import check_count
from .._files import AnyPath, check_version
from ..model import MAX_MEMBERS, load_weights, members_of, read_checkpoint, weights_in
from ..numerics import derive, forked_rng, reseed
from ._lockstep import LOADER_HOOKS, call_hook, check_member, check_trainer, overrides, refuse
from ._member_hooks import MemberHooks
from ._member_logs import member_key
from ._optimizers import JointOptimizer, MemberScheduler, due_plateaus, read_configuration
from ._stopping import Progress, StoppingRule
from ._streams import Streams, sources, warn_if_identical

_STATE_KEY = "lightning_gnnstab.ensemble"
_STATE_VERSION = 1
_WHOLE_RUN_HOOKS = (
    "prepare_data",
    "setup",
    "teardown",
    "configure_optimizers",
    "on_fit_start",
    "on_fit_end",
    "on_train_start",
    "on_train_end",
)


class EnsembleModule(MemberHooks):
    """Trains ordinary LightningModules in lock-step on shared batches.

    Each member has its own ``training_step``, optimiser, schedulers, clipping, random stream and early
    stopping, so its final weights do not depend on the others. All see the same order of data.

    Args:
        factory: Builds one member: a class, or ``lambda: MyGNN(hidden=64)``.
        num_members: At least two.
        seed: Decides the initialisations, the training noise and the shuffling.
        vary: What differs between members, of ``"init"`` and ``"train"`` (dropout and other noise).
        patience: Stop a member after this many validations without improvement. With a patience, every
            member ends on its best weights.
        monitor: A key that the members log during validation.
        mode: Whether lower (``"min"``) or higher (``"max"``) is better.
        train_seed: Another seed for the training noise alone.
    """

    def __init__(
        self,
        factory: Callable[[], nn.Module],
        num_members: int,
        *,
        seed: int = 0,
        vary: Sequence[str] = ("init", "train"),
        patience: int | None = None,
        monitor: str = "val_loss",
        mode: Literal["min", "max"] = "min",
        train_seed: int | None = None,
    ) -> None:
        check_count("num_members", num_members, 2, MAX_MEMBERS)
        vary = sources(vary)
        if "data" in vary:
            raise refuse("`vary='data'`, since the members share each batch")
        rule = StoppingRule(patience, monitor, mode)
        streams = [Streams.of(index, vary, seed, train_seed) for index in range(num_members)]
        super().__init__([stream.build(factory) for stream in streams], streams)
        self._rule, self._varies_init = rule, "init" in vary
        self._progress = [Progress() for _ in streams]
        self._losses: dict[int, Tensor] = {}
        self._first_epoch = 0
        for hook in LOADER_HOOKS:
            if overrides(self.members[0], hook):
                setattr(self, hook, getattr(self.members[0], hook))

    @classmethod
    def from_members(cls, members: Sequence[nn.Module]) -> Self:
        """Wrap trained modules."""
        members = members_of(members)
        ensemble = cls(iter(members).__next__, len(members))
        ensemble._varies_init = False
        return ensemble

    @classmethod
    def from_checkpoints(cls, factory: Callable[[], nn.Module], paths: Sequence[AnyPath]) -> Self:
        """Load one member from each checkpoint, without training.

        A LightningModule class is built with the hyperparameters that each checkpoint holds; any other
        factory is called without arguments.
        """
        if isinstance(paths, str) or not hasattr(paths, "__iter__") or len(paths := list(paths)) < 2:
            raise ValueError(f"`paths` must list at least two checkpoints; got {paths!r}.")
        members: list[nn.Module] = []
        for path in paths:
            saved = read_checkpoint(path)
            if _STATE_KEY in saved:
                raise ValueError(
                    f"{path} holds a whole ensemble. Load it with "
                    "`EnsembleModule.load_from_checkpoint(path, factory=..., num_members=...)`."
                )
            if isinstance(factory, type) and issubclass(factory, LightningModule) and "hyper_parameters" in saved:
                with forked_rng(torch.device("cpu")):
                    member: nn.Module = factory.load_from_checkpoint(str(path), map_location="cpu", weights_only=True)
            else:
                member = Streams.of(0, (), 0).build(factory)
                load_weights(member, weights_in(saved), path)
            members.append(member)
        return cls.from_members(members)

    def forward(self, *args: Any, **kwargs: Any) -> Tensor:
        """The members' outputs, stacked along a new first dimension."""
        return torch.stack([member(*args, **kwargs) for member in self.members])

    def _active(self, hook: str) -> list[int]:
        fitting = self.trainer.state.fn == "fit" and hook not in _WHOLE_RUN_HOOKS
        return [i for i, progress in enumerate(self._progress) if not (fitting and progress.stopped)]

    def setup(self, stage: str) -> None:
        for member in self.members:
            check_member(member, training=stage == "fit")
            if isinstance(member, LightningModule):
                member.trainer = self.trainer
        self._each("setup", stage)
        if stage == "fit":
            check_trainer(self.trainer)
            self._check_independent()
            self._progress = [Progress() for _ in self.members]  # a checkpoint is loaded after this
            reseed(self._streams[0].data, self.device)  # workers draw the first epoch's order before it starts

    def _check_independent(self) -> None:
        trained = [id(p) for member in self.members for p in member.parameters() if p.requires_grad]
        if len(set(trained)) < len(trained):
            raise ValueError("The members share trainable parameters. `factory` must build its layers anew.")
        if self._varies_init:
            warn_if_identical(self.members[0], self.members[1])

    def configure_optimizers(self) -> Any:
        configured = [read_configuration(c) for c in self._each("configure_optimizers", always=True).values()]
        self._optimizers = [optimizer for optimizer, _ in configured]
        self._schedulers = [[config["scheduler"] for config in configs] for _, configs in configured]
        joint = JointOptimizer(self._optimizers, self._step_members)
        schedulers = [
            config
            | {
                "scheduler": MemberScheduler(index, config["scheduler"], joint),
                "monitor": config["monitor"] and member_key(index, config["monitor"]),
            }
            for index, (_, configs) in enumerate(configured)
            for config in configs
        ]
        return [joint], schedulers

    def training_step(self, batch: Any, batch_idx: int) -> Tensor | None:
        outputs = self._each("training_step", batch, batch_idx)
        outputs = {i: {"loss": out} if isinstance(out, Tensor) else out for i, out in outputs.items()}
        self._losses = {i: out["loss"] for i, out in outputs.items() if out is not None}
        self._outputs = {i: outputs[i] | {"loss": loss.detach()} for i, loss in self._losses.items()}
        # Members share no parameter, so the gradient of the sum is each one's own.
        terms = list(self._losses.values())
        if self.trainer.world_size > 1:  # DDP waits for a gradient of every parameter
            idle = (member for i, member in enumerate(self.members) if i not in self._losses)
            terms += [0 * p.sum() for member in idle for p in member.parameters() if p.requires_grad]
        return sum(terms[1:], terms[0]) if terms else None

    def on_before_backward(self, loss: Tensor) -> None:
        self._each("on_before_backward", own=self._losses)
        self._losses = {}

    def on_before_optimizer_step(self, optimizer: Any) -> None:
        self._each("on_before_optimizer_step", own=dict(enumerate(self._optimizers)))

    def on_before_zero_grad(self, optimizer: Any) -> None:
        self._each("on_before_zero_grad", own=dict(enumerate(self._optimizers)))

    def configure_gradient_clipping(
        self, optimizer: Any, gradient_clip_val: float | None = None, gradient_clip_algorithm: str | None = None
    ) -> None:
        settings = (gradient_clip_val, gradient_clip_algorithm)
        own = dict(enumerate(self._optimizers))
        self._each("configure_gradient_clipping", *settings, own=own, always=bool(gradient_clip_val))

    def _step_members(self) -> None:
        with forked_rng(self.device):
            for index in self._active("step"):
                with self._acting_as(index, "step"):
                    self._optimizers[index].step()

    def lr_scheduler_step(self, scheduler: MemberScheduler, metric: Any) -> None:  # type: ignore[override]
        if not self._progress[scheduler.member].stopped and scheduler.stepped_in != self.current_epoch:
            call_hook(self.members[scheduler.member], "lr_scheduler_step", scheduler.scheduler, metric)

    def on_train_start(self) -> None:
        self._rule.check_validation(self.trainer)
        self._first_epoch = self.current_epoch
        for member, progress in zip(self.members, self._progress, strict=True):
            progress.resume(member)
        self._each("on_train_start")
        self.trainer.should_stop |= not self._active("training_step")

    def on_train_epoch_start(self) -> None:
        # Loaders shuffle with the global generator. Seeding it here makes a resumed run repeat the order.
        reseed(derive(self._streams[0].data, self.current_epoch, self.global_rank), self.device)
        if self.current_epoch == self._first_epoch > 0:
            torch.empty((), dtype=torch.long).random_()  # the draw of a loader's `iter`, which came earlier this time
        self._train_batch = 0
        self._each("on_train_epoch_start")

    def on_validation_epoch_end(self) -> None:
        self._each("on_validation_epoch_end")
        logged = self._logs.collect(self)
        if self.trainer.state.fn == "fit" and not self.trainer.sanity_checking and self._rule.patience is not None:
            for index, progress in enumerate(self._progress):
                if progress.stopped:
                    again = {member_key(index, name): value for name, value in progress.best_logs.items()}
                    self.log_dict(again, sync_dist=True, add_dataloader_idx=False)
                else:
                    progress.observe(self.members[index], logged[index], self._rule)
                if progress.stopped:
                    logged[index] = progress.best_logs
            self.trainer.should_stop |= not self._active("training_step")
        self._logs.log_means(self, logged)

    def on_train_epoch_end(self) -> None:
        super().on_train_epoch_end()
        for scheduler, metric in due_plateaus(self.trainer):
            self.lr_scheduler_step(scheduler, metric)
            scheduler.stepped_in = self.current_epoch

    def on_train_end(self) -> None:
        for member, progress in zip(self.members, self._progress, strict=True):
            progress.finish(member)
        self._each("on_train_end")

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint[_STATE_KEY] = {"version": _STATE_VERSION, "members": [dict(vars(p)) for p in self._progress]}

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        state = checkpoint.get(_STATE_KEY, {})
        check_version(state, _STATE_VERSION, "The ensemble's state in this checkpoint")
        if len(state["members"]) != len(self.members):
            raise ValueError(
                f"The checkpoint has {len(state['members'])} members, but `num_members` is {len(self.members)}."
            )
        self._progress = [Progress(**member) for member in state["members"]]
