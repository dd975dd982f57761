"""Random predictions of several members, and comparing the measures of them."""

import pytest
import torch

from lightning_gnnstab.model import interpret, raw_output


def sample(members=5, items=40, classes=3):
    logits = torch.randn(items, classes) + 0.8 * torch.randn(members, items, classes)
    return logits.softmax(-1), torch.randint(classes, (items,))


def floats(values):
    return {key: float(value) for key, value in values.items()}


def close(expected):
    return pytest.approx(expected, abs=2e-6, nan_ok=True)


def predict(adapter, model, data, stage):
    return interpret(adapter, data, raw_output(adapter, model, data), stage)
