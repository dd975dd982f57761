"""Every use of another library's private names. ``tests/test_compat.py`` fails when one of them changes.

Each is looked up when it is used, so that a rename breaks the feature that needs it and not the import of the package.
"""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, reduce
from typing import Any, Self, TypeVar

import torch
from lightning.pytorch import Callback
from torch import Tensor, nn
from torch.utils.data import DataLoader
from torch_geometric import explain as pyg
from torch_geometric.data import Batch, Data
from torch_geometric.nn import MessagePassing
from torchmetrics import Metric

T = TypeVar("T", bound=Tensor)

COMPILED_PREFIX = "_orig_mod."
"""What ``torch.compile`` puts before the keys of a ``state_dict``."""
HPARAMS_NAME = "_hparams_name"
"""The argument that holds all of a LightningModule's hyperparameters, or ``"kwargs"``."""
LAZY_HOOK = "_initialize_hook"
"""A lazy layer of torch's has it until its first call, even with loaded weights. That call changes its class."""
EDGE_MASK = "_edge_mask"
"""Where a ``MessagePassing`` layer keeps an explainer's mask: as an attribute, or as a parameter."""
REGISTRIES = (
    *("_parameters", "_buffers", "_modules", "_forward_hooks", "_forward_pre_hooks", "_backward_hooks"),
    *("_propagate_forward_pre_hooks", "_message_forward_hooks"),
)
"""The dicts in which a module or a ``MessagePassing`` layer keeps what is registered with it."""
PARAMETERS, BUFFERS, CHILDREN, FORWARD_PRE_HOOKS = "_parameters", "_buffers", "_modules", "_forward_pre_hooks"
FORWARD_HOOKS = ("_forward_hooks", FORWARD_PRE_HOOKS)
HOOKS = ("_hooks", "_hooks_with_kwargs", "_hooks_always_called")
"""How the names of a module's dicts of hooks end."""
LAYER_INTERNALS = (
    *("_cached", "cached", "_edge_mask", "_explain", "_flat_weight", "_hparams", "inspector"),
    *("_timing_cache", "_use_segment_matmul_heuristic"),
)
"""How the names of attributes begin that torch, PyG and Lightning manage themselves."""
TRAINER = "_trainer"
"""Where a LightningModule keeps its Trainer."""
TIMINGS = "_timing_cache"
"""Where PyG's ``HeteroLinear`` keeps the speeds of pyg-lib's product and of its own. They give the same result."""
LOGGING_TESTED_ON = ("2.6.",)
"""How the versions of Lightning begin on which :func:`log_like_first` may be used. It writes their inner state."""


def _at_use(owner: Any, path: str) -> Callable[..., Any]:
    names = path.split(".")
    return lambda *args, **kwargs: reduce(getattr, names, owner)(*args, **kwargs)


copy_each = _at_use(torch, "_foreach_copy_")
add_to_each = _at_use(torch, "_foreach_add_")
multiply_each = _at_use(torch, "_foreach_mul")
norm_of_each = _at_use(torch, "_foreach_norm")
tree_map_only = _at_use(torch, "utils._pytree.tree_map_only")
without_subclass_rules = _at_use(torch, "_C.DisableTorchFunctionSubclass")
generate_state_key = _at_use(Callback, "_generate_state_key")


def own_parameters(module: nn.Module) -> dict[str, Any]:
    """The live registry, which takes any tensor. ``named_parameters`` gives a copy."""
    return module._parameters


def own_buffers(module: nn.Module) -> dict[str, Any]:
    return module._buffers


def compiled_original(module: nn.Module) -> nn.Module | None:
    return dict(module.named_children()).get("_orig_mod")


def tensor_without_storage(cls: type[T], shape: tuple[int, ...], like: Tensor) -> T:
    return Tensor._make_wrapper_subclass(cls, shape, dtype=like.dtype, device=like.device)


def version_of(tensor: Tensor) -> int:
    """It rises with each change in place."""
    values = stacked_values(tensor)
    return (tensor if values is None else values)._version


def drop_mask_and_cache(layer: MessagePassing) -> None:
    attributes = vars(layer)
    # PyG's GNNExplainer leaves this entry behind, and it cuts the gradient of every later mask.
    layer._parameters.pop(EDGE_MASK, None)
    attributes[EDGE_MASK] = None
    if layer.explain:
        layer.explain = None
    if attributes.get("cached"):
        attributes["cached"] = False
        attributes.update({name: None for name in attributes if name.startswith("_cached")})


