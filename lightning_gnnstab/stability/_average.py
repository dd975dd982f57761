"""Making one model of several."""

import math
from collections.abc import Iterable, Sequence
from numbers import Real
from typing import Any

from torch import Tensor, nn

from .._files import AnyPath
from ..model import ModelAdapter, device_of, or_default
from ..predictions import Average, Predictor, modules_among
from ..training import models_in


def _read_weights(weights: Sequence[float] | Tensor | None, count: int) -> list[float]:
    given: Any = [1.0] * count if weights is None else weights
    given = given.tolist() if hasattr(given, "tolist") else given
    if not isinstance(given, Sequence) or len(given) != count:
        raise ValueError(f"`weights` must hold one number for each of the {count} members; got {weights!r}.")
    if not all(isinstance(weight, Real) and 0 <= float(weight) < math.inf for weight in given) or not sum(given) > 0:
        raise ValueError(f"`weights` must be finite numbers of at least 0, and not all 0; got {weights!r}.")
    return [float(weight) for weight in given]


def _read_members(members: Any) -> list[list[nn.Module]]:
    """For each entry, the models that share its weight."""
    if isinstance(members, nn.Module) and len(models_in(members)) > 1:
        members = models_in(members)
    if isinstance(members, str | nn.Sequential) or not isinstance(members, Iterable):
        raise TypeError(f"`members` must be an EnsembleModule or a list of models; got one {type(members).__name__}.")
    entries = list(members)
    if not entries:
        raise ValueError("`members` is empty.")
    like = modules_among(entries)
    if len(devices := sorted({str(device_of(model, device_of(like[0]))) for model in like})) > 1:
        raise ValueError(f"The members are on different devices, {devices}. Move them to one.")
    return [Predictor.of(entry, "members", like=like).modules() for entry in entries]


def average(
    members: nn.Module | Iterable[nn.Module | AnyPath],
    weights: Sequence[float] | Tensor | None = None,
    adapter: ModelAdapter | None = None,
) -> Average:
    """Make one model of several. Two averages disagree less than two single models.

    It is called as a member is, and answers on the members' scale: the log of the mean probabilities for logits or
    log-probabilities, the logit of the mean probability for a binary column or each of several labels, and the plain
    mean for probabilities, regression and ranking.

    Args:
        members: An ``EnsembleModule``, or a list of modules, ensembles and checkpoints' paths. They may differ in
            architecture and ``forward``, and are not copied. A path is read as a model like a module in the list.
        weights: One for each entry of ``members``, in any scale; equal by default. An ensemble in the list shares its
            weight among its members. A member of weight 0 is not run.
        adapter: How to call the members, and what their outputs mean. Name the task if the average will be called
            without labels, which are what tells regression and multi-label outputs from classes.

    Returns:
        A module that serves wherever a model does. Its ``state_dict`` holds the members and the weights.

    Example:
        >>> import torch
        >>> old, new = nn.Linear(4, 3), nn.Linear(4, 3)
        >>> blend, x = average([old, new], [3, 1], ModelAdapter(task="regression")), torch.ones(2, 4)
        >>> torch.allclose(blend(x), 0.75 * old(x) + 0.25 * new(x))
        True
    """
    or_default(adapter)
    groups = _read_members(members)
    shares = _read_weights(weights, len(groups))
    each = [share / len(group) for share, group in zip(shares, groups, strict=True) for _ in group]
    return Average([model for group in groups for model in group], each, adapter)
