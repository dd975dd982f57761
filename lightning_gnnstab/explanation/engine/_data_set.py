"""Walking over a whole data set, one forward pass at a time."""

from collections.abc import Generator, Iterable, Iterator
from contextlib import ExitStack
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn

from ..._checks import check_count
from ...data import Items, Stage
from ...graph import count_inputs, explainable, on_device
from ...model import ModelAdapter, device_of
from ...numerics import forked_rng, mix
from ...predictions import keys_of
from ._choice import Choice, Entry, OutputForm, first_of_each
from ._forward_pass import ForwardPass, forward_pass

_MORE_INPUTS = 8


def forward_passes(
    model: nn.Module,
    data: Any,
    adapter: ModelAdapter | None,
    stage: Stage,
    limit: int | None,
    chunk_size: int | None = None,
) -> Generator[tuple[ForwardPass, Tensor], None, None]:
    """Passes that cover a sample of ``limit`` graphs, nodes or links of the stage, with their positions or ids.

    The model is isolated while a pass is out, so close the iterator: use ``contextlib.closing``.
    """
    if limit is not None:
        check_count("max_explanations", limit)
    items, device = Items(data, stage), device_of(model)
    read = items.on_the_side if stage == "train" else items.batches

    def passed(batch: Any) -> Any:
        return forward_pass(model, on_device(batch, device), adapter, chunk_size=chunk_size)

    with forked_rng(torch.device("cpu"), 0), ExitStack() as stack:
        rest = read(limit)
        if (first := next(rest, None)) is None:
            return
        forward = stack.enter_context(passed(first))
        form = OutputForm.of(forward)
        batches: Iterator[Any] = chain([first], rest)
        adapter = form.adapter
        chosen: Iterable[tuple[Any, Tensor | None, Tensor | None]]
        if forward.level == "graph":
            chosen = ((batch, None, None) for batch in batches)
        else:
            # Ids count through all batches, unless a sampler gives them. Several link samplers each count from 0.
            has_ids = forward.level == "node" or len(items.origins) == 1
            takes_some = has_ids and any(origin.kind in ("seeds", "links") for origin in items.origins)
            if items.order(limit) != items.order() or (items.origins and not has_ids):
                batches = read()
            sample = _Sample(form, stage, has_ids)
            entries = sample.of_all(batches) if limit is None else sample.of(limit, batches, takes_some and read)
            chosen = ((entry.source, entry.rows, entry.ids) for entry in entries)
        order, seen = items.order(limit), 0
        for batch, rows, ids in chosen:
            if batch is not first:
                stack.close()
                forward = stack.enter_context(passed(batch))
            if ids is None:
                places = range(seen, seen + len(forward))
                ids = torch.tensor(places if order is None else order[places.start : places.stop])
            seen += len(ids)
            if len(ids):
                yield forward.at_items(rows), ids.cpu()
            if limit is not None and seen >= limit:
                return


class _Sample:
    def __init__(self, form: OutputForm, stage: Stage, has_ids: bool) -> None:
        self._form, self._stage, self._has_ids = form, stage, has_ids
        self._num_inputs = 0

    def _entries(self, batches: Iterable[Any]) -> Iterator[tuple[Entry, bool]]:
        """Each batch's items, and whether their keys are the same whenever they are served."""
        seen = self._num_inputs = 0
        for batch in batches:
            graph = explainable(batch, self._form.adapter.target)
            found = self._form.rows_of(graph, self._stage)
            ids = keys = found.rows + seen
            served = keys_of(found) if self._has_ids else None
            if served is not None:
                ids = keys = served.to(ids.device)
            if found.adapter.level == "node" and "n_id" in found.store:
                ids = found.store["n_id"][found.rows]
                keys = mix(ids, keys) if "seed_time" in found.store else keys
            seen, self._num_inputs = seen + found.num_rows, self._num_inputs + count_inputs(graph)
            yield Entry(batch, found.rows, mix(keys, 0), ids), served is not None

    def of_all(self, batches: Iterable[Any]) -> Iterator[Entry]:
        served: set[int] = set()
        for entry, are_ids in self._entries(batches):
            if are_ids:
                is_new = torch.tensor([key not in served for key in entry.keys.tolist()], dtype=torch.bool)
                entry.keep(is_new.to(entry.keys.device) & first_of_each(entry.keys))
                served.update(entry.keys.tolist())
            if len(entry.rows):
                yield entry

    def of(self, limit: int, batches: Iterable[Any], again: Any) -> list[Entry]:
        """A sampler serves ``limit`` of its seeds. If too few of those count, ``again`` asks it for more."""
        asked = limit
        while True:
            choice = Choice(limit)
            for entry, are_ids in self._entries(batches):
                choice.keys_are_ids |= are_ids
                choice.add(entry)
            choice.keep(choice.smallest(choice.keys()))
            if not again or len(choice.keys()) == limit or self._num_inputs < asked:
                return choice.entries
            batches = again(asked := asked * _MORE_INPUTS)
