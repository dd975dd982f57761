"""The outputs of a model in training: on the step's batch, and on further inputs."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from ..._checks import warn
from ..._shortcuts import SpotChecks, shortcuts_allowed
from ...graph import private_copy
from ...identity import SMALL, alike, kept_copy, leaves_of
from ...model import Memories, ModelAdapter, State, StepCalls, Watched, device_of, leaving_no_trace, raw_output
from ...numerics import forked_rng, rng_restorer
from ._scale import ScaleWatch, isolated_output


class Student:
    """No pass made here moves the random generators or the model's running statistics.

    Attributes:
        is_checking: Whether this step's shortcuts are compared with the plain way.
    """

    def __init__(self, model: nn.Module, adapter: ModelAdapter) -> None:
        self.model, self.adapter, self._device = model, adapter, device_of(model)
        self.watch, self.is_checking = ScaleWatch(model), False
        self._is_compiled = "training_step" in vars(model)  # Lightning puts the compiled method there
        self._checks, self._reuses, self._has_stepped = SpotChecks(), True, False
        self._memories, self._writes_to_itself = Memories(), False
        self._needs_start = False
        """Whether the step moves a state on, which a pass made after it must not see."""
        self._changes_batches = False
        """Whether the step or the model writes into a batch's tensors. Only then does each pass get its own."""

    def step(self, run: Callable[[], Any], batch: Any) -> tuple[Any, Callable[[Tensor], tuple[Any, Tensor]]]:
        """Run the user's step. Beside its result, a function from its loss to the batch as it came and the raw output.

        The step's training pass is reused. The rest is computed with the random numbers that the step began with, so
        that dropout is the same either way.
        """
        watched, shallow, before = Watched(batch), private_copy(batch, clone=False), kept_copy(batch)
        rewind, may_reuse = rng_restorer(self._device), self._reuses and shortcuts_allowed()
        self.is_checking = self._checks.is_due()
        keeps_start = self.is_checking or self._needs_start
        calls = StepCalls(
            self.model, "never" if not may_reuse else "check" if self.is_checking else "always", keeps_start
        )
        with nullcontext() if self._is_compiled else calls.recording():
            result = run()

        def output(loss: Tensor) -> tuple[Any, Tensor]:
            self._changes_batches |= watched.changed_in_place() or self._differ(watched.leaves, before)
            may_write = self._changes_batches or not may_reuse or (self.is_checking and not calls.has_whole_pass)
            own = private_copy(before) if may_write else shallow
            also_watched = Watched(own)
            is_replayed = calls.has_whole_pass and self.adapter.forward is None
            has_moved_on = calls.has_moved_on()
            with calls.from_the_start(), forked_rng(self._device), leaving_no_trace(self.model), calls.replaying(loss):
                rewind()
                raw = raw_output(self.adapter, self.model, own, clone=False)
            if not self._has_stepped and calls.had_other_inputs and self.adapter.forward is None:
                _warn_of_other_inputs(self.model)
            self._needs_start |= has_moved_on and (calls.had_other_inputs or not is_replayed)
            self._changes_batches |= also_watched.changed_in_place()
            if may_reuse and calls.reuse == "never" and self._has_stepped:
                warn(
                    f"The pass that {type(self.model).__name__}.training_step trains on is no longer what the model "
                    "gives for the batch. The last steps may have distilled that pass, and each now makes one of its "
                    "own. Fit inside `no_shortcuts()` for that from the start."
                )
            self._reuses, self._has_stepped = calls.reuse != "never" if may_reuse else self._reuses, True
            return before, raw

        return result, output

    def _differ(self, leaves: list[Any], before: Any) -> bool:
        """A write through ``.data`` or NumPy shows in the values alone. Between checks, those that cost no wait."""
        pairs = (pair for pair in zip(leaves, leaves_of(before), strict=False) if type(pair[0]) is Tensor)
        chosen = (pair for pair in pairs if self.is_checking or (pair[0].is_cpu and pair[0].numel() <= SMALL))
        return not all(
            own.layout != torch.strided or torch.equal(own, kept) or alike(own.detach(), kept.detach())
            for own, kept in chosen
        )

    def evaluated(self, batch: Any) -> Tensor:
        """The raw output without chance, on the training scale."""
        self._memories.restart()
        ask = partial(isolated_output, adapter=self.adapter, batch=batch, training=self.watch.scale.classes or None)
        return self._memories.answer(None, self.model, None, lambda model: ask(model)[0])

    def output_on(self, batch: Any, seed: int) -> Tensor:
        state = State.of(self.model) if self._writes_to_itself or self.is_checking else None
        with nullcontext() if state is None else state.copied(with_gradients=True).in_place():
            with forked_rng(self._device, seed), leaving_no_trace(self.model):
                raw = raw_output(self.adapter, self.model, batch, clone=self._changes_batches or self.is_checking)
            self._writes_to_itself |= state is not None and state.has_changed()
        return raw


def _warn_of_other_inputs(model: nn.Module) -> None:
    warn(
        f"{type(model).__name__}.training_step calls the model on other inputs than the batch holds, and distillation "
        "calls both models on the batch as it came. That is right if the step only augments it. If the step prepares "
        "the inputs, do the same in `adapter=ModelAdapter(forward=lambda module, data: ...)`, which ends this warning."
    )
