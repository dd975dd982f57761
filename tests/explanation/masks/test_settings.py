"""Masks, perturbations and targets that do not go together, and those that go through every way in."""

import lightning as L
import pytest
import torch
from support.models import Curves, make_trainer, same_weights
from support.sweeps import swept
from support.targets import TARGETS
from torch_geometric.loader import DataLoader

import lightning_gnnstab as gs
from lightning_gnnstab import explanation as ex


def scored(function, name, on, **options):
    target = TARGETS[name]()
    mask = gs.explain(target.model, target.batch(), "random", on=on, **target.arguments)
    keyword = {"edges": "edge_mask", "columns": "feature_mask"}.get(on, "node_mask")
    return function(target.model, target.batch(), **{keyword: mask}, **target.arguments | options)


@pytest.fixture(scope="module")
def vgae():
    return gs.fit_ood(TARGETS["graphs"]().graphs * 4, epochs=1)


@pytest.mark.parametrize(
    ("function", "name", "on", "options", "cause"),
    [
        (gs.score_explanations, "graphs", "nodes", {}, "donors=train_graphs"),
        (gs.score_explanations, "graphs", "columns", {"perturb": "edges"}, "scored with perturb='features'"),
        (gs.score_explanations, "graphs", "nodes", {"donors": torch.ones(3, 5)}, r"rows of shape \[5\]"),
        (gs.score_explanations, "embedded integers", "nodes", {"donors": torch.ones(3, 2)}, "same transforms"),
        (gs.score_explanations, "HGT graphs", "nodes", {"donors": {"user": torch.ones(3, 2)}}, "type 'film'"),
        (gs.score_explanations, "HGT graphs", "edges", {"insert_ratio": 0.1}, "type would be unknown"),
        (gs.score_explanations, "graphs", "nodes", {"perturb": "nodes", "insert_ratio": 0.1}, "not inserted"),
        (gs.score_explanations, "links", "edges", {"index": [0, 2]}, "positions in `edge_label_index`"),
        (gs.score_explanations, "regression", "edges", {"target": "label"}, "needs classes"),
        (ex.unfaithfulness, "regression", "edges", {}, "class probabilities"),
        (ex.minimum_perturbation, "regression", "edges", {}, "tolerance"),
        (ex.minimum_perturbation, "graphs", "nodes", {}, "deletes"),
        (ex.attribution_auroc, "graphs", "nodes", {}, "no true nodes under 'node_truth'"),
    ],
)
def test_refusals_name_the_cause(function, name, on, options, cause):
    with pytest.raises(ValueError, match=cause):
        scored(function, name, on, **options)


def test_the_vgae_weights_only_what_it_can_see(vgae):
    for name, on, options in (("graphs", "nodes", {"donors": torch.ones(3, 2)}), ("HGT graphs", "edges", {})):
        with pytest.raises(ValueError, match="cannot tell how realistic.*SimOAR"):
            scored(gs.score_explanations, name, on, ood=vgae, **options)
    for name in ("graphs", "links", "regression"):
        found = scored(gs.score_explanations, name, "nodes", ood=vgae, perturb="nodes")
        assert found.score.isfinite().all() and not torch.equal(found.score, found.simoar)


def test_features_that_nobody_reads_draw_a_warning():
    target = TARGETS["graphs"]()
    target.model.encoder.weight.data.zero_()
    with pytest.warns(UserWarning, match="same with the donors' `x`"):
        gs.score_explanations(target.model, target.batch(), node_mask=torch.rand(10), donors=target.graphs)


def test_only_training_nodes_are_donors():
    target = TARGETS["nodes"]()
    data = target.graphs[0]
    data.train_mask = torch.arange(14) < 3
    mask = {"node_mask": torch.rand(2, 14), "index": [0, 5]}
    found, expected = (gs.score_explanations(target.model, data, donors=each, **mask) for each in (data, data.x[:3]))
    assert torch.equal(found.score, expected.score)


class Learner(L.LightningModule):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, data):
        return self.model(data)

    def training_step(self, data):
        return torch.nn.functional.dropout(self(data), 0.3).sub(1).square().mean()

    def validation_step(self, data): ...

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 0.01)


def labelled(name):
    target = TARGETS[name]()
    for data in target.graphs:
        store = data if target.kind is None else data[target.kind]
        if target.links:
            store.edge_label = torch.tensor([1.0, 0.0])
        elif target.rows:
            store.y = torch.arange(store.num_nodes) % 3
        else:
            data.y = torch.tensor([0.3 if name == "regression" else 1])
    return target


