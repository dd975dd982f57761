"""The folder in which ``fit_seeds`` keeps finished seeds, and the configuration that it belongs to."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy
from torch.utils.data import DataLoader
from torch_geometric.data import Data, HeteroData

from .._files import check_version, replacing
from ..graph import dense

_VERSION = 1
_MANIFEST = "seeds.json"
_SAMPLED_ITEMS = 256


class SeedFolder:
    def __init__(self, path: Path, configuration: dict[str, Any]) -> None:
        self.path = path
        configuration = json.loads(json.dumps(configuration))
        manifest = path / _MANIFEST
        if not any(path.glob("seed_*.ckpt")):
            with replacing(manifest) as scratch:
                scratch.write_text(json.dumps({"version": _VERSION, "configuration": configuration}, indent=1))
            return
        try:
            saved = json.loads(manifest.read_bytes())
        except (FileNotFoundError, ValueError) as error:
            raise ValueError(f"{path} holds seeds but no readable {_MANIFEST}. Choose another `dirpath`.") from error
        check_version(saved, _VERSION, str(manifest))
        before = saved["configuration"]
        changed = sorted(key for key in before | configuration if before.get(key) != configuration.get(key))
        if changed:
            key = changed[0]
            raise ValueError(
                f"{path} holds seeds of another configuration: {key} was {before.get(key)!r} and is now "
                f"{configuration.get(key)!r} ({len(changed)} difference(s) in all). Choose another `dirpath`."
            )

    def checkpoint(self, seed: int) -> Path:
        return self.path / f"seed_{seed}.ckpt"

    def write(self, seed: int, content: bytes) -> None:
        with replacing(self.checkpoint(seed)) as scratch:
            scratch.write_bytes(content)


def describe(value: Any, depth: int = 2) -> Any:
    """A value as JSON that is the same in every process: objects become their class and settings."""
    if value is None or isinstance(value, bool | int | str):
        return value
    if isinstance(value, float | Path):
        return str(value)
    if isinstance(value, Tensor):
        return _digest([value]) if not is_lazy(value) else "lazy"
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
    described = {"items": len(dataset), "content": _digest([*items, getattr(loader, "data", None)])}
    if isinstance(loader, DataLoader):
        described |= {"batch_size": loader.batch_size, "sampler": type(loader.sampler).__name__}
    return described


def _digest(items: Sequence[Any]) -> str:
    digest = hashlib.blake2b(digest_size=8)
    for item in items:
        if isinstance(item, Data | HeteroData):
            item = [store[key] for store in item.stores for key in sorted(store)]
        if isinstance(item, list | tuple):
            digest.update(_digest(item).encode())
        elif isinstance(item, Tensor):
            item = dense(item).detach().cpu()
            if item.layout != torch.strided:
                item = item.to_sparse_coo().coalesce().indices()
            digest.update(item.reshape(-1).contiguous().view(torch.uint8).numpy())
        elif isinstance(item, int | float | str):
            digest.update(repr(item).encode())
    return digest.hexdigest()
