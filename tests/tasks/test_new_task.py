"""A task is one class: every door measures and words it without knowing its name."""

import pytest
import torch
from support.models import make_trainer
from support.one_way import graphs, net
from torch_geometric.loader import DataLoader

import lightning_gnnstab as gs
from lightning_gnnstab import report, tasks
from lightning_gnnstab.measures import PairValues


@pytest.fixture
def counting():
    class Counting(tasks.Regression):
        """What ships is the nearest whole number."""

        name, column = "counting", "count"
        measures = {"other_count": tasks.Measure("Other counts", "Two models round to different numbers")}  # noqa: RUF012

        def _decided(self, values, labels, queries):
            return values[..., 0].round(), None

        def tally(self, answers):
            decided = answers.decided
            differ = (decided[:, None] != decided).sum(2)
            return {"differ": differ, "invalid": decided.isnan().sum(1), "items": torch.tensor(decided.size(1))}

        def summarize(self, sums, *, warn=False):
            return PairValues({"other_count": sums["differ"] / sums["items"]}, sums["invalid"], sums["items"]).summary()

        def changes(self, is_binary, labelled):
            return ["churn"]

        def rule(self, is_binary):
            return ", to the nearest whole number"

    yield gs.ModelAdapter(task="counting", output_index=0)
    del tasks.TASKS["counting"]


def test_a_new_task_serves_every_door(counting, no_figures):
    new, old, data = net("values", 0), net("values", 1), DataLoader(graphs("values"), 2)
    pairs = [(new(g)[:, 0].round() != old(g)[:, 0].round())[g.test_mask & ~g.y[:, 0].isnan()] for g in data.dataset]
    expected = pytest.approx(float(torch.cat(pairs).float().mean()))

    gs.save_result(gs.record_predictions(old, data, id_key="uid", adapter=counting), "release")
    change = gs.compare_release(new, "release", data)
    assert change.summary["churn"].mean == expected and gs.check_release(change, max_churn=1)[-1].value == expected
    callbacks = gs.ChurnCallback("release"), gs.DisagreementCallback([old], adapter=counting)
    found = make_trainer(*callbacks).test(new, data, verbose=False)[0]
    assert found["test/churn"] == expected and found["test/other_count"] == expected
    result = gs.examine([new, old], data, explainers=[], adapter=counting)
    assert result.stability.summary["other_count"].mean == expected
    page = report.render_report(result)
    assert "Measured as counting, to the nearest whole number" in page and "Other counts between two seeds is" in page
