"""The gradients of stacked members: taken at once, and handed over when Lightning calls ``backward``.

A group's activations are so freed before the next group runs, and a fault in the backward pass is met while the step
can still be taken in another way. Lightning's accumulation and DDP see an ordinary loss.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..._compat import add_to_each, has_gradient_hooks, multiply_each
from ...model.stacking import CannotStack
from ...numerics import is_out_of_memory


class KnownGradients:
    """Of ``losses``, ``[members]``, for each stacked tensor in ``trained``, which come with the members' own."""

    def __init__(self, losses: Tensor, trained: Sequence[tuple[Tensor, Sequence[Tensor]]]) -> None:
        stacked, first_members = [tensor for tensor, _ in trained], [c[0] for _, c in trained if c[0].requires_grad]
        total = losses.sum()
        try:
            with torch.autocast(losses.device.type, enabled=False):
                found = torch.autograd.grad(total, [*stacked, *first_members], allow_unused=True)
        except (RuntimeError, ValueError) as error:
            if is_out_of_memory(error):
                raise
            raise CannotStack(f"the backward pass fails with {type(error).__name__}: {error}") from error
        if any(gradient is not None for gradient in found[len(stacked) :]):
            raise CannotStack("a parameter is reached by way of a global or another object, not as an attribute")
        used = [
            (gradient, column) for gradient, (_, column) in zip(found, trained, strict=False) if gradient is not None
        ]
        if any(gradient.layout != torch.strided for gradient, _ in used):
            raise CannotStack("a gradient is sparse")
        self._total, self._stacked = total.detach(), [gradient.contiguous() for gradient, _ in used]
        self._losses, self._columns = losses.detach(), [column for _, column in used]

    def of_member(self, place: int) -> tuple[Tensor, dict[int, Tensor]]:
        """Its loss, and its gradients by the id of their parameter."""
        pairs = zip(self._columns, self._stacked, strict=True)
        return self._losses[place], {id(column[place]): stacked[place] for column, stacked in pairs}

    def as_loss(self, through_autograd: bool) -> Tensor:
        """The sum of the losses. Its ``backward`` adds to the members' ``.grad``.

        Autograd spends an operation on each parameter of each member, so it is used only if something waits there.
        """
        parameters = [parameter for column in self._columns for parameter in column]
        waits = through_autograd or any(has_gradient_hooks(p) or not p.is_contiguous() for p in parameters)
        return _WithGradients.apply(self._total.requires_grad_(), self, *parameters if waits else ())

    def scaled(self, factor: Tensor) -> list[tuple[Tensor, ...]]:
        return [stacked.unbind() for stacked in multiply_each(self._stacked, factor)] if self._stacked else []

    def accumulate(self, factor: Tensor) -> None:
        for column, gradients in zip(self._columns, self.scaled(factor), strict=True):
            earlier, added = [], []
            for parameter, gradient in zip(column, gradients, strict=True):
                if parameter.grad is None:
                    parameter.grad = gradient
                else:
                    earlier.append(parameter.grad)
                    added.append(gradient)
            if earlier:
                add_to_each(earlier, added)


class _WithGradients(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, total: Tensor, known: KnownGradients, *parameters: Tensor) -> Tensor:
        ctx.known, ctx.has_parameters = known, bool(parameters)
        return total.clone()

    @staticmethod
    def backward(ctx: Any, factor: Tensor) -> tuple[Tensor | None, ...]:
        if ctx.has_parameters:
            return None, None, *(gradient for column in ctx.known.scaled(factor) for gradient in column)
        ctx.known.accumulate(factor)
        return None, None
