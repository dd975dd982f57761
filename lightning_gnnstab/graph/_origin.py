"""Where a loader's batch lies in the graph that it was cut from. The batch carries that unseen by any model."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

from torch import Tensor

from .._compat import edge_type_of

T = TypeVar("T")
_KEY = "_gnnstab_cut"
Kind = Literal["seeds", "links", "parts", "events"]


@dataclass(frozen=True, eq=False)
class Origin:
    """A loader that cuts its batches from one graph."""

    name: str
    """Of the loader's class."""
    kind: Kind
    graph: Any
    """``None`` where it lies in a feature store. That of a ``ClusterData`` lacks the features."""
    draws: bool
    """Whether its settings let an item's surroundings differ from one pass to the next."""
    repeats: bool = False
    """Whether it asks about some node or link at several times."""
    num_links: int | None = None
    """How many a link loader was given, if a batch's ``input_id`` numbers them."""
    _kept: dict[Hashable, Any] = field(default_factory=dict)

    def store(self, kind: Any) -> Any:
        """The graph's nodes or edges of this type; ``None`` if it has none."""
        return next((store for store in getattr(self.graph, "stores", ()) if edge_type_of(store) == kind), None)

    def kept(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Something about the whole graph, which is computed for the first batch that needs it."""
        if key not in self._kept:
            self._kept[key] = compute()
        return self._kept[key]


@dataclass(frozen=True, eq=False)
class Cut:
    origin: Origin
    numbers: dict[str | None, Tensor]
    """By node type, the number of each node in the whole graph, where that is known."""

    def __reduce__(self) -> tuple[Any, ...]:
        """A batch is pickled and deep-copied without the whole graph."""
        return type(None), ()


def cut_of(graph: Any) -> Cut | None:
    return next((vars(store).get(_KEY) for store in getattr(graph, "stores", ())), None)


def set_cut(graph: Any, cut: Cut | None) -> None:
    vars(graph.stores[0])[_KEY] = cut


def numbers_in_whole(graph: Any, store: Any) -> Tensor | None:
    """Of the nodes of this store of the graph."""
    numbers = None if (cut := cut_of(graph)) is None else cut.numbers.get(edge_type_of(store))
    return numbers if numbers is not None and len(numbers) == store.num_nodes else None
