"""Every use of another library's private names. ``tests/test_compat.py`` fails when one of them changes."""

import copy
from collections.abc import Callable
from functools import cache
from typing import Any, Self, TypeVar

import torch
from lightning.pytorch import Callback
from torch import Tensor, nn
from torch.utils import _python_dispatch, _pytree
from torch.utils.data import DataLoader
from torch_geometric import explain as pyg
from torch_geometric.data import Batch, Data
from torch_geometric.nn import MessagePassing
from torchmetrics import Metric

T = TypeVar("T", bound=Tensor)

COMPILED_PREFIX = "_orig_mod."
"""What ``torch.compile`` puts before the keys of a ``state_dict``."""
EDGE_MASK = "_edge_mask"
"""Where a ``MessagePassing`` layer keeps an explainer's mask: as an attribute, or as a parameter."""
REGISTRIES = (
    *("_parameters", "_buffers", "_modules", "_forward_hooks", "_forward_pre_hooks", "_backward_hooks"),
    *("_propagate_forward_pre_hooks", "_message_forward_hooks"),
)
"""The dicts in which a module or a ``MessagePassing`` layer keeps what is registered with it."""

tree_map_only = _pytree.tree_map_only
without_subclass_rules = torch._C.DisableTorchFunctionSubclass
generate_state_key = Callback._generate_state_key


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
    return tensor._version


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


class OperatorMode(_python_dispatch.TorchDispatchMode):
    """While it is entered, each of torch's operators is run by ``handle(operator, args, kwargs)``."""

    def __init__(self, handle: Callable[[Any, Any, dict[str, Any]], Any]) -> None:
        super().__init__()
        self.handle = handle

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self.handle(func, args, kwargs or {})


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
