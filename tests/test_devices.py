"""What a machine without a GPU can check of the GPU path."""

import pytest
import torch
from support import devices
from support.graphs import batch_of, graphs, node_graph
from support.models import GraphNet, NodeNet
from torch.nn import functional
from torch.overrides import TorchFunctionMode

import lightning_gnnstab as gs
from lightning_gnnstab import explanation, stability
from lightning_gnnstab._compat import OperatorMode
from lightning_gnnstab.explanation.engine import _attempts, _evaluation
from lightning_gnnstab.explanation.engine._executor import Executor
from lightning_gnnstab.identity import _digests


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


def as_a_card(operator, args, kwargs):
    try:
        return operator(*args, **kwargs)
    except (IndexError, RuntimeError) as error:
        if "out of" in str(error):
            pytest.fail(f"{operator} would have ended the use of the card")  # no `except Exception` catches this
        raise


ON_A_CARD = torch.device("cuda")
INDEXING = {
    "index_select": lambda rows, index: rows.index_select(0, index),
    "gather": lambda rows, index: rows.t().gather(-1, index.view(1, -1)),
    "scatter_add_": lambda rows, index: rows[:, 0].scatter_add_(0, index, torch.ones(2)),
    "scatter_reduce": lambda rows, index: rows[:, 0].scatter_reduce(0, index, torch.ones(2), "amax"),
    "index_add": lambda rows, index: rows.index_add(0, index, rows[:2]),
    "index_fill": lambda rows, index: rows.index_fill(0, index, 1),
    "embedding": lambda rows, index: functional.embedding(index, rows),
    "embedding_bag": lambda rows, index: functional.embedding_bag(index.view(1, -1), rows),
    "take": lambda rows, index: rows[:, 0].take(index),
    "brackets": lambda rows, index: rows.t()[:, index],
    "brackets after flags": lambda rows, index: rows.t().unsqueeze(0)[torch.tensor([[True, True, False]]), index],
    "assignment": lambda rows, index: rows.index_put_((index,), torch.ones(3)),
}


@pytest.mark.parametrize("name", INDEXING)
def test_checked_indices_refuse_what_a_cpu_refuses(name):
    for number in (-6, -5, -1, 4, 5):
        call = lambda: INDEXING[name](torch.arange(15.0).view(5, 3), torch.tensor([0, number]))  # noqa: B023, E731
        expected = _attempts.attempt(call, torch.device("cpu"))
        with OperatorMode(as_a_card):
            found = _attempts.attempt(call, ON_A_CARD)
        assert isinstance(found, IndexError) if isinstance(expected, Exception) else torch.equal(found, expected)


@pytest.mark.filterwarnings("ignore:.*which is slow")
@pytest.mark.parametrize("name", devices.WITH_TABLES)
def test_no_test_graph_reaches_a_card_with_an_index_out_of_bounds(name, monkeypatch):
    def score():
        explanation.clear_cache()
        with OperatorMode(as_a_card):
            return gs.score_explanations(model, data, data.edge_truth, num_samples=4, **options).score

    model, data, options = devices.WITH_TABLES[name]()
    expected = gs.score_explanations(model, data, data.edge_truth, num_samples=4, **options).score
    with pytest.raises(pytest.fail.Exception, match="ended the use"):
        score()
    checked = _attempts.checked_indices
    monkeypatch.setattr(_attempts, "checked_indices", lambda device: checked(ON_A_CARD))
    assert torch.equal(score(), expected)


def test_cudnn_is_off_for_an_rnn_alone():
    seen = []
    for model in (devices.Recurrent(), GraphNet()):
        model.head.register_forward_hook(lambda *args: seen.append(torch.backends.cudnn.enabled))
        gs.explain(model, batch_of(2), "saliency")
        assert set(seen) == {isinstance(model, GraphNet)} and torch.backends.cudnn.enabled
        seen.clear()


@pytest.mark.parametrize("name", devices.UNDER_AUTOCAST)
def test_a_stacked_call_follows_autocast(name):
    torch.testing.assert_close(*devices.stacked_and_in_turn(devices.UNDER_AUTOCAST[name], "cpu"), atol=0.05, rtol=0.05)


@pytest.mark.parametrize("start", [0, 1])
def test_content_that_is_hashed_on_its_device_shows_every_change(start, monkeypatch):
    monkeypatch.setattr(_digests, "_BLOCKS_AT_ONCE", 2)
    content = torch.randint(256, (5 * 4096 + 7,), dtype=torch.uint8)[start:]
    hashed = _digests._condensed(content)
    assert len(hashed) < 50 and torch.equal(_digests._condensed(content.clone()), hashed)
    for place in (0, 3, 4095, 4096, 4 * 4096, len(content) - 1):
        changed = content.clone()
        changed[place] ^= 128
        assert not torch.equal(_digests._condensed(changed), hashed)
    assert not torch.equal(_digests._condensed(content.roll(4096)), hashed)
