"""Walking over a whole data set, one forward pass at a time."""

from collections.abc import Generator
from typing import Any

import torch
from torch import Tensor, nn

from ..._checks import check_count
from ...data import Stage, batches, dataset_order
from ...graph import on_device
from ...model import ModelAdapter, device_of, read_rows
from ...numerics import forked_rng, mix
from ._forward_pass import ForwardPass, forward_pass


def forward_passes(
    model: nn.Module,
    data: Any,
    adapter: ModelAdapter | None,
    stage: Stage,
    limit: int | None,
    chunk_size: int | None = None,
) -> Generator[tuple[ForwardPass, Tensor], None, None]:
    """Passes that cover up to ``limit`` graphs, nodes or links of the stage, with their positions or node ids.

    The model is isolated while a pass is out, so close the iterator: use ``contextlib.closing``.
    """
    if limit is not None:
        check_count("max_explanations", limit)
    seen, left = 0, limit
    with forked_rng(torch.device("cpu"), 0):
        if dataset_order(data, limit) != dataset_order(data):
            with forward_pass(model, on_device(next(batches(data, "data")), device_of(model)), adapter) as forward:
                limit = limit if forward.level == "graph" else None  # node ids count through every graph
        order = dataset_order(data, limit)
        for batch in batches(data, "data", limit):
            batch = on_device(batch, device_of(model))
            with forward_pass(model, batch, adapter, chunk_size=chunk_size) as forward:
                adapter, rows = forward.answer.adapter, forward.answer.rows
                if forward.level == "graph":
                    ids = rows + seen if order is None else torch.tensor(order[seen : seen + len(rows)])
                else:
                    chosen = read_rows(adapter, forward.data, forward.raw.shape, stage).rows
                    chosen = chosen[mix(chosen, 0).argsort()[:left]].sort().values
                    forward.at_rows(chosen)
                    store = forward.answer.store
                    ids = store["n_id"][chosen] if forward.level == "node" and "n_id" in store else chosen + seen
                seen += len(rows)
                if len(ids):
                    yield forward, ids.cpu()
            left = None if left is None else left - len(ids)
            if left is not None and left <= 0:
                return
