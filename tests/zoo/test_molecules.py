import math
import sys
from pathlib import Path

import pytest
import torch
from support.models import make_trainer
from support.molecules import SMILES, assay_csv, write_csv
from torch_geometric.data import Batch
from torch_geometric.utils import from_smiles

import lightning_gnnstab as gs
from lightning_gnnstab import zoo

pytestmark = pytest.mark.filterwarnings("ignore:.*molecules were read", "ignore:No other row has the class")


def read(*labels, delimiter=",", **options):
    """A file with one molecule for each label."""
    rows = [f"{smiles}{delimiter}{label}" for smiles, label in zip(SMILES, labels, strict=False)]
    return zoo.read_molecules(write_csv(f"smiles{delimiter}y", *rows), **options)


def labels_of(table):
    return torch.cat([graph.y for graph in table.graphs]).tolist()


def test_graphs_are_pygs_with_names_classes_and_true_atoms():
    with pytest.warns(UserWarning, match=r"20 molecules.*invalid SMILES: 1 row \(4\).*label: 1 row \(7\)"):
        table = zoo.read_molecules(assay_csv(), "activity", name_column="Name", truth_smarts="c1ccccc1")
    assert (table.task, table.class_names) == ("classification", ["inactive", "active"])
    assert labels_of(table) == [0, 1] * 10 and table.rows[:5] == [2, 3, 5, 6, 8]
    toluene = table.graphs[1]
    assert (toluene.name, toluene.node_truth.tolist()) == ("mol 1", [False] + [True] * 6)
    assert all(torch.equal(toluene[key], from_smiles(SMILES[1])[key]) for key in ("x", "edge_index", "edge_attr"))


def test_several_tasks_keep_their_missing_labels():
    table = zoo.read_molecules(assay_csv(), ["oxygen", "ring"])
    assert (table.task, table.class_names) == ("multilabel", ["oxygen", "ring"])
    assert table.empty_labels == {"oxygen": [5, 7], "ring": [7]} and "“oxygen” is empty in 1 row (5)" in table.notes[2]
    assert table.graphs[2].name == "row 5" and math.isnan(table.graphs[2].y[0, 0]) and table.graphs[2].y[0, 1] == 0


def test_rows_are_those_that_a_spreadsheet_shows():
    lines = ["sep=;", "Assay 7;;", "", "name; SMILES ;y;", '"two\nlines";CCO;1,5', ";;", "x;CC O;2", "y;CCN;−1.200,5;"]
    Path("saved.csv").write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    table = zoo.read_molecules("saved.csv", name_column="name")
    assert (table.rows, table.invalid_rows, labels_of(table)) == ([4, 7], [6], [1.5, -1200.5])


@pytest.mark.parametrize("smiles", ["", "C1CC", "CC O", "CCÖ", "C(C)(C)(C)(C)C", "[Fe+7]"])
def test_an_invalid_smiles_is_left_out(smiles):
    assert zoo.read_molecules(write_csv("smiles,y", "C,0.5", f"{smiles},1.5")).invalid_rows == [3]


@pytest.mark.parametrize(
    ("labels", "options", "classes", "values"),
    [
        (["Yes", "no", "yes ", "Yes", "N/A"], {}, ["no", "Yes"], [1, 0, 1, 1]),
        (["soluble", "insoluble"], {}, ["insoluble", "soluble"], [1, 0]),
        (["blocker", "non-blocker"], {}, ["non-blocker", "blocker"], [1, 0]),
        (["low", "high", "mid"], {"classes": ["low", "mid", "high"]}, ["low", "mid", "high"], [0, 2, 1]),
        (["1.0", "0.0"], {}, ["0", "1"], [1, 0]),
        (["1", "-1", "3"], {"task": "classification"}, ["-1", "1", "3"], [1, 0, 2]),
        (["1", "0"], {"task": "regression"}, [], [1, 0]),
        (["1.250", "2e-1"], {}, [], [1.25, 0.2]),
        (["1,250", "0,5"], {"delimiter": ";"}, [], [1.25, 0.5]),
        (["1,250", "2"], {"delimiter": "\t", "decimal": ","}, [], [1.25, 2]),
        (['"1,250.5"', "2"], {}, [], [1250.5, 2]),
    ],
)
def test_labels_as_people_write_them(labels, options, classes, values):
    table = read(*labels, **options)
    assert table.classes == classes and labels_of(table) == pytest.approx(values)


