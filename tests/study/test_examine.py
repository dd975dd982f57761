import pytest
import torch
from support.graphs import batch_of, graphs, loaders, node_graph
from support.models import GraphNet, NodeNet, make_trainer
from support.vgae import short_vgae
from torch_geometric.data.lightning import LightningNodeData
from torch_geometric.loader import DataLoader

import lightning_gnnstab as gs
from lightning_gnnstab import study


def test_node_ids_mean_the_same_in_both_halves():
    members, items = [NodeNet(), NodeNet()], [node_graph(seed, nodes=9, edges=12) for seed in range(9)]
    result = study.examine(members, items, explainers=["saliency"], max_explanations=4)
    for node, score in zip(result.agreement.ids.tolist(), result.agreement.scores[0].tolist(), strict=True):
        data = items[node // 9]
        mask = gs.explain(members[0], data, "saliency", index=node % 9)
        assert node in result.stability.ids
        assert score == pytest.approx(
            float(gs.score_explanations(members[0], data, mask, index=node % 9).score), abs=1e-6
        )


class Tuned(GraphNet):
    def __init__(self, scale=1.0):
        super().__init__()
        self.save_hyperparameters()

    def forward(self, x, edge_index, batch):
        self.last = super().forward(self.hparams.scale * x, edge_index, batch)
        return self.last


@pytest.mark.parametrize("scale", [1.0, -1.0])
def test_a_checkpoint_as_the_reference(scale, tmp_path, monkeypatch):
    members, old, batch = [Tuned(), Tuned()], Tuned(scale), batch_of(30)
    trainer = make_trainer(max_epochs=1)
    trainer.fit(old, *loaders(train=8, val=2))
    trainer.save_checkpoint("old.ckpt")
    monkeypatch.setenv("HOME", str(tmp_path))
    before, *now = (model.eval()(batch.x, batch.edge_index, batch.batch).argmax(1) for model in (old, *members))
    weights = members[0].head.weight.clone()
    flips = study.examine(members, batch, explainers=[], reference="~/old.ckpt").flips
    assert flips["churn"] == pytest.approx(float((torch.stack(now) != before).float().mean()))
    assert torch.equal(members[0].head.weight, weights)


def test_a_reference_that_is_none_of_these_models_is_named():
    members = [GraphNet(), GraphNet()]
    torch.save(GraphNet(classes=2).state_dict(), "other.pt")
    with pytest.raises(ValueError, match="other.pt do not fit GraphNet"):
        study.examine(members, graphs(3), reference="other.pt")
    with pytest.raises(TypeError, match="must be a module, an ensemble, .* got OrderedDict"):
        study.examine(members, graphs(3), reference=members[0].state_dict())


def data_module(package, **methods):
    return type("Molecules", (pytest.importorskip(package).LightningDataModule,), methods)()


def measured(data, **options):
    torch.manual_seed(0)
    return study.examine([GraphNet(), GraphNet()], data, explainers=[], **options).stability.probs


@pytest.mark.parametrize("package", ["lightning", "pytorch_lightning"])
def test_a_data_module_gives_the_loader_of_the_stage(package):
    parts = {"fit": graphs(4), "validate": graphs(5, start=10), "test": graphs(6, start=20)}

    def setup(self, stage):
        self.items = parts[stage]

    def loader(self):
        return DataLoader(self.items, 8)

    data = data_module(package, setup=setup, train_dataloader=loader, val_dataloader=loader, test_dataloader=loader)
    data.setup("fit")
    assert torch.equal(measured(data), measured(parts["test"]))
    assert torch.equal(measured(data, stage="val"), measured(parts["validate"]))
    with pytest.warns(UserWarning, match="no test loader"):
        found = measured(data_module(package, setup=setup, val_dataloader=lambda self: [loader(self)]))
    assert torch.equal(found, measured(parts["validate"]))
    with pytest.raises(ValueError, match="returns 2 loaders"):
        measured(data_module(package, setup=setup, test_dataloader=lambda self: [loader(self)] * 2))
    with pytest.raises(ValueError, match="no `train_dataloader`"):
        measured(data_module(package), stage="train")


@short_vgae()
def test_a_random_split_that_has_been_drawn_is_kept():
    def setup(self, stage):
        self.train, self.test = torch.utils.data.random_split(graphs(20), [14, 6])

    loaders = {f"{part}_dataloader": lambda self, p=part: DataLoader(getattr(self, p), 8) for part in ("train", "test")}
    with pytest.warns(UserWarning, match="setup drew random numbers"):
        measured(data := data_module("lightning", setup=setup, **loaders))
    torch.manual_seed(5)
    data.setup("fit")
    held_out = list(data.test)
    assert torch.equal(measured(data), measured(held_out))
    result = study.examine(
        [GraphNet(), GraphNet()], data, explainers=["saliency"], train_graphs=data, max_explanations=1
    )
    assert result.explainers.scores[0] == "oar"


def test_pygs_own_data_module():
    graph = node_graph()
    members = [NodeNet(), NodeNet()]
    found = study.examine(members, LightningNodeData(graph, loader="full"), explainers=[]).stability
    assert found.ids.tolist() == graph.test_mask.nonzero().flatten().tolist()


def test_class_names_that_do_not_fit_are_named():
    with pytest.warns(UserWarning, match="2 names for 3 classes"):
        measured(graphs(3), class_names=["a", "b"])
    with pytest.raises(TypeError, match="list of names"):
        measured(graphs(3), class_names={1: "a", 0: "b"})


def test_recorded_predictions_give_the_flips_of_their_model():
    items = [item.update({"name": f"graph {n}", "y": item.y % 2}) for n, item in enumerate(graphs(20))]
    old, members, adapter = GraphNet(2), [GraphNet(2), GraphNet(2)], gs.ModelAdapter(threshold=0.3)
    study.save_result(study.record_predictions(old, items[::-1], id_key="name", adapter=adapter), "old")
    found, expected = (study.examine(members, items, explainers=[], reference=r, adapter=adapter) for r in ("old", old))
    assert found.flips == pytest.approx(expected.flips) and len(found.flips) == 4 and found.flips["churn"] > 0
