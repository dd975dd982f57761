"""The results of explanations as tables."""

import math

import pytest
import torch

from lightning_gnnstab import explanation
from lightning_gnnstab.core import Estimate

ITEMS = 500


def table():
    values = {name: {"oar": torch.randn(ITEMS), "recall": torch.rand(ITEMS)} for name in ("<b>mine</b>", "random")}
    lifts = {"<b>mine</b>": {"oar": torch.randn(ITEMS), "recall": torch.randn(ITEMS)}}
    return explanation.ExplainerTable(values, lifts, torch.arange(ITEMS), "graph", {})


def agreement():
    by_item, by_member = torch.rand(2, ITEMS), torch.randn(2, 30, ITEMS)
    return explanation.ExplanationAgreement("<b>mine</b>", "oar", torch.arange(ITEMS) + 7, *by_item, *by_member)


RESULTS = {
    "scores": lambda: explanation.ExplanationScores(*torch.randn(5, ITEMS).bfloat16()),
    "no scores": lambda: explanation.ExplanationScores(*torch.randn(5, 0)),
    "lift": lambda: explanation.Lift(torch.randn(ITEMS), Estimate(0.25, 1.0, 0.2, 0.3)),
    "minimum": lambda: explanation.MinimumPerturbation(torch.ones(ITEMS), torch.ones(ITEMS)),
    "table": table,
    "agreement": agreement,
}


@pytest.mark.parametrize("name", RESULTS)
def test_the_text_is_short_and_markup_stays_text(name):
    result = RESULTS[name]()
    text, page = repr(result), result._repr_html_()
    assert text.startswith(type(result).__name__) and len(text) < 2000 and "tensor" not in text
    assert "<table" in page and "<b>" not in page and len(page) < 6000


def test_frames_hold_the_values():
    scores, lift, among, compared = (RESULTS[name]() for name in ("scores", "lift", "agreement", "table"))
    assert scores.to_frame().to_dict("list") == {name: values.tolist() for name, values in vars(scores).items()}
    assert lift.to_frame()["lift"].tolist() == lift.values.tolist() and "0.25" in repr(lift)
    fewest = explanation.MinimumPerturbation(torch.tensor([1, 3, math.inf]), torch.tensor([1.0, 2, 4]))
    assert fewest.to_frame().to_numpy().tolist() == [
        [1, 1, "exact"],
        [3, 2, "upper bound"],
        [math.inf, 4, "no flip found"],
    ]
    frame = among.to_frame().set_index("id")
    assert frame.loc[9, ["overlap", "score_3", "lift_29"]].tolist() == [
        among.overlap[2],
        among.scores[3, 2],
        among.lifts[29, 2],
    ]
    cells, mine = compared.to_frame(), compared.lifts["<b>mine</b>"]["recall"]
    assert cells.loc[("<b>mine</b>", "recall"), "lift"] == pytest.approx(float(mine.mean()), abs=1e-6)
    assert cells.loc[("random", "oar"), "mean"] == pytest.approx(
        float(compared.values["random"]["oar"].mean()), abs=1e-6
    )
    assert str(compared).split("\n")[0].split() == ["explainer", "oar", "recall", "oar", "lift"]
