import copy

import pytest
import torch
from support.graphs import batch_of, graphs, loaders
from support.models import Curves, GraphNet, make_trainer
from support.vgae import short_vgae
from torch_geometric.loader import DataLoader

import lightning_gnnstab as gs
from lightning_gnnstab import explanation

OLD = GraphNet()


def scaled(factor):
    return gs.ModelAdapter(forward=lambda module, data: factor * module(data.x, data.edge_index, data.batch))


def constant_loss(value):
    return lambda batch: torch.full((batch.num_graphs,), value)


PAIRS = {
    "churn adapter": lambda i: gs.ChurnCallback(adapter=[None, scaled(2)][i]),
    "churn reference": lambda i: gs.ChurnCallback(OLD, adapter=scaled(i + 1)),
    "adapter": lambda i: gs.OARCallback(ood=None, adapter=gs.ModelAdapter(directed=bool(i))),
    "ood or none": lambda i: gs.OARCallback(ood=[None, constant_loss(1.0)][i]),
    "ood": lambda i: gs.OARCallback(ood=constant_loss(i + 1.0)),
    "explainer": lambda i: gs.OARCallback(explanation.GNNExplainer(i + 1), None),
    "named explainer": lambda i: gs.OARCallback(["saliency", "random"][i], None, name="x"),
    "figures": lambda i: gs.OARCallback(ood=None, figures=bool(i)),
    "edge_fill": lambda i: gs.OARCallback(ood=None, insert_ratio=0.1, edge_fill={"edge_attr": torch.ones(2) * i}),
}


@pytest.mark.parametrize("argument", PAIRS)
def test_callbacks_that_differ_in_one_argument_log_what_each_logs_alone(argument):
    def run(*callbacks):
        torch.manual_seed(0)
        trainer = make_trainer(*callbacks, max_epochs=1, num_sanity_val_steps=0)
        trainer.fit(GraphNet(), *loaders(8, 4))
        return [float(value) for key, value in trainer.callback_metrics.items() if key.startswith("val/")]

    first, second = map(PAIRS[argument], range(2))
    assert first.state_key != second.state_key
    assert run(first) + run(second) == run(first, second)
    assert str(first.state_key) != str(second.state_key)


def test_equal_arguments_give_equal_keys():
    first, second = (gs.OARCallback({"a": "random"}, adapter=gs.ModelAdapter(directed=True)) for _ in range(2))
    assert first.state_key == second.state_key == copy.deepcopy(first).state_key
    with pytest.raises(RuntimeError, match="more than one stateful callback"):
        make_trainer(first, second)


@short_vgae()
def test_each_of_two_gets_its_own_state_back():
    def run(max_epochs, sets, path=None):
        torch.manual_seed(0)
        oars, curves = [gs.OARCallback(train_graphs=items, num_samples=3) for items in sets], Curves()
        trainer = make_trainer(
            *oars, gs.ChurnCallback(), gs.ChurnCallback(adapter=scaled(2)), curves, max_epochs=max_epochs
        )
        model, train = GraphNet(dropout=0, lr=0.1), DataLoader(graphs(16), 8)
        trainer.fit(model, train, loaders(val=5)[1], ckpt_path=path, weights_only=True)
        trainer.save_checkpoint(f"{max_epochs}.ckpt")
        return curves.rows, [float(oar.ood(batch_of(3)).sum()) for oar in oars]

    sets = [graphs(4), graphs(4, start=50)]
    (start, losses), (rest, restored) = run(1, sets), run(2, sets[::-1], "1.ckpt")
    assert restored == losses and losses[0] != losses[1]
    assert len(torch.load("1.ckpt", weights_only=True)["callbacks"]) == 4
    assert start + rest == run(2, sets)[0]


def test_the_checkpoint_of_a_subclass_with_its_own_hook_holds_plain_keys():
    class Noting(gs.ChurnCallback):
        def on_save_checkpoint(self, trainer, module, checkpoint):
            checkpoint["note"] = "mine"

    callback = Noting()
    trainer = make_trainer(callback, max_epochs=1)
    trainer.fit(GraphNet(), *loaders(4, 4))
    trainer.save_checkpoint("own.ckpt")
    assert list(torch.load("own.ckpt", weights_only=True)["callbacks"]) == [str(callback.state_key)]
