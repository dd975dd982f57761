"""A user's score, through everything that reads the registry."""

import pytest
import torch
from support import reference
from support.graphs import graphs, node_graph
from support.models import GraphNet, NodeNet, make_trainer
from torch_geometric.data import Batch
from torch_geometric.loader import DataLoader
from torch_geometric.utils import k_hop_subgraph

import lightning_gnnstab as gs
from lightning_gnnstab import explanation, report, study
from lightning_gnnstab.explanation import SCORE_REGISTRY, ExplanationMetric, Score, register_score


class WorstFall(Score):
    """With this many samples it meets every subset of a small graph's other edges."""

    label, higher_is_better, num_samples = "Worst <fall>", False, 1500

    def sample(self, batch, samples, options):
        return (batch.uniform(options.seed, samples) < 0.5) & batch.in_field & ~batch.explanation

    def reduce(self, batch, outcomes, options):
        return batch.confidence - outcomes.confidence.amin(1)


@pytest.fixture(autouse=True)
def registered():
    register_score("worst_fall", WorstFall())
    yield
    for name in SCORE_REGISTRY.keys() - set(explanation.SCORES):
        del SCORE_REGISTRY[name]


def brute_force(model, data, free, node=None):
    intact, free = reference.probabilities(model, data, node), sorted(free)
    subsets = [{unit for place, unit in enumerate(free) if bits >> place & 1} for bits in range(2 ** len(free))]
    after = [reference.probabilities(model, reference.changed(data, each), node)[intact.argmax()] for each in subsets]
    return float(intact.max() - min(after))


def truth(model, batch):
    return batch.edge_truth


def test_it_equals_brute_force_in_a_metric_a_table_and_the_callback():
    model, items = GraphNet(), graphs(4, nodes=6, edges=6)
    batch = Batch.from_data_list(items)
    expected = [brute_force(model, item, reference.units(item, ~item.edge_truth)) for item in items]
    mean, metric = pytest.approx(sum(expected) / 4, abs=1e-6), ExplanationMetric("worst_fall", chunk_size=100)
    assert float(metric(model, batch, batch.edge_truth)) == mean and not metric.higher_is_better

    table = gs.compare_explainers(model, items, [truth], scores=["worst_fall", "simoar"])
    assert table.values["truth"]["worst_fall"].tolist() == pytest.approx(expected, abs=1e-6)
    gain = table.values["random"]["worst_fall"] - table.values["truth"]["worst_fall"]
    torch.testing.assert_close(table.lifts["truth"]["worst_fall"], gain)
    torch.testing.assert_close(explanation.lift(model, batch, batch.edge_truth, "worst_fall").values, gain)
    assert table.drawings["truth"][0].id == max(range(4), key=expected.__getitem__)

    trainer = make_trainer(gs.OARCallback(truth, scores=["worst_fall", "recall"], num_samples=1500))
    logged = trainer.validate(model, DataLoader(items, 3), verbose=False)[0]
    assert {key: value for key, value in logged.items() if "/" in key} == {"val/worst_fall": mean, "val/recall": 1}


def test_it_equals_brute_force_on_a_node():
    model, data = NodeNet(), node_graph(edges=30)
    field = reference.units(data, k_hop_subgraph(3, 2, data.edge_index)[3])
    assert 2 < len(field) < 9
    found = ExplanationMetric("worst_fall")(model, data, torch.zeros(data.num_edges).bool(), index=3)
    assert float(found) == pytest.approx(brute_force(model, data, field, 3), abs=1e-6)


def test_the_report_shows_it_even_where_it_is_not_registered(tmp_path):
    table = gs.compare_explainers(GraphNet(), graphs(6), ["saliency"], scores=["worst_fall"], num_samples=5)
    worst = f" {float(table.values['saliency']['worst_fall'].max()):.3f}, graph"
    page = report.render_report(table)
    assert "Worst &lt;fall&gt;&nbsp;↓" in page and f"Worst: Worst &lt;fall&gt;{worst}" in page
    study.save_result(table, tmp_path)
    del SCORE_REGISTRY["worst_fall"]
    page = report.render_report(study.load_result(tmp_path))
    assert "<th>worst_fall&nbsp;</th>" in page and f"Worst: worst_fall{worst}" in page


def test_callbacks_that_differ_in_their_scores_keep_their_states_apart():
    keys = {gs.OARCallback(ood=None, scores=scores).state_key for scores in (None, ["removal"], ["worst_fall"])}
    assert len(keys) == 3


@pytest.mark.parametrize(
    ("method", "message"),
    [
        (
            {"sample": lambda self, batch, samples, options: batch.explanation},
            r"`sample` must return .*\[samples, units\]",
        ),
        ({"sample": lambda self, batch, samples, options: batch.uniform(0, samples)}, "must return torch.bool"),
        ({"reduce": lambda self, batch, outcomes, options: outcomes.confidence.mean()}, r"Odd.reduce must .* \[2\]"),
    ],
)
def test_a_faulty_score_is_named(method, message):
    register_score("odd", type("Odd", (WorstFall,), method)())
    batch = Batch.from_data_list(graphs(2))
    with pytest.raises(ValueError, match=message):
        ExplanationMetric("odd", num_samples=2).update(GraphNet(), batch, batch.edge_truth)


def test_bad_registrations():
    with pytest.raises(TypeError, match="an instance"):
        register_score("mine", WorstFall)
    for name in ("simoar", "oar_ess", "a/b"):
        with pytest.raises(ValueError, match="no built-in score"):
            register_score(name, WorstFall())
    with pytest.raises(ValueError, match="`takes`.*'ration'"):
        register_score("mine", type("Odd", (WorstFall,), {"takes": ("ration",)})())
