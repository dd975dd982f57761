"""What a loader's rows stand for: an item that it may serve again, perhaps at a time, or a negative that it drew."""

from collections import defaultdict

import torch
from torch import Tensor

from .._checks import warn
from ..graph import EVENTS, Origin, cut_of, is_sampled, num_given_links, numbers_in_whole
from ..model import Rows
from ._ids import link_nodes

NUMBER_THE_NODES = "Number the nodes before you make the loader: `data.n_id = torch.arange(data.num_nodes)`."


def origin_of(found: Rows) -> Origin | None:
    return None if (cut := cut_of(found.graph)) is None else cut.origin


def drawn_among(found: Rows) -> Tensor:
    """Flags for the negatives that the loader drew."""
    given = num_given_links(found.store) if found.adapter.level == "edge" else None
    return found.rows >= (found.num_rows if given is None else given)


def times_of(found: Rows) -> Tensor | None:
    """At which the loader asks about each row."""
    times = found.store.get({"node": "seed_time", "edge": "edge_label_time"}.get(found.adapter.level or ""))
    is_of_rows = isinstance(times, Tensor) and ("batch_size" in found.store or num_given_links(found.store) is not None)
    return times.flatten()[found.rows].cpu() if is_of_rows else None


def is_timed(found: Rows) -> bool:
    """Whether the loader is known to ask about the same node or link at several times."""
    return EVENTS in found.store or ((origin := origin_of(found)) is not None and origin.repeats)


def keys_of(found: Rows) -> Tensor | None:
    """A number for each row that is the same whenever a sampler serves that item, or -1 for a drawn negative."""
    store, rows, level = found.store, found.rows, found.adapter.level
    if level == "node" and is_sampled(found.graph) and "seed_time" in store and "input_id" in store:
        return store["input_id"][rows].cpu()
    if level == "node":
        numbers = numbers_in_whole(found.graph, store)
        numbers = store.get("n_id") if numbers is None and is_sampled(found.graph) else numbers
        return None if numbers is None else numbers[rows].cpu()
    if level != "edge" or EVENTS in store:
        return None
    if (given := num_given_links(store)) is not None:
        return store["input_id"][rows.clamp(max=given - 1)].masked_fill(rows >= given, -1).cpu()
    ends = [(numbers_in_whole(found.graph, nodes), places) for nodes, _, places in link_nodes(found) or ()]
    source, destination = (None if own is None else own.cpu()[places] for own, places in ends or [(None, rows)] * 2)
    return None if source is None or destination is None else source * 2**26 + destination


class FirstServings:
    """Through one pass, an item that a sampler serves again counts once, with its first answer."""

    def __init__(self) -> None:
        self._seen: dict[int, set[int]] = defaultdict(set)

    def of(self, found: Rows) -> Rows:
        origin = origin_of(found)
        if origin is None or found.adapter.level == "graph":
            return found
        if (keys := keys_of(found)) is None:
            if origin.name.startswith("GraphSAINT"):
                warn(f"{origin.name} serves a node several times, and here each time counts. {NUMBER_THE_NODES}")
            return found
        is_of_nodes = found.adapter.level == "node" and "seed_time" not in found.store and origin.graph is not None
        seen, listed = self._seen[id(origin.graph if is_of_nodes else origin)], keys.tolist()
        may_be_parallel = found.adapter.level == "edge" and origin.kind == "parts"  # two edges with the same ends
        is_new, here = [], set[int]()
        for key in listed:
            is_new.append(key < 0 or (key not in seen and (may_be_parallel or key not in here)))
            here.add(key)
        seen |= here
        return found if all(is_new) else found.keeping(torch.tensor(is_new, device=found.rows.device))
