"""Tables as records, against plain pandas."""

import json
from pathlib import Path
from uuid import UUID

import numpy as np
import pandas as pd
import pytest
import torch
from support.graphs import node_graph
from support.models import NodeNet, make_trainer
from support.sweeps import crossed, swept
from support.tables import CLASSES, OPTIONS, TOP_K, decisions, measure, month, read, shared
from torch_geometric.loader import DataLoader

import lightning_gnnstab as gs
from lightning_gnnstab.cli import main
from lightning_gnnstab.sheets import _table


@pytest.fixture(params=["small", swept("as if large")])
def size(request, monkeypatch):
    if request.param != "small":
        monkeypatch.setattr(_table, "_MANY_TEXTS", 10)


def saved(table, name):
    if name == "frame":
        return table
    if name.endswith("parquet"):
        table.set_index("account").to_parquet(name)
    else:
        table.to_csv(name, index=False, sep="\t" if "tsv" in name else ",")
    return name


@pytest.mark.parametrize(
    ("task", "name"), crossed(OPTIONS, ["frame", "a.csv", "a.csv.gz", "a.parquet", "a.tsv", "a.CSV.zip"])
)
@pytest.mark.usefixtures("size")
def test_each_task_in_each_form(task, name):
    old, new = month(task, 0), month(task, 1)
    change = gs.compare_release(read(task, new), read(task, saved(old, name), groups="region"))
    old, new = shared(old, new)
    then, now = decisions(task, old), decisions(task, new)
    assert (change.num_matched, change.num_new, change.num_vanished) == (220, 20, 20)
    for name in {"churn", "mae", "positive_overlap", "top_k_overlap"} & set(change.summary):
        assert change.summary[name].mean == pytest.approx(measure(name, then, now))
    north, main_measure = (old["region"] == "NA").to_numpy(), "top_k_overlap" if task == "lists" else "churn"
    if task != "lists":
        assert change.by_group("region")["NA"][main_measure].mean == pytest.approx(
            measure("churn", then[north], now[north])
        )
        assert set(change.changed()["id"]) == set(old["account"][(abs(then - now) > 0.5).any(1)])
        truth = (
            new[np.atleast_1d(OPTIONS[task]["labels"])].replace({c: n for n, c in enumerate(CLASSES)}).to_numpy(float)
        )
        expected = abs(now - truth).mean() if task == "values" else (now == truth).mean()
        assert list(change.summary.candidate_quality.values())[-1] == pytest.approx(expected)


@pytest.mark.parametrize("task", OPTIONS)
@pytest.mark.usefixtures("size")
def test_a_record_goes_back_to_a_table_and_again_to_a_record(task):
    table = month(task, 0)
    record = read(task, table, groups="region")
    gs.save_result(record, "kept")
    gs.load_result("kept").to_frame(wide=True).to_csv("again.csv", index=False)
    again = gs.read_predictions("again.csv", adapter=OPTIONS[task].get("adapter"), groups="region")
    torch.testing.assert_close((again.outputs, again.target), (record.outputs, record.target))
    assert again.groups == record.groups and gs.compare_release(again, record).num_matched == len(table)
    assert record.made_from == {"table": "The table"} and gs.load_result("kept").made_at == record.made_at


@pytest.mark.parametrize("task", ["binary", "classes", "labels", "values"])
def test_decisions_alone(task):
    def decided(table):
        own = pd.DataFrame(decisions(task, table)).add_prefix("said")
        own = own.replace(dict(enumerate(CLASSES))) if task == "classes" else own
        return read(task, table.join(own), scores=None, answers=list(own))

    old, new = month(task, 0), month(task, 1)
    expected = measure("churn", *(decisions(task, own) for own in shared(old, new)))
    for candidate in (decided(new), read(task, new)):
        change = gs.compare_release(candidate, decided(old))
        assert change.summary["churn"].mean == pytest.approx(expected)
        assert "average_precision" not in change.summary.candidate_quality


