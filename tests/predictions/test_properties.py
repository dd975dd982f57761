"""What must not matter to an answer, on seeded draws."""

import datetime
import pickle
import random
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from support import one_way
from support.models import make_trainer
from support.one_way import PROBLEMS, graphs, net
from support.sweeps import crossed, sample_of
from torch_geometric.loader import DataLoader

import lightning_gnnstab as gs

DRAWS = pytest.mark.parametrize(("problem", "seed"), crossed(PROBLEMS, range(6)))


def loader(problem, rng):
    return DataLoader(graphs(problem, rng.random()), rng.randint(1, 7), shuffle=rng.random() < 0.5)


def figures(change):
    return change.summary.to_frame().to_numpy()


def table(change):
    frame = change.to_frame()
    return frame.sort_values(
        [key for key in ("id", "source", "destination", "label") if key in frame], ignore_index=True
    )


def reloaded(result, folder="saved"):
    gs.save_result(result, folder)
    return gs.load_result(folder)


@DRAWS
def test_order_batch_size_and_recording_do_not_matter_to_a_comparison(problem, seed):
    rng, new, old = random.Random(seed), net(problem, seed), net(problem, seed + 50, "max")
    options = {"id_key": "uid", "adapter": PROBLEMS[problem].adapter}
    live = gs.compare_release(new, old, loader(problem, rng), **options)
    records = [gs.record_predictions(model, loader(problem, rng), **options) for model in (new, old)]
    for other in (
        gs.compare_release(new, old, loader(problem, rng), **options),
        gs.compare_release(new, records[1], loader(problem, rng)),
        gs.compare_release(records[0], old, loader(problem, rng)),
        gs.compare_release(*records),
        gs.compare_release(reloaded(records[0], "new"), pickle.loads(pickle.dumps(records[1]))),
        reloaded(live),
    ):
        np.testing.assert_allclose(figures(other), figures(live), atol=1e-5)
        pd.testing.assert_frame_equal(table(other)[table(live).columns], table(live), atol=1e-5)


@DRAWS
def test_nor_to_the_members_disagreement(problem, seed):
    rng, adapter = random.Random(seed), PROBLEMS[problem].adapter
    members = [net(problem, seed + 10 * number) for number in range(3)]
    records = [gs.record_predictions(each, loader(problem, rng), id_key="uid", adapter=adapter) for each in members]
    stacked = gs.EnsembleModule.from_members(members, runner="stacked")
    results = [
        gs.analyze_stability(given, data, adapter=adapter)
        for given, data in (
            (members, loader(problem, rng)),
            (rng.sample(members, 3), loader(problem, rng)),
            (stacked, loader(problem, rng)),
            ([records[0], members[1], records[2]], loader(problem, rng)),
            (records, None),
        )
    ]
    measure = "top_k_overlap" if problem == "ranking" else "disagreement"
    assert results[0].summary[measure].mean == pytest.approx(one_way.disagreement(problem, [[m] for m in members]))
    for other in [*results[1:], reloaded(results[3])]:
        pd.testing.assert_frame_equal(other.summary.to_frame(), results[0].summary.to_frame(), atol=1e-5)
    worst = results[3].worst(1)[0]
    assert (worst.ends or worst.id, worst.label or 0) in one_way.answers(problem, members[:1])


@DRAWS
def test_swapping_the_sides_swaps_the_flips(problem, seed):
    first, second, adapter = net(problem, seed), net(problem, seed + 50), PROBLEMS[problem].adapter
    there, back = (
        gs.compare_release(*pair, graphs(problem), adapter=adapter).summary
        for pair in ((first, second), (second, first))
    )
    opposite = {"negative_flips": "positive_flips", "positive_flips": "negative_flips"}
    for measure in there.keys() - {"lost_positives"}:
        assert there[measure].mean == pytest.approx(back[opposite.get(measure, measure)].mean)
    if "negative_flips" in there:
        seeds = gs.analyze_stability([first, second], graphs(problem), adapter=adapter)
        (between,) = gs.study.check_limits(seeds, max_negative_flips=1)
        assert between.value == pytest.approx((there["negative_flips"].mean + back["negative_flips"].mean) / 2)


@pytest.mark.parametrize("problem", sample_of(PROBLEMS, ["labels", "ranking"]))
def test_many_small_batches_are_summed_like_one(problem):
    """More than a callback counts together. A ranking's one query then spans them all."""
    new, old, adapter = net(problem, 0), net(problem, 1), PROBLEMS[problem].adapter
    data = [each.update({"x": each.x + shift}) for shift in range(8) for each in graphs(problem)]
    for graph in data:
        graph.shop = torch.zeros(len(graph.get("edge_label", [])), dtype=torch.long)
    adapter = replace(adapter, query="shop", top_k=300) if problem == "ranking" else adapter
    found = []
    for size in (1, len(data)):
        callbacks = gs.ChurnCallback(old, adapter=adapter), gs.DisagreementCallback([old], adapter=adapter)
        found += make_trainer(*callbacks).test(new, DataLoader(data, size), verbose=False)
    assert found[0] == pytest.approx(found[1], abs=1e-5) and next(iter(found[0].values())) > 0


