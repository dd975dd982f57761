"""Every form of model and data, through every function of the explanations, gives what the plain form gives."""

from dataclasses import is_dataclass
from functools import cache

import lightning as L
import pytest
import torch
from support.graphs import graphs, node_graph, sampled
from support.models import GraphNet, NodeNet, make_trainer
from support.sweeps import crossed, sample_of
from torch_geometric.data import Batch, Data, InMemoryDataset
from torch_geometric.data.lightning import LightningNodeData
from torch_geometric.loader import DataLoader, RandomNodeLoader

import lightning_gnnstab as gs
from lightning_gnnstab import explanation as ex

TRAINING, HELD_OUT = graphs(6, start=50), graphs(5)
BATCH = Batch.from_data_list(HELD_OUT)
MASK = torch.rand(BATCH.num_edges, generator=torch.Generator().manual_seed(0))
FEW = {"num_samples": 3}
FILL = FEW | {"edge_fill": {"edge_attr": 0}}


class InMemory(InMemoryDataset):
    def __init__(self, items):
        super().__init__()
        self.data, self.slices = self.collate(items)


class Splits(L.LightningDataModule):
    def setup(self, stage):
        self.training, self.validation, self.testing = TRAINING, HELD_OUT[:2], HELD_OUT

    def train_dataloader(self):
        return DataLoader(self.training, 4, shuffle=True)

    def val_dataloader(self):
        return DataLoader(self.validation, 2)

    def test_dataloader(self):
        return DataLoader(self.testing, 2)


DATA = {
    "list": list,
    "data set": InMemory,
    "shuffling loader": lambda items: DataLoader(items, 2, shuffle=True),
    "two loaders": lambda items: [DataLoader(items[:3], 2, shuffle=True), DataLoader(items[3:], 1)],
    "list of batches": lambda items: list(DataLoader(items, 2)),
    "data module": lambda items: Splits(),
}


@cache
def members():
    with torch.random.fork_rng():
        torch.manual_seed(1)
        return GraphNet(), GraphNet()


@cache
def generator():
    return ex.fit_generator(TRAINING, epochs=1)


def of_mask(function, **constant):
    return lambda model, data, **more: function(model, data, MASK, **constant | more)


def table(model, data, explainer="saliency", **more):
    found = gs.compare_explainers(model, data, [explainer], num_random=1, scores=["simoar"], **FEW | more)
    return found.ids, found.member_lifts or found.lifts


def agreement(model, data, **more):
    found = ex.explanation_agreement(model, data, **FEW | more)
    return found.ids, found.overlap, found.scores


OF_ONE_MODEL = {
    "explain": lambda model, data, **more: gs.explain(model, data, "saliency", **more),
    "score_explanations": of_mask(gs.score_explanations, **FEW),
    "removal_score": of_mask(ex.removal_score),
    "fidelity": of_mask(ex.fidelity),
    "robust_fidelity": of_mask(ex.robust_fidelity, drop=0.5, **FEW),
    "generative_score": lambda *given, **more: ex.generative_score(*given, MASK, generator(), **FILL | more),
    "unfaithfulness": of_mask(ex.unfaithfulness),
    "attribution_auroc": of_mask(ex.attribution_auroc),
    "recall_precision": of_mask(ex.recall_precision),
    "minimum_perturbation": of_mask(ex.minimum_perturbation, budget=10, max_steps=1),
    "lift": of_mask(ex.lift, num_random=1, **FEW),
    "Metric": lambda *given, **more: gs.SimOARMetric(**FEW)(*given, MASK, **more),
    "compare_explainers": table,
    "recall_ladder": lambda *given, **more: ex.recall_ladder(*given, steps=[0.5], **FEW | more),
}
OF_MEMBERS = {
    "compare_explainers of members": table,
    "explain_consensus": ex.explain_consensus,
    "explanation_agreement": agreement,
}
DOORS = OF_ONE_MODEL | OF_MEMBERS


def numbers(result):
    result = vars(result) if is_dataclass(result) else result
    if isinstance(result, dict | tuple):
        return torch.cat([numbers(part) for part in (result.values() if isinstance(result, dict) else result)])
    return torch.as_tensor(result).flatten().float()


def assert_same(found, expected):
    assert numbers(expected).nan_to_num().any()
    torch.testing.assert_close(numbers(found), numbers(expected), equal_nan=True)


def plain_model(door):
    return list(members()) if door in OF_MEMBERS else members()[0]


@cache
def plain(door):
    return DOORS[door](plain_model(door), BATCH)


@pytest.mark.parametrize(("door", "form"), crossed(DOORS, DATA))
def test_every_form_of_data(door, form):
    data, expected, state = DATA[form](HELD_OUT), plain(door), torch.get_rng_state()
    assert_same(DOORS[door](plain_model(door), data), expected)
    assert torch.equal(torch.get_rng_state(), state)


def saved(model):
    torch.save(model.state_dict(), "second.ckpt")
    return "second.ckpt"


