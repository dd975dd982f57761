"""How far a model passes messages, and in which direction."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from torch import nn
from torch_geometric.nn import MessagePassing

from ._composite import whole_models_in


@contextmanager
def recorded_steps(model: nn.Module) -> Iterator[list[str]]:
    """Yield a list that ends up with the ``flow`` of every message-passing step that the model takes.

    Of models that run side by side, the deepest counts.
    """
    flows: list[str] = []
    side_by_side: dict[nn.Module, list[str]] = {part: [] for part in whole_models_in(model)}
    steps_of = {layer: steps for part, steps in side_by_side.items() for layer in part.modules()}

    def record(layer: MessagePassing, inputs: Any) -> None:
        steps_of.get(layer, flows).append(layer.flow)

    layers = [module for module in model.modules() if isinstance(module, MessagePassing)]
    handles = [layer.register_propagate_forward_pre_hook(record) for layer in layers]
    try:
        yield flows
        flows += max([[], *side_by_side.values()], key=lambda steps: len(steps))
        flows += sorted({flow for steps in side_by_side.values() for flow in steps} - set(flows))
    finally:
        for handle in handles:
            handle.remove()
