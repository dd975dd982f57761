"""What a model returned in its own evaluation step, in place of one more pass with the same arguments."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn

from .._compat import compiled_original
from .._shortcuts import SpotChecks, shortcuts_allowed
from ._isolation import device_of
from ._memories import Answer, answers_differ
from ._step_calls import Watched, by_name, intercepted, method_replaced


class StepPass:
    """It is compared with a pass of our own at the first batch and then now and then, and given up if it differs."""

    def __init__(self, model: nn.Module) -> None:
        self._model, self._checks, self._is_trusted = model, SpotChecks(), True
        self._calls: list[tuple[nn.Module, Watched, Tensor | None]] = []
        self._waiting, self._depth = ExitStack(), 0

    def await_step(self, name: str) -> None:
        """Not one that is compiled, or that someone else has replaced."""
        self.forget()
        if self._is_trusted and shortcuts_allowed() and name not in vars(self._model):
            self._waiting.enter_context(method_replaced(self._model, name, self._step))

    def forget(self) -> None:
        self._waiting.close()
        self._calls = []

    def _step(self, step: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        self._waiting.close()
        parts = [part for part in self._model.children() if not isinstance(part, torch.jit.ScriptModule)]
        is_compiled = any(compiled_original(layer) is not None for layer in self._model.modules())
        with intercepted([] if is_compiled else [self._model, *parts], self._record):
            return step(*args, **kwargs)

    def _record(self, module: nn.Module, forward: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if self._depth:
            return forward(*args, **kwargs)
        arguments, self._depth = Watched(by_name(forward, args, kwargs)), 1
        is_as_isolated = not torch.is_autocast_enabled(device_of(module).type) and not any(
            layer.training or vars(layer).get("cached") for layer in module.modules()
        )
        try:
            output = forward(*args, **kwargs)
        finally:
            self._depth = 0
        self._calls.append(
            (module, arguments, output.detach().clone() if is_as_isolated and type(output) is Tensor else None)
        )
        return output

    def answer(self, answer: Answer, model: nn.Module) -> Tensor:
        """``answer`` of the isolated model, in which a call that the step made once is not made again."""
        calls, self._calls, used = self._calls, [], list[Tensor]()

        def replay(module: nn.Module, forward: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
            named = by_name(forward, args, kwargs)
            outputs = [output for own, arguments, output in calls if own is module and arguments.equals(named)]
            if len(outputs) != 1 or outputs[0] is None:
                return forward(*args, **kwargs)
            used.append(outputs[0])
            return outputs[0].clone()

        if all(output is None for _, _, output in calls):
            return answer(model)
        plain = answer(model) if self._checks.is_due() else None
        with intercepted([module for module, _, _ in calls], replay):
            found = answer(model)
        if plain is not None:
            self._is_trusted = bool(used) and not answers_differ(found, plain)
        return found if plain is None else plain