SEVERAL = {
    "tuple": lambda first, second: (first, second),
    "ensemble": lambda *both: gs.EnsembleModule.from_members(list(both)),
    "module and checkpoint": lambda first, second: [first, saved(second)],
}


@pytest.mark.parametrize(("door", "form"), crossed([door for door in DOORS if door != "recall_ladder"], SEVERAL))
def test_every_form_of_several_models(door, form):
    """They are members where several are taken, and elsewhere their average."""
    are_members = door in OF_MEMBERS or door == "compare_explainers"
    expected = DOORS[door](list(members()) if are_members else gs.average(members()), BATCH)
    assert_same(
        DOORS[door](SEVERAL[form](*members()), BATCH, **({} if door == "Metric" else {"device": "cpu"})), expected
    )


def test_a_record_cannot_be_explained():
    with pytest.raises(TypeError, match="`model` has to run here"):
        gs.explain(gs.record_predictions(members()[0], BATCH), BATCH, "saliency")


def logged(**options):
    callback = gs.OARCallback(**FEW | options)
    return make_trainer(callback).validate(members()[0], DataLoader(HELD_OUT, 5), verbose=False)[0]["val/oar"]


LEARNERS = {
    "fit_ood": lambda data: gs.fit_ood(data, epochs=1)(BATCH),
    "fit_generator": lambda data: ex.fit_generator(data, epochs=1).state_dict(),
    "donors": lambda data: gs.score_explanations(members()[0], BATCH, MASK, perturb="features", donors=data, **FEW),
    "explain": lambda data: gs.explain(members()[0], BATCH, ex.CXPlain(epochs=1), train_graphs=data),
    "compare_explainers": lambda data: table(members()[0], BATCH, ex.CXPlain(epochs=1), train_graphs=data),
    "consensus": lambda data: ex.explain_consensus(members(), BATCH, ex.CXPlain(epochs=1), train_graphs=data),
    "OARCallback": lambda data: logged(train_graphs=data),
}


@pytest.mark.parametrize("door", LEARNERS)
@pytest.mark.parametrize("form", sample_of(["data module", "data set", "shuffling loader"], ["data module"]))
def test_every_form_of_training_data(door, form):
    assert_same(LEARNERS[door](DATA[form](TRAINING)), LEARNERS[door](TRAINING))


def test_a_data_module_gives_the_split_of_the_stage():
    assert_same(table(members()[0], Splits(), stage="val"), table(members()[0], HELD_OUT[:2]))


def test_streams_labels_beside_graphs_and_a_loaders_own_collation():
    model, call = members()[0], OF_ONE_MODEL["score_explanations"]
    expected = call(model, BATCH, target="label")
    pairs = [(Data(item.x, item.edge_index), int(item.y)) for item in HELD_OUT]
    for data in (iter(HELD_OUT), iter(DataLoader(HELD_OUT, 2)), pairs, DataLoader(pairs, 2, shuffle=True)):
        assert_same(call(model, data, target="label"), expected)
    by_x = gs.ModelAdapter(forward=lambda module, data: module(data.x, data.edge_index, data.x_batch))
    assert_same(call(model, DataLoader(HELD_OUT, 2, follow_batch=["x"]), target="label", adapter=by_x), expected)


def test_nodes_count_through_all_graphs():
    model, first, second = NodeNet(), node_graph(0), node_graph(1)
    expected = gs.explain(model, second, "saliency", index=[5])
    for data in ([second], LightningNodeData(second, loader="full")):
        assert_same(gs.explain(model, data, "saliency", index=[5]), expected)
    found = gs.explain(model, DataLoader([first, second], shuffle=True), "saliency", index=[45])
    assert_same(found[:, first.num_edges :], expected)


@pytest.mark.parametrize(
    "loader",
    [
        lambda graph: sampled(graph, torch.arange(4)),
        lambda graph: list(sampled(graph, graph.test_mask)),
        lambda graph: RandomNodeLoader(graph, 2),
    ],
)
def test_parts_of_a_graph_are_not_one_batch(loader):
    with pytest.raises(ValueError, match="do not join into one"):
        gs.explain(NodeNet(), loader(node_graph()), "saliency", index=[0])


@pytest.mark.parametrize(
    ("data", "error"), [([], ValueError), (iter([]), ValueError), ("a.pt", TypeError), (3, TypeError)]
)
def test_what_is_no_data_is_named(data, error):
    with pytest.raises(error, match="`batch`"):
        gs.explain(members()[0], data, "saliency")


@pytest.mark.parametrize("door", OF_MEMBERS)
def test_each_member_answers_a_graph_once(door):
    models, data, whole = [NodeNet(), NodeNet()], node_graph(nodes=200, edges=150), []
    data.test_mask[9:] = False

    def forward(module, batch):
        if torch.equal(batch.x, data.x):
            whole.append(module)
        return module(batch.x, batch.edge_index)

    index = {"index": [2, 5]} if door == "explain_consensus" else {}
    DOORS[door](models, data, adapter=gs.ModelAdapter(forward=forward), **index)
    assert whole == models
