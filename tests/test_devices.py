"""What a machine without a GPU can check of the GPU path."""

import pytest
import torch
from support.graphs import batch_of, graphs, node_graph
from support.models import GraphNet, NodeNet
from torch.overrides import TorchFunctionMode

import lightning_gnnstab as gs
from lightning_gnnstab import explanation, stability
from lightning_gnnstab.explanation.engine import _evaluation
from lightning_gnnstab.explanation.engine._executor import Executor


@pytest.fixture(scope="module")
def work():
    model, batch, nodes, graph = (
        GraphNet(),
        batch_of(5, nodes=9, edges=16),
        NodeNet(),
        gs.SparseFeatures(1)(node_graph()),
    )
    ood, generator = gs.fit_ood(graphs(60), epochs=1), explanation.fit_generator(graphs(9), epochs=1)
    mask, fill, probs = (
        torch.rand(batch.num_edges),
        {"edge_fill": {"edge_attr": torch.zeros(2)}},
        torch.rand(3, 9, 2).softmax(-1),
    )
    odd = {"ratio": (0.1, 0.3), "insert_ratio": 0.1, "drop_isolated": True, "weighting": "calibrated"}
    index = torch.tensor([1, 2])
    return {
        "oar": lambda: gs.score_explanations(model, batch, mask, ood=ood).score,
        "options": lambda: gs.score_explanations(model, batch, mask, ood=ood, **odd, **fill).score,
        "nodes": lambda: (
            gs.score_explanations(
                nodes, graph, gs.explain(nodes, graph, "gradcam", index=index), index=index, ood=ood
            ).score
        ),
        "minimum": lambda: explanation.minimum_perturbation(model, batch, mask, budget=20).changes,
        "dse": lambda: explanation.generative_score(model, batch, mask, generator, **fill),
        "fidelity": lambda: explanation.robust_fidelity(model, batch, mask)[0],
        "measures": lambda: stability.stability_metrics(probs, probs[0].argmax(1))["symmetric_kl"],
    }


@pytest.mark.parametrize("name", ["oar", "options", "nodes", "minimum", "dse", "fidelity", "measures"])
def test_no_tensor_is_made_on_the_default_device(work, name):
    expected = work[name]()
    with torch.device("meta"):
        found = work[name]()
    assert torch.equal(found, expected)


def test_the_number_of_tensor_operations_does_not_grow_with_graphs_or_samples(monkeypatch):
    monkeypatch.setattr(_evaluation, "CpuExecutor", Executor)

    class Counting(TorchFunctionMode):
        calls = transfers = 0

        def __torch_function__(self, function, types, args=(), kwargs=None):
            self.calls += 1
            self.transfers += function.__name__ in ("cpu", "numpy")
            return function(*args, **(kwargs or {}))

    def calls(count, samples, ood):
        batch = batch_of(count, nodes=12, edges=30)
        with Counting() as mode:
            gs.score_explanations(model, batch, batch.edge_truth, ood=ood, num_samples=samples, chunk_size=10**7)
        return mode.calls, mode.transfers

    model, ood = GraphNet(), gs.fit_ood(graphs(9), epochs=1)
    assert calls(4, 10, ood) >= calls(150, 40, ood)
    assert calls(4, 10, None)[1] == 2  # the batch and the explanation are hashed
