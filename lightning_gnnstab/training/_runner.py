"""How the members of an ensemble take a step."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from torch import Tensor, nn

from ..graph import private_copy
from ..numerics import forked_rng, reseed
from ._member_hooks import call_hook, overrides
from ._member_logs import MemberLogs, member_key
from ._optimizers import JointOptimizer, MemberScheduler, read_configuration
from ._streams import RandomStreams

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
        self._optimizers: list[Any] = []
        self._schedulers: list[list[Any]] = []
        # Of the current batch, by member:
        self._batches: dict[int, Any] = {}
        self._outputs: dict[int, Any] = {}
        self._losses: dict[int, Tensor] = {}

    def configure_optimizers(self) -> tuple[list[JointOptimizer], list[dict[str, Any]]]:
        """The members' optimisers as one, and all their schedulers, in the form that Lightning takes."""
        configured = [read_configuration(own) for own in self.call("configure_optimizers", inherited=True).values()]
        self._optimizers = [optimizer for optimizer, _ in configured]
        self._schedulers = [[config["scheduler"] for config in configs] for _, configs in configured]
        joint, schedulers = JointOptimizer(self._optimizers, self.optimizer_step), []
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
        terms = list(self._losses.values())
        if self._ensemble.trainer.world_size > 1:  # DDP waits for a gradient of every parameter
            idle = (member for i, member in enumerate(self._ensemble.members) if i not in self._losses)
            terms += [0 * p.sum() for member in idle for p in member.parameters() if p.requires_grad]
        return sum(terms[1:], terms[0]) if terms else None

    def clip_gradients(self, value: float | None, algorithm: str | None) -> None:
        """Each member's on their own, so that a large gradient in one does not shrink the others."""
        self.call("configure_gradient_clipping", None, value, algorithm, inherited=bool(value))

    def optimizer_step(self) -> None:
        """Step the optimiser of each member that still trains."""
        with forked_rng(self._ensemble.device):
            for index in self._active("step"):
                with self._acting_as(index, "step"):
                    self._optimizers[index].step()

    def scheduler_step(self, scheduler: MemberScheduler, metric: Any) -> None:
        """Step one member's scheduler, unless the member has stopped or this epoch's step is already taken."""
        if scheduler.member in self._active("step") and scheduler.stepped_in != self._ensemble.current_epoch:
            call_hook(self._ensemble.members[scheduler.member], "lr_scheduler_step", scheduler.scheduler, metric)

    def evaluation_step(self, hook: str, batch: Any, batch_idx: int, dataloader_idx: int | None) -> list[Any]:
        """What the members' ``validation_step``, ``test_step`` or ``predict_step`` returned."""
        loader = () if dataloader_idx is None else (dataloader_idx,)
        self._eval_batch = batch_idx
        try:
            self._outputs = self.call(hook, batch, batch_idx, *loader, inherited=hook == "predict_step")
        finally:
            self._eval_batch = 0
        return list(self._outputs.values())

    def call(self, hook: str, *args: Any, inherited: bool = False) -> dict[int, Any]:
        """Call a hook of each active member that overrides it, or with ``inherited`` of all; the results by member."""
        if hook.endswith("_batch_start"):
            self._batches = {}
        results = {}
        if indices := [i for i in self._active(hook) if inherited or overrides(self._ensemble.members[i], hook)]:
            with forked_rng(self._ensemble.device):
                for index in indices:
                    with self._acting_as(index, hook) as member:
                        results[index] = call_hook(member, hook, *self._own_arguments(index, hook, args))
        if hook.endswith("_batch_end"):
            self._batches = {}
        if hook == "on_before_backward":
            self._losses = {}
        return results

    def _own_arguments(self, index: int, hook: str, args: tuple[Any, ...]) -> tuple[Any, ...]:
        """Lightning's arguments, with the member's own optimiser, loss, output and batch for the ensemble's."""
        if hook in _OPTIMIZER_HOOKS:
            return self._optimizers[index], *args[1:]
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
    def _acting_as(self, index: int, hook: str) -> Iterator[nn.Module]:
        """Seed the member's random stream, and lend it a ``log``, ``optimizers`` and ``lr_schedulers`` of its own."""
        ensemble, member = self._ensemble, self._ensemble.members[index]
        position = (ensemble.current_epoch, self.train_batch, self._eval_batch, ensemble.global_rank)
        reseed(self._streams[index].during(member, hook, *position), ensemble.device)
        lent: dict[str, Any] = {"log": partial(self._logs.log, ensemble, index)}
        if self._optimizers:
            schedulers = self._schedulers[index]
            lent["optimizers"] = lambda use_pl_optimizer=True: self._optimizers[index]
            lent["lr_schedulers"] = lambda: schedulers[0] if len(schedulers) == 1 else schedulers or None
        vars(member).update(lent)
        try:
            yield member
        finally:
            for name in lent:
                del vars(member)[name]
