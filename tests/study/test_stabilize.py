import math
import warnings
from copy import deepcopy
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path

import pytest
import torch
from lightning.pytorch.callbacks import LambdaCallback
from support.distilling import seeded
from support.graphs import graphs, node_graph
from support.models import GraphNet, NodeNet, make_trainer, same_weights
from support.tasks import PropertyNet, labelled_graphs
from torch_geometric.data import Batch
from torch_geometric.loader import DataLoader

import lightning_gnnstab as gs
from lightning_gnnstab import report, study
from lightning_gnnstab.numerics import Estimate

GRAPH = node_graph(0, 150, 200)
QUICK = {"num_seeds": 2, "weights": [16], "shares": [0.7], "max_epochs": 2, "progress": False, "accelerator": "cpu"}
Steady = partial(NodeNet, dropout=0)


def classes(model, mask):
    return model(GRAPH.x, GRAPH.edge_index).argmax(1)[mask]


@pytest.fixture(scope="module")
def release():
    model = seeded(NodeNet, 7)
    make_trainer(max_epochs=5, limit_val_batches=0).fit(model, DataLoader([GRAPH]))
    return model


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("runs")


def run(release, folder, graph=GRAPH, **options):
    settings = QUICK | {"max_epochs": 20, "max_quality_drop": 1} | options
    return study.stabilize(Steady, graph, reference=release, dirpath=folder, **settings)


@pytest.fixture(scope="module")
def tried(release, folder):
    return run(release, folder)


def test_every_figure_is_that_of_its_model(tried, release):
    names = ["plain retraining", "average of 2", "0.7 blend", "student of the release, weight 16"]
    assert list(tried.to_frame().index) == [*names, "student of the 0.7 blend, weight 16"]
    assert [(r.num_models, r.num_fits) for r in tried.remedies] == [(1, 1), (2, 2), (3, 2), (1, 1), (1, 3)]
    assert release.training and not any(m.training for model in tried.models.values() for m in model.modules())
    old = seeded(NodeNet).eval()
    old.load_state_dict(release.state_dict())
    for remedy in tried.remedies:
        for stage in ("val", "test"):
            mask = GRAPH[f"{stage}_mask"]
            own, (change, quality) = classes(tried.models[remedy.name], mask), figures(remedy, stage)
            assert change.mean == pytest.approx(float((own != classes(old, mask)).float().mean()))
            assert quality.mean == pytest.approx(float((own == GRAPH.y[mask]).float().mean()))
    assert tried.remedies[3].test_change.mean < tried.remedies[0].test_change.mean / 2


def figures(remedy, stage):
    return getattr(remedy, f"{stage}_change"), getattr(remedy, f"{stage}_quality")


def test_the_interval_of_accuracy_is_about_the_binomial_one(tried):
    widths = [(r.test_quality.high - r.test_quality.low) / 2 for r in tried.remedies]
    binomial = [2.09 * math.sqrt(r.test_quality.mean * (1 - r.test_quality.mean) / 50) for r in tried.remedies]
    assert sum(widths) == pytest.approx(sum(binomial), rel=0.3)


def test_a_rerun_trains_nothing_and_says_when_no_remedy_will_do(tried, release, folder):
    written = {path: path.stat().st_mtime_ns for path in folder.rglob("*.ckpt")}
    with pytest.warns(UserWarning, match="No remedy keeps both .* The closest is"):
        again = run(release, folder, max_churn=0)
    assert written == {path: path.stat().st_mtime_ns for path in folder.rglob("*.ckpt")}
    assert again.remedies[3].seconds == tried.remedies[3].seconds > 0
    assert again.chosen is again.model is None and "No remedy keeps" in report.findings(again)[-1]
    with pytest.raises(ValueError, match="another configuration"):
        run(seeded(NodeNet, 8), folder)


def test_test_labels_decide_nothing(release):
    other = GRAPH.clone()
    other.y = torch.where(GRAPH.test_mask, (GRAPH.y + 1) % 3, GRAPH.y)
    tried, again = (run(release, None, graph, max_epochs=3) for graph in (GRAPH, other))
    assert again.chosen.name == tried.chosen.name and same_weights(again.model, tried.model)
    assert again.chosen.test_quality.mean != tried.chosen.test_quality.mean


def remedy(name, change, quality, kind="student", num_models=1):
    return study.Remedy(
        name, kind, num_models, 1, 1.0, Estimate(change), Estimate(quality), Estimate(0.5), Estimate(0.1)
    )


