"""Calls from several threads give the numbers of calls in turn, and leave everything as it was."""

import multiprocessing
import random
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import torch
from support.graphs import batch_of, graphs, loaders, node_graph
from support.models import GraphNet, NodeNet
from support.precision import coarsely

import lightning_gnnstab as gs
from lightning_gnnstab import explanation
from lightning_gnnstab.model import isolated, weights_of
from lightning_gnnstab.numerics import forked_rng

PATIENCE = 60


def yielding(model):
    """Other threads get their turn in the middle of each pass."""
    model.first.register_forward_hook(lambda *args: time.sleep(0.001))
    return model


def drawn(model, batch):
    time.sleep(0.002)
    return torch.rand(batch.num_edges) + random.random() + np.random.rand()


def calls_on(model, other):
    batch = batch_of(3)
    return [
        lambda: gs.score_explanations(model, batch, batch.edge_truth, num_samples=3).score,
        lambda: gs.explain(model, batch, explanation.GNNExplainer(2)),
        lambda: gs.explain(model, batch, "gradcam"),
        lambda: gs.explain(model, batch, drawn, seed=3),
        lambda: gs.explain(model, batch, explanation.CXPlain(1), train_graphs=graphs(4)),
        lambda: gs.analyze_stability([model, other], graphs(9)).summary.pairs["mae"],
    ]


def state_of(*models):
    modules = [module for model in models for module in model.modules()]
    hooks = [len(value) for module in modules for name, value in vars(module).items() if "hooks" in name]
    weights = [(name, p.requires_grad, p.grad, p.tolist()) for model in models for name, p in model.named_parameters()]
    generators = random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()
    return [module.training for module in modules], hooks, weights, generators, torch.get_float32_matmul_precision()


def started(work):
    """In a daemon thread, so that a deadlock fails the test and ends nothing else."""
    found = []
    thread = threading.Thread(target=lambda: found.append(work()), daemon=True)
    thread.start()
    return lambda: (thread.join(PATIENCE), found[0])[1]


@pytest.fixture
def coarse_and_restless():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-4)
    with coarsely("medium"):
        yield
    sys.setswitchinterval(interval)


@pytest.mark.parametrize("shared", [True, False], ids=["one model", "several models"])
def test_calls_from_several_threads(shared, coarse_and_restless):
    first, second, nodes = yielding(GraphNet()), yielding(GraphNet()), yielding(NodeNet())
    first.norm.eval(), first.head.bias.requires_grad_(False)
    calls = calls_on(first, second) + (calls_on(first, second) if shared else calls_on(second, first))
    calls += [partial(gs.explain, nodes, node_graph(), "saliency", index=[3, 8])] * 2
    expected = [call() for call in calls]
    explanation.clear_cache()
    before = state_of(first, second, nodes)
    found = [result() for result in list(map(started, calls))]
    torch.testing.assert_close(found, expected, equal_nan=True)
    assert state_of(first, second, nodes) == before


def test_seeds_that_train_in_another_thread_are_not_disturbed():
    def fit(folder):
        return weights_of(
            gs.fit_seeds(GraphNet, *loaders(8, 4), seeds=2, dirpath=folder, max_epochs=1, accelerator="cpu").members[1]
        )

    expected, explain = fit("alone"), partial(gs.explain, yielding(GraphNet()), batch_of(2), drawn)
    fitted, explained = started(partial(fit, "beside")), started(lambda: [explain() for _ in range(20)])
    torch.testing.assert_close(fitted(), expected)
    torch.testing.assert_close(explained(), [explain()] * 20)


def test_an_error_lets_the_next_thread_in():
    model = GraphNet()
    with pytest.raises(ZeroDivisionError):
        gs.explain(model, batch_of(2), lambda model, batch: 1 / 0)
    assert len(started(partial(gs.explain, model, batch_of(2), "saliency"))())


def test_weights_are_not_read_while_others_stand_in_for_them():
    model = GraphNet()
    own = weights_of(model)
    with ThreadPoolExecutor(1) as pool, isolated(model, weights=weights_of(GraphNet())):
        read = pool.submit(weights_of, model)
        time.sleep(0.05)
    torch.testing.assert_close(read.result(), own)


def draw():
    with forked_rng(torch.device("cpu"), 0):
        random.random()


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_process_that_is_forked_while_another_thread_is_inside_does_not_wait_for_it():
    inside, done = threading.Event(), threading.Event()

    def hold():
        with isolated(GraphNet()):
            inside.set()
            return done.wait(PATIENCE)

    held, child = started(hold), multiprocessing.get_context("fork").Process(target=draw, daemon=True)
    inside.wait(PATIENCE)
    child.start()
    child.join(10)
    done.set()
    assert held() and child.exitcode == 0
