"""Graph classifiers in other people's styles, against one graph at a time."""

import warnings

import lightning as L
import pytest
import torch
import torch_geometric.nn as G
from support import reference
from support.graphs import graph, graphs
from support.models import make_trainer
from support.sweeps import crossed, sample_of
from torch import nn
from torch_geometric.data import Batch, Data
from torch_geometric.loader import DataLoader
from torch_geometric.utils import degree, sort_edge_index, to_dense_batch, to_torch_csr_tensor, to_undirected

import lightning_gnnstab as gs

ONE_AT_A_TIME = {"ratio": 1e-6, "num_samples": 64}


class Pooled(nn.Module):
    """``step(model, data)`` gives rows of nodes or of graphs."""

    def __init__(self, step):
        super().__init__()
        self.step, self.conv, self.other = step, G.GraphConv(4, 4), G.GraphConv(4, 4)
        self.cheb, self.head = G.ChebConv(4, 4, 3, normalization=None), nn.LazyLinear(3)

    def forward(self, data):
        rows = self.step(self, data).tanh()
        return 3 * self.head(G.global_mean_pool(rows, data.batch) if len(rows) == data.num_nodes else rows)


def scores(model, items, **options):
    batch = Batch.from_data_list(items, **options.pop("collate", {}))
    model(batch)
    return gs.score_explanations(model, batch, torch.zeros(batch.num_edges).bool(), **ONE_AT_A_TIME, **options).score


def expected(model, items, delete=reference.without, **collate):
    return [
        reference.one_deletion(lambda g: model(Batch.from_data_list([g], **collate)), g, None, delete) for g in items
    ]


def degrees(d):
    return degree(d.edge_index[1], d.num_nodes).unsqueeze(1)


DEPENDENT = {
    "largest eigenvalue": lambda m, d: m.cheb(d.x, d.edge_index),
    "highest degree": lambda m, d: m.conv(d.x, d.edge_index) * degrees(d) / degrees(d).max(),
    "largest feature": lambda m, d: m.conv(d.x / d.x.abs().max(), d.edge_index),
    "smallest feature": lambda m, d: m.conv(d.x - d.x.min(), d.edge_index),
    "largest code": lambda m, d: m.conv(d.x * (d.z / d.z.max()).unsqueeze(1), d.edge_index),
    "heaviest edge": lambda m, d: m.conv(d.x, d.edge_index, d.edge_attr[:, 0] / d.edge_attr.abs().max()),
    "largest activation": lambda m, d: (h := m.conv(d.x, d.edge_index)) / h.abs().max(),
    "padding": lambda m, d: to_dense_batch(m.conv(d.x, d.edge_index), d.batch)[0].mean(1),
    "position": lambda m, d: m.conv(d.x, d.edge_index) + torch.arange(d.num_nodes).unsqueeze(1).sin(),
    "number of edges": lambda m, d: m.conv(d.x, d.edge_index) * 10 / (1 + d.num_edges),
}


@pytest.mark.parametrize(("step", "sizes"), crossed(DEPENDENT, [(4, None), (1, None), (4, 60)]))
def test_a_score_does_not_depend_on_batch_mates(step, sizes):
    count, chunk_size = sizes
    items = [graph(seed, 5 + 2 * seed, 5 + 3 * seed) for seed in range(count)]
    for scale, item in enumerate(items, 1):
        item.x, item.z = item.x * scale, torch.arange(item.num_nodes) + 1
    model = Pooled(DEPENDENT[step])
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        found = scores(model, items, chunk_size=chunk_size)
    assert found.tolist() == pytest.approx(expected(model, items), abs=1e-5)
    assert count == 1 or any("depends on the other graphs" in str(warning.message) for warning in caught)