REMEDIES = [
    remedy("plain", 0.2, 0.80, "plain"),
    remedy("blend", 0.03, 0.83, "blend", 6),
    remedy("good", 0.08, 0.81),
    remedy("steady", 0.05, 0.79),
    remedy("collapsed", 0.01, 0.5),
    remedy("diverged", math.nan, math.nan),
]


@pytest.mark.parametrize(
    ("budget", "expected"),
    [(0.2, "plain"), (0.1, "good"), (0.05, "steady"), (0.04, "blend"), (0.02, None), (None, "blend")],
)
@pytest.mark.parametrize("flipped", [False, True])
def test_the_rule_that_chooses(budget, expected, flipped):
    found = study.Stabilization("churn", budget, "accuracy", 0.01, REMEDIES, True)
    if flipped:  # higher is steadier, and lower is better
        mirrored = [
            remedy(r.name, 1 - r.val_change.mean, 1 - r.val_quality.mean, r.kind, r.num_models) for r in REMEDIES
        ]
        found = replace(
            found, measure="positive_overlap", budget=budget and 1 - budget, quality="error", remedies=mirrored
        )
    assert getattr(found.chosen, "name", None) == expected
    misses = "misses the budget" in report.findings(found)[-1]
    assert misses == (None not in (budget, expected))


def test_it_saves_and_is_reported(tried):
    study.save_result(tried, "saved")
    loaded = study.load_result("saved")
    assert loaded.to_frame().equals(tried.to_frame()) and tried.chosen.name in repr(loaded)
    with pytest.raises(ValueError, match="no models"):
        _ = loaded.model
    page = report.render_report(loaded)
    assert all(each.name in page for each in tried.remedies) and f"{100 * tried.chosen.test_change.mean:.1f}%" in page


def test_without_a_release_two_runs_of_a_regression_are_compared():
    class Validated(PropertyNet):
        def validation_step(self, data):
            self.log("val_loss", self.training_step(data), batch_size=data.num_graphs)

    items = labelled_graphs(torch.linspace(-1, 1.3, 30).view(-1, 1))
    loaders = tuple(DataLoader(items[part::3], 5) for part in range(3))
    options = QUICK | {"shares": [], "patience": 1}
    found = study.stabilize(Validated, loaders, dirpath="runs", max_mae=100, **options)
    assert (found.measure, found.quality, found.chosen.kind) == ("mae", "error", "plain")
    test, seeds = Batch.from_data_list(items[2::3]), []
    for path in sorted(Path("runs/seeds").glob("*.ckpt")):
        model = Validated()
        model.load_state_dict(torch.load(path)["state_dict"])
        seeds.append(model(test).detach())
    differences = (seeds[0] - seeds[1], (seeds[0] + seeds[2] - seeds[1] - seeds[3]) / 2)
    assert [r.test_change.mean for r in found.remedies[:2]] == pytest.approx(
        [float(d.abs().mean()) for d in differences]
    )
    assert len(list(Path("runs").glob("student*/*.ckpt"))) == 2 and found.release_quality is None


def test_a_recorded_release_is_distilled_and_not_blended():
    items = labelled_graphs(torch.arange(18) % 3)
    loaders = tuple(DataLoader(items[start : start + 6], 3) for start in (0, 6, 12))
    everything = study.record_predictions(GraphNet(), items, id_key="name")
    with pytest.warns(UserWarning, match="`shares` is ignored"):
        found = study.stabilize(GraphNet, loaders, reference=everything, max_models=1, **QUICK)
    assert list(found.models) == ["plain retraining", "student of the release, weight 16"]
    test_only = study.record_predictions(GraphNet(), items[12:], id_key="name")
    with pytest.raises(ValueError, match="no item of the val split"), warnings.catch_warnings(action="ignore"):
        study.stabilize(GraphNet, loaders, reference=test_only, **QUICK)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_churn": 5}, "`max_churn` must be a share"),
        ({"max_churn": 0.1, "max_mae": 1}, "one budget"),
        ({"max_mae": 0.1}, "does not fit this task"),
        ({"hold_back": True}, "`hold_back` needs"),
        ({"hold_back": True, "max_churn": 0.1, "reference": None}, "`hold_back` needs"),
        ({"max_quality_drop": -1}, "`max_quality_drop`"),
        ({"shares": [1]}, "`shares`"),
        ({"weights": 4}, "`weights`"),
        ({"num_seeds": 0}, "`num_seeds`"),
        ({"distillation": {"temperature": 0}}, "`temperature`"),
        ({"data": graphs(3)}, "`data` must be"),
        ({"data": graphs(1)[0]}, "lacks"),
    ],
)
def test_bad_input_is_refused_before_any_training(options, message):
    never = LambdaCallback(on_train_start=lambda *_: pytest.exit("it trained"))
    arguments = {"data": GRAPH, "reference": NodeNet(), "callbacks": [never]} | QUICK | options
    with pytest.raises((ValueError, TypeError), match=message):
        study.stabilize(NodeNet, **arguments)


