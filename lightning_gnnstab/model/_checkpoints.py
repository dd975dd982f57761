"""Reading weights from checkpoints."""

import pickle
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parameter import UninitializedBuffer, UninitializedParameter, is_lazy

from .._compat import COMPILED_PREFIX
from .._files import AnyPath, expanded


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


def _plain(name: str) -> str:
    """As it would be if no part of the model were compiled."""
    return name.replace(COMPILED_PREFIX, "")


def weights_in(saved: Mapping[str, Any]) -> dict[str, Tensor]:
    return {_plain(name): value for name, value in saved.get("state_dict", saved).items()}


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
