"""How the members of an ensemble take a step."""

import math
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import fields
from functools import partial
from typing import Any

from lightning.pytorch.utilities.types import LRSchedulerConfig
from torch import Tensor

from ...data import SPLIT_SEED
from ...graph import private_copy
from ...numerics import forked_rng, reseed
from ..members import (
    BUILDING_HOOKS,
    PREPARING_HOOKS,
    LateWeights,
    RandomStreams,
    SharedObjects,
    call_hook,
    copy_shared_layers,
    is_lightning_module,
    overrides,
    public_numbers,
)
from ._logs import MemberLogs, member_key
from ._optimizers import JointOptimizer, MemberScheduler, read_configuration
from ._refusals import unsupported
from ._trainer import MemberOptimization, MemberTrainer

_OPTIMIZER_HOOKS = ("on_before_optimizer_step", "on_before_zero_grad", "configure_gradient_clipping")


class SequentialRunner:
    """Runs the members in turn, each as if it were alone in the Trainer.

    ``EnsembleModule`` runs its members' steps and hooks through the public methods here, and in no other way.

    Args:
        ensemble: The ``EnsembleModule``, for its members, its device and the place in the run.
        streams: The seeds of each member.
        logs: Takes the members' ``self.log`` calls.
        active: From the name of a hook to the indices of the members that take part in it.
    """

    def __init__(
        self, ensemble: Any, streams: Sequence[RandomStreams], logs: MemberLogs, active: Callable[[str], list[int]]
    ) -> None:
        self._ensemble, self._streams, self._logs, self._active = ensemble, streams, logs, active
        self.train_batch = self._eval_batch = 0
        self.late_weights = [LateWeights(stream.init) for stream in streams]
        self._optimization: list[MemberOptimization] = []
        self._joint: JointOptimizer | None = None
        self._shared = SharedObjects()
        self._asking_to_stop: set[int] = set()
        # Of the current batch, by member:
        self._batches: dict[int, Any] = {}
        self._outputs: dict[int, Any] = {}
        self._losses: dict[int, Tensor] = {}

    def attach(self) -> None:
        """At the start of a run, give each member its view of the Trainer and its own copy of shared layers."""
        copy_shared_layers(self._ensemble.members)  # before a callback copies the ensemble
        self._shared = SharedObjects()
        for index, member in enumerate(self._ensemble.members):
            if is_lightning_module(member):
                own = partial(self._optimization_of, index), partial(self._ask_to_stop, index)
                member.trainer = MemberTrainer(self._ensemble.trainer, member, index, *own)

    def separate(self) -> None:
        """Once the members are built, copy the layers that they share by now, and watch whatever else they do."""
        members = self._ensemble.members
        copy_shared_layers(members)
        self._shared = SharedObjects(members)
        for member, late in zip(members, self.late_weights, strict=True):
            late.find_lazy(member)

    def configure_optimizers(self) -> tuple[list[JointOptimizer], list[dict[str, Any]]]:
        """The members' optimisers as one, and all their schedulers, in the form that Lightning takes."""
        configured = [read_configuration(own) for own in self.call("configure_optimizers", inherited=True).values()]
        known = {field.name for field in fields(LRSchedulerConfig)}
        self._optimization = [
            MemberOptimization(optimizer, [LRSchedulerConfig(**{k: c[k] for k in c.keys() & known}) for c in configs])
            for optimizer, configs in configured
        ]
        joint = self._joint = JointOptimizer([optimizer for optimizer, _ in configured], self.optimizer_step)
        schedulers = []
        for index, (_, configs) in enumerate(configured):
            for config in configs:
                config["scheduler"] = MemberScheduler(index, config["scheduler"], joint)
                config["monitor"] = config["monitor"] and member_key(index, config["monitor"])
            schedulers += configs
        return [joint], schedulers

    def training_step(self, batch: Any, batch_idx: int) -> Tensor | None:
        """The sum of the members' losses. They share no parameter, so its gradient is each one's own."""
        outputs = self.call("training_step", batch, batch_idx)
        outputs = {i: {"loss": out} if isinstance(out, Tensor) else out for i, out in outputs.items()}
        self._losses = {i: out["loss"] for i, out in outputs.items() if out is not None}
        self._outputs = {i: outputs[i] | {"loss": loss.detach()} for i, loss in self._losses.items()}
        return self._total(list(self._losses.values()), self._losses)

    def _total(self, terms: list[Tensor], trained: Container[int]) -> Tensor | None:
        if self._ensemble.trainer.world_size > 1:  # DDP waits for a gradient of every parameter
            idle = (member for i, member in enumerate(self._ensemble.members) if i not in trained)
            terms = terms + [0 * p.sum() for member in idle for p in member.parameters() if p.requires_grad]
        return sum(terms[1:], terms[0]) if terms else None

    def clip_gradients(self, value: float | None, algorithm: str | None) -> None:
        """Each member's on their own, so that a large gradient in one does not shrink the others."""
        self.call("configure_gradient_clipping", None, value, algorithm, inherited=bool(value))

    def optimizer_step(self) -> None:
        """Step the optimiser of each member that still trains."""
        self._in_turn("step", self._active("step"), lambda index: self._optimization[index].optimizer.step())

    def scheduler_step(self, scheduler: MemberScheduler, metric: Any) -> None:
        """Step one member's scheduler, unless the member has stopped or this epoch's step is already taken."""
        hook, member = "lr_scheduler_step", self._ensemble.members[scheduler.member]
        if scheduler.member not in self._active("step") or scheduler.stepped_in == self._ensemble.current_epoch:
            return
        if overrides(member, hook):
            self._in_turn(hook, [scheduler.member], lambda _: call_hook(member, hook, scheduler.scheduler, metric))
        else:
            self._check_callbacks()
            member.lr_scheduler_step(scheduler.scheduler, metric)

    def evaluation_step(self, hook: str, batch: Any, batch_idx: int, dataloader_idx: int | None) -> list[Any]:
        """What the members' ``validation_step``, ``test_step`` or ``predict_step`` returned."""
        loader = () if dataloader_idx is None else (dataloader_idx,)
        self._eval_batch = batch_idx
        try:
            self._outputs = self._evaluate(hook, batch, batch_idx, *loader)
        finally:
            self._eval_batch = 0
        return list(self._outputs.values())

    def _evaluate(self, hook: str, *args: Any) -> dict[int, Any]:
        return self.call(hook, *args, inherited=hook == "predict_step")

    def call(self, hook: str, *args: Any, inherited: bool = False) -> dict[int, Any]:
        """Call a hook of each active member that overrides it, or with ``inherited`` of all; the results by member."""
        if hook.endswith("_batch_start"):
            self._batches = {}
        members, indices = self._ensemble.members, self._taking_part(hook, inherited)
        results = self._in_turn(
            hook, indices, lambda i: call_hook(members[i], hook, *self._own_arguments(i, hook, args))
        )
        if hook.endswith("_batch_end"):
            self._batches = {}
        if hook == "on_before_backward":
            self._losses = {}
        return results

    def _taking_part(self, hook: str, inherited: bool = False) -> list[int]:
        members = list(self._ensemble.members)
        return [i for i in self._active(hook) if inherited or overrides(members[i], hook)]

    def call_callbacks(self, callbacks: Sequence[Any], hook: str, *args: Any) -> None:
        """Call a hook of each active member's own callback."""

        def call(index: int) -> None:
            member = self._ensemble.members[index]
            getattr(callbacks[index], hook)(member.trainer, member, *self._own_arguments(index, hook, args))

        self._in_turn(f"Callback.{hook}", self._active(hook), call)

    def _in_turn(self, hook: str, indices: list[int], act: Callable[[int], Any]) -> dict[int, Any]:
        """Let each of these members act, and see that none reaches another."""
        if not indices:
            return {}
        self._check_callbacks()
        results, shared = {}, self._shared.state()
        with forked_rng(self._ensemble.device):
            for index in indices:
                with self._acting_as(index, hook):
                    results[index] = act(index)
                if index == indices[0]:
                    after_first = self._settings_of_the_run()
        for name, value in self._settings_of_the_run().items():
            if value != after_first.get(name, value) and not math.isnan(value):
                raise unsupported(f"members that each change `{name}` in `{hook}`, since there is one for all of them")
        self._shared.check_unchanged(shared, f"`{hook}`")
        asking, self._asking_to_stop = self._asking_to_stop, set()
        if asking and asking != set(self._active("training_step")):
            raise unsupported("`trainer.should_stop` set by some members only (`patience` stops each on its own)")
        if asking:
            self._ensemble.trainer.should_stop = True
        return results

    def _settings_of_the_run(self) -> dict[str, Any]:
        """Members may all set these to one value, but not add to them or disagree."""
        trainer = self._ensemble.trainer
        dataset = getattr(trainer.train_dataloader, "dataset", None)
        owners = {"trainer": trainer, "datamodule": trainer.datamodule, "dataset": dataset}
        return {f"{owner}.{name}": value for owner in owners for name, value in public_numbers(owners[owner]).items()}

    def _check_callbacks(self) -> None:
        if self._joint is not None:
            self._joint.check_treated_alike()

    def _optimization_of(self, index: int) -> list[MemberOptimization]:
        return self._optimization[index : index + 1]

    def _ask_to_stop(self, index: int, stop: bool) -> None:
        (self._asking_to_stop.add if stop else self._asking_to_stop.discard)(index)

    def _own_arguments(self, index: int, hook: str, args: tuple[Any, ...]) -> tuple[Any, ...]:
        """Lightning's arguments, with the member's own optimiser, loss, output and batch for the ensemble's."""
        if hook in _OPTIMIZER_HOOKS:
            return self._optimization[index].optimizer, *args[1:]
        if hook == "on_before_backward":
            return (self._losses.get(index),)
        if hook.endswith("_batch_end"):
            return self._outputs.get(index), self._own_batch(index, args[1]), *args[2:]
        if hook.endswith(("_batch_start", "_step")):
            return self._own_batch(index, args[0]), *args[1:]
        return args

    def _own_batch(self, index: int, batch: Any) -> Any:
        """A copy that lasts from the start of a batch to its end, or one member's augmentation would reach the next."""
        if index not in self._batches:
            self._batches[index] = private_copy(batch)
        return self._batches[index]

    @contextmanager
    def _acting_as(self, index: int, hook: str) -> Iterator[None]:
        """Seed the member's random stream, and lend it a ``log`` and ``optimizers`` of its own."""
        ensemble, member, late = self._ensemble, self._ensemble.members[index], self.late_weights[index]
        position = (ensemble.current_epoch, self.train_batch, self._eval_batch, ensemble.global_rank)
        device = ensemble.device
        reseed(SPLIT_SEED if hook in PREPARING_HOOKS else self._streams[index].during(hook, *position), device)
        lent: dict[str, Any] = {"log": partial(self._logs.log, ensemble, index)}
        if self._optimization:
            lent["optimizers"] = self._optimization[index].optimizers
        vars(member).update(lent)
        try:
            with late.building(member, device) if hook in BUILDING_HOOKS else late.materializing(device):
                yield
        finally:
            for name in lent:
                del vars(member)[name]
