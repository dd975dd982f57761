import math
from statistics import fmean, stdev

import numpy as np
import pytest
import torch
from scipy.stats import t as student
from support.graphs import sampled
from support.releases import Reads, Scorer, customers
from support.sweeps import swept
from torch_geometric.data import Data, HeteroData
from torch_geometric.loader import DataLoader

import lightning_gnnstab as gs
from lightning_gnnstab import stability, study
from lightning_gnnstab.measures import estimate_ratio
from lightning_gnnstab.release._change import Change
from lightning_gnnstab.release._comparison import _seed_noise
from lightning_gnnstab.tasks import task_for

OLD, NEW = Reads("old"), Reads("new")


def nodes(y, columns, size=120):
    old = 2 * torch.randn(size, columns)
    graph = Data(edge_index=torch.randint(size, (2, 3 * size)), num_nodes=size, uid=7 * torch.arange(size) + 2**60)
    return graph.update({"y": y, "old": old, "new": old + torch.randn_like(old), "team": torch.arange(size) % 3})


def a_month_apart(graph, adapter=None, **options):
    """The release saw the first 100 nodes. The candidate sees all but the first 10, shuffled."""
    old = study.record_predictions(OLD, graph.subgraph(torch.arange(100)), id_key="uid", adapter=adapter)
    study.save_result(old, "release")
    change = study.compare_release(NEW, "release", graph.subgraph(10 + torch.randperm(110)), **options)
    study.save_result(change, "change")
    return study.load_result("change"), graph.subgraph(torch.arange(10, 100))


def means(summary):
    return {measure: estimate.mean for measure, estimate in summary.items()}


def flips_by_loop(old, new, target):
    items = list(zip(old, new, target, strict=True))
    return {
        "churn": fmean(a != b for a, b, _ in items),
        "negative_flips": fmean(a == y != b for a, b, y in items),
        "positive_flips": fmean(b == y != a for a, b, y in items),
    }


def precision_by_loop(scores, relevant):
    ranked = [hit for _, hit in sorted(zip(scores, relevant, strict=True), reverse=True)]
    return fmean(sum(ranked[: place + 1]) / (place + 1) for place, hit in enumerate(ranked) if hit)


def test_classes_by_id_and_by_group():
    graph = nodes(torch.randint(3, (120,)), 3)
    change, both = a_month_apart(graph, groups="team")
    old, new = both.old.argmax(1), both.new.argmax(1)
    assert (change.num_matched, change.num_new, change.num_vanished) == (90, 20, 10)
    assert change.vanished_ids[0].equal(graph.uid[:10]) and set(change.new_ids[0].tolist()) == set(
        graph.uid[100:].tolist()
    )
    assert means(change.summary) == pytest.approx(flips_by_loop(old.tolist(), new.tolist(), both.y.tolist()))
    assert change.summary.reference_quality == pytest.approx({"accuracy": float((old == both.y).float().mean())})
    for name, values in (("team", both.team), ("class", both.y)):
        assert list(change.by_group(name)) == [0, 1, 2]
        for key, summary in change.by_group(name).items():
            own = [side[values == key].tolist() for side in (old, new, both.y)]
            assert means(summary) == pytest.approx(flips_by_loop(*own))
    assert sum(summary.num_items for summary in change.by_group("in_degree").values()) == 90
    changed = change.changed().sort_values("id")
    assert (
        changed[["id", "reference", "candidate"]].values.tolist()
        == torch.stack([both.uid, old, new], 1)[old != new].tolist()
    )
    assert len(change.to_frame()) == 90 and len(repr(change)) < 800 and "<table" in change._repr_html_()

    worst = max(summary["churn"].mean for summary in change.by_group("team").values())
    for limit in (worst, worst - 1e-6):
        verdict = study.check_release(change, group_limits={"max_churn": limit})[-1]
        assert verdict.value == worst and verdict.passed == (limit == worst)
    assert not study.check_release(change, group_limits={"max_churn": 1}, min_group_size=31)[-1].passed


