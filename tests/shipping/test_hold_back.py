"""Holding changes back, against a loop that lets them through one by one."""

import numpy as np
import pandas as pd
import pytest
import torch
from support.graphs import node_graph
from support.models import NodeNet
from support.sweeps import crossed
from support.tables import OPTIONS, THRESHOLD, decisions, measure, month, read, shared

import lightning_gnnstab as gs

BUDGETS = [
    ("binary", "max_churn"),
    ("threshold", "max_churn"),
    ("threshold", "min_positive_overlap"),
    ("classes", "max_churn"),
    ("labels", "max_churn"),
    ("labels", "min_positive_overlap"),
    ("values", "max_churn"),
    ("values", "max_mae"),
    ("lists", "min_top_k_overlap"),
]


def changes(task, name, old, new):
    """Each as its evidence and the cells that it changes."""
    then, now = decisions(task, old), decisions(task, new)
    first, second = (table[np.atleast_1d(OPTIONS[task]["scores"])].to_numpy() for table in (old, new))
    if task == "lists":
        both = sum(t.groupby("user")["s"].transform(lambda s: (s - s.mean()) / s.std(ddof=0)) for t in (old, new))
        for _, own in both.groupby(old["user"]):
            entering = own[(now > then)[own.index, 0]].sort_values(ascending=False).index
            for one, other in zip(entering, own[(now < then)[own.index, 0]].sort_values().index, strict=True):
                yield both[one] - both[other], ([one, other], 0)
        return
    for row, column in np.argwhere(abs(then - now) > (0 if name == "mae" else 0.5)):
        both, a, b = first[row] + second[row], then[row, column], now[row, column]
        if task in ("classes", "values"):
            yield abs(b - a) if task == "values" else both[b] - both[a], (row, column)
        else:
            threshold = {"binary": 0.5, "threshold": THRESHOLD, "labels": [0.3, 0.6][column]}[task]
            yield (b - a) * (both[column] - 2 * threshold), (row, column)


def by_hand(task, argument, budget, old, new):
    then, now, name = decisions(task, old), decisions(task, new), argument[4:]
    served = np.where(abs(then - now) > 0.5, then, now) if name == "churn" else then.copy()
    for _, cells in sorted(changes(task, name, old, new), key=lambda change: -change[0]):
        tried = served.copy()
        tried[cells] = now[cells]
        if (measure(name, then, tried) - budget) * (1 if argument.startswith("max") else -1) > 1e-12:
            break
        served = tried
    return served


def answers_in(record, task, table):
    frame = record.to_frame(wide=True)
    keys = ["user", "film"] if task == "lists" else ["account"]
    frame = table[keys].merge(frame, left_on=keys, right_on=["source", "destination"] if task == "lists" else ["id"])
    return frame.filter(regex="^answer").to_numpy(), frame.filter(regex="^held(_p[ab])?$").to_numpy()


@pytest.mark.parametrize(("case", "share"), crossed(BUDGETS, [0.3, 0, 0.1, 1]))
def test_the_budget_is_met_exactly_by_the_changes_with_most_evidence(case, share):
    (task, argument), name = case, case[1][4:]
    tables = month(task, 0), month(task, 1)
    (old, new), records = shared(*tables), [read(task, table) for table in tables]
    plain = measure(name, decisions(task, old), decisions(task, new))
    budget = share * plain if argument.startswith("max") else 1 - share * (1 - plain)
    served = gs.hold_back(records[1], records[0], **{argument: budget})
    expected, (found, held) = by_hand(task, argument, budget, old, new), answers_in(served, task, old)
    np.testing.assert_allclose(found, expected)
    assert (held == (expected != decisions(task, new))).all() and held.any() == (share < 1)
    fresh = tables[1][~tables[1]["account"].isin(old["account"])].reset_index(drop=True)
    np.testing.assert_allclose(answers_in(served, task, fresh)[0], decisions(task, fresh))
    gs.save_result(served, "served")
    change = gs.compare_release("served", records[0])
    assert all(gs.check_release(change, **{argument: budget})) and change.to_frame()["held"].sum() == held.sum()
    unlabelled = gs.hold_back(*(read(task, table, labels=None) for table in tables[::-1]), **{argument: budget})
    assert torch.equal(unlabelled.outputs, served.outputs)
    plain_change = gs.compare_release(records[1], records[0])
    if name == plain_change.main_measure:
        row = plain_change.held_back([share]).iloc[0]
        assert row[name] == pytest.approx(change.summary[name].mean) and row["held"] == held.sum()
        assert row.iloc[2:].to_dict() == pytest.approx(change.summary.candidate_quality)