def test_the_curve_over_sizes_is_that_of_real_averages():
    members, sizes = [seeded(NodeNet, seed).eval() for seed in range(4)], []
    for first, second in (((0, 1), (2, 3)), ((0, 2), (1, 3)), ((0, 3), (1, 2))):
        one, other = (gs.stability.average([members[m] for m in team]) for team in (first, second))
        sizes.append(float((classes(one, GRAPH.test_mask) != classes(other, GRAPH.test_mask)).float().mean()))
    pairs = gs.analyze_stability(members, GRAPH).ensemble_sizes()[-1]
    assert pairs.size == 2 and min(sizes) <= pairs.disagreement <= max(sizes)


def test_plain_retraining_does_not_rebuild_a_release_from_the_default_seeds():
    loader, options = DataLoader([GRAPH]), {"max_epochs": 2, "progress": False, "accelerator": "cpu"}
    release = gs.fit_seeds(Steady, loader, loader, seeds=2, dirpath="release", **options).members[0]
    result = study.stabilize(Steady, GRAPH, reference=release, **QUICK | {"weights": [], "max_quality_drop": 1})
    assert result.remedies[0].test_change.mean > 0


def test_a_held_remedy_equals_holding_back_by_hand(tried, release, folder):
    budget = 0.02
    found = run(release, folder, max_churn=budget, hold_back=True)
    own, held = found.remedies[:5], found.remedies[5:]
    assert own == tried.remedies and found.chosen in held and {each.kind for each in held} == {"held"}
    assert [each.name for each in held] == [f"{r.name}, held back" for r in own if r.val_change.mean > budget]
    old = deepcopy(release).eval()
    for remedy, stage in product(held, ("val", "test")):
        model, mask = found.models[remedy.name], GRAPH[f"{stage}_mask"]
        with warnings.catch_warnings(action="ignore"):
            served = gs.hold_back(model, release, GRAPH, stage=stage, max_churn=budget).to_frame()["answer"]
        served, (change, quality) = torch.tensor(served.to_numpy()), figures(remedy, stage)
        assert change.mean == pytest.approx(float((served != classes(old, mask)).float().mean()))
        assert quality.mean == pytest.approx(float((served == GRAPH.y[mask]).float().mean())) and change.mean <= budget

    with pytest.warns(UserWarning, match=r"by itself.*hold_back\(model, release, data, max_churn=0.02\)"):
        assert found.model is found.models[found.chosen.name.removesuffix(", held back")]
    study.save_result(found, "saved")
    loaded = study.load_result("saved")
    for text in (repr(loaded), " ".join(report.findings(loaded)), report.render_report(loaded)):
        assert "does not keep the budget by itself" in text and found.chosen.name in text
    assert tried.serving is None


def test_a_candidate_that_loses_the_quality_is_not_held():
    assert study.Stabilization("churn", 0.005, "accuracy", 0.005, REMEDIES, True)._worth_holding() == [
        "plain",
        "blend",
        "good",
    ]


def test_with_holding_back_the_change_is_that_of_all_items(release):
    graph = GRAPH.clone()
    graph.y = GRAPH.y.where(GRAPH.train_mask | (torch.arange(150) % 2 == 0), -100)
    found = run(release, None, graph, max_churn=0.1, hold_back=True, num_seeds=1, weights=[], shares=[], max_epochs=1)
    (plain, held), old = found.remedies, classes(deepcopy(release).eval(), GRAPH.val_mask)
    assert plain.val_change.mean == pytest.approx(
        float((classes(found.models[plain.name], GRAPH.val_mask) != old).float().mean())
    )
    assert held.val_change.mean == pytest.approx(int(0.1 * len(old)) / len(old)) and found.chosen is held
