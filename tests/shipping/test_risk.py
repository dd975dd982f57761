"""Each item's risk of flipping, against seeds that it did not see."""

import pytest
import torch
from torchmetrics.functional.classification import binary_auroc

from lightning_gnnstab.stability import Decision, StabilityResult

ITEMS, SEEN = 3000, 4
TASKS = {
    "classes": (Decision(), 4),
    "threshold": (Decision(thresholds=(0.2,)), 2),
    "values": (Decision("regression", tolerance=1.0), 1),
    "lists": (Decision("ranking", top_k=10), 1),
}


def results(task):
    """A few seeds, and many others. Some items vary more than the rest."""
    decision, width = TASKS[task]
    outputs = 2 * torch.randn(ITEMS, width) + torch.randn(SEEN + 40, ITEMS, width) * (0.3 + 0.6 * torch.rand(ITEMS, 1))
    probs, queries = (
        outputs.softmax(2) if width > 1 else outputs,
        torch.arange(ITEMS) // 50 if task == "lists" else None,
    )
    return [
        StabilityResult(own, None, torch.arange(ITEMS), "node", decision=decision, queries=queries)
        for own in (probs[:SEEN], probs[SEEN:])
    ]


def flips(result):
    first, second = result.decisions.view(2, -1, ITEMS)
    return (first - second).abs() > (result.decision.tolerance or 0)


@pytest.mark.parametrize("task", TASKS)
def test_the_risk_foretells_other_seeds_flips_better_than_the_votes(task):
    seen, unseen = results(task)
    flipped = flips(unseen)
    assert float(seen.risk.mean()) == pytest.approx(float(flipped.float().mean()), rel=0.15)
    own, votes = (
        binary_auroc(score.expand_as(flipped).flatten(), flipped.flatten()) for score in (seen.risk, seen.instability)
    )
    assert own > votes + (-0.01 if task == "values" else 0.02)
    riskiest = seen.risk.argsort(descending=True)[: ITEMS // 10]
    assert float(seen.risk[riskiest].mean()) == pytest.approx(float(flipped[:, riskiest].float().mean()), rel=0.25)


def test_withholding_is_measured_on_members_that_did_not_choose():
    seen = results("classes")[0]
    halves = [StabilityResult(seen.probs[start::2], None, seen.ids, "node") for start in (0, 1)]
    kept = [half.risk.argsort(stable=True)[:2400] for half in halves]
    expected = (halves[1].instability[kept[0]].mean() + halves[0].instability[kept[1]].mean()) / 2
    table = seen.withholding([0, 0.2])
    assert table.loc[0.2, "measured"] == pytest.approx(float(expected)) and expected < 0.8 * table.loc[0, "measured"]
    assert table.loc[0.2, "expected"] == pytest.approx(float(seen.risk[seen.risk <= table.loc[0.2, "cut"]].mean()))
    assert "measured" not in halves[0].withholding() and seen.to_frame()["risk"].tolist() == seen.risk.tolist()


def test_without_a_tolerance_it_is_the_difference_to_expect():
    values = torch.randn(5, ITEMS, 1) * 3
    result = StabilityResult(values, None, torch.arange(ITEMS), "graph", decision=Decision("regression"))
    assert float(result.risk.mean()) == pytest.approx(float((values[0] - values[1]).abs().mean()), rel=0.1)


def test_the_level_is_right_where_positives_are_rare_and_leads_not_normal():
    noise = torch.randn(SEEN + 40, 4 * ITEMS) * 0.3
    positive = (-3 * (torch.randn(4 * ITEMS) + 1.5 + noise).sinh()).double().sigmoid()
    probs, ids = torch.stack([1 - positive, positive], 2), torch.arange(4 * ITEMS)
    seen, unseen = (StabilityResult(own, None, ids, "node") for own in (probs[:SEEN], probs[SEEN:]))
    assert float(seen.risk.mean()) == pytest.approx(float(unseen.instability.mean()), rel=0.15)


def test_one_invalid_answer_leaves_the_other_risks():
    seen = results("classes")[0]
    probs = seen.probs.clone()
    probs[0, 0] = torch.nan
    risk = StabilityResult(probs, None, seen.ids, "node").risk
    assert risk[0].isnan() and torch.allclose(risk[1:], seen.risk[1:], atol=0.01)
