"""Every operation that the package dispatches exists on MPS, and on CUDA in deterministic mode."""

from functools import cache
from pathlib import Path

import pytest
import torch
import torchgen
import yaml
from lightning.pytorch.loggers import TensorBoardLogger
from support import devices, reference
from support.graphs import batch_of, graphs, loaders, node_graph
from support.models import GraphNet, NodeNet, make_trainer
from support.precision import NEWER_SWITCHES, coarsely, switches
from support.predictions import close, floats, sample
from support.sweeps import swept
from torch.utils._python_dispatch import TorchDispatchMode
from torch_geometric.loader import DataLoader

import lightning_gnnstab as gs
from lightning_gnnstab import explanation, stability, study, zoo
from lightning_gnnstab.numerics import full_precision

# From the documentation of `torch.use_deterministic_algorithms`, without pooling and images.
NONDETERMINISTIC = {
    "histc": lambda *args: True,
    "put_": lambda *args: True,
    "median": lambda values, *dim: bool(dim),
    "cumsum": lambda values, *args: values.is_floating_point(),
    "bincount": lambda values, weights=None, *args: weights is not None,
    "scatter_reduce": lambda *args: args[4] == "prod",
}
# docs/limits.md names the torch that MPS needs.
LATE_ON_MPS = ("unique_dim", "_embedding_bag", "index_copy") if torch.__version__ < "2.11" else ()


@cache
def declarations():
    table = Path(torchgen.__file__).parent / "packaged/ATen/native/native_functions.yaml"
    return {entry["func"].split("(")[0]: entry for entry in yaml.load(table.read_text(), yaml.CSafeLoader)}


@cache
def runs_on_mps(name):
    entry = declarations().get(name, {})
    if "structured_delegate" in entry:
        return runs_on_mps(entry["structured_delegate"])
    backends = [backend for keys in entry.get("dispatch", {}) for backend in keys.split(", ")]
    return not backends or any(backend == "MPS" or backend.startswith("Composite") for backend in backends)


class StrictDevice(TorchDispatchMode):
    """Raises where either device would."""

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        name = operation.name().split("::")[1]
        if not runs_on_mps(name) and not name.startswith(LATE_ON_MPS):
            raise NotImplementedError(f"MPS has no {name}")
        if NONDETERMINISTIC.get(name.split(".")[0], lambda *args: False)(*args):
            raise RuntimeError(f"{name} is not deterministic on CUDA")
        return operation(*args, **(kwargs or {}))


def test_the_strict_device_raises():
    with StrictDevice(), pytest.raises(NotImplementedError, match="pdist"):
        torch.pdist(torch.ones(2, 2))
    with StrictDevice(), pytest.raises(RuntimeError, match="histc"):
        torch.ones(2).histc()


def test_the_measures_keep_their_values():
    probs, target = sample()
    with StrictDevice():
        found = floats(gs.StabilityMetrics()(probs, target))
        probs_with_nan = torch.cat([probs[:1] * torch.nan, probs])
        with pytest.warns(UserWarning, match="diverged"):
            pairs = stability.stability_summary(probs_with_nan).pairs["disagreement"]
    expected = reference.measures(probs, target)
    assert {key: found[key] for key in expected} == close(expected)
    assert pairs[0].isnan().all() and float(pairs[1:, 1:].sum() / 20) == close(expected["disagreement"])


def test_the_scores():
    model, batch, fill = GraphNet(), batch_of(3, nodes=9, edges=16), {"edge_fill": {"edge_attr": torch.zeros(2)}}
    odd = {"ratio": (0.1, 0.3), "insert_ratio": 0.1, "drop_isolated": True, "weighting": "calibrated"}
    with StrictDevice():
        ood, generator = gs.fit_ood(graphs(60), epochs=1), explanation.fit_generator(graphs(9), epochs=1)
        found = [
            gs.OARMetric(ood, lift=True, protect="induced", **odd, **fill)(model, batch, torch.rand(batch.num_edges)),
            explanation.minimum_perturbation(model, batch, batch.edge_truth, budget=20).changes,
            explanation.generative_score(model, batch, batch.edge_truth, generator, **fill),
            explanation.robust_fidelity(model, batch, batch.edge_truth)[0],
        ]
    assert not any(values.isnan().any() for values in found)


@pytest.mark.parametrize("level", ["graph", swept("node")])
def test_training_watching_and_examining(level, tmp_path):
    explainers = {name: name for name in ("saliency", "gradcam", "random")}
    explainers |= {"cxplain": explanation.CXPlain(1), "refine": explanation.ReFine(1, steps=1)}
    explainers |= {"pgexplainer": explanation.PGExplainer(1), "gnnexplainer": explanation.GNNExplainer(1)}
    train, val = loaders(4, 4) if level == "graph" else [DataLoader([gs.SparseFeatures(1)(node_graph())])] * 2
    ensemble = gs.EnsembleModule((lambda: zoo.GIN(4, 3)) if level == "graph" else NodeNet, 2, patience=2)
    watching = gs.ChurnCallback(), gs.DisagreementCallback(), gs.OARCallback(explainers, None, 1, 2, num_samples=2)
    trainer = make_trainer(*watching, max_epochs=1, num_sanity_val_steps=0, logger=TensorBoardLogger(tmp_path))
    with StrictDevice():
        trainer.fit(ensemble, train, val)
        result = study.examine(ensemble, val, explainers=["saliency"], ood=None, max_explanations=2)
    assert result.stability.summary.num_items and all(value.isfinite() for value in trainer.callback_metrics.values())


@pytest.fixture(params=["high", "medium", *NEWER_SWITCHES])
def coarse(request):
    with coarsely(request.param):
        yield


def test_full_precision_under_each_switch(coarse):
    before = switches()
    with full_precision(torch.device("cuda")):
        on_a_gpu = switches()
    with full_precision(torch.device("cpu")):
        on_a_cpu = switches()
    if NEWER_SWITCHES:
        assert {on_a_gpu["cuda.matmul"], on_a_gpu["cudnn.conv"]} <= {"ieee", "none"}
        assert {on_a_cpu["mkldnn.matmul"], on_a_cpu["mkldnn.conv"]} <= {"ieee", "none"}
    else:  # there, "high" means nothing to a CPU
        assert on_a_gpu == {"older matmul": "highest", "older cudnn": False} and on_a_cpu["older matmul"] != "medium"
    assert on_a_gpu.keys() >= before.keys() <= on_a_cpu.keys() and switches() == before


def coupled_scores():
    torch.manual_seed(0)
    model, batch = devices.Wide(coupling=0.01), batch_of(2)
    with pytest.warns(UserWarning, match="depends on the other graphs"):
        return gs.score_explanations(model, batch, batch.edge_truth, num_samples=2).score


@pytest.fixture(scope="module")
def exact_scores():
    return coupled_scores()


def test_no_switch_changes_a_score_or_hides_a_dependence_on_batch_mates(exact_scores, coarse):
    assert torch.equal(coupled_scores(), exact_scores)