def test_each_side_keeps_its_thresholds_and_missing_labels_are_left_out():
    y = torch.randint(2, (120, 2)).float().masked_fill(torch.rand(120, 2) < 0.3, math.nan)
    graph, then = nodes(y, 2), gs.ModelAdapter(threshold=[0.2, 0.7])
    for now in (None, gs.ModelAdapter(threshold=0.4)):
        recorded = study.record_predictions(OLD, graph, id_key="uid", adapter=then)
        change, known = study.compare_release(NEW, recorded, graph, adapter=now), ~y.isnan()
        old = (graph.old.sigmoid() >= torch.tensor([0.2, 0.7]))[known].tolist()
        new = (graph.new.sigmoid() >= torch.tensor((now or then).threshold))[known].tolist()
        items = list(zip(old, new, y[known].tolist(), strict=True))
        expected = flips_by_loop(old, new, y[known].tolist()) | {
            "positive_overlap": fmean(a and b for a, b, _ in items if a or b),
            "lost_positives": fmean(not b for a, b, true in items if a and true),
        }
        assert means(change.summary) == pytest.approx(expected)
    each = [precision_by_loop(graph.new[known[:, c], c].tolist(), y[known[:, c], c].tolist()) for c in range(2)]
    assert change.summary.candidate_quality["average_precision"] == pytest.approx(fmean(each))
    assert change.num_unlabelled == int((~known).all(1).sum()) > 0 and list(change.by_group("label")) == [0, 1]
    assert len(recorded.to_frame()) == 240


def test_the_comparisons_adapter_completes_the_recorded_one():
    graph = nodes(torch.randint(2, (120, 3)), 3)
    recorded, adapter = (
        study.record_predictions(OLD, graph, id_key="uid"),
        gs.ModelAdapter(threshold=0.2, output_index=2),
    )
    expected = ((graph.old[:, 2].sigmoid() >= 0.2) != (graph.new[:, 2].sigmoid() >= 0.2)).double().mean()
    assert study.compare_release(NEW, recorded, graph, adapter=adapter).summary["churn"].mean == pytest.approx(expected)


def test_regression_of_graphs_with_string_ids():
    y, old, new = torch.randn(3, 60, 2)
    y[::4, 1] = math.nan
    graphs = [Data(num_nodes=2 + i % 5, y=y[[i]], old=old[[i]], new=new[[i]], smiles=f"C{i}") for i in range(60)]
    recorded = study.record_predictions(
        OLD, DataLoader(graphs, 7), id_key="smiles", adapter=gs.ModelAdapter(tolerance=1)
    )
    change = study.compare_release(NEW, recorded, DataLoader(graphs[::-1], 9, shuffle=True))
    each = []
    for column in range(2):
        items = [row for row in torch.stack([old, new, y], 2)[:, column].tolist() if not math.isnan(row[2])]
        each.append(
            {
                "mae": fmean(abs(a - b) for a, b, _ in items),
                "churn": fmean(abs(a - b) > 1 for a, b, _ in items),
                "negative_flips": fmean(abs(a - true) <= 1 < abs(b - true) for a, b, true in items),
                "positive_flips": fmean(abs(b - true) <= 1 < abs(a - true) for a, b, true in items),
                "error": fmean(abs(b - true) for _, b, true in items),
            }
        )
    expected = {measure: fmean(own[measure] for own in each) for measure in each[0]}
    assert means(change.summary) | change.summary.candidate_quality == pytest.approx(expected)
    drop = expected["error"] - change.summary.reference_quality["error"]
    assert study.check_release(change, max_quality_drop=0)[-1].value == pytest.approx(drop, abs=1e-6)


def films(users, titles, pairs, scores):
    """``pairs`` and ``scores`` are by name, and the nodes and links are listed in the given order."""
    data = HeteroData(user={"uid": torch.tensor(users), "num_nodes": len(users)}, film={"num_nodes": len(titles)})
    data["film"].title, data["user"].age = np.array(titles), torch.tensor(users) % 2
    links = data["user", "likes", "film"]
    links.edge_label_index = torch.tensor([[users.index(user), titles.index(title)] for user, title in pairs]).t()
    links.old, links.new, links.edge_label = torch.tensor([scores[pair] for pair in pairs]).t()
    return data


