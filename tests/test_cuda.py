import copy
from functools import partial

import pytest
import torch
from support.graphs import batch_of, graphs, loaders, node_graph
from support.models import GraphNet, NodeNet, make_trainer
from support.runners import DATA, SPARSE, assert_alike, fit
from support.styles import Net, gin

import lightning_gnnstab as gs
from lightning_gnnstab import explanation

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")


def on_both(function, *arguments):
    expected = function(*arguments)
    moved = [copy.deepcopy(argument).to("cuda") for argument in arguments]
    state = torch.cuda.get_rng_state()
    found = function(*moved)
    assert torch.equal(torch.cuda.get_rng_state(), state)
    assert all(value.is_cuda for value in found.values())
    torch.testing.assert_close(found, expected, check_device=False, atol=2e-4, rtol=1e-3)


def test_measures():
    on_both(gs.StabilityMetrics(), torch.randn(5, 300, 4).softmax(-1), torch.randint(4, (300,)))


@pytest.mark.parametrize("options", [{}, {"ratio": (0.1, 0.4), "insert_ratio": 0.1, "edge_fill": {"edge_attr": 0}}])
def test_graph_scores(options):
    ood = gs.fit_ood(graphs(20), epochs=2)
    on_both(
        lambda m, b: vars(gs.score_explanations(m, b, b.edge_truth, ood=ood, **options)),
        GraphNet(),
        batch_of(9, nodes=14, edges=30),
    )


def test_minimum_perturbation():
    on_both(lambda m, b: vars(explanation.minimum_perturbation(m, b, b.edge_truth)), GraphNet(), batch_of(9))


@pytest.mark.parametrize("explainer", ["saliency", "gradcam", "random", explanation.GNNExplainer(5)])
def test_node_explanations_on_sparse_features(explainer):
    def both(model, data):
        mask = gs.explain(model, data, explainer, index=[1, 2])
        return {"mask": mask, "score": gs.score_explanations(model, data, data.edge_truth, index=1).score}

    on_both(both, NodeNet(), gs.SparseFeatures(1.0)(node_graph()))


def test_callbacks_leave_the_generator_alone():
    def run(*callbacks):
        torch.manual_seed(0)
        make_trainer(*callbacks, accelerator="cuda", devices=1).fit(GraphNet(), *loaders())
        return torch.cuda.get_rng_state()

    assert torch.equal(run(gs.ChurnCallback(), gs.DisagreementCallback([GraphNet()]), gs.OARCallback("refine")), run())


def test_members_do_not_depend_on_their_neighbours():
    few, many = (gs.EnsembleModule(GraphNet, count) for count in (2, 3))
    for ensemble in (few, many):
        make_trainer(accelerator="cuda", devices=1, max_epochs=1).fit(ensemble, *loaders())
    torch.testing.assert_close(few.members[1].head.weight, many.members[1].head.weight, atol=1e-3, rtol=0)


@pytest.mark.parametrize("options", [{"perturb": "nodes"}, {"perturb": "features", "donors": graphs(9)}])
def test_node_masks_in_a_first_and_a_repeated_call(options):
    def twice(model, batch):
        mask = gs.explain(model, batch, "integrated_gradients", on="nodes")
        scores = [gs.score_explanations(model, batch, node_mask=mask, **options).score for _ in range(2)]
        return {"mask": mask, "first": scores[0], "again": scores[1]}

    on_both(twice, GraphNet(), batch_of(9))


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize(("factory", "data"), [(partial(Net, conv=gin), DATA), (partial(NodeNet, dropout=0), SPARSE)])
def test_stacked_members_equal_those_in_turn(factory, data):
    options = {"accelerator": "cuda", "devices": 1, "gradient_clip_val": 0.3, "callbacks": [gs.DisagreementCallback]}
    assert_alike(fit(factory, "auto", data, **options), fit(factory, "sequential", data, **options))


def test_distillation_gives_the_weights_that_it_gives_on_a_cpu():
    def student(accelerator):
        torch.manual_seed(0)
        model, distil = GraphNet(dropout=0, norm=False), gs.DistillationCallback(GraphNet(), drop_edges=0.2)
        make_trainer(distil, accelerator=accelerator, devices=1).fit(model, *loaders())
        return model.state_dict()

    torch.testing.assert_close(student("cuda"), student("cpu"), atol=1e-3, rtol=0)
