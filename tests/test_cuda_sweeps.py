"""Each layer, target, explainer and precision on the card. Without a CUDA device these are skipped."""

import copy
import warnings
from functools import partial

import pytest
import torch
from support import devices
from support.graphs import batch_of, graphs, loaders, node_graph
from support.models import GraphNet, NodeNet, make_trainer, same_weights
from support.stock import NODES, STOCK, Classifier, stock_graph
from support.targets import TARGETS
from torch_geometric.data import Batch
from torch_geometric.loader import DataLoader

import lightning_gnnstab as gs
from lightning_gnnstab import explanation, zoo

CARD = "cuda"
pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device"),
    pytest.mark.filterwarnings("ignore:The model.*(slow|edge_index)"),
]


def outcome(function, *arguments):
    """The result, and what the package has warned of."""
    explanation.clear_cache()
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always", gs.GNNStabWarning)
        result = function(*arguments)
    return result, {str(each.message) for each in warned if issubclass(each.category, gs.GNNStabWarning)}


def assert_as_on_a_cpu(function, *arguments, atol=1e-5):
    moved = [copy.deepcopy(argument).to(CARD) for argument in arguments]
    (expected, expected_warnings), (found, found_warnings) = outcome(function, *arguments), outcome(function, *moved)
    torch.testing.assert_close(found, expected, check_device=False, atol=atol, rtol=1e-3, equal_nan=True)
    assert found_warnings == expected_warnings


@torch.no_grad()
def stock_model(name, by_graph, batch):
    model = Classifier(STOCK[name], by_graph).eval()
    model(batch)
    return model


@pytest.mark.parametrize("name", STOCK)
def test_stock_models_on_graphs(name):
    def score(model, batch):
        return gs.score_explanations(model, batch, batch.edge_truth, num_samples=4).score

    nodes = STOCK[name].nodes
    batch = Batch.from_data_list([stock_graph(seed, nodes or 5 + seed, 6 + seed) for seed in range(1 if nodes else 3)])
    assert_as_on_a_cpu(score, stock_model(name, True, batch), batch)


@pytest.mark.parametrize("name", [name for name, stock in STOCK.items() if not stock.pools])
def test_stock_models_on_nodes(name):
    def score(model, batch):
        adapter = gs.ModelAdapter(num_hops=None if STOCK[name].hops is not None else 2)
        return gs.score_explanations(model, batch, batch.edge_truth, index=3, adapter=adapter, num_samples=4).score

    data = stock_graph(1, NODES, 34, directed=True)
    data.y = torch.arange(NODES) % 3
    batch = Batch.from_data_list([data])
    assert_as_on_a_cpu(score, stock_model(name, False, batch), batch)


@pytest.mark.parametrize("name", TARGETS)
@pytest.mark.parametrize(("on", "perturb"), [("edges", "edges"), ("nodes", "nodes"), ("nodes", "features")])
def test_scores_of_every_target(name, on, perturb):
    target = TARGETS[name]()
    mask = gs.explain(target.model, target.batch(), "random", on=on, **target.arguments)
    options = target.arguments | {"top_k": 1, "perturb": perturb}
    options |= {"donors": target.graphs} if perturb == "features" else {}

    def scores(model, batch):
        given = options | {f"{on[:-1]}_mask": mask}  # the mask stays on the host
        return [gs.score_explanations(model, batch, **given).score, *explanation.fidelity(model, batch, **given)]

    assert_as_on_a_cpu(scores, target.model, target.batch())


@pytest.mark.parametrize("name", TARGETS)
@pytest.mark.parametrize(
    ("explainer", "on"), [("occlusion", "edges"), ("saliency", "nodes"), ("integrated_gradients", "nodes")]
)
def test_explainers_of_every_target(name, explainer, on):
    target = TARGETS[name]()
    explain = partial(gs.explain, explainer=explainer, on=on, **target.arguments)
    assert_as_on_a_cpu(explain, target.model, target.batch())


LEARNING = {
    "pgexplainer": explanation.PGExplainer(1),
    "cxplain": explanation.CXPlain(1),
    "refine": explanation.ReFine(1, steps=1),
    "gnnexplainer": explanation.GNNExplainer(2),
}


