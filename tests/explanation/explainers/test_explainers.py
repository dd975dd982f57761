import copy
from functools import partial

import pytest
import torch
from support import reference
from support.graphs import batch_of, graph, graphs, node_graph
from support.models import GraphNet, NodeNet, same_weights
from support.sweeps import swept
from torch import nn
from torch_geometric import explain as pyg
from torch_geometric.data import Batch
from torch_geometric.nn import GCNConv, GraphConv, RGCNConv, global_add_pool
from torch_geometric.utils import k_hop_subgraph

import lightning_gnnstab as gs
from lightning_gnnstab import explanation

SIX = {
    "sa": explanation.SA,
    "gradcam": explanation.GradCAM,
    "gnnexplainer": partial(explanation.GNNExplainer, 10),
    "pgexplainer": partial(explanation.PGExplainer, 2),
    "cxplain": partial(explanation.CXPlain, 2),
    "refine": partial(explanation.ReFine, 2, steps=5, tuning_lr=1e-3),
}
OTHERS = {
    "random": explanation.RandomExplainer,
    "stock": partial(pyg.GNNExplainer, 5),
    "captum": partial(pyg.CaptumExplainer, "IntegratedGradients", n_steps=3),
}


def as_pyg(model, algorithm, level):
    config = {"mode": "multiclass_classification", "task_level": level, "return_type": "raw"}
    return pyg.Explainer(model, algorithm, "model", config, edge_mask_type="object")


def ready(name, model, data):
    explainer = (SIX | OTHERS)[name]()
    return explainer.fit(model, data) if hasattr(explainer, "fit") else explainer


@pytest.mark.parametrize("name", SIX | OTHERS)
def test_graphs_do_not_depend_on_their_batch_mates(name):
    model, items = GraphNet(), [*graphs(3), graph(3, edges=0), graph(4, directed=True, loops=2)]
    before, explainer = copy.deepcopy(model), ready(name, model, graphs(12))
    together = gs.explain(model, Batch.from_data_list(items), explainer)
    torch.testing.assert_close(
        torch.cat([gs.explain(model, item, explainer) for item in items]), together, atol=2e-5, rtol=1e-4
    )
    assert together.std() > 0 and same_weights(model, before) and all(p.grad is None for p in model.parameters())


@pytest.mark.parametrize("name", SIX | OTHERS)
def test_nodes_do_not_either_and_stay_in_their_field(name):
    model, data, index = NodeNet(), node_graph(), [3, 8, 17]
    explainer = ready(name, model, data)
    together = gs.explain(model, data, explainer, index=index)
    assert together.std() > 0
    for node, mask in zip(index, together, strict=True):
        torch.testing.assert_close(gs.explain(model, data, explainer, index=node)[0], mask, atol=2e-5, rtol=1e-4)
        assert not mask[~k_hop_subgraph(node, 2, data.edge_index)[3]].any()


@pytest.mark.parametrize("name", SIX)
def test_they_are_pyg_algorithms(name):
    model, batch = GraphNet(), batch_of(3)
    explainer = ready(name, model, graphs(12))
    found = as_pyg(model, explainer, "graph")(batch.x, batch.edge_index, batch=batch.batch)
    torch.testing.assert_close(found.edge_mask, gs.explain(model, batch, explainer))
    model, data = NodeNet(), node_graph()
    explainer = ready(name, model, data)
    found = as_pyg(model, explainer, "node")(data.x, data.edge_index, index=3)
    torch.testing.assert_close(found.edge_mask, gs.explain(model, data, explainer, index=3)[0])
    assert gs.score_explanations(model, data, found).score.shape == (1,)


def test_saliency_and_gradcam_by_their_formulas():
    model, data = GraphNet().eval(), graph(0)
    x = data.x.clone().requires_grad_()
    hidden = model.second(model.norm(model.first(x, data.edge_index)).tanh(), data.edge_index)
    by_x, by_hidden = torch.autograd.grad(model.head(hidden.tanh().sum(0)).max(), [x, hidden])
    for name, nodes in (("saliency", by_x.square().sum(1)), ("gradcam", (hidden @ by_hidden.mean(0)).relu())):
        torch.testing.assert_close(gs.explain(model, data, name), nodes[data.edge_index[0]] * nodes[data.edge_index[1]])


def test_saliency_of_integer_features():
    class Embedding(GraphNet):
        def forward(self, x, edge_index, batch):
            return super().forward(table[x.flatten()], edge_index, batch)

    model, plain, data, table = Embedding(), GraphNet(), graph(0), graph(0).x
    plain.load_state_dict(model.state_dict())
    data.x = torch.arange(6).unsqueeze(1)
    torch.testing.assert_close(gs.explain(model, data, "saliency"), gs.explain(plain, graph(0), "saliency"))


def test_batched_gnnexplainer_equals_pygs_from_the_same_start():
    model, items = GraphNet(), graphs(4)
    start = [torch.randn(item.num_edges) * (2 / item.num_nodes) ** 0.5 for item in items]

    class Ours(explanation.GNNExplainer):
        def _start(self, subjects, seed):
            return torch.cat(start)

    class Theirs(pyg.GNNExplainer):
        def _initialize_masks(self, x, edge_index):
            self.edge_mask = nn.Parameter(self.start.clone())

    found, expected = gs.explain(model, Batch.from_data_list(items), Ours()), []
    for item, Theirs.start in zip(items, start, strict=True):
        expected.append(as_pyg(model, Theirs(), "graph")(item.x, item.edge_index, batch=None).edge_mask)
    torch.testing.assert_close(found, torch.cat(expected), atol=1e-5, rtol=0)


