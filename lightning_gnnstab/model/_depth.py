"""How far a model passes messages, and in which direction."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from torch import nn
from torch_geometric.nn import MessagePassing


@contextmanager
def recorded_steps(model: nn.Module) -> Iterator[list[str]]:
    """Yield a list that gets the ``flow`` of every message-passing step that the model takes."""
    flows: list[str] = []

    def record(layer: MessagePassing, inputs: Any) -> None:
        flows.append(layer.flow)

    layers = [module for module in model.modules() if isinstance(module, MessagePassing)]
    handles = [layer.register_propagate_forward_pre_hook(record) for layer in layers]
    try:
        yield flows
    finally:
        for handle in handles:
            handle.remove()