def collated_slices(data: Data) -> dict[str, Any]:
    """Where each graph's rows of each attribute start; empty unless PyG collated the batch."""
    return getattr(data, "_slice_dict", {})


def collated_slices_of(store: Any) -> dict[str, Any]:
    """The same for a batch, or for one node or edge type of it."""
    if isinstance(store, Data):
        return collated_slices(store)
    slices = collated_slices(store._parent())
    return slices if store._key is None else slices.get(store._key, {})


def collated_offsets_of(store: Any) -> dict[str, Any]:
    """:func:`collated_offsets` for a batch, or for one node or edge type of it."""
    offsets = collated_offsets(store._parent())
    return offsets if store._key is None else offsets.get(store._key, {})


def collated_offsets(data: Data) -> dict[str, Any]:
    """What collation added to each graph's values of each attribute."""
    return getattr(data, "_inc_dict", {})


@cache
def empty_batch(data_class: type[Data]) -> Batch:
    return Batch(_base_cls=data_class)


def record_collation(data: Batch, slices: dict[str, Tensor], offsets: dict[str, Tensor | None]) -> None:
    """Write what ``num_graphs``, ``to_data_list`` and indexing read."""
    data._num_graphs, data._slice_dict, data._inc_dict = len(data.ptr) - 1, slices, offsets
    if "x" not in slices:
        data._store._num_nodes = data.ptr.diff().tolist()


def record_typed_collation(data: Batch, slices: dict[Any, Any], ptrs: dict[Any, Tensor]) -> None:
    """The same for a heterogeneous batch. ``slices`` are by type and key, and ``ptrs`` by type."""
    offsets = {kind: dict.fromkeys(own) if isinstance(own, dict) else None for kind, own in slices.items()}
    for kind, ptr in ptrs.items():
        if isinstance(kind, tuple):
            offsets[kind] |= {"edge_index": torch.stack([ptrs[kind[0]], ptrs[kind[2]]], 1)[:-1].unsqueeze(-1)}  # type: ignore[operator]
        elif "x" not in slices[kind]:
            data[kind]._num_nodes = ptr.diff().tolist()
    data._num_graphs, data._slice_dict, data._inc_dict = len(ptr) - 1, slices, offsets


def edge_type_of(store: Any) -> Any:
    """The type of a store's edges, or of its nodes; ``None`` in a homogeneous graph."""
    return store._key


def is_trained(algorithm: pyg.PGExplainer) -> bool:
    return algorithm._curr_epoch >= algorithm.epochs - 1


def users_sampler(loader: Any) -> Any:
    """The loader's sampler, from inside the wrapper that Lightning puts around it under DDP."""
    sampler = getattr(loader, "sampler", None)
    return getattr(getattr(sampler, "dataset", None), "_sampler", sampler)


def without_workers_running(loader: DataLoader) -> DataLoader:
    """A shallow copy that has no part in the loader's persistent workers."""
    loader = copy.copy(loader)
    loader._iterator = None
    return loader


def attach_data(trainer: Any, module: nn.Module, **data: Any) -> None:
    """What ``Trainer.fit`` does first: the module and the Trainer get to know each other and the data."""
    trainer.strategy.connect(module)
    trainer._data_connector.attach_data(module, **data)


def prunes_globally(pruning: Any) -> bool:
    """Whether a ``ModelPruning`` ranks the weights of all layers together."""
    return pruning._use_global_unstructured


@contextmanager
def OperatorMode(handle: Callable[[Any, Any, dict[str, Any]], Any]) -> Iterator[None]:
    """While it is entered, each of torch's operators is run by ``handle(operator, args, kwargs)``."""

    class Mode(torch.utils._python_dispatch.TorchDispatchMode):
        def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            return handle(func, args, kwargs or {})

    with Mode():
        yield


class WideMetric(Metric):
    """A Metric that follows a parent module to its device, but never into half precision."""

    def _apply(self, fn: Callable[[Tensor], Tensor], exclude_state: Any = "") -> Self:
        device = fn(torch.zeros(1, device=self.device)).device
        narrow = device.type == "mps"  # it has no float64

        def move(tensor: Tensor) -> Tensor:
            return tensor.to(device, torch.float32 if narrow and tensor.dtype == torch.float64 else tensor.dtype)

        super()._apply(move, exclude_state)
        return self

    def plot(self, val: Any = None, ax: Any = None) -> Any:
        """Plot results of ``compute``.

        Args:
            val: One result or a list of them; by default the current one.
            ax: The matplotlib axes to draw on; by default new ones.

        Returns:
            The figure and its axes.
        """
        return self._plot(val, ax)


