"""Why a release changed: its causes, its groups, and the items without labels."""

import json
import warnings
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pytest
import torch
from support.samplers import KINDS, graph
from support.tables import month, read
from torch_geometric.loader import NeighborLoader

import lightning_gnnstab as gs
from lightning_gnnstab.cli._summaries import as_json, as_markdown


def net(seed):
    return KINDS["neighbours"].net(seed)


def months(nodes=300):
    """A month later there are new edges among the first nodes, and all nodes stand in another order."""
    march, april = graph(nodes, 4 * nodes), graph(nodes, 4 * nodes)
    april.edge_index = torch.cat([april.edge_index, torch.randint(nodes // 5, (2, nodes))], 1)
    april = april.subgraph(torch.randperm(nodes))
    for data in (march, april):
        data.name = [f"n{account}" for account in data.account.tolist()]
    return march, april


def said(model, data):
    return pd.Series(model(data).argmax(1).numpy(), data.name)[data.test_mask.numpy()].sort_index()


def test_the_data_and_the_weights_each_alone():
    (march, april), old, new = months(), net(0), net(1)
    before = datetime.now(UTC)
    record = gs.record_predictions(old, march, id_key="name")
    assert before <= record.made_at <= datetime.now(UTC) and record.made_from["model"] == "Net"
    with warnings.catch_warnings(action="error"):
        gs.save_result(gs.compare_release(new, record, april, reference_model=old), "change")
    change, (then, today, now) = gs.load_result("change"), (said(old, march), said(old, april), said(new, april))
    expected = {"data": (then != today).mean(), "weights": (today != now).mean()}
    assert {name: own.mean for name, own in change.causes.items()} == pytest.approx(expected) and expected["data"] > 0
    table = change.changed().set_index("id").sort_index()
    assert table["flipped_by_data"].equals((then != today)[then != now])
    assert table["flipped_by_weights"].equals((today != now)[then != now])
    neighbours = [
        {
            name: sorted(np.array(data.name)[data.edge_index[0, data.edge_index[1] == n]].flat)
            for n, name in enumerate(data.name)
        }
        for data in (march, april)
    ]
    table = change.to_frame()
    assert table["neighbourhood_changed"].tolist() == [neighbours[0][n] != neighbours[1][n] for n in table["id"]]
    assert change.by_cause["data"].hotspots().iloc[0][["by", "group"]].tolist() == ["neighbourhood_changed", True]
    verdicts = gs.check_release(change, weights_limits={"max_churn": expected["weights"]})
    assert verdicts[-1].what == "churn from the weights alone" and verdicts[-1].value == pytest.approx(
        expected["weights"]
    )
    assert json.loads(as_json(verdicts, change))["causes"]["data"]["mean"] == pytest.approx(expected["data"])
    assert "Changed alone" in as_markdown(verdicts, change) and "weights alone" in repr(change)
    records = [gs.record_predictions(model, april, id_key="name") for model in (new, old)]
    assert gs.compare_release(records[0], record, reference_model=records[1]).causes == change.causes


def test_causes_need_the_released_model():
    (march, april), old = months(), net(0)
    record = gs.record_predictions(old, march, id_key="name")
    with pytest.warns(UserWarning, match="other weights than the recorded model"):
        gs.compare_release(net(1), record, april, reference_model=net(2))
    change = gs.compare_release(net(1), record, april)
    with pytest.raises(ValueError, match="no `reference_model`"):
        gs.check_release(change, weights_limits={"max_churn": 0.1})
    live = gs.compare_release(net(1), old, april)
    assert not change.causes and {name: own.mean for name, own in live.causes.items()} == {
        "weights": live.summary["churn"].mean
    }


@pytest.mark.extras
def test_sampling_is_a_third_cause():
    (march, april), old = months(), net(0)
    record = gs.record_predictions(old, NeighborLoader(march, [2, 2], batch_size=64), id_key="name")
    change = gs.compare_release(net(0), record, NeighborLoader(april, [2, 2], batch_size=64), reference_model=old)
    table, exact = change.to_frame(), gs.compare_release(old, gs.record_predictions(old, march, id_key="name"), april)
    assert change.causes["weights"].mean == 0 and change.causes["data"].mean == change.summary["churn"].mean
    assert change.causes["sampling"].mean == pytest.approx(table["flipped_by_sampling"].mean()) != 0
    both = table.merge(exact.to_frame(), on="id")
    assert len(both) == 200 and both["neighbourhood_changed_x"].equals(both["neighbourhood_changed_y"])


def test_hotspots_are_where_the_change_was_put_and_rare_by_chance():
    def found(seed, in_south):
        random = np.random.default_rng(seed)
        table = pd.DataFrame({"id": range(900), "region": ["north", "south", "west"] * 300, "age": random.random(900)})
        flips = random.random(900) < np.where(table["region"] == "south", in_south, 0.1)
        old, new = (
            gs.read_predictions(table.assign(score=own), groups=["region", "age"]) for own in (0.2, 0.2 + 0.6 * flips)
        )
        return gs.compare_release(new, old).hotspots(), flips

    spots, flips = found(0, 0.4)
    south, rest = flips[1::3], np.r_[flips[::3], flips[2::3]]
    assert spots.iloc[0].tolist() == pytest.approx(
        ["region", "south", 300, south.mean(), rest.mean(), 1 / 3, south.sum() / flips.sum()]
    )
    assert sum(len(found(seed, 0.1)[0]) > 0 for seed in range(40)) <= 6


def test_the_gate_can_judge_all_items():
    old = pd.DataFrame({"id": range(100), "score": [0.2, 0.8] * 50, "zone": ["a", "b"] * 50})
    new = old.assign(score=old["score"].where(old.index < 70, 0.9), label=[0, 1] * 20 + [None] * 60)
    gs.save_result(gs.compare_release(new, old, groups="zone"), "change")
    change, limits = gs.load_result("change"), {"max_churn": 0.1, "min_accuracy": 1, "group_limits": {"max_churn": 0.2}}
    assert all(gs.check_release(change, **limits, min_group_size=10)) and change.changed().empty
    verdicts = gs.check_release(change, **limits, all_items=True)
    assert [verdict.value for verdict in (verdicts[1], *verdicts[-3:])] == pytest.approx([100, 0.15, 1, 0.3])
    assert sorted(change.on_all_items.changed()["id"]) == list(range(70, 100, 2))


@pytest.mark.parametrize("many", [False, True])
def test_the_intervals_of_quality_are_as_wide_as_the_formulas(many, monkeypatch):
    monkeypatch.setattr("lightning_gnnstab.measures._ratios._MANY_ITEMS", 10 if many else 10**6)
    change = gs.compare_release(*(read("binary", month("binary", number, 4000)) for number in (1, 0)))
    table, quality = change.to_frame(), change.summary.quality
    right = {side: (table[side] == table["target"]) * 1.0 for side in ("reference", "candidate")}
    for side, own in (right | {"difference": right["candidate"] - right["reference"]}).items():
        found = quality[f"{side}_accuracy"]
        assert found.mean == pytest.approx(own.mean()) and found.high - found.mean == pytest.approx(
            1.96 * own.sem(), rel=0.45
        )
    precision = change.summary.to_frame().loc["candidate_average_precision"]
    assert precision["low"] < precision["mean"] < precision["high"] < precision["mean"] + 0.05
