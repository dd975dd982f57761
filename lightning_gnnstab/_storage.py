"""Results on disk: ``result.json`` describes them, and one safetensors file holds their tensors."""

import hashlib
import json
import math
import os
import pathlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import fields, is_dataclass
from datetime import date, datetime
from typing import Any

import numpy as np
import safetensors.torch
import torch
from filelock import FileLock
from torch import Tensor

from ._files import AnyPath, check_version, expanded, replacing

VERSION = 4
Types = Mapping[str, type]
"""The dataclasses that may be stored. Their names, and those of their fields, are part of the format."""
_INDEX = "result.json"
_LOCK = ".result.lock"


def _timestamp(text: str) -> datetime:
    import pandas as pd

    return pd.Timestamp(text)


_FROM_TEXT: dict[str, Callable[[str], Any]] = {
    "float": float,
    "date": date.fromisoformat,
    "time": _timestamp,
    "bytes": bytes.fromhex,
}


def _encode(value: Any, tensors: dict[str, Tensor], types: Types) -> Any:
    if isinstance(value, Tensor):
        name = str(len(tensors))
        tensors[name] = value.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
        return {"tensor": name}
    if is_dataclass(value) and type(value) in types.values():
        names = [field.name for field in fields(value) if field.metadata.get("stored", True)]
        return {type(value).__name__: {name: _encode(getattr(value, name), tensors, types) for name in names}}
    if isinstance(value, dict):
        return {"dict": {key: _encode(item, tensors, types) for key, item in value.items()}}
    if isinstance(value, Sequence) and not isinstance(value, str | bytes):
        return [_encode(item, tensors, types) for item in value]
    if isinstance(value, np.generic):
        return _encode(value.item(), tensors, types)
    if isinstance(value, date):
        return {"time" if isinstance(value, datetime) else "date": value.isoformat()}
    if isinstance(value, bytes):
        return {"bytes": value.hex()}
    return {"float": str(value)} if isinstance(value, float) and not math.isfinite(value) else value


def _decode(value: Any, tensors: dict[str, Tensor], types: Types) -> Any:
    if isinstance(value, list):
        return [_decode(item, tensors, types) for item in value]
    if not isinstance(value, dict):
        return value
    ((kind, content),) = value.items()
    if kind == "tensor":
        return tensors[content]
    if kind in _FROM_TEXT:
        return _FROM_TEXT[kind](content)
    items = {key: _decode(item, tensors, types) for key, item in content.items()}
    return items if kind == "dict" else types[kind](**items)


def _tensor_file(content: bytes) -> str:
    return f"result-{hashlib.sha256(content).hexdigest()[:16]}.safetensors"


def write_result(result: Any, dirpath: AnyPath, types: Types) -> None:
    folder, tensors = expanded(dirpath), dict[str, Tensor]()
    tree = _encode(result, tensors, types)
    content = safetensors.torch.save(tensors)
    name = _tensor_file(content)
    index = json.dumps({"version": VERSION, "tensors": name, "result": tree}, indent=1, allow_nan=False)
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / _LOCK):
        for file, payload in ((name, content), (_INDEX, index.encode())):
            with replacing(folder / file) as scratch:
                scratch.write_bytes(payload)
        for earlier in folder.glob(f"result-{'[0-9a-f]' * 16}.safetensors"):
            if earlier.name != name:
                earlier.unlink()


def holds_result(dirpath: AnyPath) -> bool:
    return (expanded(dirpath) / _INDEX).is_file()


def read_result(dirpath: AnyPath, types: Types, name: str = "") -> Any:
    """``name`` is the argument that gave the folder, if only a record will do."""
    path = expanded(dirpath) / _INDEX
    if not path.is_file():
        raise FileNotFoundError(f"{dirpath} holds no {_INDEX}. Give the folder that a study was saved to.")
    while True:
        # A reader makes no file, and the folder may be read-only. Without the lock, a save can get in between.
        lock = path.with_name(_LOCK)
        with FileLock(lock) if os.access(lock, os.W_OK) else nullcontext():
            index = path.read_bytes()
            try:
                return _read(path, index, types, name)
            except FileNotFoundError:
                if path.read_bytes() == index:
                    raise


def _read(path: pathlib.Path, text: bytes, types: Types, name: str) -> Any:
    try:
        index = dict(json.loads(text))
    except (ValueError, TypeError) as error:
        raise ValueError(f"{path} is truncated or damaged: {error}") from error
    check_version(index, VERSION, str(path))
    kind = next(iter(index["result"]), None) if isinstance(index.get("result"), dict) else None
    if name and kind and kind not in types:
        raise ValueError(f"{path.parent} holds a {kind}, and `{name}` needs recorded predictions.")
    try:
        file = path.with_name(index["tensors"])
        content = file.read_bytes()
        if _tensor_file(content) == file.name:
            return _decode(index["result"], safetensors.torch.load(content), types)
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise ValueError(f"{path} is damaged: {error!r}") from error
    raise ValueError(f"{file} is truncated or damaged: its checksum is not the one in its name.")