def table_of(*scores, **columns):
    return pd.DataFrame({"id": range(len(scores)), "score": scores, **columns})


def test_an_item_is_held_for_so_many_releases_also_through_files():
    table_of(0.1, 0.1, 0.9).to_csv("served.csv", index=False)
    counts, candidate = [], table_of(0.6, 0.1, 0.9)
    for _ in range(2):
        served = gs.hold_back(candidate, "served.csv", max_churn=0, max_releases=2)
        served.to_frame().to_csv("served.csv", index=False)
        counts.append(served.held_for.flatten().tolist())
    assert (
        counts == [[1, 0, 0], [2, 0, 0]]
        and gs.hold_back(candidate, served, max_churn=0, max_releases=None).held_for[0] == 3
    )
    with pytest.warns(UserWarning, match="`max_churn` is not kept.*0.3333"):
        table = gs.hold_back(candidate, "served.csv", max_churn=0, max_releases=2).to_frame()
    assert table["answer"].tolist() == [1, 0, 1] and not table["held"].any()
    stale_first = gs.hold_back(table_of(0.6, 0.99, 0.9), served, max_churn=0.34, max_releases=2)
    assert stale_first.held_for.flatten().tolist() == [0, 1, 0]


def test_a_new_positive_need_never_be_held():
    old, new = table_of(0.1, 0.6, 0.9, 0.1), table_of(0.55, 0.01, 0.9, 0.1)
    held = [
        gs.hold_back(new, old, max_churn=0.25, hold_new_positives=flag).to_frame()["held"] for flag in (True, False)
    ]
    assert [own.tolist() for own in held] == [[True, False, False, False], [False, True, False, False]]
    with pytest.raises(ValueError, match="needs a binary"):
        gs.hold_back(*(read("classes", month("classes", n)) for n in (0, 1)), max_churn=0, hold_new_positives=False)


def test_a_held_answer_survives_a_new_threshold():
    old, new = (gs.read_predictions(table_of(0.25, 0.1, 0.9), adapter=gs.ModelAdapter(threshold=t)) for t in (0.2, 0.3))
    for candidate, release, answers in ((new, old, [1, 0, 1]), (old, new, [0, 0, 1])):
        served = gs.hold_back(candidate, release, max_churn=0)
        assert served.to_frame()["answer"].tolist() == answers and served.decision == candidate.decision


def test_classes_are_aligned_and_a_dropped_one_is_not_served():
    def named(names, *rows):
        table = pd.DataFrame(rows, columns=list(names)).assign(id=range(len(rows)))
        return gs.read_predictions(table, scores=list(names), adapter=gs.ModelAdapter(class_names=list(names)))

    old = named("abc", (0.6, 0.3, 0.1), (0.1, 0.1, 0.8), (0.1, 0.8, 0.1))
    new = named("dba", (0.5, 0.1, 0.4), (0.1, 0.5, 0.4), (0.1, 0.8, 0.1))
    served = gs.hold_back(new, old, max_churn=0.34).to_frame()
    assert served["answer"].tolist() == [2, 1, 1] and served["held"].tolist() == [True, False, False]
    assert served.filter(like="score_").sum(axis=1).tolist() == pytest.approx([1, 1, 1])