@pytest.mark.parametrize("level", ["graph", "node"])
@pytest.mark.parametrize("name", LEARNING)
def test_explainers_that_learn_from_graphs_on_the_host(name, level):
    model, data, train, index = (
        (GraphNet(), batch_of(3), graphs(9), None) if level == "graph" else (NodeNet(), *[node_graph()] * 2, [1, 2])
    )
    learns = {} if name == "gnnexplainer" else {"train_graphs": train}
    mask = gs.explain(model.to(CARD), data.clone().to(CARD), copy.deepcopy(LEARNING[name]), index=index, **learns)
    assert mask.device.type == CARD and mask.isfinite().all()


def test_the_other_scores():
    generator = explanation.fit_generator(graphs(9), epochs=1)

    def scores(model, batch):
        call = model, batch, batch.edge_truth
        return [
            explanation.generative_score(*call, generator, edge_fill={"edge_attr": 0}),
            explanation.lift(*call).values,
            explanation.removal_score(*call),
            explanation.unfaithfulness(*call),
            explanation.attribution_auroc(*call),
            *explanation.robust_fidelity(*call),
            *explanation.recall_precision(*call),
        ]

    assert_as_on_a_cpu(scores, GraphNet(), batch_of(5, nodes=9, edges=16))


@pytest.mark.parametrize("trained_on", ["cpu", CARD])
@pytest.mark.parametrize("weighting", ["inverse", "calibrated"])
def test_the_ood_model_serves_either_device(trained_on, weighting):
    ood = gs.fit_ood(graphs(60), epochs=2, device=trained_on)

    def score(model, batch):
        return gs.score_explanations(model, batch, batch.edge_truth, ood=ood, weighting=weighting).score

    assert_as_on_a_cpu(score, GraphNet(), batch_of(5, nodes=9, edges=16), atol=2e-4)


@pytest.mark.parametrize("level", ["graph", "node"])
def test_tables_follow_the_model_to_the_card(level):
    make, data = (GraphNet, graphs(9)) if level == "graph" else (NodeNet, node_graph())

    def tables(members):
        options = {"ood": None, "max_explanations": 6}
        frames = [
            gs.compare_explainers(members[0], data, ["saliency", "random"], **options),
            explanation.explanation_agreement(list(members), data, "saliency", **options),
        ]
        numbers = [torch.tensor(frame.to_frame().select_dtypes("number").to_numpy(float)) for frame in frames]
        ladders = explanation.recall_ladder(members[0], data, **options).values()
        return numbers, [[step.mean for step in ladder.values()] for ladder in ladders]

    assert_as_on_a_cpu(tables, torch.nn.ModuleList([make(), make()]), atol=1e-4)


def watching():
    explainers = {"saliency": "saliency", "gnnexplainer": explanation.GNNExplainer(2)}
    return gs.ChurnCallback(), gs.DisagreementCallback(), gs.OARCallback(explainers, None, 1, 2, num_samples=2)


@pytest.mark.parametrize("runner", ["sequential", "stacked"])
@pytest.mark.parametrize("level", ["graph", "node"])
@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed"])
def test_a_watched_ensemble_in_each_precision(precision, level, runner):
    data = loaders(8, 5) if level == "graph" else [DataLoader([gs.SparseFeatures(1)(node_graph())])] * 2
    ensemble = gs.EnsembleModule(partial(zoo.GIN, 4, 3) if level == "graph" else NodeNet, 3, patience=2, runner=runner)
    before = copy.deepcopy(ensemble)
    trainer = make_trainer(*watching(), accelerator=CARD, devices=1, precision=precision, max_epochs=8)
    trainer.fit(ensemble, *data)
    assert all(value.isfinite() for value in trainer.callback_metrics.values())
    assert not same_weights(ensemble, before)


@pytest.mark.parametrize("level", ["graph", "node"])
@pytest.mark.parametrize("precision", ["16-mixed", "bf16-mixed", "64-true"])
def test_a_watched_student_in_each_precision(precision, level):
    data = loaders(8, 5) if level == "graph" else [DataLoader([gs.SparseFeatures(1)(node_graph())])] * 2
    make = partial(zoo.GIN, 4, 3) if level == "graph" else partial(zoo.GCN, 4, 3)
    watchers = gs.ChurnCallback(), gs.DisagreementCallback([make()]), gs.OARCallback(ood=None)
    trainer = make_trainer(gs.DistillationCallback(make()), *watchers, accelerator=CARD, devices=1, precision=precision)
    trainer.fit(make(), *data)
    assert all(value.isfinite() for value in trainer.callback_metrics.values())


