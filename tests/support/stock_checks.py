"""A stock model against brute force, and stacked against in turn. What is refused stands in docs/limits.md."""

import copy
from functools import partial
from pathlib import Path

import pytest
import torch
from torch import nn
from torch_geometric.data import Batch
from torch_geometric.loader import DataLoader

import lightning_gnnstab as gs

from . import reference
from .models import make_trainer
from .stock import EDGE_KEYS, NODES, Classifier, stock_graph

ONE_AT_A_TIME = {"ratio": 1e-6, "num_samples": 64}
LIMITS = (Path(__file__).parents[2] / "docs" / "limits.md").read_text()
UNSTACKABLE = "".join(line for line in LIMITS.splitlines() if "cannot be [stacked]" in line)
QUIET = pytest.mark.filterwarnings("ignore:The model.*(slow|edge_index)", "ignore:.*`validation_step`")
delete = partial(reference.without, edge_keys=EDGE_KEYS)


def graphs_for(stock, count):
    return [stock_graph(seed, stock.nodes or 5 + seed % 3, 6 + seed % 3) for seed in range(count)]


def built(stock, by_graph, data):
    torch.manual_seed(0)
    model = Classifier(stock, by_graph).eval()
    model(Batch.from_data_list([data]))
    return model


def check_churn(stock):
    graphs = graphs_for(stock, 8)
    loader = DataLoader(graphs, 1 if stock.nodes else 4)
    model = built(stock, True, graphs[0])

    def votes():
        with torch.no_grad():
            return torch.cat([model.eval()(batch).argmax(1) for batch in loader])

    before, trainer = votes(), make_trainer(gs.ChurnCallback(), max_epochs=1, num_sanity_val_steps=0)
    trainer.fit(model.train(), loader, loader)
    assert float(trainer.callback_metrics["val/churn"]) == float((before != votes()).float().mean())


def check_simoar_of_graphs(name, stock):
    graphs = graphs_for(stock, 1 if stock.nodes else 3)
    model, batch = built(stock, True, graphs[0]), Batch.from_data_list(graphs)
    found = gs.score_explanations(model, batch, torch.zeros(batch.num_edges).bool(), **ONE_AT_A_TIME).score
    expected = [reference.one_deletion(lambda g: model(Batch.from_data_list([g])), g, delete=delete) for g in graphs]
    assert found.tolist() == pytest.approx(expected, abs=2e-6, rel=1e-3)
    assert name == "MLP" or max(map(abs, expected)) > 1e-5


def check_simoar_of_nodes(name, stock):
    data = stock_graph(1, NODES, 34, directed=True)
    data.y = torch.arange(NODES) % 3
    model, batch, index = (
        built(stock, False, data),
        Batch.from_data_list([data]),
        data.edge_index[1].bincount().topk(2)[1],
    )
    score = partial(gs.score_explanations, model, batch, torch.zeros(2, data.num_edges).bool(), index=index)
    if stock.hops is None:
        with pytest.raises(ValueError, match="reads the whole graph.*num_hops"):
            score(**ONE_AT_A_TIME)
        assert f"`{name}`" in LIMITS
        score = partial(score, adapter=gs.ModelAdapter(num_hops=2))
    both_ways, hops = stock.both_ways, 2 if stock.hops is None else stock.hops
    expected = [
        reference.one_deletion(
            lambda g, node=node: model(Batch.from_data_list([g]))[node],
            data,
            reference.field(data, node, hops, both_ways),
            delete,
        )
        for node in index.tolist()
    ]
    assert score(**ONE_AT_A_TIME).score.tolist() == pytest.approx(expected, abs=2e-6, rel=1e-3)
    assert name == "MLP" or max(map(abs, expected)) > 1e-5


def check_stacked_or_refused(name, stock):
    items = [stock_graph(seed, stock.nodes or 6, 7) for seed in range(1 if stock.nodes else 2)]

    class Member(Classifier):
        def __init__(self, *args):
            super().__init__(*args)
            self.first, self.of_edges = nn.Linear(4, 4), nn.Linear(2, 2)

        def forward(self, data):
            """The stock model's inputs are learned, and so differ between members."""
            return super().forward(
                copy.copy(data).update({"x": self.first(data.x), "edge_attr": self.of_edges(data.edge_attr)})
            )

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.01)

    def member():
        model = Member(stock, True)
        model(Batch.from_data_list(items))
        if name == "RGATConv":
            model.core.l2.data.zero_()  # PyG never sets it
        return model

    def fitted(runner):
        ensemble = gs.EnsembleModule(member, 2, vary=["init"], runner=runner)
        make_trainer(max_epochs=1, limit_val_batches=0).fit(ensemble, DataLoader(items, 2))
        return ensemble.state_dict()

    if f"`{name}`" in UNSTACKABLE:
        with pytest.raises(NotImplementedError, match="cannot stack(?!.*on its own differs)"):
            fitted("stacked")
    else:
        torch.testing.assert_close(fitted("stacked"), fitted("sequential"), atol=1e-5, rtol=1e-4)
