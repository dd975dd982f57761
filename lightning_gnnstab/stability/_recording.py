"""Running models over data, and keeping their answers by id."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from .._checks import check_choice
from ..data import Stage, batches, dataset_order
from ..graph import as_one_graph, graphs_in, on_device
from ..model import ModelAdapter, QueryNumbers, Rows, device_of, evaluated, interpret, isolated, raw_output, read_rows
from ..numerics import forked_rng
from ._decision import decision_of
from ._ids import Column, IdIndex, IdKey, candidate_ids, concatenated, item_ids
from ._item_attributes import group_of, structure_of
from ._recorded import RecordedPredictions, known_labels


@dataclass(frozen=True)
class Recording:
    predictions: RecordedPredictions
    adapter: ModelAdapter
    """Settled by the data."""
    groups: dict[str, Column]


def _moved(batch: Any, device: torch.device) -> Any:
    """PyG tries to move each string of a list, which is slow for a million ids. From CPU to CPU there is no need."""
    values = (value for graph in graphs_in(batch) for store in graph.stores for value in store.values())
    stays = device.type == "cpu" and all(value.is_cpu for value in values if isinstance(value, Tensor))
    return batch if stays else on_device(batch, device)


def _outputs(models: Sequence[nn.Module], adapter: ModelAdapter, batch: Any) -> Tensor:
    outputs = []
    for model in models:
        with isolated(model) as running:
            outputs.append(raw_output(adapter, running, _moved(batch, device_of(model))).detach().cpu())
    shapes = sorted({tuple(own.shape) for own in outputs})
    if len(shapes) > 1:
        raise ValueError(f"The models' outputs differ in shape, as [rows, columns]: {shapes}.")
    return torch.stack(outputs)


def _rows_of_stage(adapter: ModelAdapter, batch: Any, outputs: Tensor, stage: Stage) -> Rows:
    """With the unlabelled ones, since their labels may be known by the time of a comparison."""
    for own in outputs:
        adapter = interpret(adapter, batch, own, stage).adapter
    every = read_rows(adapter, batch, outputs.shape[1:], None)
    assert adapter.level is not None
    return every.keeping(evaluated(every.store, adapter.level, every.rows, stage, adapter.mask))


def _numbers_used(data: Any, found: Rows) -> int:
    """How far this batch advances the count of items without ids. Links are named by the numbers of nodes."""
    if found.adapter.level != "edge":
        return found.num_rows
    return sum(store.num_nodes for store in data.node_stores if "ptr" in store)


def _joined(parts: list[dict[Any, Any]], what: str) -> dict[Any, Any]:
    if any(part.keys() != parts[0].keys() for part in parts):
        raise ValueError(f"The batches of `data` differ in their {what}. Record each kind on its own.")
    return {name: concatenated([part[name] for part in parts]) for name in parts[0]}


def _same(first: Column | None, second: Column | None) -> bool:
    return torch.equal(first, second) if isinstance(first, Tensor) and isinstance(second, Tensor) else first == second


def record(
    models: Sequence[nn.Module],
    data: Any,
    adapter: ModelAdapter,
    id_key: IdKey,
    stage: Stage,
    groups: Sequence[str] = (),
) -> Recording:
    """The models run on the same batches, and are left as they are."""
    check_choice("stage", stage, ("train", "val", "test"))
    if not isinstance(id_key, str | Mapping | None):
        raise TypeError(f"`id_key` must be an attribute's name, or one for each node type; got {id_key!r}.")
    task_was_given, numbers, seen = adapter.task is not None, QueryNumbers(), 0
    answers, ids, statistics, grouped, candidates = [], [], [], [], list[Column | None]()
    with forked_rng(torch.device("cpu"), 0):
        for batch in batches(data, "data"):
            outputs, batch = _outputs(models, adapter, batch), _moved(batch, torch.device("cpu"))
            found = _rows_of_stage(adapter, batch, outputs, stage)
            adapter, graph = found.adapter, as_one_graph(batch, adapter.target)
            queries = None if found.queries is None else numbers.of(found.queries, found.queries_are_shared)
            part = {"outputs": outputs.transpose(0, 1)[found.rows], "target": known_labels(found), "queries": queries}
            answers.append({name: values for name, values in part.items() if values is not None})
            ids.append(dict(enumerate(item_ids(graph, found, id_key, seen))))
            statistics.append(structure_of(graph, found))
            grouped.append({key: group_of(graph, found, key) for key in groups})
            candidates = [*candidates[:1], candidate_ids(graph, found, outputs.size(2), id_key)]
            if not _same(candidates[0], candidates[-1]):
                raise ValueError("The output's columns are other nodes in each batch. Score an `edge_label_index`.")
            seen += _numbers_used(graph, found)
    if not any(len(part["outputs"]) for part in answers):
        raise ValueError("`data` has no item in this stage. Check `stage` and the masks.")
    whole, columns = _joined(answers, "labels, which only some have"), list(_joined(ids, "kind of id").values())
    if id_key is None and adapter.level == "graph" and (order := dataset_order(data)) is not None:
        columns = [torch.tensor(order)[columns[0]]]
    for each in (columns, candidates[:1]):
        if each[0] is not None:
            IdIndex(each)  # type: ignore[arg-type]  # refuses duplicates
    predictions = RecordedPredictions(
        outputs=whole["outputs"].transpose(0, 1).contiguous(),
        ids=columns,
        level=adapter.level or "node",
        decision=decision_of(adapter),
        target=whole.get("target"),
        id_key=dict(id_key) if isinstance(id_key, Mapping) else id_key,
        stage=stage,
        output=adapter.output,
        multilabel=adapter.multilabel,
        output_index=adapter.output_index,
        query=adapter.query,
        task_was_given=task_was_given,
        queries=whole.get("queries"),
        candidates=candidates[0],
        statistics=_joined(statistics, "edges, which only some have"),
    )
    return Recording(predictions, adapter, _joined(grouped, "groups"))