@pytest.mark.usefixtures("size")
def test_tables_that_hold_only_their_lists():
    old, new = shared(month("lists", 0), month("lists", 1))
    expected = measure("top_k_overlap", decisions("lists", old), decisions("lists", new))

    def lists(table):
        table = table.assign(rank=table.groupby("user")["s"].rank(ascending=False)).query(f"rank <= {TOP_K}")
        return gs.read_predictions(
            table, id_key=["user", "film"], answers="rank", adapter=gs.ModelAdapter(task="ranking")
        )

    for sides in ((lists(new), lists(old)), (read("lists", new), lists(old)), (lists(new), read("lists", old))):
        verdicts = gs.check_release(gs.compare_release(*sides), min_top_k_overlap=0.1)
        assert all(verdicts) and verdicts[-1].value == pytest.approx(expected)


@pytest.mark.usefixtures("size")
def test_several_tables_are_members():
    tables = [month("binary", number).rename(columns={"account": "id", "p": "score"}) for number in (1, 2, 3)]
    votes = pd.concat([table.set_index("id")["score"] > 0.5 for table in tables], axis=1).to_numpy()
    tables[0].to_csv("one.csv", index=False)
    result = gs.analyze_stability(["one.csv", *tables[1:]])
    expected = np.mean([(votes[:, a] != votes[:, b]).mean() for a, b in ((0, 1), (0, 2), (1, 2))])
    assert result.summary["disagreement"].mean == pytest.approx(expected) and len(result.worst(1)[0].id) == 5
    assert "item" in gs.report.findings(result)[0]


@pytest.mark.parametrize("as_text", [False, True])
@pytest.mark.usefixtures("size")
def test_a_table_against_a_model_that_runs(as_text):
    graph, old, new = node_graph(), NodeNet().eval(), NodeNet().eval()
    numbers = torch.arange(graph.num_nodes) * 7
    graph.account = list(map(str, numbers.tolist())) if as_text else numbers
    then, now = (model(graph.x, graph.edge_index).detach() for model in (old, new))
    pd.DataFrame(then.numpy()).add_prefix("z").assign(account=numbers).to_csv("old.csv", index=False)
    record = gs.read_predictions("old.csv", id_key="account", scores=["z0", "z1", "z2"], output="logits")
    flips = (then.argmax(1) != now.argmax(1)).float()
    assert gs.compare_release(new, record, graph).summary["churn"].mean == pytest.approx(flips[graph.test_mask].mean())
    logged = make_trainer(gs.ChurnCallback(record)).validate(new, DataLoader([graph]), verbose=False)[0]
    assert logged["val/churn"] == pytest.approx(flips[graph.val_mask].mean())
    words = pd.DataFrame({"account": numbers, "said": np.array(["z", "m", "a"])[then.argmax(1)]})
    said = gs.read_predictions(words, id_key="account", answers="said")
    with pytest.raises(ValueError, match="are words.*class_names"):
        gs.compare_release(new, said, graph)
    named = gs.compare_release(new, said, graph, adapter=gs.ModelAdapter(class_names=["z", "m", "a"]))
    assert named.summary["churn"].mean == pytest.approx(flips[graph.test_mask].mean())


def test_the_usual_columns_are_matched_by_their_names():
    table = month("classes", 0).rename(columns=lambda name: {"account": "id"}.get(name, name.replace("p_", "score_")))
    change = gs.compare_release(table.iloc[:, ::-1], table)
    assert change.summary["churn"].mean == 0 and change.class_names == CLASSES[::-1]


@pytest.mark.parametrize("task", ["classes", "labels"])
def test_named_columns_are_matched_in_any_order_and_backwards(task):
    table, options = month(task, 0), OPTIONS[task]
    adapter = gs.ModelAdapter(multilabel=task == "labels" or None)
    first, second = (
        read(task, own, scores=options["scores"][::step], labels=None, adapter=adapter)
        for own, step in ((table, 1), (table.assign(n=range(240))[::-1], -1))
    )
    assert gs.compare_release(first, second).summary["churn"].mean == 0