@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [
        (["1.5", ">10"], {}, r"has text in 1 row \(3\), such as '>10'"),
        (["1.250", "2"], {"delimiter": ";"}, "'1.250' in row 2 of column 'y' could be 1.25 or 1250"),
        (["1.5", "2.5", "0,5"], {"delimiter": ";"}, r"another decimal mark than the rest in 1 row \(4\)"),
        (["1", "2", "3"], {}, "could be classes or values"),
        (["1", "2.5"], {"task": "classification"}, "have fractions"),
        (["a", "b"], {"classes": ["a", "c"]}, r"not among the `classes`.*\(3\), such as 'b'"),
        (["a", "A"], {}, "nothing to learn"),
        (["", ""], {}, "has no label"),
        (["0", "1,5"], {}, r"more cells than its header in 1 row \(3\)"),
        (["0", '"1', "0"], {}, "stray quotation mark from row 3"),
        (["0", "1"], {"label_columns": "z"}, "no column 'z' for `label_columns`. It has 'smiles', 'y'"),
        (["0", "1"], {"label_columns": ["y", "Y"]}, "once each"),
        (["0", "1"], {"smiles_column": "structure"}, "no header with a column 'structure'"),
        (["0", "1"], {"truth_smarts": "c1cc("}, "no valid SMARTS"),
        (["0", "1"], {"truth_smarts": "[Br]"}, "matches no molecule"),
    ],
)
def test_what_cannot_be_read_is_named(labels, options, message):
    with pytest.raises(ValueError, match=message):
        read(*labels, **options)


def test_doubtful_classes_draw_a_warning():
    with pytest.warns(UserWarning, match="'weak' counts as the positive class"):
        read("strong", "weak")
    with pytest.warns(UserWarning, match=r"No other row has the class of 1 row \(6\)"):
        read("active", "inactive", "active", "inactive", "activ")


def test_columns_that_do_not_go_together_are_refused():
    for columns, message in ((["ring", "logS"], "'ring' holds only 0 and 1"), (None, "Name what to predict")):
        with pytest.raises(ValueError, match=message):
            zoo.read_molecules(assay_csv(), columns)
    with pytest.raises(ValueError, match="Which of 'a' and 'b' means yes"):
        zoo.read_molecules(write_csv("smiles,u,v", "C,a,b", "N,b,a"), ["u", "v"])
    with pytest.raises(ValueError, match="2 columns named 'u'"):
        zoo.read_molecules(write_csv("smiles,u,u", "C,0,1", "N,1,0"), "u")


def test_another_encoding_and_a_missing_rdkit_are_named(monkeypatch):
    Path("old.csv").write_bytes("smiles,µM\nC,0.5".encode("cp1252"))
    with pytest.raises(ValueError, match="not UTF-8"):
        zoo.read_molecules("old.csv")
    monkeypatch.setitem(sys.modules, "rdkit", None)
    with pytest.raises(ImportError, match=r"lightning_gnnstab\[chem\]"):
        zoo.read_molecules(assay_csv(), "ring")


@pytest.mark.parametrize("columns", ["Activity", ["oxygen", "ring"], "logS"])
def test_the_model_learns_each_task(columns):
    data = zoo.MoleculeDataModule(assay_csv(), columns)
    torch.manual_seed(0)
    model = zoo.MoleculeGNN(**data.model_arguments, width=16, depth=1, lr=0.05)
    make_trainer(max_epochs=25, limit_val_batches=0).fit(model, data)
    batch = Batch.from_data_list(data.train)
    output = model(batch.x, batch.edge_index, batch.edge_attr, batch.batch).detach()
    summary = gs.analyze_stability([model, model], data.train, layers=[]).summary
    if columns == "logS":
        assert summary["error"].mean == pytest.approx(float((output[:, 0] - batch.y).abs().mean()), abs=1e-5)
        assert summary["error"].mean < 0.5 * float((batch.y - batch.y.mean()).abs().mean())
    else:
        assert summary["accuracy"].mean > 0.9
