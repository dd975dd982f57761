"""Objects that release 0.1.0 pickled still load and work. Neither the pickle nor the record is ever regenerated."""

import dataclasses
import pickle

import pytest
import torch
from torch_geometric.data import Data

from lightning_gnnstab import core, explanation, report, stability, study
from release import inputs
from release.pins import STORED, Pins, plain

pins = Pins("pickles")
PICKLE = STORED / "v1" / "objects.pt"


def sparse_graph():
    graph = inputs.node_graph()
    graph.x = graph.x * (graph.x > 0.5)
    return graph


def use_adapter(adapter):
    batch = inputs.batch()
    scores = explanation.score_explanations(inputs.model(), batch, inputs.importances(batch), adapter=adapter)
    return [adapter, dataclasses.replace(adapter, directed=False), scores.score]


def use_sparse_data(graph):
    assert torch.equal(graph.x + 0, sparse_graph().x)
    return [inputs.model(pool=False)(graph.x, graph.edge_index)[:3], type(graph.x) is torch.Tensor]


def use_sparse_features(transform):
    return [transform.max_density, use_sparse_data(transform(sparse_graph()))]


def use_crop(transform):
    graph = inputs.node_graph()
    graph.train_mask[6:] = False
    cropped = transform(graph)
    return [cropped.n_id, cropped.num_edges]


def use_ood(ood):
    batch = inputs.batch()
    scores = explanation.score_explanations(inputs.model(), batch, inputs.importances(batch), ood=ood)
    return [ood(batch), ood.typicality(batch), type(ood).from_state_dict(ood.state_dict())(batch), scores.score]


def use_generator(generator):
    batch = inputs.batch()
    return explanation.generative_score(inputs.model(), batch, inputs.importances(batch), generator)


def use_cxplain(explainer):
    return explanation.explain(inputs.model(), inputs.batch(2), explainer)


def use_table(table):
    assert all(isinstance(drawing, explanation.Drawing) for drawing in table.drawings["saliency"])
    return [table, table.scores, table.estimate("saliency", "simoar"), table.lift("saliency", "simoar"), str(table)]


def use_stability(result):
    groups = [group.summary["disagreement"] for group in result.by_class()]
    return [result, result.summary.estimates, result.worst(2), groups, result.ensemble_sizes()]


def use_study(result):
    study.save_result(result, "saved")
    assert plain(study.load_result("saved")) == plain(result)
    assert report.findings(result)
    return [result.title, result.class_names, result.flips, result.links()]


USES = {
    core.ModelAdapter: use_adapter,
    core.Estimate: plain,
    core.SparseFeatures: use_sparse_features,
    core.CropToMask: use_crop,
    Data: use_sparse_data,
    explanation.OODScorer: use_ood,
    explanation.EdgeGenerator: use_generator,
    explanation.CXPlain: use_cxplain,
    explanation.ExplanationScores: plain,
    explanation.Lift: plain,
    explanation.MinimumPerturbation: lambda found: [found, found.status],
    explanation.ExplainerTable: use_table,
    explanation.ExplanationAgreement: plain,
    stability.StabilityResult: use_stability,
    study.StudyResult: use_study,
    study.Link: plain,
}


def unpickled(cls):
    loaded = torch.load(PICKLE, weights_only=False)[cls.__name__]
    assert isinstance(loaded, cls) and isinstance(pickle.loads(pickle.dumps(loaded)), cls)
    return USES[cls](loaded)


for cls in USES:
    pins.add(cls.__name__, unpickled, cls)


@pytest.mark.parametrize("name", pins.cases)
def test_a_pickled_object_works(name):
    pins.check(name)
