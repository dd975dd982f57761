"""Results on disk: ``result.json`` describes them, and one safetensors file holds their tensors."""

import hashlib
import json
import math
import os
import pathlib
from contextlib import nullcontext
from dataclasses import fields
from typing import Any

import safetensors.torch
import torch
from filelock import FileLock
from torch import Tensor

from .._files import AnyPath, check_version, expanded, replacing
from ..explanation import Drawing, ExplainerTable, ExplanationAgreement, ExplanationScores, Lift, MinimumPerturbation
from ..numerics import Estimate
from ..stability import Decision, RecordedPredictions, StabilityResult, StabilitySummary
from ._change import ChangeSummary
from ._comparison import ReleaseComparison
from ._difference import StabilityDifference
from ._result import StudyResult
from ._stabilization import Remedy, Stabilization
from ._sweep import SweepPoint, SweepResult

VERSION = 3
_INDEX = "result.json"
_LOCK = ".result.lock"
# The names of these classes and of their fields are part of the format.
_TYPES: dict[str, Any] = {
    cls.__name__: cls
    for cls in (
        *(StudyResult, SweepResult, SweepPoint, Estimate, StabilityResult, StabilitySummary, Decision),
        *(ExplainerTable, ExplanationAgreement, ExplanationScores, Drawing, Lift, MinimumPerturbation),
        *(RecordedPredictions, ReleaseComparison, ChangeSummary, StabilityDifference, Stabilization, Remedy),
    )
}


def _encode(value: Any, tensors: dict[str, Tensor]) -> Any:
    if isinstance(value, Tensor):
        name = str(len(tensors))
        tensors[name] = value.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
        return {"tensor": name}
    if type(value) in _TYPES.values():
        names = [field.name for field in fields(value) if field.metadata.get("stored", True)]
        return {type(value).__name__: {name: _encode(getattr(value, name), tensors) for name in names}}
    if isinstance(value, dict):
        return {"dict": {key: _encode(item, tensors) for key, item in value.items()}}
    if isinstance(value, list | tuple):
        return [_encode(item, tensors) for item in value]
    return {"float": str(value)} if isinstance(value, float) and not math.isfinite(value) else value


def _decode(value: Any, tensors: dict[str, Tensor]) -> Any:
    if isinstance(value, list):
        return [_decode(item, tensors) for item in value]
    if not isinstance(value, dict):
        return value
    ((kind, content),) = value.items()
    if kind in ("tensor", "float"):
        return tensors[content] if kind == "tensor" else float(content)
    items = {key: _decode(item, tensors) for key, item in content.items()}
    return items if kind == "dict" else _TYPES[kind](**items)


def _tensor_file(content: bytes) -> str:
    return f"result-{hashlib.sha256(content).hexdigest()[:16]}.safetensors"


def save_result(result: Any, dirpath: AnyPath) -> None:
    """Save a result as JSON and safetensors. An interrupted save keeps the earlier one.

    Saves into one folder take turns, and the last one stays.

    Args:
        result: A ``StudyResult`` or any result that is part of one, recorded predictions, or a comparison.
        dirpath: The folder, which is made if need be. A result that it already holds is replaced.
    """
    if type(result) not in _TYPES.values():
        raise TypeError(f"`result` must be one of {', '.join(_TYPES)}; got {type(result).__name__}.")
    folder, tensors = expanded(dirpath), dict[str, Tensor]()
    tree = _encode(result, tensors)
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


def load_result(dirpath: AnyPath) -> Any:
    """Load what ``save_result`` wrote. Nothing is unpickled, and no model is needed.

    Args:
        dirpath: The folder that the result was saved to.

    Returns:
        A result of the class that was saved, with its tensors on the CPU.

    Raises:
        ValueError: A file is damaged, or is from a later release.
    """
    path = expanded(dirpath) / _INDEX
    if not path.is_file():
        raise FileNotFoundError(f"{dirpath} holds no {_INDEX}. Give the folder that a study was saved to.")
    while True:
        # A reader makes no file, and the folder may be read-only. Without the lock, a save can get in between.
        lock = path.with_name(_LOCK)
        with FileLock(lock) if os.access(lock, os.W_OK) else nullcontext():
            index = path.read_bytes()
            try:
                return _read(path, index)
            except FileNotFoundError:
                if path.read_bytes() == index:
                    raise


def load_recorded(dirpath: AnyPath, name: str) -> RecordedPredictions:
    """``name`` is the argument that gave the folder."""
    found = load_result(dirpath)
    if not isinstance(found, RecordedPredictions):
        raise ValueError(f"{dirpath} holds a {type(found).__name__}, and `{name}` needs recorded predictions.")
    return found


def _read(path: pathlib.Path, text: bytes) -> Any:
    try:
        index = dict(json.loads(text))
    except (ValueError, TypeError) as error:
        raise ValueError(f"{path} is truncated or damaged: {error}") from error
    check_version(index, VERSION, str(path))
    try:
        file = path.with_name(index["tensors"])
        content = file.read_bytes()
        if _tensor_file(content) == file.name:
            return _decode(index["result"], safetensors.torch.load(content))
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise ValueError(f"{path} is damaged: {error!r}") from error
    raise ValueError(f"{file} is truncated or damaged: its checksum is not the one in its name.")
