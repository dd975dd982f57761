"""The molecule classes of release ba61f94. The record is never regenerated."""

import pytest
from torch_geometric.data import Batch

from lightning_gnnstab import zoo
from release import inputs
from release.ba61f94.tasks import assay
from release.pins import Pins

pytestmark = pytest.mark.filterwarnings("ignore:.*Left out")

pins = Pins("ba61f94/molecules")
COLUMNS = {"classification": "Activity", "regression": "logS", "multilabel": ["oxygen", "ring"]}


def described(table):
    names = ("rows", "task", "label_columns", "classes", "class_names", "invalid_rows", "empty_labels")
    first = {key: table.graphs[0][key] for key in ("x", "edge_index", "edge_attr", "smiles", "name")}
    return {name: getattr(table, name) for name in names} | {"y": [g.y for g in table.graphs], "first": first}


def answers(model, graphs):
    batch = Batch.from_data_list(list(graphs)[:3])
    return model(batch.x, batch.edge_index, batch.edge_attr, batch.batch)


def molecules(columns):
    table, data = zoo.read_molecules(assay(), columns, name_column="Name"), zoo.MoleculeDataModule(assay(), columns)
    model = inputs.seeded(zoo.MoleculeGNN(**data.model_arguments, width=4, depth=2), scale=0.3)
    loaders = data.val_dataloader(), data.test_dataloader()
    return {
        "table": described(table),
        "held out": [[graph.smiles for graph in loader.dataset] for loader in loaders],
        "arguments": data.model_arguments,
        "shapes": {name: value.shape for name, value in model.state_dict().items()},
        "answers": answers(model, table.graphs),
    }


for task, columns in COLUMNS.items():
    pins.add(task, molecules, columns)


@pins.case
def given_classes_and_truth():
    table = zoo.read_molecules(assay(), "Activity", classes=["active", "inactive"], truth_smarts="[#8]")
    return [[graph.name, graph.y, graph.node_truth] for graph in table.graphs[:2]]


@pytest.mark.parametrize("name", pins.cases)
def test_molecules_keep_their_values(name):
    pins.check(name)
