"""Explainers judged on several members."""

import math
from dataclasses import replace

import pytest
import torch
from support.graphs import graphs, node_graph
from support.models import GraphNet, NodeNet
from torch_geometric.data import Batch

import lightning_gnnstab as gs
from lightning_gnnstab import explanation, report, study

QUICK = {"scores": ["simoar"], "num_random": 1, "num_samples": 3}


@pytest.mark.parametrize("level", ["graph", "node"])
def test_each_member_scores_as_it_would_alone(level):
    members, data = (
        ([GraphNet(), GraphNet()], graphs(5)) if level == "graph" else ([NodeNet(), NodeNet()], node_graph())
    )
    options = QUICK | {"max_explanations": 4, "top_k": "truth" if level == "graph" else 2}
    table = gs.compare_explainers(gs.EnsembleModule.from_members(members), data, ["saliency"], **options)
    alone = [gs.compare_explainers(member, data, ["saliency"], **options) for member in members]
    assert list(table.values) == ["saliency", "saliency consensus", "random"] and table.explainers == ["saliency"]
    assert torch.equal(table.values["saliency"]["simoar"], alone[0].values["saliency"]["simoar"])
    for member, own in enumerate(alone):
        assert table.of_member(member).lift("saliency", "simoar") == own.lift("saliency", "simoar")
        assert torch.equal(table.member_values["random"]["simoar"][member], own.values["random"]["simoar"])
    mean = sum(own.lift("saliency", "simoar").mean for own in alone) / 2
    assert table.lift("saliency", "simoar").mean == pytest.approx(mean) and table.num_members == 2
    # Of two members, the consensus of the others is the other's explanation.
    index = None if level == "graph" else table.ids
    batch = Batch.from_data_list([data[i] for i in table.ids]) if level == "graph" else data
    mask = gs.explain(members[1], batch, "saliency", index=index)
    expected = gs.score_explanations(members[0], batch, mask, index=index, num_samples=3, top_k=options["top_k"])
    torch.testing.assert_close(table.member_values["saliency consensus"]["simoar"][0], expected.score)


def test_all_members_get_the_same_items_from_a_stream():
    model, stream = GraphNet(), (Batch.from_data_list(graphs(2, start=start)) for start in (0, 2))
    table = gs.compare_explainers([model, model], stream, ["saliency"], consensus=False, **QUICK)
    first, second = table.member_values["saliency"]["simoar"]
    assert torch.equal(first, second) and len(first.unique()) == 4 and table.consensus is None


def test_a_module_that_averages_its_members_is_one_model():
    class Blend(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.members = torch.nn.ModuleList([GraphNet(), GraphNet()])

        def forward(self, x, edge_index, batch):
            return sum(member(x, edge_index, batch) for member in self.members) / 2

    assert gs.compare_explainers(Blend(), graphs(2), ["saliency"], **QUICK).num_members == 1


def test_members_that_cannot_be_compared_are_named():
    with pytest.raises(ValueError, match=r"Member 1 returns shape \[2, 4\]"):
        gs.compare_explainers([GraphNet(), GraphNet(4)], graphs(2), ["saliency"], **QUICK)
    model = GraphNet()
    fitted = explanation.CXPlain(epochs=1).fit(model, graphs(2))
    with pytest.warns(UserWarning, match="only for the model that it was fitted to"):
        gs.compare_explainers([model, GraphNet()], graphs(2), [fitted], consensus=False, **QUICK)


def test_examine_explains_once_on_each_member_and_says_on_how_many():
    members, explained = [GraphNet() for _ in range(3)], []

    def mine(model, batch):
        explained.append(members.index(model))
        return batch.edge_attr[:, 0] * float(model.head.bias[0])

    result = study.examine(members, graphs(4), explainers=[mine], num_samples=2, max_explaining_members=2)
    assert explained == [0, 1] and len(result.stability.probs) == 3
    assert torch.equal(result.agreement.lifts, result.explainers.member_lifts["mine"]["simoar"])
    assert "over the first 2 of the 3 models" in " ".join(report.findings(result))
    with pytest.raises(ValueError, match="`max_explaining_members` must be an integer of at least 2"):
        study.examine(members, graphs(2), max_explaining_members=1)


def of_members(lifts, consensus=None):
    rows = {"mine": lifts} | ({} if consensus is None else {"mine consensus": consensus})
    cells = {name: {"simoar": torch.as_tensor(values)} for name, values in rows.items()}
    first = {name: {"simoar": row["simoar"][0]} for name, row in cells.items()}
    pooled = None if consensus is None else {"mine consensus": "mine"}
    return explanation.ExplainerTable(first, first, torch.arange(len(lifts[0])), "graph", {}, cells, cells, pooled)


def test_the_findings_and_the_limit_go_by_all_members():
    lifts = torch.tensor([[0.0]] + [[0.3]] * 5) + torch.tensor([-0.01, 0.01, 0.0, 0.0])
    table = of_members(lifts, consensus=lifts - 0.125)
    agreement = explanation.ExplanationAgreement(
        "mine", "simoar", table.ids, torch.ones(4), torch.zeros(4), lifts, lifts
    )
    result = study.StudyResult(explainers=table, agreement=agreement)
    (verdict,) = [sentence for sentence in report.findings(result) if "random" in sentence]
    assert verdict.startswith("Explanations by mine beat random ones by 0.250") and "over 6 models" in verdict
    assert "does worse with mine, where the lift changes by −0.125" in report.findings(result)[1]
    (own,), (pooled,) = (study.check_limits(result, min_lift=0.2, explainer=e) for e in (None, "mine consensus"))
    assert own.value == table.lift("mine", "simoar").mean and own.passed and not pooled.passed
    (verdict,) = [s for s in report.findings(replace(result, explainers=table.of_member(0))) if "random" in s]
    assert verdict.startswith("Not shown to beat")


def test_one_good_seed_is_no_verdict():
    lifts = torch.tensor([[0.5], [-0.2], [0.0]]) + torch.tensor([-0.01, 0.01, 0.0, 0.0])
    assert report.findings(of_members(lifts))[0].startswith("Not shown to beat random explanations in SimOAR over 3")


def test_a_diverged_member_is_named_and_fails_the_limit():
    members = [GraphNet(), GraphNet()]
    members[1].head.bias.data.fill_(math.nan)
    with pytest.warns(UserWarning, match="returned NaN"):
        table = gs.compare_explainers(members, graphs(3), ["saliency"], **QUICK)
    assert "leave out member(s) 1" in report.findings(table)[0]
    assert math.isnan(table.estimate("saliency consensus", "simoar").mean)
    (verdict,) = study.check_limits(table, min_lift=-1)
    assert not verdict.passed and "member(s) [1]" in verdict.reason
