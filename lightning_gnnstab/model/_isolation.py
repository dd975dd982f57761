"""The one way to run a user's model: whatever happens inside, the model is as it was afterwards."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy
from torch_geometric.nn import MessagePassing, TGNMemory

from .._compat import (
    EDGE_MASK,
    LAZY_HOOK,
    REGISTRIES,
    compiled_original,
    drop_mask_and_cache,
    own_buffers,
    own_parameters,
)
from ..numerics import ONE_AT_A_TIME, forked_rng, full_precision

_STATISTICS_SIZE = 2**16  # a larger buffer is data, such as a stored graph, and is not copied at each call


def unwrap(model: nn.Module) -> nn.Module:
    """The module inside ``torch.compile`` and ``DistributedDataParallel``."""
    if not isinstance(model, nn.Module):
        raise TypeError(f"`model` must be a torch.nn.Module; got {type(model).__name__}.")
    if isinstance(model, nn.parallel.DistributedDataParallel):
        return unwrap(model.module)
    inner = compiled_original(model)
    return model if inner is None else unwrap(inner)


def device_of(model: nn.Module, default: torch.device | None = None) -> torch.device:
    tensor = next(chain(model.parameters(), model.buffers()), None)
    return (default or torch.device("cpu")) if tensor is None else tensor.device


def dtype_of(model: nn.Module) -> torch.dtype | None:
    """That of the weights; PyG's explainers register their mask as one."""
    weights = (p for name, p in model.named_parameters() if not name.endswith(EDGE_MASK))
    return next((p.dtype for p in weights if p.is_floating_point()), None)


def is_lazy_layer(module: nn.Module) -> bool:
    tensors = chain(own_parameters(module).values(), own_buffers(module).values())
    return LAZY_HOOK in vars(module) or any(tensor is not None and is_lazy(tensor) for tensor in tensors)


def has_lazy_weights(model: nn.Module) -> bool:
    return any(map(is_lazy_layer, model.modules()))


def weights_of(model: nn.Module) -> dict[str, Tensor]:
    """A copy of the parameters and persistent buffers, for ``isolated(weights=...)``."""
    with ONE_AT_A_TIME, torch.inference_mode(False), torch.no_grad():
        state = unwrap(model).state_dict()
        return {name: v.clone() for name, v in state.items() if isinstance(v, Tensor) and not is_lazy(v)}


@contextmanager
def isolated(
    model: nn.Module,
    *,
    seed: int = 0,
    grad: bool = False,
    weights: Mapping[str, Tensor] | None = None,
    device: torch.device | None = None,
) -> Iterator[nn.Module]:
    """Yield the model in evaluation mode, frozen, eager, without caches, masks, autocast or TF32.

    Random generators are private, and ``weights`` stand in for the model's own. Modes, attributes, hooks,
    gradients and running statistics are restored on leaving, after an exception too. One thread at a time is inside.
    """
    model = unwrap(model)
    with ONE_AT_A_TIME, ExitStack() as stack:
        device = device_of(model, device)
        stack.enter_context(forked_rng(device, seed))
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.set_grad_enabled(grad))
        stack.enter_context(torch.autocast(device.type, enabled=False))
        stack.enter_context(full_precision(device))
        stack.enter_context(torch.compiler.set_stance("force_eager"))
        modules = list(model.modules())
        stack.enter_context(_attributes_restored(modules))
        stack.enter_context(_frozen(modules))
        # cuDNN has no backward pass through an RNN in evaluation mode. Scripted code may hide one.
        if torch.backends.cudnn.enabled and any(isinstance(m, nn.RNNBase | torch.jit.ScriptModule) for m in modules):
            stack.callback(setattr, torch.backends.cudnn, "enabled", True)
            torch.backends.cudnn.enabled = False
        for module in modules:
            _clear(module)
        model.eval()
        if weights is not None:
            _stand_in(model, weights)
        yield model


@contextmanager
def leaving_no_trace(model: nn.Module) -> Iterator[None]:
    """For one more pass of a model in training, with gradients: its attributes and running statistics stay as they are.

    Caches are off meanwhile, as in :func:`isolated`, since the pass may be on another graph.
    """
    modules = list(model.modules())
    with ONE_AT_A_TIME, _attributes_restored(modules):
        for module in modules:
            _clear(module)
        yield


