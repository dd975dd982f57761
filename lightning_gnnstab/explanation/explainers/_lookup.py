"""Any kind of explainer in one form: from a name, a PyG algorithm or a callable."""

import copy
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

from torch import nn
from torch_geometric.explain import Explainer as PyGExplainer
from torch_geometric.explain.algorithm import ExplainerAlgorithm

from ..._checks import check_choice, warn_ignored
from ...model import ModelAdapter, isolated
from ._base import BatchedExplainer, TrainedExplainer
from ._cxplain import CXPlain
from ._gnnexplainer import GNNExplainer
from ._gradients import SA, GradCAM
from ._integrated import IntegratedGradients
from ._occlusion import Occlusion
from ._pyg import PGExplainer, from_pyg
from ._random import RandomExplainer
from ._refine import ReFine

Explainer: TypeAlias = str | ExplainerAlgorithm | Callable[..., Any]
ReadyExplainer = BatchedExplainer | Callable[..., Any]


_BY_NAME: dict[str, Callable[[], BatchedExplainer]] = {
    "saliency": SA,
    "integrated_gradients": IntegratedGradients,
    "occlusion": Occlusion,
    "gradcam": GradCAM,
    "gnnexplainer": GNNExplainer,
    "pgexplainer": PGExplainer,
    "cxplain": CXPlain,
    "refine": ReFine,
    "random": RandomExplainer,
}


def resolve_explainer(explainer: Explainer) -> ReadyExplainer:
    if isinstance(explainer, str):
        check_choice("explainer", explainer, _BY_NAME)
        return _BY_NAME[explainer]()
    if isinstance(explainer, PyGExplainer | ExplainerAlgorithm):
        return from_pyg(explainer.algorithm if isinstance(explainer, PyGExplainer) else explainer)
    if not callable(explainer) or isinstance(explainer, type):
        raise TypeError(
            f"`explainer` must be one of {list(_BY_NAME)}, an instance of a PyG ExplainerAlgorithm, or a callable "
            f"(model, batch) -> mask; got {explainer!r}."
        )
    return explainer


def name_of(explainer: Explainer) -> str:
    if isinstance(explainer, str):
        return explainer
    return getattr(explainer, "__name__", type(explainer).__name__).strip("<>").lower()


def resolve_explainers(
    explainers: Explainer | Sequence[Explainer] | Mapping[str, Explainer],
) -> dict[str, ReadyExplainer]:
    if not isinstance(explainers, Mapping):
        listed = list(explainers) if isinstance(explainers, list | tuple) else [explainers]
        explainers = {name_of(explainer): explainer for explainer in listed}
        if len(explainers) < len(listed):
            raise ValueError("Two explainers have the same name. Pass a dict that names each.")
    if not explainers:
        raise ValueError("No explainer was given.")
    return {str(name): resolve_explainer(explainer) for name, explainer in explainers.items()}


def fitted_copy(
    explainer: ReadyExplainer, model: nn.Module, graphs: Any, adapter: ModelAdapter | None, seed: int
) -> ReadyExplainer:
    """A copy fitted to the model's current weights, if the explainer learns and there are graphs."""
    if graphs is None or not isinstance(explainer, TrainedExplainer):
        return explainer
    with isolated(model):
        return copy.deepcopy(explainer).fit(model, graphs, adapter=adapter, seed=seed)


def any_learns(explainers: Iterable[ReadyExplainer]) -> bool:
    return any(isinstance(explainer, TrainedExplainer) for explainer in explainers)


def warn_if_none_learns(explainers: Iterable[ReadyExplainer], train_graphs: Any) -> None:
    if train_graphs is not None and not any_learns(explainers):
        warn_ignored("train_graphs", "no explainer here learns")