def test_rankings_of_heterogeneous_links_by_their_two_ends():
    users, titles, kind = list(range(10, 16)), list("abcdefgh"), ("user", "likes", "film")
    pairs = [(user, title) for user in users for title in titles if (user, title) < (15, "c")]
    scores = {pair: (*(torch.randn(2) - 3).tolist(), float(pair[1] in "adg")) for pair in pairs}
    ids, adapter = {"user": "uid", "film": "title"}, gs.ModelAdapter(top_k=3)
    old = study.record_predictions(Reads("old", kind), films(users, titles, pairs, scores), id_key=ids, adapter=adapter)
    later = films([99, *users[::-1]], titles[::-1], [(99, "a"), *pairs[::-1]], scores | {(99, "a"): (0, 0, 0.0)})
    change = study.compare_release(Reads("new", kind), old, later, groups="age")
    own = [[pair for pair in pairs if pair[0] == user] for user in users]
    tops = [[set(sorted(links, key=lambda pair: -scores[pair][side])[:3]) for side in range(2)] for links in own]
    assert means(change.summary) == pytest.approx(
        {
            "top_k_overlap": fmean(len(a & b) / len(a) for a, b in tops),
            "lost_positives": fmean(pair not in b for a, b in tops for pair in a if scores[pair][2]),
        }
    )
    precisions = [precision_by_loop(*([scores[pair][c] for pair in links] for c in (1, 2))) for links in own]
    assert change.summary.candidate_quality == pytest.approx({"average_precision": fmean(precisions)})
    changed = set(map(tuple, change.changed()[["source", "destination"]].values))
    assert changed == {pair for a, b in tops for pair in a ^ b} and list(change.by_group("age")) == [0, 1]
    assert change.num_new == 1 and change.new_ids[1] == ["a"]
    with pytest.raises(ValueError, match="for each node type"):
        study.record_predictions(Reads("old", kind), later, id_key="uid")
    with pytest.warns(UserWarning, match="No query has more"):
        change = study.compare_release(Reads("new", kind), old, later, adapter=gs.ModelAdapter(top_k=8))
    assert not all(verdict.passed for verdict in study.check_release(change, min_top_k_overlap=0.5))


def test_the_columns_of_a_score_matrix_are_matched_by_id_too():
    graph = Data(x=torch.randn(12, 3), uid=torch.arange(12))
    adapter = gs.ModelAdapter(top_k=3, forward=lambda module, data: data.x @ data.x.t())
    old = study.record_predictions(OLD, graph.subgraph(torch.arange(10)), id_key="uid", adapter=adapter)
    change = study.compare_release(NEW, old, graph.subgraph(torch.randperm(12)), adapter=adapter)
    assert change.summary["top_k_overlap"].mean == pytest.approx(1) and (change.num_matched, change.num_new) == (
        100,
        44,
    )


def test_an_ensemble_is_its_average_or_every_pair():
    graph = nodes(torch.randint(3, (120,)), 3)
    graph.other = graph.old + torch.randn(120, 3)
    members, new = [OLD, Reads("other")], graph.new.argmax(1)
    averaged = (graph.old.softmax(1) + graph.other.softmax(1)).argmax(1)
    pairs = fmean(float((own.argmax(1) != new).float().mean()) for own in (graph.old, graph.other))
    for reference in (members, study.record_predictions(gs.EnsembleModule.from_members(members), graph, id_key="uid")):
        found = [
            study.compare_release(NEW, reference, graph, id_key="uid", ensemble=how).summary["churn"].mean
            for how in ("average", "pairs")
        ]
        assert found == pytest.approx([float((averaged != new).float().mean()), pairs]) and found[0] != found[1]


