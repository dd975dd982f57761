import math
from dataclasses import replace
from functools import partial

import pytest
import torch
from support.graphs import graphs
from support.models import GraphNet
from support.studies import joined, voted

from lightning_gnnstab import report, stability, study, zoo


def labelled(answers, target):
    """A multi-label result from ``[members][items][labels]`` answers."""
    answers, target = torch.tensor(answers), torch.tensor(target)
    ids, labels = torch.cartesian_prod(*map(torch.arange, target.shape)).t()
    return stability.StabilityResult(torch.eye(2)[answers.flatten(1)], target.flatten(), ids, "graph", labels)


@pytest.mark.parametrize("target", [[0, 1, 2], None])
def test_collapsed_models_are_the_first_finding(target):
    result = study.StudyResult(stability=voted([[1, 1, 1]] * 3, target), class_names=["a", "b", "c"])
    (only,) = report.findings(result)
    assert only.startswith("All 3 models have collapsed: each predicts one class, “b”, for every node.")
    some = report.findings(voted([[0, 2, 0], [1, 2, 1], [2, 2, 1]], target))
    assert some[0].startswith("1 of the 3 models has collapsed: member 1 predicts one class, “2”,")
    assert "collapsed" not in " ".join(report.findings(voted([[0, 0], [1, 1], [2, 1]], target)))
    with pytest.warns(UserWarning, match=r"Member\(s\) \[0, 1, 2\] have collapsed"):
        study.check_limits(result, max_disagreement=0.1)


def test_a_diverged_member_has_not_collapsed():
    result = voted([[0, 0, 1], [1, 0, 1]], [0, 1])
    result.probs[1] = math.nan
    with pytest.warns(UserWarning, match="NaN"):
        collapsed, diverged = report.findings(result)
    assert "member 2 predicts" in collapsed and "member(s) [1] returned NaN" in diverged


def test_multi_label_models_that_have_collapsed():
    truth, fixed, half = [[1, 0], [0, 1], [0, 0]], [[1, 0]] * 3, [[1, 0], [0, 0], [0, 0]]
    assert report.findings(labelled([fixed, fixed], truth))[0].startswith(
        "All 2 models have collapsed: each predicts the same set of labels for every graph."
    )
    assert report.findings(labelled([truth, fixed], truth))[0].startswith("1 of the 2 models has collapsed: member 1")
    assert report.findings(labelled([half, half], truth))[0].startswith("The models have collapsed on 1 label, “1”")
    assert "collapsed" not in " ".join(report.findings(labelled([half, half], half)))


def test_models_that_a_constant_answer_matches():
    nearly = report.findings(voted([[0, 0]] * 9 + [[1, 1]], [0] * 6 + [1] * 3 + [0]))
    assert "no more accurate" in nearly[0] and "right on 60.0% of the nodes, and that on 70.0%" in nearly[0]
    assert report.findings(voted([[0, 0]] * 3, [0] * 3))[0].startswith("Every node here has the same true answer")


def test_a_member_that_nearly_collapsed_and_a_class_that_none_predicts():
    votes = [[0, 0]] * 50 + [[1, 0]] * 49 + [[1, 1]]
    nearly, never, *_ = report.findings(voted(votes, [0] * 50 + [1] * 40 + [2] * 10))
    assert "nearly collapsed: member(s) 1 put" in nearly
    assert never.startswith("No model ever predicts “2”, the true class of 10.0%")


def test_overlap_and_flips_of_failed_models():
    result = replace(joined([[0, 0], [0, 1]], [[0.0, 0.0]] * 2), flips={"churn": math.nan})
    said = " ".join(report.findings(result))
    assert "explanations are arbitrary" in said and "cannot be counted" in said
    assert "arbitrary" not in " ".join(report.findings(joined([[0, 0], [1, 1]], [[0.0, 0.0]] * 2)))


def test_copies_of_one_model():
    first, second = GraphNet(), GraphNet()
    found = report.findings(stability.analyze_stability([first, second, first], graphs(20), layers=[]))
    assert any(sentence.startswith("Members 0 and 2 give identical outputs") for sentence in found)


def test_a_collapsed_point_does_not_win_a_sweep():
    class Scaled(GraphNet):
        def __init__(self, scale):
            super().__init__()
            self.scale = scale

        def forward(self, x, edge_index, batch):
            return self.scale * super().forward(x, edge_index, batch) + torch.tensor([1e-3, 0, 0])

    sweeping = partial(study.sweep, num_members=3, max_epochs=1, progress=False)
    swept = sweeping(Scaled, zoo.GraphDataModule(graphs(100)), "scale", [0, math.nan])
    collapsed, diverged = report.findings(swept)
    assert swept.points[0].estimates["disagreement"].mean == 0
    assert "collapsed at 0:" in collapsed and "NaN at nan" in diverged
    unsteady = study.SweepPoint("1", {"disagreement": replace(swept.points[0].estimates["disagreement"], low=0.5)}, {})
    assert "steadiest" not in " ".join(report.findings(replace(swept, points=[swept.points[0], unsteady])))