def test_equal_scores_in_a_list():
    def lists(*scores):
        return gs.read_predictions(table_of(*scores), adapter=gs.ModelAdapter(top_k=2))

    old = lists(1.0, 2.0, 3.0, 4.0)
    assert (
        gs.compare_release(gs.hold_back(lists(5.0, 5.0, 5.0, 0.0), old, min_top_k_overlap=1), old)
        .summary["top_k_overlap"]
        .mean
        == 1
    )


@pytest.mark.parametrize("form", ["model", "list", "average"])
def test_a_candidate_that_runs(form):
    graph, old, seeds = node_graph(), NodeNet().eval(), [NodeNet().eval() for _ in range(1 + (form != "model"))]
    graph.account, graph.test_mask = torch.arange(graph.num_nodes) + 50, torch.ones_like(graph.test_mask)
    candidate = {"model": seeds[0], "list": seeds, "average": gs.average(seeds) if form == "average" else None}[form]
    then, now = (torch.stack([m(graph.x, graph.edge_index).softmax(1) for m in own]).mean(0) for own in ([old], seeds))
    a, b, rows = then.argmax(1), now.argmax(1), torch.arange(graph.num_nodes)
    evidence = ((then + now)[rows, b] - (then + now)[rows, a]).masked_fill(a == b, -9)
    expected = a.index_put((top := evidence.topk(int(0.1 * len(a))).indices,), b[top])
    for release in (old, gs.record_predictions(old, graph, id_key="account")):
        served = gs.hold_back(candidate, release, graph, max_churn=0.1, id_key="account")
        assert served.to_frame()["answer"].tolist() == expected.tolist() != b.tolist()
        assert served.made_from["held back"] == "max_churn=0.1" and served.ids[0].tolist() == graph.account.tolist()


def test_a_matrix_of_queries_and_candidates():
    class Scores(torch.nn.Linear):
        def forward(self, x):
            return super().forward(x) @ x.t()

    graph, adapter = node_graph(), gs.ModelAdapter(top_k=4)
    graph.account = torch.arange(graph.num_nodes)
    del graph.y
    old, new = (
        gs.record_predictions(Scores(graph.num_features, graph.num_features), graph, id_key="account", adapter=adapter)
        for _ in range(2)
    )
    served, slots = gs.hold_back(new, old, min_top_k_overlap=0.8), 4 * len(old.ids[0])
    lists = [set(map(tuple, own.to_frame().query("answer == 1")[["id", "label"]].values)) for own in (old, served)]
    assert len(lists[0] & lists[1]) == np.ceil(0.8 * slots)
    as_table = gs.read_predictions(served.to_frame(wide=True), adapter=adapter)
    assert gs.compare_release(as_table, old).summary["top_k_overlap"].mean == pytest.approx(
        np.ceil(0.8 * slots) / slots
    )


def test_what_cannot_be_held_safely():
    old = table_of(0.1, 0.9, 0.2)
    with pytest.raises(ValueError, match="Give a budget"):
        gs.hold_back(old, old)
    with pytest.raises(ValueError, match="one budget"):
        gs.hold_back(old, old, max_churn=0, max_mae=0)
    with pytest.raises(ValueError, match="`mae` does not fit"):
        gs.hold_back(old, old, max_mae=0)
    with pytest.raises(ValueError, match="No id occurs"):
        gs.hold_back(old.assign(id=[7, 8, 9]), old, max_churn=0)
    with pytest.raises(ValueError, match="decisions and no scores"):
        gs.hold_back(*[pd.DataFrame({"id": [1, 2], "answer": [0, 1]})] * 2, max_churn=0)
    with pytest.warns(UserWarning, match="same answer. Holding back hides"):
        gs.hold_back(table_of(0.1, 0.1, 0.1), old, max_churn=0)
    graph, broken = node_graph(), NodeNet()
    torch.nn.init.constant_(next(broken.parameters()), torch.nan)
    with pytest.raises(ValueError, match="NaN or infinity, which holding back would hide"):
        gs.hold_back(broken, NodeNet(), graph, max_churn=0)