WAYS = [
    ("embedded integers", "nodes", None),
    ("graphs", "columns", None),
    ("regression", "nodes", "nodes"),
    ("links", "edges", None),
    ("to_hetero nodes", "features", None),
    ("HeteroConv links", "edges", None),
    ("HGT graphs", "nodes", None),
]


@pytest.mark.parametrize(("name", "on", "perturb"), WAYS)
def test_the_callback_logs_the_mean_score_and_leaves_training_as_it_is(name, on, perturb):
    def fit(*callbacks):
        torch.manual_seed(0)
        target = labelled(name)
        module, trainer = Learner(target.model), make_trainer(*callbacks)
        trainer.fit(module, DataLoader(target.graphs, shuffle=True), DataLoader(target.graphs))
        return module, target, trainer.callback_metrics, torch.get_rng_state()

    plain, target, _, state = fit()
    module, _, logged, state_after = fit(gs.OARCallback(ood=None, on=on, perturb=perturb, adapter=target.adapter))
    assert same_weights(plain, module) and torch.equal(state, state_after)

    rows = {"index": torch.arange(2 if target.links else 6)} if target.rows else {}
    given = {"adapter": target.adapter} | rows
    mask = gs.explain(module, target.batch(), "saliency", on=on, **given)
    keyword = {"edges": "edge_mask", "columns": "feature_mask"}.get(on, "node_mask")
    given |= {"perturb": perturb} if perturb or on == "edges" else {"donors": target.graphs}
    expected = gs.score_explanations(module, target.batch(), **{keyword: mask}, **given).score.mean()
    assert float(logged["val/simoar"]) == pytest.approx(float(expected), abs=1e-6)


def test_the_callback_says_when_it_cannot_weight():
    target, curves = labelled("HeteroConv links"), Curves()
    with pytest.warns(UserWarning, match="logs SimOAR alone"):
        make_trainer(gs.OARCallback(), curves).fit(Learner(target.model), *[DataLoader(target.graphs)] * 2)
    assert list(curves.rows[-1]) == ["val/simoar"]


@pytest.mark.parametrize(("name", "on", "perturb"), [way if way in WAYS[::5] else swept(*way) for way in WAYS])
def test_a_study_scores_draws_saves_and_reports(name, on, perturb):
    targets = [labelled(name) for _ in range(2)]
    data, adapter = targets[0].graphs, targets[0].adapter
    donors = {} if perturb or on == "edges" else {"train_graphs": data}
    members, how = [Learner(target.model) for target in targets], {"on": on, "perturb": perturb, "adapter": adapter}
    result = gs.study.examine(members, DataLoader(data, 2), explainers=["occlusion"], **how | donors)
    table = gs.compare_explainers(members, data, ["occlusion"], **how, donors=data if donors else None)
    gs.study.save_result(result, "study.safetensors")
    loaded = gs.study.load_result("study.safetensors")
    assert loaded.explainers.lift("occlusion", "simoar").mean == pytest.approx(table.lift("occlusion", "simoar").mean)
    assert (loaded.explainers.on, loaded.explainers.num_members) == (on, 2)
    assert ("Best: SimOAR" in gs.report.render_report(loaded)) == (on != "columns")


@pytest.mark.parametrize("name", ["graphs", "HeteroConv links"])
def test_the_consensus_is_the_mean_rank_with_each_units_agreement(name):
    target = TARGETS[name]()
    target.graphs, target.rows = target.graphs[:1], target.rows[:1]
    members = [TARGETS[name]().model for _ in range(3)]
    sizes = (5,) if name == "graphs" else (6,)
    masks = {id(member): torch.rand(*sizes) for member in members}
    for member in members:
        member.load_state_dict(target.model.state_dict())

    def explainer(model, batch):
        return masks[id(model)] if name == "graphs" else {"user": masks[id(model)]}

    found = ex.explain_consensus(members, target.batch(), explainer, on="nodes", top_k=1, **target.arguments)
    field = list(range(5)) if name == "graphs" else [0, 1]
    own = torch.stack(list(masks.values()))[:, field]
    agreement, explanation = (
        m if name == "graphs" else m["user"][0, field] for m in (found.agreement, found.explanation)
    )
    assert agreement.tolist() == pytest.approx((own.argmax(1).bincount(minlength=len(field)) / 3).tolist())
    mean_rank = own.argsort(1).argsort(1).float().mean(0)
    assert mean_rank[explanation].tolist() == [mean_rank.max()]