def test_classes_that_count_from_1_and_other_names():
    stars = [1, 2, 4, 3, 1]
    table = pd.DataFrame(np.eye(6)[stars, 1:], columns=range(1, 6)).assign(
        id=[UUID(int=n) for n in (1, 2, 4, 3, 9)], y=stars
    )
    scored, said = gs.read_predictions(table, scores=range(1, 6), labels="y"), gs.read_predictions(table, answers="y")
    for change in (gs.compare_release(scored, said), gs.compare_release(said, scored)):
        assert change.summary["churn"].mean == 0 and scored.ids[0][0] == str(UUID(int=1))
    assert gs.compare_release(scored, said).summary.candidate_quality == {"accuracy": 1}
    table = pd.DataFrame({"id": [2, 1], "p_fraud": [0.9, 0.1], "y": ["fraud", "legit"]})[::-1]
    assert gs.read_predictions(table, scores="p_fraud", labels="y").target.flatten().tolist() == [0, 1]


def test_held_answers_for_several_targets_go_through_a_file():
    adapter = gs.ModelAdapter(tolerance=0.1)
    old, new = (
        gs.read_predictions(month("labels", n), id_key="account", scores=["pa", "pb"], adapter=adapter) for n in (0, 1)
    )
    served = gs.hold_back(new, old, max_churn=0.1)
    served.to_frame(wide=True).to_csv("served.csv", index=False)
    again = gs.read_predictions("served.csv", adapter=adapter)
    assert torch.equal(again.held_for, served.held_for) and again.class_names == ["pa", "pb"]
    assert gs.compare_release(again, old).summary["churn"].mean == pytest.approx(0.1)


CLEAN = "id,score,label\n007,0.25,0\nNA,0.75,1\n12,0.5,\n"


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffid,score,label\r\n007,0.25,0\r\nNA,0.75,1\r\n12,0.5,\r\n",
        "sep=;\nid;score;label\n007;0,25;0\nNA;0,75;1\n12;0,5;\n",
        "March,,\n\n ID , Score ,Label,\n007, 25% ,no,\n,,,\nNA ,75%,YES,\n12,50 %,N/A,\n\n",
        'id\tscore\tlabel\n"007"\t2.5E-01\tFALSE\nNA\t.75\tTRUE\n12\t0.50\n',
        'id,score,label\n007,"0,25",0.0\nNA,"0,75",1.0\n12,"0,5",nan\n',
    ],
)
@pytest.mark.parametrize("rows_at_once", [2, 2**20])
def test_a_file_as_it_is_saved_or_typed(text, rows_at_once, monkeypatch):
    monkeypatch.setattr(_table, "_ROWS_AT_ONCE", rows_at_once)
    Path("a.csv").write_text(text, "utf-8", newline="")
    record = gs.read_predictions("a.csv")
    assert record.ids == [["007", "NA", "12"]] and record.outputs.flatten().tolist() == [0.25, 0.75, 0.5]
    assert record.target.flatten().nan_to_num(9).tolist() == [0, 1, 9]