def test_seed_noise():
    graph = nodes(torch.randn(120), 1)
    graph.update({f"seed{n}": graph.old + 0.3 * torch.randn(120, 1) for n in range(5)})
    *seeds, another = (Reads(f"seed{n}") for n in range(5))
    old, retrainings = (study.record_predictions(models, graph, id_key="uid") for models in (OLD, seeds))
    moves = [float((seed(graph) - graph.old).abs().mean()) for seed in seeds]
    bound = fmean(moves) + student.ppf(0.95, 3) * stdev(moves) * math.sqrt(1.25)
    for candidate, given in ((NEW, retrainings), (another, seeds)):
        change = study.compare_release(candidate, old, graph.subgraph(torch.randperm(120)), retrainings=given)
        assert change.seed_noise["mae"].bound == pytest.approx(bound) and change.exceeds_seed_noise == (
            candidate is NEW
        )
        assert study.check_release(change, within_seed_noise=True)[-1].passed == (candidate is another)
    fewer = study.record_predictions(seeds, graph.subgraph(torch.arange(100)), id_key="uid")
    with pytest.raises(ValueError, match="lack 20 of the matched"):
        study.compare_release(NEW, old, graph, retrainings=fewer)


@pytest.mark.parametrize("measure", ["churn", "top_k_overlap"])
def test_a_mere_seed_exceeds_the_noise_one_time_in_twenty(measure):
    draws = (0.3 + 0.02 * torch.randn(2000, 4)).tolist()
    assert 0.035 < fmean(_seed_noise(measure, first, others).exceeded for first, *others in draws) < 0.065


def test_intervals_cover_rare_flips_correlated_labels_and_differences():
    rows, ones = torch.arange(100).repeat_interleave(6), torch.ones(600)
    for truth, draw, units, is_share in (
        (0.01, lambda: torch.rand(600) < 0.01, None, True),
        (0.16, lambda: (torch.rand(100) < 0.2)[rows] & (torch.rand(600) < 0.8), rows, True),
        (math.sqrt(2 / math.pi), lambda: torch.randn(600).abs(), None, False),
    ):
        found = [estimate_ratio([(draw(), ones)], units, is_share=is_share) for _ in range(800)]
        assert 0.93 < fmean(estimate.low <= truth <= estimate.high for estimate in found) < 0.98


def test_labels_of_one_item_do_not_narrow_the_interval():
    once = nodes(torch.randint(2, (120, 1)), 1)
    thrice = once.clone().update({key: once[key].repeat(1, 3) for key in ("y", "old", "new")})
    first, second = (study.compare_release(NEW, OLD, graph).summary["churn"] for graph in (once, thrice))
    assert (first.low, first.high) == pytest.approx((second.low, second.high))


@pytest.mark.filterwarnings("ignore:The reference was recorded without")
def test_items_are_never_paired_by_mere_position():
    graph = nodes(torch.randint(3, (120,)), 3)
    numbered, named = study.record_predictions(OLD, graph), study.record_predictions(OLD, graph, id_key="uid")
    with pytest.warns(UserWarning, match="matched by their numbers"):
        assert study.compare_release(OLD, numbered, graph).summary["churn"].mean == 0
    for reference, data, options, message in (
        (numbered, graph.subgraph(torch.randperm(120)), {}, "not the recorded one"),
        (numbered, graph, {"id_key": "uid"}, "only their positions"),
        (named, graph, {"id_key": "team"}, "3 id.s. occur more than once"),
        (named, graph.clone().update({"uid": list(map(str, range(120)))}), {}, "are integers, and these are strings"),
        (named, graph.clone().update({"uid": torch.rand(120)}), {}, "integers, strings or dates"),
    ):
        with pytest.raises((ValueError, TypeError), match=message):
            study.compare_release(NEW, reference, data, **options)


