"""Reading weights from checkpoints."""

import pickle
from collections.abc import Mapping
from types import NoneType
from typing import Any

import lightning
import torch
from torch import Tensor, nn
from torch.nn.parameter import UninitializedBuffer, UninitializedParameter, is_lazy

from .._compat import COMPILED_PREFIX, HPARAMS_NAME
from .._files import AnyPath, expanded

OF_EACH_MEMBER = "lightning_gnnstab.hyper_parameters"
"""Where an ensemble's checkpoint lists its members' ``hyperparameters_of``."""


def read_checkpoint(path: AnyPath) -> Mapping[str, Any]:
    """A Lightning checkpoint or a saved ``state_dict``. No code in the file is run."""
    try:
        with torch.serialization.safe_globals([UninitializedParameter, UninitializedBuffer]):  # of unused lazy layers
            saved = torch.load(expanded(path), map_location="cpu", weights_only=True)
    except (FileNotFoundError, PermissionError, IsADirectoryError):
        raise
    except (pickle.UnpicklingError, RuntimeError, EOFError, OSError, KeyError, IndexError) as error:
        raise ValueError(
            f"Cannot read the checkpoint {path}: it is damaged, or holds Python objects beside the weights. "
            "If you trust it, load the module yourself and pass that."
        ) from error
    if not isinstance(saved, Mapping):
        raise ValueError(f"The checkpoint {path} holds a {type(saved).__name__}, not a `state_dict`.")
    return saved


def _is_loadable(value: Any) -> bool:
    parts = [*value, *value.values()] if type(value) is dict else value if type(value) in (list, tuple) else None
    return type(value) in (bool, int, float, str, NoneType) if parts is None else all(map(_is_loadable, parts))


def hyperparameters_of(model: nn.Module) -> dict[str, Any]:
    """As Lightning's checkpoints hold them; nothing if one is an object, which cannot be read without running code."""
    values = dict(getattr(model, "hparams", {}))
    name = getattr(model, HPARAMS_NAME, None) or "kwargs"
    return {"hyper_parameters": values, "hparams_name": name} if values and _is_loadable(values) else {}


def checkpoint_of(model: nn.Module) -> dict[str, Any]:
    """What ``load_from_checkpoint`` needs."""
    return {
        "state_dict": model.state_dict(),
        "pytorch-lightning_version": lightning.__version__,
        **hyperparameters_of(model),
    }


def _plain(name: str) -> str:
    """As it would be if no part of the model were compiled."""
    return name.replace(COMPILED_PREFIX, "")


def weights_in(saved: Mapping[str, Any]) -> dict[str, Tensor]:
    """Under ``state_dict``, or PyTorch's customary ``model_state_dict`` or ``model``, or else at the top."""
    key = next(
        (key for key in ("state_dict", "model_state_dict", "model") if isinstance(saved.get(key), Mapping)), None
    )
    return {_plain(name): value for name, value in (saved if key is None else saved[key]).items()}


def _has_shape(value: Any) -> bool:
    return isinstance(value, Tensor) and not is_lazy(value)


def check_fit(weights: Mapping[str, Tensor], model: nn.Module, source: object) -> dict[str, Tensor]:
    """Returns the weights under the names that this model has for them."""
    state = model.state_dict()
    own, weights = weights_in(state), weights_in(weights)
    faults = [f"{name} is missing" for name in own if name not in weights]
    faults += [f"{name} is unknown" for name in weights if name not in own]
    faults += [
        f"{name} has shape {list(weights[name].shape)}, not {list(value.shape)}"
        for name, value in own.items()
        if _has_shape(value) and _has_shape(weights.get(name)) and weights[name].shape != value.shape
    ]
    if faults:
        more = f", and {len(faults) - 3} more" if len(faults) > 3 else ""
        raise ValueError(f"The weights in {source} do not fit {type(model).__name__}: {'; '.join(faults[:3])}{more}.")
    return {name: weights[_plain(name)] for name in state}


def load_weights(model: nn.Module, weights: Mapping[str, Tensor], source: object) -> None:
    model.load_state_dict(check_fit(weights, model, source))