@pytest.fixture
def deterministic(monkeypatch):
    monkeypatch.setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    yield {"accelerator": CARD, "devices": 1, "deterministic": True}
    torch.use_deterministic_algorithms(False)


@pytest.mark.parametrize("runner", ["sequential", "stacked"])
@pytest.mark.parametrize("level", ["graph", "node"])
def test_in_deterministic_mode_watching_changes_no_bit(deterministic, level, runner):
    data = loaders() if level == "graph" else [DataLoader([gs.SparseFeatures(1)(node_graph())])] * 2

    def fitted(*callbacks):
        torch.manual_seed(0)
        ensemble = gs.EnsembleModule(GraphNet if level == "graph" else NodeNet, 3, runner=runner)
        make_trainer(*callbacks, **deterministic).fit(ensemble, *data)
        return ensemble

    assert same_weights(fitted(*watching()), fitted())


@pytest.mark.parametrize("runner", ["sequential", "stacked"])
def test_a_resumed_ensemble_ends_as_an_unbroken_one(deterministic, runner):
    data = DataLoader(graphs(16), 8), DataLoader(graphs(5, start=100), 5)

    def fitted(epochs, path=None):
        ensemble = gs.EnsembleModule(GraphNet, 3, patience=5, runner=runner)
        trainer = make_trainer(gs.ChurnCallback(), max_epochs=epochs, **deterministic)
        trainer.fit(ensemble, *data, ckpt_path=path, weights_only=True)
        trainer.save_checkpoint(f"{epochs}.ckpt")
        return ensemble

    fitted(1)
    assert same_weights(fitted(3, "1.ckpt"), fitted(3))


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_a_trainer_for_each_seed(deterministic, n_jobs):
    in_step = gs.EnsembleModule(GraphNet, 2)
    data = DataLoader(graphs(16), 8), DataLoader(graphs(5, start=100), 5)
    make_trainer(**deterministic).fit(in_step, *data)
    options = {"seeds": 2, "dirpath": "seeds", "max_epochs": 2, "accelerator": CARD, "deterministic": True}
    apart = gs.fit_seeds(GraphNet, *data, n_jobs=n_jobs, **options)
    torch.testing.assert_close(apart.members.state_dict(), in_step.members.state_dict(), atol=1e-3, rtol=0)


@pytest.fixture
def scarce_memory():
    """This process may take 192 MiB more."""
    torch.cuda.empty_cache()
    room = torch.cuda.memory_reserved() + 192 * 2**20
    torch.cuda.set_per_process_memory_fraction(room / torch.cuda.get_device_properties(0).total_memory)
    failures = torch.cuda.memory_stats().get("num_ooms", 0)
    yield lambda: torch.cuda.memory_stats()["num_ooms"] > failures
    torch.cuda.set_per_process_memory_fraction(1.0)


def test_scoring_halves_its_chunks_when_the_card_is_full(request):
    model, batch = devices.Wide().to(CARD), batch_of(64, nodes=60, edges=120).to(CARD)
    expected = gs.score_explanations(model, batch, batch.edge_truth).score
    explanation.clear_cache()
    ran_out = request.getfixturevalue("scarce_memory")
    torch.testing.assert_close(gs.score_explanations(model, batch, batch.edge_truth).score, expected, atol=1e-5, rtol=0)
    assert ran_out()


def test_members_are_stacked_in_halves_when_the_card_is_full(request):
    class Wide(GraphNet):
        def __init__(self):
            super().__init__()
            self.wide = devices.Wide()

        def forward(self, x, edge_index, batch):
            return self.wide(x, edge_index, batch)

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 1e-3)

    def fitted():
        ensemble, data = gs.EnsembleModule(Wide, 16, runner="stacked"), graphs(64, nodes=60, edges=120)
        make_trainer(accelerator=CARD, devices=1, limit_val_batches=0).fit(ensemble, DataLoader(data, 64))
        return ensemble.members.state_dict()

    expected = fitted()
    ran_out = request.getfixturevalue("scarce_memory")
    torch.testing.assert_close(fitted(), expected, atol=1e-5, rtol=0)
    assert ran_out()