def test_a_sampled_loader_gives_the_seeds_ids():
    graph = nodes(torch.randint(3, (120,)), 3)
    seeds, later = graph.team > 0, graph.subgraph(torch.randperm(120))
    old = study.record_predictions(OLD, sampled(graph, seeds, shuffle=True), id_key="uid")
    change = study.compare_release(NEW, old, sampled(later, later.team > 0, shuffle=True), groups="team")
    differ = graph.old.argmax(1) != graph.new.argmax(1)
    assert sorted(change.changed()["id"]) == graph.uid[seeds & differ].tolist() and change.num_matched == 80
    assert list(change.by_group("team")) == [1, 2]


@pytest.mark.parametrize(("lists", "length", "k"), [swept(1, 400, 20), (40, 20, 5)])
def test_the_interval_of_top_k_overlap_covers(lists, length, k):
    queries, found = torch.arange(lists).repeat_interleave(length), []
    task = task_for(stability.Decision("ranking", top_k=k))
    for old in torch.randn(300, 1, len(queries), 1):
        sides = (task.answers(v, queries=queries) for v in (old, old + 0.5 * torch.randn_like(old)))
        found.append(Change(task, *sides, torch.arange(len(queries))).estimates()["top_k_overlap"])
    truth = fmean(estimate.mean for estimate in found)
    assert 0.92 < fmean(estimate.low <= truth <= estimate.high for estimate in found) < 0.995


def test_an_old_module_on_a_grown_graph_names_the_remedy():
    with pytest.raises(IndexError) as caught:
        study.compare_release(Scorer(340), Scorer(300), customers(1))
    assert "record_predictions" in caught.value.__notes__[0]


def test_nan_for_a_new_item_alone_fails():
    graph = nodes(torch.randint(3, (120,)), 3)
    graph.new[110] = math.nan
    with pytest.warns(UserWarning, match="NaN or infinity for 1 item"):
        change, _ = a_month_apart(graph)
    assert [v.what for v in study.check_release(change, max_churn=1) if not v.passed] == [
        "items without a valid answer"
    ]


def test_limits_on_a_study_of_thresholds():
    graph, adapter = nodes(torch.randint(2, (120,)), 1), gs.ModelAdapter(threshold=0.7)
    result = stability.analyze_stability([OLD, NEW], graph, adapter=adapter, statistics=False)
    old, new = (own.sigmoid().flatten() >= 0.7 for own in (graph.old, graph.new))
    precision = fmean(precision_by_loop(own.flatten().tolist(), graph.y.tolist()) for own in (graph.old, graph.new))
    worst = max(float((old != new)[graph.y == y].float().mean()) for y in range(2))
    limits = {"min_positive_overlap": 1, "min_average_precision": 0, "group_limits": {"max_disagreement": 0}}
    verdicts = study.check_limits(result, **limits)
    assert [v.value for v in verdicts] == pytest.approx(
        [float((old & new).sum() / (old | new).sum()), precision, worst]
    )
    assert [v.passed for v in verdicts] == [False, True, False]
    with pytest.raises(ValueError, match="needs a ranking"):
        study.check_limits(result, min_top_k_overlap=0.5)


def test_limits_on_a_study_of_regression():
    graph = nodes(torch.randn(120), 1)
    graph.flat, graph.nan = torch.zeros(120), torch.full((120,), math.nan)
    sound, dead, diverged = (
        stability.analyze_stability([OLD, Reads(key)], graph, adapter=gs.ModelAdapter(tolerance=1), statistics=False)
        for key in ("new", "flat", "nan")
    )
    old, new = ((own.flatten() - graph.y).abs() <= 1 for own in (graph.old, graph.new))
    assert study.check_limits(sound, max_negative_flips=1)[0].value == pytest.approx((old != new).sum() / 240)
    assert [(v.passed, v.reason[:13]) for v in study.check_limits(dead, max_disagreement=1)] == [
        (True, ""),
        (False, "Member(s) [1]"),
    ]
    with pytest.warns(UserWarning, match="NaN"):
        verdicts = study.check_limits(diverged, max_negative_flips=1, max_mae=9)
    assert [(v.passed, v.reason) for v in verdicts] == [(False, "member(s) [1] returned NaN or infinity")] * 2
