"""Node classifiers whose depth is not the number of their layers' calls, against the whole graph."""

import pytest
import torch
import torch_geometric.nn as G
from support import reference
from support.graphs import ByHop, graph, node_graph
from support.models import NodeNet, make_trainer
from support.sweeps import crossed
from torch import nn
from torch_geometric.data import Batch
from torch_geometric.loader import NodeLoader
from torch_geometric.utils import degree, scatter, to_dense_adj, to_undirected

import lightning_gnnstab as gs

ONE_AT_A_TIME = {"ratio": 1e-6, "num_samples": 128}
INDEX = [3, 8, 21]


def mean(x, edge_index):
    return scatter(x[edge_index[0]], edge_index[1], dim_size=len(x), reduce="mean")


def count(d):
    return degree(d.edge_index[1], d.num_nodes).unsqueeze(1)


class Steps(nn.Module):
    def __init__(self, steps):
        super().__init__()
        self.steps, self.head, self.embed = steps, nn.LazyLinear(3), nn.Embedding(40, 4)
        self.a, self.b, self.gcn, self.far = G.SAGEConv(4, 4), G.SAGEConv(4, 4), G.GCNConv(4, 4), G.APPNP(12, 0.5)
        self.back, self.typed = G.SAGEConv(4, 4, flow="target_to_source"), G.RGCNConv(4, 4, 3)
        self.scripted = torch.jit.script(Mean())

    def forward(self, data):
        return 3 * self.head(self.steps(self, data).tanh())


class Mean(nn.Module):
    def forward(self, x, edge_index):
        return x.index_add(0, edge_index[1], x[edge_index[0]]) / 2


def ones(d):
    return torch.ones(d.num_nodes, 4)


MODELS = {
    "scatter": (lambda m, d: mean(d.x, d.edge_index), 1, False),
    "scatter without self-loops": (
        lambda m, d: mean(mean(mean(d.x, d.edge_index), d.edge_index), d.edge_index),
        3,
        False,
    ),
    "scatter, then a layer": (lambda m, d: m.a(mean(d.x, d.edge_index), d.edge_index), 2, False),
    "detached scatter": (lambda m, d: m.a(mean(d.x.detach(), d.edge_index), d.edge_index), 2, False),
    "scripted": (lambda m, d: m.scripted(m.scripted(d.x, d.edge_index), d.edge_index), 2, False),
    "dense": (lambda m, d: to_dense_adj(d.edge_index, max_num_nodes=d.num_nodes)[0].t() @ d.x, 1, False),
    "two towers": (lambda m, d: m.gcn(d.x, d.edge_index) + m.a(d.x, d.edge_index), 1, False),
    "an unused layer": (lambda m, d: [m.b(h := m.a(d.x, d.edge_index), d.edge_index), h][1], 1, False),
    "relations": (lambda m, d: m.typed(m.a(d.x, d.edge_index), d.edge_index, d.edge_type), 2, False),
    "there and back": (lambda m, d: m.back(m.a(d.x, d.edge_index), d.edge_index), 2, True),
    "made undirected": (lambda m, d: m.a(d.x, to_undirected(d.edge_index)), 1, True),
    "codes": (lambda m, d: m.a(mean(m.embed(d.z), d.edge_index), d.edge_index), 2, False),
    "codes in floats": (lambda m, d: mean(m.embed(d.code.long()), d.edge_index), 1, False),
    "faint": (lambda m, d: m.far(m.embed(d.z), d.edge_index), 12, False),
    "no features": (lambda m, d: m.gcn(m.gcn(ones(d), d.edge_index), d.edge_index), 2, False),
    "degrees alone": (lambda m, d: mean(count(d), d.edge_index), 2, True),
    "neighbours' degrees": (lambda m, d: m.a(d.x + mean(count(d), d.edge_index), d.edge_index), 2, False),
    "labels": (
        lambda m, d: d.x + mean(mean(m.embed(d.y) * d.train_mask.unsqueeze(1), d.edge_index), d.edge_index),
        2,
        False,
    ),
    "ids": (lambda m, d: m.a(m.embed(d.own_index), d.edge_index), 1, False),
    "a constant": (lambda m, d: m.a(d.x, d.edge_index) + d.prior, 1, False),
    "sparse features": (lambda m, d: m.a(torch.sparse.mm(d.words, m.embed.weight), d.edge_index), 1, False),
}


def rich_graph():
    data = node_graph(directed=True, edges=64)
    data.z, data.edge_type, data.own_index = torch.randint(5, (40,)), data.edge_index.sum(0) % 3, torch.arange(40)
    data.code, data.prior, data.words = data.z.float(), torch.randn(4), (torch.rand(40, 40) < 0.1).float().to_sparse()
    data.far_edge_index = graph(9, 40, 30).edge_index
    return data


def scores(model, data, index=INDEX, **options):
    model(data)
    mask = torch.zeros(len(index), data.num_edges).bool()
    return gs.score_explanations(model, data, mask, index=index, **ONE_AT_A_TIME, **options).score.tolist()


def expected(model, data, hops, both_ways=False):
    def delete(data, unit):
        return reference.without(data, unit, ("edge_attr", "edge_type"))

    fields = {node: reference.field(data, node, hops, both_ways) for node in INDEX}
    assert all(fields.values())
    return [reference.one_deletion(lambda g, n=n: model(g)[n], data, field, delete) for n, field in fields.items()]


