"""Running any kind of explainer: a name, a PyG algorithm or a callable."""

import copy
import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, TypeAlias

from torch import Tensor, nn
from torch_geometric.data import Data
from torch_geometric.explain import Explainer as PyGExplainer
from torch_geometric.explain.algorithm import ExplainerAlgorithm

from .._checks import check_choice
from ..graph import private_copy
from ..model import ModelAdapter, dtype_of, isolated
from ._functional import Index
from ._scene import Scene, Target, staged
from ._selection import Source, given, unpack
from .explainers import (
    SA,
    BatchedExplainer,
    CXPlain,
    GNNExplainer,
    GradCAM,
    PGExplainer,
    RandomExplainer,
    ReFine,
    TrainedExplainer,
    from_pyg,
    spread,
)

Explainer: TypeAlias = str | ExplainerAlgorithm | Callable[..., Any]
Resolved = BatchedExplainer | Callable[..., Any]

NAMES: dict[str, Callable[[], BatchedExplainer]] = {
    "saliency": SA,
    "gradcam": GradCAM,
    "gnnexplainer": GNNExplainer,
    "pgexplainer": PGExplainer,
    "cxplain": CXPlain,
    "refine": ReFine,
    "random": RandomExplainer,
}


def resolve(explainer: Explainer) -> Resolved:
    if isinstance(explainer, str):
        check_choice("explainer", explainer, NAMES)
        return NAMES[explainer]()
    if isinstance(explainer, PyGExplainer | ExplainerAlgorithm):
        return from_pyg(explainer.algorithm if isinstance(explainer, PyGExplainer) else explainer)
    if not callable(explainer) or isinstance(explainer, type):
        raise TypeError(
            f"`explainer` must be one of {list(NAMES)}, an instance of a PyG ExplainerAlgorithm, or a callable "
            f"(model, batch) -> mask; got {explainer!r}."
        )
    return explainer


def name_of(explainer: Explainer) -> str:
    if isinstance(explainer, str):
        return explainer
    return getattr(explainer, "__name__", type(explainer).__name__).strip("<>").lower()


def resolve_all(explainers: Explainer | Sequence[Explainer] | Mapping[str, Explainer]) -> dict[str, Resolved]:
    if not isinstance(explainers, Mapping):
        listed = list(explainers) if isinstance(explainers, list | tuple) else [explainers]
        explainers = {name_of(explainer): explainer for explainer in listed}
        if len(explainers) < len(listed):
            raise ValueError("Two explainers have the same name. Pass a dict that names each.")
    if not explainers:
        raise ValueError("No explainer was given.")
    return {str(name): resolve(explainer) for name, explainer in explainers.items()}


def trained(explainer: Resolved, model: nn.Module, graphs: Any, adapter: ModelAdapter | None, seed: int) -> Resolved:
    """A copy fitted to the model's current weights, if the explainer learns and there are graphs."""
    if graphs is None or not isinstance(explainer, TrainedExplainer):
        return explainer
    with isolated(model):
        return copy.deepcopy(explainer).fit(model, graphs, adapter=adapter, seed=seed)


def source_of(explainer: Resolved, scene: Scene, seed: int) -> Source:
    if isinstance(explainer, BatchedExplainer):
        return partial(explainer._importances, seed=seed)
    takes_index = "index" in inspect.signature(getattr(explainer, "forward", explainer)).parameters
    with isolated(scene.caller.model, seed=seed, grad=True, device=scene.graphs.device) as model:
        batch = private_copy(scene.batch, dtype_of(model))
        mask = explainer(model, batch, **({"index": scene.index} if takes_index else {}))
    return given(unpack(mask, None, scene)[0], scene, "The mask that `explainer` returned", shared=True)


def explain(
    model: nn.Module,
    batch: Data,
    explainer: Explainer,
    *,
    index: Index = None,
    seed: int = 0,
    adapter: ModelAdapter | None = None,
    target: Target = "predicted",
    train_graphs: Any = None,
    chunk_size: int | None = None,
) -> Tensor:
    """Edge importances: ``[E]`` for a graph task, ``[T, E]`` for the T nodes in ``index``.

    The model is left as it was, and a graph's explanation does not depend on its batch mates.

    Args:
        model: A graph or node classifier.
        batch: A PyG ``Data`` or ``Batch``.
        explainer: ``"saliency"``, ``"gradcam"``, ``"gnnexplainer"``, ``"pgexplainer"``, ``"cxplain"``,
            ``"refine"`` or ``"random"``; a PyG ``ExplainerAlgorithm``; or a callable
            ``(model, batch) -> mask``, which also gets ``index`` if it has such a parameter.
        index: The target nodes of a node task.
        seed: For explainers that use chance.
        adapter: How to call the model.
        target: Explain the ``"predicted"`` class or the ``"label"``.
        train_graphs: An explainer that learns is first fitted to these, as a copy.
        chunk_size: Nodes plus edges in one call of the model.
    """
    ready = trained(resolve(explainer), model, train_graphs, adapter, seed)
    with staged(model, batch, adapter, "graph" if index is None else "node", seed=seed, chunk_size=chunk_size) as scene:
        return spread(scene.aim(index), source_of(ready, scene, seed), target)