def with_extras(count):
    items = graphs(count)
    for number, item in enumerate(items):
        item.far_edge_index = graph(50 + number, item.num_nodes, item.num_edges // 2).edge_index
        item.far_edge_weight, item.descriptors = torch.rand(item.num_edges), torch.randn(14)
        item.root_index, item.protein, item.name = torch.tensor([3]), torch.randn(3 + number, 4), "ab"[number % 2]
    return items


IRREGULAR = {
    "second edges": lambda m, d: m.conv(d.x, d.edge_index) + m.other(d.x, d.far_edge_index, d.far_edge_weight),
    "flat vector": lambda m, d: m.conv(d.x, d.edge_index) + d.descriptors.view(-1, 14)[d.batch, :4],
    "root": lambda m, d: m.conv(d.x, d.edge_index)[d.root_index],
    "follow_batch": lambda m, d: m.conv(d.x, d.edge_index) + G.global_max_pool(d.protein, d.protein_batch)[d.batch],
    "strings": lambda m, d: m.conv(d.x, d.edge_index) + torch.tensor([[n == "a"] for n in d.name])[d.batch],
    "num_graphs": lambda m, d: G.global_add_pool(m.conv(d.x, d.edge_index), d.batch, d.num_graphs) / 5,
}


@pytest.mark.filterwarnings("error:The model")
@pytest.mark.parametrize(("step", "count"), crossed(IRREGULAR, [1, 3]))
def test_irregular_attributes_are_stacked(step, count):
    """The first graph has as many descriptors, and far edges, as it has edges."""
    model, items, collate = Pooled(IRREGULAR[step]), with_extras(count), {"follow_batch": ["protein"]}
    assert scores(model, items, collate=collate).tolist() == pytest.approx(expected(model, items, **collate), abs=2e-6)


def test_a_root_outlives_its_edges():
    item = Data(torch.randn(4, 4), torch.tensor([[0, 1, 2, 3], [1, 0, 3, 2]]), root_index=torch.tensor([3]))
    model = Pooled(IRREGULAR["root"])

    def delete(data, unit):
        nodes = [2, 3] if unit == (0, 1) else [0, 1, 3]
        return Data(data.x[nodes], torch.tensor([[0, 1], [1, 0]]), root_index=torch.tensor([len(nodes) - 1]))

    found = scores(model, [item], drop_isolated=True, adapter=gs.ModelAdapter(edge_keys=[]))
    assert found.tolist() == pytest.approx(expected(model, [item], delete), abs=2e-6)


def test_an_adjacency_beside_the_edge_index_loses_its_edges_too():
    def with_matrix(item):
        item.adj_t = to_torch_csr_tensor(item.edge_index.flip(0), item.edge_attr[:, 0], item.num_nodes)
        return item

    model, items = Pooled(lambda m, d: d.adj_t @ m.conv(d.x, d.edge_index)), [with_matrix(graph(0))]
    found = scores(model, items)
    assert found.tolist() == pytest.approx(
        expected(model, items, lambda *a: with_matrix(reference.without(*a))), abs=2e-6
    )


def test_a_model_that_reads_other_edges_than_the_batchs_draws_a_warning():
    with pytest.warns(UserWarning, match="same without any edge"):
        scores(Pooled(lambda m, d: m.conv(d.x, d.far_edge_index)), with_extras(2))


def test_an_attribute_of_no_graph_is_named():
    batch, model = (
        Batch.from_data_list(graphs(3)),
        Pooled(lambda m, d: m.conv(d.x, d.edge_index) + d.late.view(-1, 4)[d.batch]),
    )
    batch.late = torch.randn(12)
    model(batch)
    with pytest.raises(ValueError, match=r"belong to no graph.*\['late'\]"):
        gs.score_explanations(model, batch, batch.edge_truth)


@pytest.mark.parametrize("nodes", [3, 6])
def test_a_squeezed_row_is_one_graphs_classes(nodes):
    class Squeezing(Pooled):
        def forward(self, data):
            return super().forward(data).squeeze()

    model, items = Squeezing(lambda m, d: m.conv(d.x, d.edge_index)), [graph(0, nodes, 3)]
    assert scores(model, items, chunk_size=1).tolist() == pytest.approx(expected(model, items), abs=2e-6)


class Ranking(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.pool, self.second = G.GraphConv(4, 32), G.SAGPooling(32), G.GraphConv(32, 3)

    def forward(self, data):
        x, edge_index, _, batch, _, _ = self.pool(
            self.first(data.x, data.edge_index), data.edge_index, batch=data.batch
        )
        return G.global_add_pool(self.second(x, edge_index), batch)


def test_ties_in_top_k_pooling_are_broken_as_for_the_graph_alone():
    model, items = Ranking(), [graph(seed, 14, 11) for seed in range(6)]
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "The model")
        assert scores(model, items).tolist() == pytest.approx(expected(model, items), abs=2e-6)
    rings = [torch.stack([torch.arange(size), torch.arange(size).roll(1)]) for size in (8, 9, 12)]
    items = [Data(torch.ones(ring.size(1), 4), to_undirected(ring)) for ring in rings]
    with pytest.warns(UserWarning, match="tied nodes"):
        assert scores(model, items).tolist() == pytest.approx(expected(model, items), abs=2e-6)


def test_the_callback_joins_batches_in_which_a_flat_vector_fits_the_nodes_or_edges():
    class Validating(Pooled, L.LightningModule):
        def validation_step(self, data):
            self(data)

    items = [graph(0, 6, 7), graph(1, 14, 9), graph(2, 6, 8)]
    items = [item.update({"descriptors": torch.randn(14)}) for item in items]
    model = Validating(IRREGULAR["flat vector"])
    callback = gs.OARCallback(lambda model, batch: torch.zeros(batch.num_edges).bool(), None, **ONE_AT_A_TIME)
    logged = make_trainer(callback).validate(model, DataLoader(items), verbose=False)[0]
    assert logged["val/simoar"] == pytest.approx(sum(expected(model, items)) / 3, abs=2e-6)


@pytest.mark.filterwarnings("ignore:The model.*slow")
@pytest.mark.parametrize("seed", sample_of(range(6), [0, 1]))
def test_ties_that_only_a_deletion_makes(seed):
    torch.manual_seed(seed)
    model, items = Ranking(), [graph(4 * seed + number, 7, 9) for number in range(3)]
    model.pool = G.EdgePooling(32)

    def forward(data):
        x, edge_index, batch, _ = model.pool(model.first(data.x, data.edge_index), data.edge_index, data.batch)
        return G.global_mean_pool(model.second(x, edge_index), batch)

    model.forward = forward
    assert scores(model, items).tolist() == pytest.approx(expected(model, items), abs=1e-5)


class InSequence(G.SAGEConv):
    """PyG compiles one ``propagate`` for a class, which after an LSTM aggregation takes no sparse adjacency."""


def test_inserted_edges_keep_the_order_of_destinations():
    model, batch = Pooled(lambda m, d: m.conv(d.x, d.edge_index)), Batch.from_data_list(graphs(2))
    model.conv, batch.edge_index = InSequence(4, 4, aggr="lstm"), sort_edge_index(batch.edge_index, sort_by_row=False)
    model(batch)
    options = {"insert_ratio": 0.2, "edge_fill": {"edge_attr": 0}}
    assert gs.score_explanations(model, batch, batch.edge_truth, **options).score.abs().min() > 0


def test_a_models_error_names_the_option_behind_it():
    model = Pooled(lambda m, d: torch.stack([h.mean(0) for h in m.conv(d.x, d.edge_index).split(d.atoms.tolist())]))
    items = [item.update({"atoms": item.num_nodes}) for item in graphs(2)]
    with pytest.raises(RuntimeError, match="perturbed graphs.*`drop_isolated`"):
        scores(model, items, drop_isolated=True)
