"""The settings of a ``fit_seeds`` run, as its folder has recorded them since version 1."""

import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy
from torch.utils.data import DataLoader
from torch_geometric.data import Data, HeteroData

from ...graph import dense

_SAMPLED_ITEMS = 256


def describe(value: Any, depth: int = 2) -> Any:
    """A value as JSON that is the same in every process: objects become their class and settings."""
    if value is None or isinstance(value, bool | int | str):
        return value
    if isinstance(value, float | Path):
        return str(value)
    if isinstance(value, Tensor):
        return digest_of([value]) if not is_lazy(value) else "lazy"
    if isinstance(value, Mapping):
        return {str(key): describe(item, depth) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [describe(item, depth) for item in value]
    name = getattr(value, "__qualname__", type(value).__qualname__)
    return [name, describe(_settings(value), depth - 1)] if depth and not isinstance(value, type) else name


def _settings(value: Any) -> dict[str, Any]:
    return {name: item for name, item in getattr(value, "__dict__", {}).items() if not name.startswith("_")}


def describe_model(module: nn.Module) -> dict[str, Any]:
    described: dict[str, Any] = {"hparams": describe(dict(getattr(module, "hparams", {})), 0)}
    for prefix, part in module.named_modules(prefix="model"):
        described[prefix] = type(part).__qualname__
        simple = {k: v for k, v in _settings(part).items() if isinstance(v, bool | int | float | str | tuple)}
        described |= {f"{prefix}.{name}": describe(value, 0) for name, value in simple.items()}
    return described | {f"model.{k}": list(p.shape) for k, p in module.named_parameters() if not is_lazy(p)}


def describe_optimizers(configured: Any) -> Any:
    if isinstance(configured, torch.optim.Optimizer):
        kept = ("lr", "weight_decay", "momentum", "betas", "eps", "nesterov", "amsgrad")
        groups = [{key: group[key] for key in kept if key in group} for group in configured.param_groups]
        return [type(configured).__name__, describe(groups)]
    if isinstance(configured, Mapping):
        return {key: describe_optimizers(value) for key, value in configured.items()}
    if isinstance(configured, list | tuple):
        return [describe_optimizers(value) for value in configured]
    return describe(configured, 1)


def describe_data(loader: Any) -> Any:
    """The size of the data, and a hash of up to 256 evenly spaced items."""
    if isinstance(loader, Mapping):
        return {str(key): describe_data(value) for key, value in loader.items()}
    if isinstance(loader, Sequence) and loader and isinstance(loader[0], DataLoader):
        return [describe_data(value) for value in loader]
    dataset = loader.dataset if isinstance(loader, DataLoader) else loader
    if not hasattr(dataset, "__len__") or not hasattr(dataset, "__getitem__"):
        return type(dataset).__name__
    items = [dataset[i] for i in range(0, len(dataset), len(dataset) // _SAMPLED_ITEMS + 1)]
    described = {"items": len(dataset), "content": digest_of([*items, getattr(loader, "data", None)])}
    if isinstance(loader, DataLoader):
        described |= {"batch_size": loader.batch_size, "sampler": type(loader.sampler).__name__}
    return described


def digest_of(items: Sequence[Any]) -> str:
    digest = hashlib.blake2b(digest_size=8)
    for item in items:
        if isinstance(item, Data | HeteroData):
            item = [store[key] for store in item.stores for key in sorted(store)]
        if isinstance(item, list | tuple):
            digest.update(digest_of(item).encode())
        elif isinstance(item, Tensor):
            item = dense(item).detach().cpu()
            if item.layout != torch.strided:
                item = item.to_sparse_coo().coalesce().indices()
            digest.update(item.reshape(-1).contiguous().view(torch.uint8).numpy())
        elif isinstance(item, int | float | str):
            digest.update(repr(item).encode())
    return digest.hexdigest()
