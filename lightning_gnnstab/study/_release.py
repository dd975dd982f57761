"""Recording what a release answered, and comparing a candidate with it."""

from collections.abc import Mapping, Sequence
from typing import Any

from torch import nn

from ..model import ModelAdapter, Stage, or_default, unwrap
from ..stability import RecordedPredictions, record
from ..training import EnsembleModule
from ._loaders import is_data_module, users_loader


def _models_in(given: Any, name: str) -> list[nn.Module]:
    if isinstance(given, nn.Module):
        return list(unwrap(given).members) if isinstance(unwrap(given), EnsembleModule) else [given]
    if isinstance(given, list | tuple) and given and all(isinstance(each, nn.Module) for each in given):
        return list(given)
    raise TypeError(f"`{name}` must be a module, an ensemble or a list of modules; got {type(given).__name__}.")


def record_predictions(
    model: nn.Module | Sequence[nn.Module],
    data: Any,
    *,
    id_key: str | Mapping[str, str] | None = None,
    stage: Stage = "test",
    adapter: ModelAdapter | None = None,
) -> RecordedPredictions:
    """Keep what a model answers, by your ids, so that a later candidate can be compared without it.

    Args:
        model: The deployed module, or an ensemble or a list of modules. It is left as it is.
        data: A graph, a data set, a list, a loader or a ``LightningDataModule``.
        id_key: The attribute with an integer or a string for each node or graph. A link is named by its two ends'
            ids, or by its own if the attribute is the links'. A heterogeneous graph may have one for each node type,
            as ``{"user": "user_id", "film": "title"}``. Without it, items are numbered, and only the same data can
            be compared.
        stage: The split. Its mask, such as ``test_mask``, selects the nodes; a set of graphs is that split already.
        adapter: How to call the model, and its threshold, tolerance or length of lists.

    Returns:
        The outputs for every item of the split, labelled or not. ``save_result`` stores them.

    Raises:
        ValueError: An id occurs twice.
    """
    data = users_loader(data, stage) if is_data_module(data) else data
    return record(_models_in(model, "model"), data, or_default(adapter), id_key, stage).predictions
