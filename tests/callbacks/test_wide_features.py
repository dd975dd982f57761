"""Wide features are neither copied nor asked about twice, and the logged values are those of the slow way."""

import copy

import pytest
import torch
from support import reference
from support.graphs import loaders, node_graph
from support.models import Curves, GraphNet, NodeNet, make_trainer, same_weights
from support.runners import calls_of
from support.sweeps import crossed
from torch_geometric.nn import GATConv, GCNConv, SAGEConv

import lightning_gnnstab as gs

WIDTH, NODES = 2**14, [3, 8]


def wide_graph(density):
    data = node_graph(nodes=66, edges=80)
    data.x = torch.randn(66, WIDTH) * (torch.rand(66, WIDTH) < density) / (WIDTH * density) ** 0.5 * 30
    return data


class Overwriting(NodeNet):
    def forward(self, x, edge_index):
        return super().forward(x if self.training else x.mul_(2), edge_index)

    def validation_step(self, data):
        pass


MODELS = [(NodeNet, GCNConv), (NodeNet, GATConv), (NodeNet, SAGEConv), (Overwriting, GCNConv)]


@pytest.mark.parametrize(("kind", "density"), crossed(MODELS, [1, 0.01]))
def test_scores_and_saliency(kind, density):
    build, conv = kind
    model, data = build(conv, WIDTH).eval(), wide_graph(density)
    original = data.x.clone()
    expected = [
        reference.one_deletion(
            lambda g, n=node: model(g.x.clone(), g.edge_index)[n], data, reference.field(data, node, 2)
        )
        for node in NODES
    ]
    for _ in range(2):
        masks = torch.zeros(2, data.num_edges).bool()
        found = gs.score_explanations(model, data, masks, index=NODES, ratio=1e-6, num_samples=64).score
        assert found.tolist() == pytest.approx(expected, abs=1e-5)
    for node, saliency in zip(NODES, gs.explain(model, data, "saliency", index=NODES, on="nodes"), strict=True):
        x = data.x.clone().requires_grad_()
        (gradient,) = torch.autograd.grad(model(x.clone(), data.edge_index)[node].max(), x)
        torch.testing.assert_close(saliency, gradient.square().sum(1), atol=1e-5, rtol=1e-3)
    assert torch.equal(data.x, original)


class Votes(Curves):
    """Churn by asking a copy of the last validation's model again."""

    def __init__(self, data):
        super().__init__()
        self.data, self.earlier, self.churn = data, None, []

    @torch.no_grad()
    def on_validation_epoch_end(self, trainer, module):
        now = type(module)(features=WIDTH).eval()
        now.load_state_dict(module.state_dict())
        if self.earlier is not None:
            new, old = (each(self.data.x.clone(), self.data.edge_index).argmax(1) for each in (now, self.earlier))
            self.churn.append(float((new != old)[self.data.val_mask].float().mean()))
        self.earlier = now

    def on_train_epoch_start(self, trainer, module):
        if trainer.current_epoch == 2:
            self.data.x.numpy()[::2] *= -1  # torch does not see this


@pytest.mark.parametrize(("build", "density"), crossed([NodeNet, Overwriting], [0.01, 1]))
def test_churn_follows_a_graph_that_changes_and_training_is_undisturbed(build, density):
    def fit(data, *callbacks):
        torch.manual_seed(0)
        model, votes = build(features=WIDTH), Votes(data)
        loader = torch.utils.data.DataLoader([data], None, collate_fn=lambda graph: graph)
        make_trainer(votes, *callbacks, max_epochs=4, num_sanity_val_steps=0).fit(model, loader, loader)
        return model, votes

    data = wide_graph(density)
    plain, _ = fit(copy.deepcopy(data))
    model, votes = fit(data, gs.ChurnCallback(), gs.OARCallback(ood=None, max_explanations=2))
    assert [row["val/churn"] for row in votes.rows[1:]] == pytest.approx(votes.churn) and max(votes.churn) > 0
    assert same_weights(model, plain)


def test_the_previous_weights_are_not_asked_what_they_have_answered():
    def calls(*callbacks):
        with calls_of(GraphNet) as counted:
            make_trainer(*callbacks, max_epochs=4, num_sanity_val_steps=0).fit(GraphNet(), *loaders(val=5))
        return len(counted)

    assert calls(gs.ChurnCallback()) - calls() == 4 + 1 + 1  # the first weights, and a check of the step's pass
