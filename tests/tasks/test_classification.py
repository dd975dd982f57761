"""Each thing that the task says of an output, by hand."""

import math

import pytest
import torch

from lightning_gnnstab.measures import likeliest_in_columns
from lightning_gnnstab.tasks import Classification


def test_one_of_several_classes():
    task, classes = Classification(), torch.tensor([[2], [0]])
    outputs = task.read(torch.tensor([[1.0, 2.0, 5.0], [1.0, 3.0, 0.0]]).log())
    assert task.decide(outputs).tolist() == [[2], [1]]
    assert task.followed(outputs, classes).tolist() == pytest.approx([5 / 8, 1 / 4])
    assert task.loss(outputs, classes).tolist() == pytest.approx([math.log(8 / 5), math.log(4)])
    assert task.evidence(outputs, classes).tolist() == pytest.approx([math.log(5), 0])
    assert task.margin(outputs, classes).tolist() == pytest.approx([math.log(5 / 2), -math.inf])


def test_several_labels_as_probabilities():
    task = Classification(from_probabilities=True, multilabel=True)
    outputs = task.read(torch.tensor([[0.9, 0.4]]))
    decisions = task.decide(outputs)
    assert decisions.tolist() == [[1, 0]]
    assert float(task.followed(outputs, decisions)) == pytest.approx((0.9 + 0.6) / 2)
    assert float(task.margin(outputs, decisions)) == pytest.approx(math.log(0.6 / 0.4))


def test_deciding_by_column_is_argmax_with_nan_for_a_diverged_item():
    outputs = torch.randint(3, (4, 50, 5)).float()  # many ties
    expected = outputs.argmax(-1).float()
    outputs[1, 7, 2], outputs[2, 9, 0], expected[1, 7], expected[2, 9] = math.nan, math.inf, math.nan, math.nan
    torch.testing.assert_close(likeliest_in_columns(outputs.mT), expected, equal_nan=True)


def test_agreement_is_relative_and_forgives_impossible_classes():
    task, outputs = Classification(), torch.tensor([[[100.0, 99.0, -1e30]]])
    assert task.agree(outputs + torch.tensor([0.005, 0, 1e29]), outputs, 1e-4)
    assert not task.agree(outputs + torch.tensor([0.02, 0, 0]), outputs, 1e-4)
