"""``device=`` runs copies on a card, and gives what the CPU gives."""

import pytest
import torch
from support.models import make_trainer
from support.one_way import PROBLEMS, graphs, net, one_graph
from torch_geometric.loader import DataLoader

import lightning_gnnstab as gs

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA card")


def watched(problem, seed, devices):
    model = net(problem, seed)
    model.head.register_forward_hook(lambda module, inputs, out: devices.add(out.device.type))
    return model


@pytest.mark.parametrize("problem", PROBLEMS)
def test_functions_run_on_the_device_and_leave_the_models(problem):
    devices, data, adapter = set(), graphs(problem), PROBLEMS[problem].adapter
    first, second, old = models = [watched(problem, seed, devices) for seed in range(3)]
    torch.save(old.state_dict(), "old.ckpt")

    def figures(**options):
        devices.clear()
        record = gs.record_predictions(old, data, id_key="uid", adapter=adapter, **options)
        changes = [
            gs.compare_release(first, each, data, adapter=adapter, **options) for each in (record, old, "old.ckpt")
        ]
        result = gs.examine(
            [first, second], data, explainers=["saliency"], reference=record, adapter=adapter, **options
        )
        frames = [change.summary.to_frame() for change in changes] + [result.to_frame().loc[["stability", "flips"]]]
        return [torch.tensor(frame["mean"].to_numpy()) for frame in frames]

    torch.testing.assert_close(figures(), figures(device="cuda"), atol=1e-4, rtol=1e-4, equal_nan=True)
    assert devices == {"cuda"} and {model.device.type for model in models} == {"cpu"}


def test_explanations_run_on_the_device():
    devices, batch = set(), one_graph("classes of graphs")
    model = watched("classes of graphs", 0, devices)
    mask = gs.explain(model, batch, "saliency")
    expected = gs.score_explanations(model, batch, mask).score
    devices.clear()
    torch.testing.assert_close(gs.explain(model, batch, "saliency", device="cuda").cpu(), mask, atol=1e-4, rtol=1e-3)
    torch.testing.assert_close(
        gs.score_explanations(model, batch, mask, device="cuda").score.cpu(), expected, atol=1e-4, rtol=1e-3
    )
    assert devices == {"cuda"} and batch.x.is_cpu


@pytest.mark.parametrize("problem", PROBLEMS)
def test_callbacks_on_a_card_with_references_on_the_host(problem):
    loader, adapter, old = DataLoader(graphs(problem), 2), PROBLEMS[problem].adapter, net(problem, 1)
    torch.save(old.state_dict(), "old.ckpt")
    record, found = gs.record_predictions(old, loader, id_key="uid", adapter=adapter), []
    for accelerator in ("cpu", "cuda"):
        kinds = (gs.ChurnCallback, gs.DisagreementCallback, gs.DistillationCallback)
        for reference in (old, "old.ckpt", record):
            trainer = make_trainer(*(kind(reference, adapter=adapter) for kind in kinds), accelerator=accelerator)
            trainer.fit(model := net(problem, 0), loader)
            term = float(trainer.callback_metrics["train/distillation"])
            found.append(trainer.test(model, loader, verbose=False)[0] | {"term": term})
    for on_host, on_card in zip(found[:3], found[3:], strict=True):
        assert on_card == pytest.approx(on_host, abs=1e-4, rel=1e-3)