@contextmanager
def _attributes_restored(modules: list[nn.Module]) -> Iterator[None]:
    # A lazy layer may come into being meanwhile, and that must not be undone by halves.
    lazy = set(filter(is_lazy_layer, modules))
    scripted = [module for module in modules if isinstance(module, torch.jit.ScriptModule)]  # their state is in C++
    modes = {module: module.training for module in (*lazy, *scripted)}
    dicts = [vars(module) for module in modules if module not in modes]
    dicts += [attributes[name] for attributes in dicts for name in REGISTRIES if name in attributes]
    saved = [(entries, dict(entries)) for entries in dicts if entries]
    empty = [entries for entries in dicts if not entries]
    wrappers: list[Any] = [
        registry for module in scripted for registry in (own_parameters(module), own_buffers(module))
    ]
    tensors = [(registry, *entry) for registry in wrappers for entry in registry.items()]
    try:
        yield
    finally:
        for entries in filter(None, empty):
            entries.clear()
        for entries, before in saved:
            entries.update(before)
            for name in entries.keys() - before.keys() if len(entries) > len(before) else ():
                del entries[name]
        for registry, name, tensor in tensors:
            registry[name] = tensor
        for module, training in modes.items():
            module.training = training


@contextmanager
def _frozen(modules: list[nn.Module]) -> Iterator[None]:
    # Gradients are set aside too: explainers call `zero_grad()`, perhaps inside gradient accumulation.
    parameters = (p for module in modules for p in own_parameters(module).values() if p is not None)
    saved = [(p, p.requires_grad, p.grad) for p in parameters if not is_lazy(p) and p.is_leaf and not p.is_inference()]
    try:
        for parameter, _, _ in saved:
            parameter.requires_grad, parameter.grad = False, None
        yield
    finally:
        for parameter, requires_grad, gradient in saved:
            parameter.requires_grad, parameter.grad = requires_grad, gradient


def _clear(module: nn.Module) -> None:
    is_flushed = isinstance(module, TGNMemory) and module.training  # `eval` writes its messages into its memory
    for name, buffer in () if is_lazy_layer(module) else own_buffers(module).items():
        if buffer is not None and (buffer.numel() <= _STATISTICS_SIZE or is_flushed):
            own_buffers(module)[name] = buffer.clone()
    for name, weight in () if is_lazy_layer(module) else own_parameters(module).items():
        if weight is not None and weight.is_inference():  # a lazy layer that first ran in `validate`
            own_parameters(module)[name] = weight.detach().clone()
    if isinstance(module, MessagePassing):
        drop_mask_and_cache(module)


@contextmanager
def standing_in(model: nn.Module, weights: Mapping[str, Tensor] | None) -> Iterator[None]:
    """Meanwhile the model has these weights, if any are given."""
    with ONE_AT_A_TIME, _attributes_restored([] if weights is None else list(model.modules())):
        if weights is not None:
            with torch.inference_mode(False):
                _stand_in(model, weights)
        yield


def _stand_in(model: nn.Module, weights: Mapping[str, Tensor]) -> None:
    for prefix, module in model.named_modules(remove_duplicate=False):
        for registry in () if is_lazy_layer(module) else (own_parameters(module), own_buffers(module)):
            for name, own in registry.items():
                other = weights.get(f"{prefix}.{name}" if prefix else name)
                if own is not None and other is not None:
                    registry[name] = other.to(own.device, own.dtype)


class Snapshot:
    """A model's weights and attributes as they are now. It shares the weights that an earlier one has too."""

    def __init__(self, model: nn.Module, earlier: "Snapshot | None") -> None:
        self._model = unwrap(model)
        with ONE_AT_A_TIME:
            self._attributes = {module: dict(vars(module)) for module in self._model.modules()}
            self._weights = weights_of(model)
        for name, weight in earlier._weights.items() if earlier else ():
            if name in self._weights and torch.equal(self._weights[name], weight):
                self._weights[name] = weight

    @contextmanager
    def in_place(self) -> Iterator[None]:
        with ONE_AT_A_TIME, _attributes_restored(list(self._attributes)):
            for module, attributes in self._attributes.items():
                vars(module).update({} if is_lazy_layer(module) else attributes)
            _stand_in(self._model, self._weights)
            yield