def loaders_in_use(trainer: Any) -> tuple[Any, str]:
    """The ``CombinedLoader`` of the running loop, and its mode.

    The Trainer's own properties lose the mode, and ``val_dataloaders`` gives those of ``fit`` in a later ``validate``.
    """
    combined = trainer._active_loop._combined_loader
    return combined, combined._mode


def as_for_step(trainer: Any, batch: Any, loader: int) -> Any:
    """A loader's batch as an evaluation loop hands it to the step: cast, moved, and through the transfer hooks."""
    batch = trainer.precision_plugin.convert_input(batch)
    batch = trainer.lightning_module._on_before_batch_transfer(batch, dataloader_idx=loader)
    return trainer.strategy.batch_to_device(batch, dataloader_idx=loader)


def stacked_values(tensor: Tensor) -> Tensor | None:
    """Inside the outermost ``vmap``: ``[members, ...]``, or ``None`` for a tensor that is common to all."""
    if not torch._C._functorch.is_batchedtensor(tensor):
        return None
    values, dim = torch._C._functorch._unwrap_batched(tensor, 1)
    return None if dim is None else values.movedim(dim, 0) if dim else values


def as_stacked(values: Tensor) -> Tensor:
    """The way back from :func:`stacked_values`."""
    return torch._C._functorch._add_batch_dim(values, 0, 1)


def in_one_vmap() -> bool:
    """Whether exactly one of ``torch.func``'s transforms is running."""
    return torch._C._functorch.maybe_current_level() == 1


def mark_as_parameter(tensor: Tensor) -> None:
    """Let ``isinstance(tensor, nn.Parameter)`` hold."""
    tensor._is_param = True


def gradient_hooks(tensor: Tensor) -> dict[int, Any] | None:
    """The live registry of ``register_hook``."""
    return tensor._backward_hooks


def is_held_by_torch(tensor: Tensor) -> bool:
    """Whether it is the base of a view, or autograd has saved it."""
    return tensor._use_count() > 1  # type: ignore[attr-defined]


def has_gradient_hooks(tensor: Tensor) -> bool:
    return bool(tensor._backward_hooks or tensor._post_accumulate_grad_hooks)


def has_step_hooks(optimizer: torch.optim.Optimizer) -> bool:
    return bool(optimizer._optimizer_step_pre_hooks or optimizer._optimizer_step_post_hooks)


def note_step(optimizer: torch.optim.Optimizer) -> None:
    """Tell its schedulers that it has stepped. They warn otherwise."""
    optimizer._opt_called = True  # type: ignore[attr-defined]


def log_like_first(module: Any, names: Sequence[str], values: Tensor, batch_size: int | None) -> bool:
    """Log ``values[1:]`` as ``names[1:]``, the way in which ``names[0]`` was just logged, in a few operations.

    Returns:
        Whether it was done. It is not, unless the running hook has logged each name in that way before.
    """
    results, hook = module.trainer._results, module._current_fx_name
    loader = "" if results.dataloader_idx is None else f".{results.dataloader_idx}"
    found = [results.get(f"{hook}.{name}{loader}", results.get(f"{hook}.{name}")) for name in names]
    if any(result is None or not result.is_tensor for result in found):
        return False
    first, *others = found
    meta, values = first.meta, values[1:].to(first.value.dtype)
    if len({(r.meta.on_step, r.meta.on_epoch, r.meta.reduce_fx, r.value.device) for r in found}) > 1:
        return False
    updates = {"_forward_cache": values.unbind()} if meta.on_step else {}
    if not meta.on_epoch:
        updates["value"] = updates["_forward_cache"]
    elif meta.is_mean_reduction:
        size = results._extract_batch_size(first, batch_size, meta)
        updates["value"] = (torch.stack([r.value for r in others]) + values * size).unbind()
        updates["cumulated_batch_size"] = (torch.stack([r.cumulated_batch_size for r in others]) + size).unbind()
    else:
        combine = torch.add if meta.is_sum_reduction else meta.reduce_fx
        updates["value"] = combine(torch.stack([r.value for r in others]), values).unbind()
    for place, result in enumerate(others):
        vars(result).update({name: rows[place] for name, rows in updates.items()}, has_reset=False, _computed=None)
        result._update_count += 1
    return True


def unsaved_buffers(module: nn.Module) -> dict[str, Any]:
    return {name: module._buffers.get(name) for name in sorted(module._non_persistent_buffers_set)}
