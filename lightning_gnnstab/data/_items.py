"""The one door for data: whatever a user passes becomes the items of one split."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

from .._checks import check_choice, warn
from ..graph import Origin
from ._data_modules import Stage, held_out_stage, is_data_module, users_loader
from ._loading import Passes, dataset_order, has_order


class Items:
    """A split of a graph, a data set, a list, one or several loaders, or a data module.

    Attributes:
        source: What is read. Of a data module, its loader for the stage.
        stage: The split, whose mask selects the nodes. It is ``"val"`` where a data module has no test loader.
        name: The argument that messages name.
    """

    def __init__(self, data: Any, stage: Stage, name: str = "data") -> None:
        check_choice("stage", stage, ("train", "val", "test"))
        if isinstance(data, Items):
            data, stage = data.source, data.stage
        elif is_data_module(data):
            if stage == "test" and (stage := held_out_stage(data)) == "val":
                warn(f"{type(data).__name__} has no test loader, so its validation loader is used.")
            data = users_loader(data, stage)
        self.source: Any = data
        self.stage: Stage = stage
        self.name = name
        self._passes = Passes(data, name)

    @property
    def origins(self) -> list[Origin]:
        """Of the loaders that cut their batches from one graph."""
        return [sampler.origin for sampler in self._passes.samplers if sampler is not None]

    @property
    def graphs(self) -> list[Any]:
        """For each loader, the one that it cuts its batches from, or ``None``."""
        return self._passes.graphs

    @property
    def draws(self) -> bool:
        """Whether another pass may serve the items otherwise. Only of PyG's samplers is that known before a pass."""
        return self._passes.can_repeat and (self._passes.drew or any(origin.draws for origin in self.origins))

    @cached_property
    def has_order(self) -> bool:
        """Whether every pass serves the same graphs in the same order."""
        return has_order(self.source)

    def batches(self, limit: int | None = None) -> Iterator[Any]:
        """In the data set's order, where there is one. ``limit`` takes a fixed sample of the graphs, seeds or links."""
        return self._passes.batches(limit)

    def on_the_side(self, limit: int | None = None) -> Iterator[Any]:
        """As :meth:`batches`, but a sampler's workers, generator and cache are left alone, since it may be in use."""
        return self._passes.batches(limit, on_the_side=True)

    def redrawn(self) -> Iterator[Any]:
        """The batches as the global generators draw them now, whatever a sampler has cached or was seeded with."""
        return self._passes.batches(on_the_side=any(each and each.is_fixed for each in self._passes.samplers))

    def order(self, limit: int | None = None) -> Sequence[int] | None:
        """The positions in the data set that :meth:`batches` yields; ``None`` where there is no such order."""
        return dataset_order(self.source, limit)
