"""Several seeds of one LightningModule in one ``Trainer.fit``."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal, Self, get_args

import lightning.pytorch
import torch
from lightning.pytorch import LightningModule
from torch import Tensor, nn

from .._checks import check_choice, check_count, warn_ignored
from .._files import AnyPath, check_version
from ..measures import MAX_MEMBERS
from ..model import OF_EACH_MEMBER, RunnerName, hyperparameters_of, read_checkpoint, unwrap, weights_of
from ..numerics import derive, reseed
from .lockstep import (
    LOADER_HOOKS,
    PASSED_ON_HOOKS,
    WHOLE_RUN_HOOKS,
    MemberLogs,
    SequentialRunner,
    check_member,
    check_trainer,
    due_plateaus,
    give_each_member_its_own,
    member_key,
    unsupported,
)
from .members import (
    RandomStreams,
    StoppingRule,
    StoppingState,
    accept_both_trainers,
    build_missing_layers,
    keep_final_weights,
    load_member,
    may_reset_weights,
    overrides,
    package_of,
    read_vary,
    warn_if_built_alike,
    warn_if_identical,
)
from .stacked import StackedRunner

_STATE_KEY = "lightning_gnnstab.ensemble"
_STATE_VERSION = 1


class EnsembleModule(LightningModule):
    """Trains ordinary LightningModules in lock-step on shared batches.

    Each member has its own ``training_step``, optimiser, schedulers, clipping, random stream and early
    stopping, so its final weights do not depend on the others. All see the same order of data. What member 3 logs
    as ``val_loss`` becomes ``member_3/val_loss``, and ``val_loss`` is the mean over members.

    Args:
        factory: Builds one member: a class, or ``lambda: MyGNN(hidden=64)``.
        num_members: At least two.
        seed: Decides the initialisations, the training noise and the shuffling.
        vary: What differs between members, of ``"init"`` and ``"train"`` (dropout and other noise).
        patience: Stop a member after this many validations without improvement. With a patience, every
            member ends on its best weights.
        monitor: The key that ``patience`` watches; the members log it during validation.
        mode: Whether a lower (``"min"``) or higher (``"max"``) ``monitor`` is better.
        train_seed: Another seed for the training noise alone.
        runner: ``"sequential"`` runs the members' steps in turn. ``"stacked"`` runs each step once for all members,
            and refuses a module for which that would be wrong. ``"auto"`` stacks where that is possible and faster,
            and otherwise says why not.

    Attributes:
        members: The modules, in a ``ModuleList``.
        runner: As given.

    Example:
        >>> ensemble = EnsembleModule(lambda: nn.Linear(4, 3), num_members=5)
        >>> ensemble(torch.ones(10, 4)).shape
        torch.Size([5, 10, 3])
    """

    runner: RunnerName = "sequential"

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
        runner: RunnerName = "sequential",
    ) -> None:
        check_choice("runner", runner, get_args(RunnerName))
        check_count("num_members", num_members, 2, MAX_MEMBERS)
        vary = read_vary(vary)
        if "data" in vary:
            raise unsupported("`vary='data'`, since the members share each batch")
        rule = StoppingRule(patience, monitor, mode)
        for name in rule.ignored():
            warn_ignored(name, "it needs `patience`")
        streams = [RandomStreams.of(index, vary, seed, train_seed) for index in range(num_members)]
        super().__init__()
        self.members = nn.ModuleList(stream.build(factory) for stream in streams)
        self._logs = MemberLogs()
        runner_class = SequentialRunner if runner == "sequential" else StackedRunner
        self.runner, self._runner = runner, runner_class(self, streams, self._logs, self._active)
        self._rule, self._varies_init, self._data_seed = rule, "init" in vary, streams[0].data
        self._stopping = [StoppingState() for _ in streams]
        self._first_epoch, self._fitting = 0, False
        # With a patience, by member: the weights of the validation under way, and those that the fit ends on.
        self._validated: dict[int, dict[str, Tensor]] = {}
        self._final: dict[int, dict[str, Tensor]] = {}
        self._callback_states: dict[str, Any] = {}
        for hook in LOADER_HOOKS:
            if overrides(self.members[0], hook):
                setattr(self, hook, getattr(self.members[0], hook))
        if package_of(self.members[0]) is not lightning.pytorch:
            accept_both_trainers(self)

    @classmethod
    def from_members(cls, members: Sequence[nn.Module], *, runner: RunnerName = "sequential") -> Self:
        """Wrap trained modules.

        Args:
            members: At least two modules. They are not copied.
            runner: How they predict, and train if they go on to.

        Returns:
            An ensemble of them.
        """
        members = members_of(members)
        ensemble = cls(iter(members).__next__, len(members), runner=runner)  # the factory hands them out
        ensemble._varies_init = False
        return ensemble

    @classmethod
    def from_checkpoints(
        cls, factory: Callable[[], nn.Module], paths: Sequence[AnyPath], *, runner: RunnerName = "sequential"
    ) -> Self:
        """Load one member from each checkpoint, without training.

        Args:
            factory: A LightningModule class is built with the hyperparameters that each checkpoint holds; any other
                factory is called without arguments.
            paths: At least two Lightning checkpoints or saved ``state_dict``s, each of one model.
            runner: How the members predict, and train if they go on to.

        Returns:
            An ensemble on the CPU, with its members in the order of ``paths``.
        """
        if isinstance(paths, str) or not isinstance(paths, Iterable) or len(paths := list(paths)) < 2:
            raise ValueError(f"`paths` must list at least two checkpoints; got {paths!r}.")
        members: list[nn.Module] = []
        for path in paths:
            saved = read_checkpoint(path)
            if _STATE_KEY in saved:
                raise ValueError(
                    f"{path} holds a whole ensemble. Load it with "
                    "`EnsembleModule.load_from_checkpoint(path, factory=..., num_members=...)`."
                )
            members.append(load_member(factory, saved, path))
        return cls.from_members(members, runner=runner)

    def forward(self, *args: Any, **kwargs: Any) -> Tensor:
        """Call every member.

        Args:
            *args: Go to each member's ``forward``.
            **kwargs: Likewise.

        Returns:
            ``[members, ...]``: their outputs, stacked.
        """
        return torch.stack([member(*args, **kwargs) for member in self.members])

    def _active(self, hook: str) -> list[int]:
        """The members that take part in a hook: in a fit, those that have not stopped early."""
        fitting = self.trainer.state.fn == "fit" and hook not in (*WHOLE_RUN_HOOKS, "configure_optimizers")
        return [i for i, stopping in enumerate(self._stopping) if not (fitting and stopping.stopped)]

    def configure_callbacks(self) -> list[Any]:
        """Lightning calls this before any hook of a callback. The ensemble adds none."""
        self._runner.attach()
        callbacks = self.trainer.callbacks  # type: ignore[attr-defined]
        give_each_member_its_own(callbacks, self._runner, len(self.members), self._callback_states)
        return []

    def setup(self, stage: str) -> None:
        self._fitting = stage == "fit"
        for member in self.members:
            check_member(member, training=self._fitting)
        self._runner.attach()  # a subclass may have a `configure_callbacks` of its own
        self._runner.call("setup", stage)
        self._runner.call("configure_model")
        if self._fitting:
            check_trainer(self.trainer)
            self._check_independent()
            self._stopping = [StoppingState() for _ in self.members]  # a checkpoint is loaded after this
            reseed(self._data_seed, self.device)  # workers draw the first epoch's order before it starts
        self._runner.separate()

    def _check_independent(self) -> None:
        trained = [id(p) for member in self.members for p in member.parameters() if p.requires_grad]
        if len(set(trained)) < len(trained):
            raise ValueError("The members share trainable parameters. `factory` must build its layers anew.")
        if self._varies_init:
            warn_if_identical(self.members[0], self.members[1])
            warn_if_built_alike(self.members[0], self.members[1], self._runner.late_weights[0].built)

    def configure_optimizers(self) -> Any:
        return self._runner.configure_optimizers()

    def training_step(self, batch: Any, batch_idx: int) -> Tensor | None:
        return self._runner.training_step(batch, batch_idx)

    def configure_gradient_clipping(
        self, optimizer: Any, gradient_clip_val: float | None = None, gradient_clip_algorithm: str | None = None
    ) -> None:
        self._runner.clip_gradients(gradient_clip_val, gradient_clip_algorithm)

    def lr_scheduler_step(self, scheduler: Any, metric: Any) -> None:
        self._runner.scheduler_step(scheduler, metric)

    def validation_step(self, batch: Any, batch_idx: int, dataloader_idx: int | None = None) -> None:
        self._runner.evaluation_step("validation_step", batch, batch_idx, dataloader_idx)

    def test_step(self, batch: Any, batch_idx: int, dataloader_idx: int | None = None) -> None:
        self._runner.evaluation_step("test_step", batch, batch_idx, dataloader_idx)

    def predict_step(self, batch: Any, batch_idx: int, dataloader_idx: int | None = None) -> Any:
        """Run each member's ``predict_step``.

        Args:
            batch: Each member gets a copy.
            batch_idx: Its position in the loader.
            dataloader_idx: Which loader it is from, if there are several.

        Returns:
            ``[members, ...]`` if the members return tensors, or else a list of what they return.
        """
        outputs = self._runner.evaluation_step("predict_step", batch, batch_idx, dataloader_idx)
        return torch.stack(outputs) if isinstance(outputs[0], Tensor) else outputs

    def on_train_start(self) -> None:
        self._rule.check_validation(self.trainer)
        self._first_epoch = self.current_epoch
        self._runner.call("on_train_start")
        if self._varies_init and not self.global_step and may_reset_weights(self.members[0]):
            warn_if_identical(self.members[0], self.members[1])
        self.trainer.should_stop |= not self._active("training_step")

    def on_train_epoch_start(self) -> None:
        # Loaders shuffle with the global generator. Seeding it here makes a resumed run repeat the order.
        reseed(derive(self._data_seed, self.current_epoch, self.global_rank), self.device)
        if self.current_epoch == self._first_epoch > 0:
            torch.empty((), dtype=torch.long).random_()  # the draw of a loader's `iter`, which came earlier this time
        self._runner.train_batch = 0
        self._runner.call("on_train_epoch_start")

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> None:
        self._runner.train_batch = batch_idx
        if -1 in self._runner.call("on_train_batch_start", batch, batch_idx).values():
            raise unsupported("`on_train_batch_start` returning -1, which would end the epoch for every member")

    def on_validation_epoch_start(self) -> None:
        self._logs.restart_evaluation()
        self._validated = {}
        self._runner.call("on_validation_epoch_start")

    def on_validation_batch_start(self, batch: Any, batch_idx: int, dataloader_idx: int | None = None) -> None:
        if self._judging() and not self._validated:
            for index, stopping in enumerate(self._stopping):
                if stopping.stopped:
                    stopping.restore_best(self.members[index])  # a callback may have swapped an average in
                self._validated[index] = {} if stopping.stopped else weights_of(self.members[index])
        loader = () if dataloader_idx is None else (dataloader_idx,)
        self._runner.call("on_validation_batch_start", batch, batch_idx, *loader)

    def _judging(self) -> bool:
        return self._rule.patience is not None and self.trainer.state.fn == "fit" and not self.trainer.sanity_checking

    def on_validation_epoch_end(self) -> None:
        self._runner.call("on_validation_epoch_end")
        logged = self._logs.collect(self)
        if self._judging():
            self._stop_early(logged)
        self._logs.log_means(self, logged)

    def _stop_early(self, logged: dict[int, dict[str, float]]) -> None:
        """Judge each member by what it logged. A stopped one goes on counting, with its best values."""
        for index, stopping in enumerate(self._stopping):
            if stopping.stopped:
                again = {member_key(index, name): value for name, value in stopping.best_logs.items()}
                self.log_dict(again, sync_dist=True, add_dataloader_idx=False)
            else:
                stopping.observe(self.members[index], logged[index], self._rule, self._validated.pop(index, {}))
            if stopping.stopped:
                logged[index] = stopping.best_logs
        self.trainer.should_stop |= not self._active("training_step")

    def on_test_epoch_start(self) -> None:
        self._logs.restart_evaluation()
        self._runner.call("on_test_epoch_start")

    def on_test_epoch_end(self) -> None:
        self._runner.call("on_test_epoch_end")
        self._logs.log_means(self, self._logs.collect(self))

    def on_train_epoch_end(self) -> None:
        self._runner.call("on_train_epoch_end")
        self._logs.log_means(self, self._logs.collect(self))
        for scheduler, metric in due_plateaus(self.trainer):
            self.lr_scheduler_step(scheduler, metric)
            scheduler.stepped_in = self.current_epoch

    def on_train_end(self) -> None:
        for member, stopping in zip(self.members, self._stopping, strict=True):
            stopping.finish(member)
        self._runner.call("on_train_end")
        self._final = {i: weights_of(member) for i, member in enumerate(self.members) if self._stopping[i].best_weights}

    def on_fit_end(self) -> None:
        for index, member in enumerate(self.members):
            if index in self._final:
                keep_final_weights(member, self._final.pop(index))
            self._stopping[index].finish(member)  # a resumed fit with no epoch left has no `on_train_end`
        self._runner.call("on_fit_end")
        self._fitting = False

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        weights = checkpoint["state_dict"]
        states = [stopping.save(weights, f"members.{index}.") for index, stopping in enumerate(self._stopping)]
        checkpoint[_STATE_KEY] = {"version": _STATE_VERSION, "members": states}
        checkpoint[OF_EACH_MEMBER] = list(map(hyperparameters_of, self.members))
        if "callbacks" in checkpoint:
            checkpoint["callbacks"] = self._callback_states | checkpoint["callbacks"]

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        state = checkpoint.get(_STATE_KEY, {})
        check_version(state, _STATE_VERSION, "The ensemble's state in this checkpoint")
        if len(state["members"]) != len(self.members):
            raise ValueError(
                f"The checkpoint has {len(state['members'])} members, but `num_members` is {len(self.members)}."
            )
        self._stopping = [StoppingState(**member) for member in state["members"]]
        weights = checkpoint["state_dict"]
        for index, member in enumerate(self.members):
            prefix = f"members.{index}."
            if self._fitting:
                self._stopping[index].resume(weights, prefix)
            else:
                build_missing_layers(member, [name.removeprefix(prefix) for name in weights if name.startswith(prefix)])


def _passed_on(hook: str) -> Callable[..., None]:
    def method(self: EnsembleModule, *args: Any, **kwargs: Any) -> None:
        """Call this hook of each member."""
        self._runner.call(hook, *args, *kwargs.values())

    return method


# The ensemble has nothing of its own to do in the remaining hooks.
for _hook in PASSED_ON_HOOKS - vars(EnsembleModule).keys() - {"configure_model"}:
    setattr(EnsembleModule, _hook, _passed_on(_hook))


def models_in(module: nn.Module) -> list[nn.Module]:
    """An ensemble's members, or the module itself."""
    module = unwrap(module)
    return list(module.members) if isinstance(module, EnsembleModule) else [module]


def members_of(ensemble: nn.Module | Iterable[nn.Module]) -> list[nn.Module]:
    """Those of an ``EnsembleModule``, or of a list of modules."""
    members = getattr(unwrap(ensemble), "members", ensemble) if isinstance(ensemble, nn.Module) else ensemble
    if isinstance(members, nn.Module) and not isinstance(members, nn.ModuleList):
        raise TypeError(f"Expected an EnsembleModule or a list of modules; got one {type(ensemble).__name__}.")
    listed = list(members)
    if len(listed) < 2:
        raise ValueError(f"At least two members are needed; got {len(listed)}.")
    return listed