@pytest.mark.filterwarnings("error:The model")
@pytest.mark.parametrize("name", MODELS)
def test_the_field_is_what_the_model_reads(name):
    steps, hops, both_ways = MODELS[name]
    model, data = Steps(steps), rich_graph()
    assert scores(model, data) == pytest.approx(expected(model, data, hops, both_ways), abs=2e-6)


def test_a_scripted_model():
    class Whole(nn.Module):
        def __init__(self):
            super().__init__()
            self.mean, self.head = Mean(), nn.Linear(4, 3)

        def forward(self, x, edge_index):
            return self.head(self.mean(self.mean(x, edge_index), edge_index))

    model, data = torch.jit.script(Whole()), rich_graph()
    found = gs.score_explanations(model, data, torch.zeros(3, data.num_edges).bool(), index=INDEX, **ONE_AT_A_TIME)
    assert found.score.tolist() == pytest.approx(expected(lambda g: model(g.x, g.edge_index), data, 2), abs=2e-6)


WHOLE = {
    "second edges": (
        lambda m, d: m.a(d.x, d.edge_index) + m.b(d.x, d.far_edge_index),
        "also reads along.*far_edge_index",
    ),
    "by position": (lambda m, d: m.a(m.embed.weight, d.edge_index), "reads the whole graph"),
    "centred": (lambda m, d: (h := m.a(d.x, d.edge_index)) - h.mean(0), "reads the whole graph"),
    "highest degree": (lambda m, d: m.a(d.x, d.edge_index) * count(d) / count(d).max(), "reads the whole graph"),
}


@pytest.mark.parametrize("name", WHOLE)
def test_a_model_that_cannot_be_cropped_is_run_whole_once_its_depth_is_given(name):
    model, data = Steps(WHOLE[name][0]), rich_graph()
    with pytest.raises(ValueError, match=f"{WHOLE[name][1]}.*num_hops"):
        scores(model, data)
    with pytest.warns(UserWarning, match="run whole"):
        found = scores(model, data, adapter=gs.ModelAdapter(num_hops=1))
    assert found == pytest.approx(expected(model, data, 1), abs=2e-6)


def test_each_graph_of_a_batch_has_its_own_flat_vector():
    model = Steps(lambda m, d: m.a(d.x, d.edge_index) + d.prior.view(-1, 4)[d.batch])
    items = [node_graph(seed, directed=True, edges=64).update({"prior": torch.randn(4)}) for seed in (1, 0)]
    wanted = expected(lambda g: model(Batch.from_data_list([g])), items[1], 1)
    assert scores(model, Batch.from_data_list(items[1:])) == pytest.approx(wanted, abs=2e-6)
    assert scores(model, Batch.from_data_list(items), [40 + node for node in INDEX]) == pytest.approx(wanted, abs=2e-6)


class Trimming(NodeNet):
    def __init__(self, stock, seeds_alone):
        super().__init__()
        self.gnn, self.seeds_alone = stock(4, 8, 2, 3, act="tanh"), seeds_alone

    def forward(self, data):
        counts = {
            "num_sampled_nodes_per_hop": data.num_sampled_nodes,
            "num_sampled_edges_per_hop": data.num_sampled_edges,
        }
        out = 3 * self.gnn(data.x, data.edge_index, **counts)
        return out[: data.batch_size] if self.seeds_alone else out

    def loss(self, data, mask):
        return nn.functional.cross_entropy(self(data)[: data.batch_size], data.y[: data.batch_size])


def without_in_its_hop(data, unit):
    gone = torch.tensor([tuple(sorted(edge)) == unit for edge in data.edge_index.t().tolist()])
    smaller = reference.without(data, unit)
    smaller.num_sampled_edges = [int((~part).sum()) for part in gone.split(data.num_sampled_edges)]
    return smaller


@pytest.mark.filterwarnings("error:The model")
@pytest.mark.parametrize(
    ("stock", "disjoint", "seeds_alone"), crossed([G.GraphSAGE, G.GCN], [False, True], [True, False])
)
def test_trimmed_and_disjoint_samples(stock, disjoint, seeds_alone):
    data, model = node_graph(), Trimming(stock, seeds_alone)
    loader = NodeLoader(data, ByHop(data, disjoint), input_nodes=torch.tensor([3, 8, 21, 17, 0]), batch_size=4)

    def nothing(model, batch):
        return torch.zeros(batch.num_edges).bool()

    before = [model.eval()(batch)[: batch.batch_size].argmax(1) for batch in loader]
    trainer = make_trainer(gs.OARCallback(nothing, None, **ONE_AT_A_TIME), gs.ChurnCallback(), max_epochs=1)
    trainer.fit(model.train(), loader, loader)
    after = [model.eval()(batch)[: batch.batch_size].argmax(1) for batch in loader]
    wanted = [
        reference.one_deletion(lambda g, n=n: model(g)[n], batch, reference.field(batch, n, 2), without_in_its_hop)
        for batch in loader
        for n in range(batch.batch_size)
    ]
    assert float(trainer.callback_metrics["val/simoar"]) == pytest.approx(sum(wanted) / 5, abs=2e-6)
    assert float(trainer.callback_metrics["val/churn"]) == pytest.approx(
        float((torch.cat(before) != torch.cat(after)).float().mean())
    )
    batch = next(iter(loader))
    assert gs.explain(model, batch, "saliency", index=[0]).any()