def test_a_long_column_with_decimal_commas_or_a_late_fault():
    table = month("values", 0, 1500)
    table.to_csv("a.csv", sep=";", decimal=",", index=False)
    assert read("values", "a.csv").outputs.flatten().tolist() == table["v"].tolist()
    table.astype({"v": object}).assign(v=lambda own: own["v"].mask(own.index == 1400, "1.5")).to_csv(
        "a.csv", sep=";", decimal=",", index=False
    )
    Path("b.csv").write_text(Path("a.csv").read_text().replace(".", ",").replace(";1,5;", ";1.5;"))
    with pytest.raises(ValueError, match=r"another decimal mark.*1 row \(1402\)"):
        read("values", "b.csv")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "13,high,1\n", r"a.csv: Column 'score' should hold numbers.*1 row \(5\), such as 'high'"),
        (CLEAN + "\n13,,1\n", r"'score' has no number in 1 row \(6\)"),
        (CLEAN + "13,1.5,1\n", r"no probability in 1 row \(5\), such as 1.5.*logits"),
        (CLEAN + "Total,0.5,1\n", r"has a total and no id in 1 row \(5\)"),
        (CLEAN + ",0.5,1\n", r"has no id in 1 row \(5\)"),
        (CLEAN + "007,0.5,1\n", r"repeats an id in 2 rows \(2, 5\), such as '007'"),
        (CLEAN + "1.23457E+15,0.5,1\n", r"lost digits of an id in 1 row \(5\)"),
        (CLEAN + "13,0.5,2\n", r"'label' has no class in 1 row \(5\)"),
        (CLEAN + "13,0,5,1\n", r"more cells than its header in 1 row \(5\)"),
        (CLEAN + "13,0,5,1,1,1\n", "more cells than its header"),
        (CLEAN + '"13,0.5,1\n', "stray quotation mark"),
        ("id,score,label\n1,0.5,fraud\n2,0.1,ok\n", "classes 'fraud' and 'ok'.*class_names"),
        ("id,score,answer\n1,0.3,1\n2,0.1,0\n", r"does not follow from the scores in 1 row \(2\).*threshold"),
        ("id,score_a,score_b\n1,0.7,0.7\n", "do not add up to 1.*multilabel"),
        ("id,risk\n1,0.5\n", "columns 'id' and 'risk'. Name"),
        ("account,score\n1,0.5\n", "no header with a column 'id'"),
        ("id,score,score\n1,0.5,0.5\n", "2 columns named 'score'"),
        ("id,score\n", "has no rows"),
        ("", "empty|no header"),
        ("id,score\ncafé,0.5\n", "not UTF-8"),
    ],
)
def test_bad_rows_are_named(text, message):
    Path("a.csv").write_text(text, "cp1252")
    with pytest.raises(ValueError, match=message):
        gs.read_predictions("a.csv")


def test_ids_that_have_lost_their_zeros_are_noticed():
    Path("a.csv").write_text("id,score\n007,0.2\n120,0.3\n")
    Path("b.csv").write_text("id,score\n7,0.2\n120,0.3\n")
    with pytest.raises(ValueError, match="'007' and the other the number 7.*leading zeros"):
        gs.compare_release("b.csv", "a.csv")


@pytest.mark.usefixtures("size")
def test_the_commands_need_no_model(capsys):
    old, new = month("threshold", 0), month("threshold", 1)
    old.to_csv("march.csv", index=False)
    new.drop(columns=["y", "region"]).to_parquet("april.parquet")
    flags = ["--id_key=account", "--scores=p", "--adapter={threshold: 0.3}"]
    gate = ["gate", "march.csv", "--candidate=april.parquet", *flags, "--labels=y", "--max_churn=0.05"]
    assert main([*gate, "--groups=region", "--group_limits={max_churn: 1}", "--json=gate.json", "--out=change"]) == 1
    found, pair = json.loads(Path("gate.json").read_text()), shared(old, new)
    assert found["measures"]["churn"]["mean"] == pytest.approx(
        measure("churn", *(decisions("threshold", t) for t in pair))
    )
    assert found["quality"]["candidate"]["accuracy"] == pytest.approx(
        (decisions("threshold", pair[1])[:, 0] == pair[1]["y"]).mean()
    )
    assert found["verdicts"][-1]["reason"].startswith("region ") and not all(gs.load_result("change").verdicts)
    for flag, message in (
        ("--groups=zone", "'zone', which neither side has"),
        ("--labels=z", "no column 'z' for `labels`"),
    ):
        assert main([*gate, flag]) == 2 and message in capsys.readouterr().err
    hold = ["hold_back", "march.csv", "--candidate=april.parquet", *flags, "--max_churn=0.05", "--out=served.csv.gz"]
    assert main(hold) == 0 and main(hold) == 2 and "--overwrite" in capsys.readouterr().err
    served = pd.read_csv("served.csv.gz", dtype={"id": str})
    assert served["id"].tolist() == new["account"].tolist() and served["held"].any()
    assert main(["gate", "march.csv", "--candidate=served.csv.gz", *flags, "--max_churn=0.05"]) == 0
