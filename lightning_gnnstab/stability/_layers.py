"""Catching the members' hidden activations for CKA."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch_geometric.data import Data
from torch_geometric.nn import MessagePassing

from .._checks import check_choice
from ..graph import count_graphs
from ..model import Rows
from ..model.stacking import of_all_members
from ..numerics import segment_mean
from ._cka import MAX_COLUMNS, LinearCKA

_CKA_MEMBERS = 10


class LayerSimilarity:
    """CKA by layer. A layer that cannot be compared is dropped, or refused if the user named it."""

    def __init__(self, members: list[nn.Module], layers: Sequence[str] | None) -> None:
        if layers and len(members) < 2:
            raise ValueError("`layers` needs two members that can run, and recorded predictions have no layers.")
        modules = dict(members[0].named_modules()) if len(members) > 1 else {}
        for name in layers or ():
            check_choice("layers", name, [known for known in modules if known])
        passing = [name for name, module in modules.items() if isinstance(module, MessagePassing)]
        self.asked = layers is not None
        self.metrics = {name: LinearCKA(sync_on_compute=False) for name in (passing if layers is None else layers)}
        self.outputs: dict[str, dict[int, Any]] = {name: {} for name in self.metrics}

    def watch(self, index: int, model: nn.Module) -> None:
        """The isolation removes these hooks again."""
        for name, module in model.named_modules() if index < _CKA_MEMBERS else ():
            if name in self.metrics:
                seen = self.outputs[name]
                module.register_forward_hook(lambda m, i, out, seen=seen: seen.update({index: _copy(out)}))

    @contextmanager
    def watching_stacked(self, places: range, model: nn.Module) -> Iterator[None]:
        """The same for a model that does the work of the members at these places."""
        wanted = [index for index in places if index < _CKA_MEMBERS]

        def keep(seen: dict[int, Any], module: nn.Module, inputs: Any, out: Any) -> None:
            each = of_all_members(out, len(places)) if isinstance(out, Tensor) else [None] * len(wanted)
            seen.update((index, _copy(each[index - places.start])) for index in wanted)

        with ExitStack() as hooks:
            for name, module in model.named_modules() if wanted else ():
                if name in self.metrics:
                    hooks.enter_context(module.register_forward_hook(partial(keep, self.outputs[name])))
            yield

    def update(self, batch: Any, first: Rows) -> None:
        for name in list(self.metrics):
            rows = [self._rows(out, batch, first) for out in self.outputs[name].values()]
            self.outputs[name].clear()
            shapes = {None if r is None else r.shape for r in rows}
            if len(rows) > 1 and len(shapes) == 1 and rows[0] is not None and 2 * rows[0].size(1) <= MAX_COLUMNS:
                self.metrics[name].update(torch.stack(rows[: MAX_COLUMNS // rows[0].size(1)]))  # type: ignore[arg-type]
            elif self.asked:
                raise ValueError(
                    f"`layers` names {name!r}, but it does not return one row for each item or node, of the "
                    f"same width of at most {MAX_COLUMNS // 2} in every member."
                )
            else:
                del self.metrics[name]

    @staticmethod
    def _rows(out: Tensor | None, batch: Any, first: Rows) -> Tensor | None:
        level = first.adapter.level
        if out is None or level == "edge" or not isinstance(batch, Data):
            return None
        if level == "graph" and len(out) == batch.num_nodes:
            graph = batch.batch.cpu() if "batch" in batch else torch.zeros(len(out), dtype=torch.long)
            out = segment_mean(out, graph, count_graphs(batch))
        num_items = batch.num_nodes if level == "node" else count_graphs(batch)
        return out[first.rows.cpu()] if len(out) == num_items else None

    def compute(self) -> dict[str, float]:
        return {name: float(metric.compute()) for name, metric in self.metrics.items()}


def _copy(out: Any) -> Tensor | None:
    """A copy, since the model may go on to change its activations in place."""
    return out.flatten(1).to("cpu", copy=True) if isinstance(out, Tensor) and out.dim() > 1 else None
