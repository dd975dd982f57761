"""The outputs of a model in training: on the step's batch, and on further inputs."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

from torch import Tensor, nn

from ..._checks import warn
from ...graph import private_copy
from ...model import ModelAdapter, StepCalls, Watched, device_of, leaving_no_trace, raw_output
from ...numerics import forked_rng, rng_restorer


class Student:
    """No pass made here moves the random generators or the model's running statistics."""

    def __init__(self, model: nn.Module, adapter: ModelAdapter) -> None:
        self.model, self.adapter, self._device = model, adapter, device_of(model)
        self._is_compiled = "training_step" in vars(model)  # Lightning puts the compiled method there
        self._changes_batches: bool | None = None
        """Whether the step or the model writes into a batch's tensors. Only then are they worth cloning."""

    def step(self, run: Callable[[], Any], batch: Any) -> tuple[Any, Callable[[], tuple[Any, Tensor]]]:
        """Run the user's step. Beside its result, a function for the batch as it came and the raw output on that.

        What the step has computed from the same arguments is reused. The rest is computed with the random numbers
        that the step began with, so that dropout is the same either way.
        """
        clone = self._changes_batches is not False
        watched, before = Watched(batch), private_copy(batch, clone=clone)
        calls, rewind = StepCalls(self.model), rng_restorer(self._device)
        with nullcontext() if self._is_compiled else calls.recording():
            result = run()

        def output() -> tuple[Any, Tensor]:
            own = private_copy(before) if clone else before
            also_watched = Watched(own) if clone else watched
            with forked_rng(self._device), leaving_no_trace(self.model), calls.replaying():
                rewind()
                raw = raw_output(self.adapter, self.model, own, clone=False)
            changed = watched.changed_in_place() or also_watched.changed_in_place()
            if self._changes_batches is None and calls.had_other_inputs and self.adapter.forward is None:
                _warn_of_other_inputs(self.model)
            self._changes_batches = bool(self._changes_batches or changed)
            return before, raw

        return result, output

    def output_on(self, batch: Any, seed: int) -> Tensor:
        with forked_rng(self._device, seed), leaving_no_trace(self.model):
            return raw_output(self.adapter, self.model, batch, clone=self._changes_batches is not False)


def _warn_of_other_inputs(model: nn.Module) -> None:
    warn(
        f"{type(model).__name__}.training_step calls the model on other inputs than the batch holds, and distillation "
        "calls both models on the batch as it came. That is right if the step only augments it. If the step prepares "
        "the inputs, do the same in `adapter=ModelAdapter(forward=lambda module, data: ...)`, which ends this warning."
    )
