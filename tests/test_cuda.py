"""The card against the CPU. Without a CUDA device these are skipped."""

import copy
import warnings
from functools import partial

import pytest
import torch
from support import devices
from support.graphs import batch_of, graphs, loaders, node_graph
from support.models import GraphNet, NodeNet, make_trainer
from support.runners import DATA, SPARSE, assert_alike, fit
from support.styles import Net, gin
from torch.nn.utils import parameters_to_vector
from torch_geometric.data import Data
from torch_geometric.nn import GraphSAGE

import lightning_gnnstab as gs
from lightning_gnnstab import explanation
from lightning_gnnstab._compat import OperatorMode

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")


def on_both(function, *arguments, atol=2e-4):
    expected = function(*arguments)
    moved = [copy.deepcopy(argument).to("cuda") for argument in arguments]
    state = torch.cuda.get_rng_state()
    found = function(*moved)
    assert torch.equal(torch.cuda.get_rng_state(), state)
    assert all(value.is_cuda for value in found.values())
    torch.testing.assert_close(found, expected, check_device=False, atol=atol, rtol=1e-3)


@pytest.fixture(params=["highest", "high"])
def with_and_without_tf32(request):
    torch.set_float32_matmul_precision(request.param)
    yield
    assert torch.get_float32_matmul_precision() == request.param and torch.backends.cudnn.allow_tf32
    torch.set_float32_matmul_precision("highest")


@pytest.mark.usefixtures("with_and_without_tf32")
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


def scores(model, data, **options):
    return {"score": gs.score_explanations(model, data, data.edge_truth, **options).score}


@pytest.mark.filterwarnings("ignore:.*which is slow")
@pytest.mark.parametrize("name", devices.WITH_TABLES)
def test_a_test_graph_that_overruns_a_table_leaves_the_card_usable(name):
    model, data, options = devices.WITH_TABLES[name]()
    on_both(partial(scores, **options), model, data, atol=1e-5)


def test_an_inserted_edge_that_overruns_a_table_raises_and_leaves_the_card_usable():
    model, data, options = devices.WITH_TABLES["degree"]()
    with pytest.raises(IndexError, match="with deleted edges and inserted edges"):
        scores(model.to("cuda"), data.to("cuda"), insert_ratio=1.0, edge_fill={"edge_attr": 0}, **options)
    assert scores(model, data, **options)["score"].isfinite().all()


@pytest.mark.parametrize("explainer", ["saliency", "gradcam", "integrated_gradients", explanation.GNNExplainer(2)])
def test_gradients_through_an_lstm(explainer):
    def mask(model, data, **options):
        return {"mask": gs.explain(model, data, explainer, **options)}

    on_both(mask, devices.Recurrent(), batch_of(3), atol=1e-6)
    on_both(partial(mask, index=[1, 2]), GraphSAGE(4, 8, 2, 3, jk="lstm"), node_graph(), atol=1e-6)
    assert torch.backends.cudnn.enabled


@pytest.mark.usefixtures("with_and_without_tf32")
@pytest.mark.parametrize("make", [devices.Wide, devices.Convolved])
def test_scores_keep_their_digits_and_raise_no_false_alarm(make):
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "The model")
        on_both(scores, make(), batch_of(32, nodes=60, edges=120), atol=2e-6)


@pytest.mark.usefixtures("with_and_without_tf32")
@pytest.mark.parametrize(
    ("fault", "options", "message"),
    [
        ({"reads_edges": False}, {}, "the same without any edge"),
        ({"reads_features": False}, {"perturb": "features", "donors": graphs(9)}, "the same with the donors'"),
        ({"coupling": 0.01}, {}, "depends on the other graphs"),
    ],
)
def test_the_noise_hides_no_fault_of_the_model(fault, options, message):
    with pytest.warns(UserWarning, match=message):
        scores(devices.Wide(**fault).to("cuda"), batch_of(4, nodes=300, edges=500).to("cuda"), **options)


@pytest.mark.parametrize("name", devices.UNDER_AUTOCAST)
def test_a_stacked_call_follows_autocast(name):
    torch.testing.assert_close(*devices.stacked_and_in_turn(devices.UNDER_AUTOCAST[name], "cuda"), atol=0.05, rtol=0.05)


def trained(factory, runner, vary=("init", "train"), **options):
    """``[members, weights]``: how far an epoch has moved each."""
    ensemble = gs.EnsembleModule(factory, 3, runner=runner, vary=vary)
    before = parameters_to_vector(ensemble.parameters()).detach()
    make_trainer(accelerator="cuda", devices=1, max_epochs=1, **options).fit(ensemble, *loaders())
    return (parameters_to_vector(ensemble.parameters()).detach() - before).view(3, -1)


@pytest.mark.parametrize("norm", [torch.nn.BatchNorm1d, torch.nn.LayerNorm])
def test_stacked_members_in_mixed_precision(norm):
    factory = partial(Net, torch.optim.SGD, norm=norm)
    stacked, in_turn = (trained(factory, runner, precision="bf16-mixed") for runner in ("stacked", "sequential"))
    assert (stacked - in_turn).norm() < 0.1 * in_turn.norm()


def test_stacked_dropout_follows_the_training_seed():
    class Dropping(GraphNet):
        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    shared, own, again = (trained(Dropping, "stacked", vary) for vary in ((), ["train"], ["train"]))
    torch.testing.assert_close(shared[0], shared[2], atol=1e-5, rtol=0)
    torch.testing.assert_close(own, again, atol=1e-5, rtol=0)
    assert (own[0] - own[2]).abs().max() > 1e-3


def test_a_repeated_call_fetches_little_and_sees_a_change():
    def counted(operator, args, kwargs):
        result = operator(*args, **kwargs)
        if isinstance(result, torch.Tensor) and result.is_cpu and any(getattr(a, "is_cuda", False) for a in args):
            fetched.append(result.nbytes)
        return result

    model, data = NodeNet(features=100), Data(torch.randn(20_000, 100), torch.randint(20_000, (2, 60_000)))
    data.edge_truth, fetched = torch.zeros(data.num_edges, dtype=torch.bool), []
    score = partial(scores, model.to("cuda"), data.to("cuda"), index=1)
    before = score()
    with OperatorMode(counted):
        torch.testing.assert_close(score(), before)
    assert 0 < sum(fetched) < 0.05 * data.x.nbytes
    data.x.data[1] += 1
    after = score()
    explanation.clear_cache()
    torch.testing.assert_close(after, score())
    assert after["score"] != before["score"]
