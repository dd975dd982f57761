import pytest
import torch
from support import reference
from support.predictions import close, floats, sample
from torchmetrics import MetricCollection

import lightning_gnnstab as gs


@pytest.mark.parametrize("call", ["update", "forward"])
@pytest.mark.parametrize("other", [{"members": 4}, {"classes": 4}])
def test_a_refused_update_loses_nothing(call, other):
    metric, (probs, target) = gs.Disagreement(), sample()
    metric.update(probs, target)
    with pytest.raises(ValueError, match="differ between updates"):
        getattr(metric, call)(*sample(**other))
    assert float(metric.compute()) == close(reference.measures(probs, target)["disagreement"])


def test_the_state_is_fixed_in_size_and_wide():
    holder, sizes = torch.nn.ModuleList([gs.StabilityMetrics()]).to(torch.bfloat16), []
    for items in (3, 3000):
        holder[0].update(*sample(items=items))
        sizes.append(sum(state.numel() for state in holder[0].metric_state.values()))
    assert sizes[0] == sizes[1]
    assert {state.dtype for state in holder.half()[0].metric_state.values()} == {torch.int64, torch.float64}


def test_updating_in_and_then_outside_inference_mode():
    metric, (probs, target) = gs.Disagreement(), sample()
    with torch.inference_mode():
        metric.update(probs)
        metric.reset()
    metric.update(probs)
    assert float(metric.compute()) == close(reference.measures(probs, target)["disagreement"])


def test_a_collection_keeps_differently_configured_metrics_apart():
    both = MetricCollection({"all": gs.Disagreement(), "some": gs.Disagreement(ignore_index=1)})
    both.update(torch.tensor([[0], [0]]), torch.tensor([0]))
    both.update(torch.tensor([[0], [1]]), torch.tensor([1]))
    assert floats(both.compute()) == {"all": 0.5, "some": 0.0}


def test_plot():
    metric = gs.Disagreement()
    value = metric(*sample())
    _, axes = metric.plot()
    assert axes.lines[0].get_ydata()[0] == pytest.approx(float(value))
