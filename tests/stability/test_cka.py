import torch
from support import reference
from support.predictions import close

from lightning_gnnstab import stability


def test_streamed_cka():
    activations, metric = torch.randn(1, 50, 6) + torch.randn(3, 50, 6) + 40, stability.LinearCKA()
    for part in activations.split(17, 1):
        metric.update(part)
    expected = sum(reference.linear_cka(activations[i], activations[j]) for i, j in ((0, 1), (0, 2), (1, 2))) / 3
    assert float(metric.compute()) == close(expected)
