"""``examine`` and sweeps for decisions other than the likeliest class."""

from functools import partial

import numpy as np
import pytest
import torch
from support.gnnexplainer import short_gnnexplainer
from support.ignored import ignored_options, nothing_ignored
from support.models import make_trainer
from support.task_project import Molecules, Properties, Recommender, listening, molecules
from torch_geometric.data import Batch

import lightning_gnnstab as gs
from lightning_gnnstab import study


def outputs_and_result(assays, **adapter):
    (old, *new), batch = [Properties() for _ in range(3)], Batch.from_data_list(molecules(40, assays=assays))
    explainers = {"explainers": []} if assays else {}
    with nothing_ignored():
        result = study.examine(new, batch, reference=old, adapter=gs.ModelAdapter(**adapter), **explainers)
    with torch.no_grad():
        return old(batch), torch.stack([member(batch) for member in new]), batch.y, result


@short_gnnexplainer()
def test_a_regressions_flips_weigh_each_target_alike():
    old, new, y, result = outputs_and_result(assays=False, tolerance=1.0)

    def mean(values):
        return float(values.float().where(~y.isnan(), torch.nan).nanmean(1).mean())

    was_right, is_right = (old - y).abs() <= 1, (new - y).abs() <= 1
    expected = {"churn_mae": mean((new - old).abs()), "churn": mean((new - old).abs() > 1)}
    expected |= {"negative_flips": mean(was_right & ~is_right), "positive_flips": mean(~was_right & is_right)}
    assert result.flips == pytest.approx(expected) and result.explainers.task == "regression"


@short_gnnexplainer()
def test_one_column_of_the_output():
    old, new, _, result = outputs_and_result(assays=False, output_index=0)
    assert result.flips == pytest.approx({"churn_mae": float((new - old)[..., 0].abs().mean())})
    assert result.output_index == 0


def test_flips_are_counted_at_each_labels_threshold():
    old, new, y, result = outputs_and_result(assays=True, threshold=[0.3, 0.6])
    known = ~y.isnan()
    old, new, y = (*((each.sigmoid() >= torch.tensor([0.3, 0.6]))[..., known] for each in (old, new)), y[known] == 1)
    expected = {
        "churn": new != old,
        "negative_flips": (old == y) & (new != y),
        "positive_flips": (old != y) & (new == y),
    }
    expected["churn_positive_overlap"] = (old & new).sum(1) / (old | new).sum(1)
    assert result.flips == pytest.approx({key: float(value.float().mean()) for key, value in expected.items()})


def test_a_column_at_a_threshold_is_explained():
    adapter, members = gs.ModelAdapter(output_index=1, threshold=0.3), [Properties(), Properties()]
    result = study.examine(members, molecules(4, assays=True), explainers=["saliency"], adapter=adapter)
    assert (result.explainers.ids.tolist(), result.stability.ids.tolist()) == ([0, 1, 2, 3], [1, 2, 3])


@short_gnnexplainer()
def test_ranked_links_get_flips_and_explanations():
    (old, *new), graph = [Recommender() for _ in range(3)], listening()
    with ignored_options() as names:
        result = study.examine(
            new,
            graph,
            explainers=["saliency"],
            max_explanations=4,
            ratio=0.2,
            reference=old,
            adapter=gs.ModelAdapter(top_k=3),
        )
    first, *others = (m(graph.x, graph.edge_index, graph.edge_label_index).view(5, 8).topk(3)[1] for m in (old, *new))
    shared = [len({*a.tolist()} & {*b.tolist()}) / 3 for lists in others for a, b in zip(first, lists, strict=True)]
    assert result.flips == pytest.approx({"churn_top_k_overlap": np.mean(shared)})
    assert (names, result.explainers.level, result.explainers.task) == ([], "edge", "ranking")
    with nothing_ignored():
        assert study.examine(new, graph, max_explanations=4).stability.summary["disagreement"].mean > 0


def test_points_of_a_sweep_compare_as_their_ensembles_do():
    swept = study.sweep(Properties, Molecules(), "lr", [0.01, 0.3], num_members=3, max_epochs=2, progress=False)
    results = []
    for lr in (0.01, 0.3):
        make_trainer().fit(ensemble := gs.EnsembleModule(partial(Properties, lr), 3), Molecules())
        results.append(gs.analyze_stability(ensemble, Molecules().val))
    study.save_result(swept, "saved")
    found, expected = study.compare_stability(*study.load_result("saved").points), study.compare_stability(*results)
    assert found.measure == swept.measure == "mae"
    assert found.to_frame().to_numpy() == pytest.approx(expected.to_frame().to_numpy())
    assert swept.to_frame().loc[("0.3", "error"), "mean"] == results[1].summary["error"].mean


def test_a_study_as_a_table_and_as_short_text(result):
    frame = result.to_frame().sort_index()
    assert frame.loc[("stability", "disagreement"), "high"] == result.stability.summary["disagreement"].high
    assert frame.loc[("explainer cam", "oar_lift"), "mean"] == result.explainers.lift("cam", "oar").mean
    assert frame.loc[("flips", "churn"), "mean"] == result.flips["churn"]
    for shown in (result, result.sweeps[0], study.StudyResult()):
        assert len(repr(shown)) < 2500 and "<script>" not in shown._repr_html_()
    assert "&lt;script&gt;" in result.sweeps[0]._repr_html_()