def test_gnnexplainer_starts_with_pygs_spread():
    mask = gs.explain(GraphNet(), graph(0, 50, 1000), explanation.GNNExplainer(1, lr=0))
    assert float(mask[mask > 0].logit().std()) == pytest.approx((2 / 50) ** 0.5, rel=0.06)


@pytest.mark.parametrize("loops", [2, 6])
def test_self_loops_do_not_shift_the_mask(loops):
    model, data = GraphNet(conv=GCNConv), graph(0, loops=loops)
    last = (data.edge_index[0] == data.edge_index[1]).argsort(stable=True)
    moved = data.edge_subgraph(last)
    expected = as_pyg(model, pyg.CaptumExplainer("Saliency"), "graph")(moved.x, moved.edge_index, batch=None)
    found = gs.explain(model, data, pyg.CaptumExplainer("Saliency"))
    torch.testing.assert_close(found[last], expected.edge_mask.float())


def test_a_model_that_cannot_be_masked_can_still_be_scored():
    class Relational(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = RGCNConv(4, 3, 2)

        def forward(self, x, edge_index, edge_type, batch):
            return global_add_pool(self.layer(x, edge_index, edge_type), batch)

    model, batch = Relational(), batch_of(2)
    batch.edge_type = batch.edge_truth.long()
    for explainer in ("gnnexplainer", pyg.GNNExplainer(2)):
        with pytest.raises(ValueError, match="cannot mask this model"):
            gs.explain(model, batch, explainer)
    assert gs.score_explanations(model, batch, gs.explain(model, batch, "saliency")).score.abs().sum() > 0


@pytest.mark.sweep
def test_cxplain_learns_leave_one_out_losses():
    model, items = GraphNet(), graphs(4)
    explainer = explanation.CXPlain(epochs=900, lr=0.002).fit(model, items)
    for data in items:
        intact = reference.probabilities(model, data)
        without = [
            reference.probabilities(model, reference.changed(data, {tuple(sorted(e))}))
            for e in data.edge_index.t().tolist()
        ]
        rise = (intact.max().log() - torch.stack(without)[:, intact.argmax()].log()).clamp(min=0)
        torch.testing.assert_close(gs.explain(model, data, explainer), 2 * rise / rise.sum(), atol=0.03, rtol=0)


class Marked(nn.Module):
    """An edge between two marked nodes speaks for class 1, and every edge a little against it."""

    def __init__(self):
        super().__init__()
        self.layer = GraphConv(2, 3, bias=False)  # marked neighbours, all neighbours, own mark
        self.layer.lin_rel.weight.data = torch.eye(3, 2)
        self.layer.lin_root.weight.data = torch.tensor([[0.0, 0], [0, 0], [3, 0]])

    def forward(self, x, edge_index, batch):
        h = self.layer(x, edge_index)
        return global_add_pool(h[:, :1] * h[:, 2:] - 0.25 * h[:, 1:2], batch)


@pytest.mark.parametrize(
    "explainer", ["gnnexplainer", "cxplain", "refine", swept(explanation.PGExplainer(100, edge_ent=0.01))]
)
def test_they_find_a_planted_edge(explainer):
    items = graphs(16)
    for item in items:
        item.x = torch.ones(item.num_nodes, 2) * torch.tensor([0, 1])
        item.x[item.edge_index[:, 3]] = 1
        item.y = None
        item.edge_truth = item.x[item.edge_index, 0].bool().all(0)
    train = None if explainer == "gnnexplainer" else items
    table = gs.compare_explainers(
        Marked(), items, {"it": explainer}, scores=["recall"], top_k="truth", train_graphs=train
    )
    assert table.estimate("it", "recall").mean > 0.7 > 0.3 > table.estimate("random", "recall").mean


def test_callables_and_bad_explainers():
    model, data = NodeNet(), node_graph()
    found = gs.explain(model, data, lambda model, batch, index: batch.edge_index[1] == index.unsqueeze(1), index=[3, 8])
    assert torch.equal(found, data.edge_index[1] == torch.tensor([[3], [8]]))
    for explainer, message in (
        ("salience", "'saliency'"),
        ("cxplain", "trained first"),
        (lambda m, b: torch.ones(3), "returned has shape"),
    ):
        with pytest.raises(ValueError, match=message):
            gs.explain(model, data, explainer, index=3)


def test_a_trained_pgexplainer_can_be_a_submodule():
    explainer = explanation.PGExplainer(1).fit(GraphNet(), graphs(3))
    assert not any(module.training for module in nn.ModuleList([explainer]).eval().modules())


@pytest.mark.parametrize("nodes", [False, True])
def test_chunks_halve_when_memory_runs_out(nodes):
    model, data = (NodeNet(), node_graph()) if nodes else (GraphNet(), batch_of(12))
    options, refused = {"index": torch.arange(20) if nodes else None}, []

    def cramped(module, part):
        # A gradient needs more memory than the one pass over the user's batch.
        if part.num_nodes > (data.num_nodes / 3 if torch.is_grad_enabled() and not nodes else 2 * data.num_nodes):
            refused.append(torch.is_grad_enabled())
            raise torch.OutOfMemoryError
        return module(part.x, part.edge_index, *([] if nodes else [part.batch]))

    found = gs.explain(model, data, explanation.GNNExplainer(3), adapter=gs.ModelAdapter(forward=cramped), **options)
    torch.testing.assert_close(found, gs.explain(model, data, explanation.GNNExplainer(3), **options))
    assert set(refused) == ({True, False} if nodes else {True})


def test_a_graph_that_cannot_fit_is_an_error():
    def hopeless(module, data):
        if torch.is_grad_enabled():
            raise torch.OutOfMemoryError
        return module(data.x, data.edge_index, data.batch)

    with pytest.raises(torch.OutOfMemoryError):
        gs.explain(GraphNet(), batch_of(3), "saliency", adapter=gs.ModelAdapter(forward=hopeless))