DAY = datetime.date(2026, 3, 1)
IDS = {
    "unsigned": lambda n: np.arange(n, dtype=np.uint64) + np.uint64(2**63 + 5),
    "unsigned tensor": lambda n: torch.arange(n).to(torch.uint32),
    "negative": lambda n: [-(10**15) - number for number in range(n)],
    "huge": lambda n: [2**70 + number for number in range(n)],
    "NumPy strings": lambda n: np.array([f"00{number}" for number in range(n)]),
    "bytes": lambda n: [bytes([number, 0, 255]) for number in range(n)],
    "dates": lambda n: [DAY + datetime.timedelta(number) for number in range(n)],
    "NumPy times": lambda n: np.datetime64("2026-03-01T00:00:00.000000001") + np.arange(n),
    "a pandas column": lambda n: pd.Series([f"é{number}" for number in range(n)], index=range(n, 0, -1)),
}


@pytest.mark.parametrize("kind", IDS)
def test_ids_come_back_as_they_were_given(kind):
    graph, (old, new) = one_way.one_graph("classes of nodes"), (net("classes of nodes", seed) for seed in (0, 1))
    graph.uid, graph.test_mask = IDS[kind](graph.num_nodes), torch.ones(graph.num_nodes, dtype=torch.bool)
    given = list(pd.DatetimeIndex(graph.uid)) if "times" in kind else getattr(graph.uid, "tolist", lambda: graph.uid)()
    record = reloaded(gs.record_predictions(old, graph, id_key="uid"))
    for result in (
        record,
        reloaded(gs.compare_release(new, record, graph)),
        gs.analyze_stability([new, record], graph),
    ):
        assert result.to_frame()["id"].tolist() == given


@pytest.mark.parametrize(
    "adapter",
    [
        gs.ModelAdapter(threshold=np.float32(0.25), ignore_index=np.int64(-1), target="fraud"),
        gs.ModelAdapter(threshold=torch.tensor(0.25), class_names=np.array(["no", "yes"]), target="fraud"),
        gs.ModelAdapter(tolerance=np.float64(0.5), output_index=np.int32(0), target="fraud", mask="test_mask"),
        gs.ModelAdapter(top_k=np.int64(3), target="fraud"),
    ],
)
def test_whatever_an_adapter_accepts_is_saved(adapter):
    old, new, data = net("threshold", 0), net("threshold", 1), graphs("threshold")
    record = reloaded(gs.record_predictions(old, data, id_key="uid", adapter=adapter))
    expected = gs.compare_release(new, old, data, id_key="uid", adapter=adapter)
    np.testing.assert_allclose(figures(reloaded(gs.compare_release(new, record, data), "change")), figures(expected))


def test_duplicate_ids_are_noticed_at_every_door():
    problem = "classes of graphs"
    old, new, data = net(problem, 0), net(problem, 1), graphs(problem)
    record = gs.record_predictions(old, data, id_key="uid")
    data[7].uid = data[3].uid
    for door in (
        lambda: gs.record_predictions(new, data, id_key="uid"),
        lambda: gs.compare_release(new, record, data),
        lambda: gs.analyze_stability([new, record], data),
        lambda: gs.examine([new, old], data, explainers=[], reference=record),
    ):
        with pytest.raises(ValueError, match=f"occur more than once, such as '{data[3].uid}'"):
            door()
    for callback, run in (
        (gs.ChurnCallback(record), "test"),
        (gs.DisagreementCallback(record), "test"),
        (gs.DistillationCallback(record), "fit"),
    ):
        with pytest.warns(gs.GNNStabWarning, match=r"1 row\(s\) have an id that occurs more than once"):
            getattr(make_trainer(callback), run)(new, DataLoader(data, 10))


@pytest.mark.parametrize("recorded", [False, True])
def test_no_model_runs_twice_for_one_answer(recorded):
    problem, calls = "classes of graphs", []
    *members, old = models = [net(problem, seed) for seed in range(4)]
    data = DataLoader(graphs(problem), 10)
    reference = gs.record_predictions(old, data, id_key="uid") if recorded else old
    for number, model in enumerate(models):
        model.register_forward_hook(lambda *_, number=number: calls.append(number))
    for door in (
        lambda: gs.examine(members, data, explainers=[], reference=reference, name_key="uid"),
        lambda: gs.compare_release(members, reference, data, retrainings=members[:2]),
    ):
        calls.clear()
        door()
        assert [calls.count(number) for number in range(4)] == [3, 3, 3, 0 if recorded else 3]


def test_a_querys_links_may_stand_in_several_graphs():
    new, old, adapter, whole = net("ranking", 0), net("ranking", 1), PROBLEMS["ranking"].adapter, graphs("ranking")
    parts = [
        g.clone().update({"edge_label_index": g.edge_label_index[:, at::2], "edge_label": g.edge_label[at::2]})
        for at in (0, 1)
        for g in whole
    ]
    expected = pytest.approx(gs.compare_release(new, old, whole, adapter=adapter).summary["top_k_overlap"].mean)
    record = gs.record_predictions(old, whole, id_key="uid", adapter=adapter)
    assert gs.compare_release(new, record, parts).summary["top_k_overlap"].mean == expected
    (found,) = make_trainer(gs.ChurnCallback(record)).test(new, DataLoader(parts, 3), verbose=False)
    assert found["test/churn_top_k_overlap"] == expected
