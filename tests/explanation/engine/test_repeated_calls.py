"""A call that finds things in the cache gives what a first call gives, whatever has changed since."""

import gc
import warnings
import weakref
from functools import partial

import pytest
import torch
from support.graphs import batch_of, node_graph
from support.models import GraphNet, NodeNet
from support.operations import Operations
from support.runners import calls_of
from support.sweeps import crossed
from torch import nn
from torch_geometric.nn import TAGConv

import lightning_gnnstab as gs
from lightning_gnnstab import explanation, zoo
from lightning_gnnstab.graph import Cropper
from lightning_gnnstab.identity import _cache


class Case:
    """The arguments of a call, to be changed in place."""

    def __init__(self, level):
        self.model, self.data = (GraphNet(), batch_of(4)) if level == "graph" else (NodeNet(), node_graph())
        self.options = {"ratio": 0.3, "num_samples": 5, "top_k": 0.5} | (
            {} if level == "graph" else {"index": torch.tensor([3, 8])}
        )
        self.mask = torch.rand(*(() if level == "graph" else (2,)), self.data.num_edges)

    def scores(self):
        return gs.score_explanations(self.model, self.data, self.mask, **self.options).score


def rewired(case):
    """Through NumPy, which torch does not see, and within the first graph."""
    edges = case.data.edge_index.numpy()
    first, second = edges == 0, edges == 3
    edges[first], edges[second] = 3, 0


CHANGES = {
    "weights": lambda case: [weight.data.mul_(1.5) for weight in case.model.parameters()],
    "features": lambda case: case.data.x.numpy().__imul__(2),
    "edges": rewired,
    "explanation": lambda case: case.mask.data.copy_(1 - case.mask),
    "a layer": lambda case: setattr(case.model, "first", TAGConv(4, 8)),
    "a hook": lambda case: case.model.first.register_forward_hook(
        lambda layer, args, x: layer.propagate(args[1], x=x, edge_weight=None) + x
    ),
    "seed": lambda case: case.options.update(seed=1),
    "ratio": lambda case: case.options.update(ratio=0.5),
    "samples": lambda case: case.options.update(num_samples=6),
    "top_k": lambda case: case.options.update(top_k=0.2),
    "protect": lambda case: case.options.update(protect="induced"),
    "perturb": lambda case: case.options.update(perturb="nodes"),
    "insertions": lambda case: case.options.update(insert_ratio=0.3, edge_fill={"edge_attr": 0}),
    "adapter": lambda case: case.options.update(adapter=gs.ModelAdapter(directed=True)),
    "weighting": lambda case: case.options.update(ood=gs.fit_ood([node_graph()], epochs=1)),
}


@pytest.mark.parametrize(("level", "change"), crossed(["graph", "node"], CHANGES))
def test_a_change_is_noticed(level, change):
    case = Case(level)
    before = case.scores()
    assert torch.equal(case.scores(), before)
    CHANGES[change](case)
    found = case.scores()
    explanation.clear_cache()
    assert torch.equal(found, case.scores()) and not torch.equal(found, before)


def test_other_targets_are_noticed():
    case = Case("node")
    first = case.scores()
    case.options["index"].copy_(torch.tensor([8, 3]))
    case.mask = case.mask.flip(0)
    torch.testing.assert_close(case.scores(), first.flip(0))


class Gated(GraphNet):
    """It reads its batch mates once the gate is open."""

    def __init__(self, gate):
        super().__init__()
        self.gate = gate

    def forward(self, x, edge_index, batch):
        return super().forward(x - self.gate * x.mean(0), edge_index, batch)


@pytest.mark.parametrize(
    "gate", [0.0, torch.zeros(()), nn.Parameter(torch.zeros(())), nn.Parameter(torch.tensor(1e-7))]
)
def test_a_model_that_begins_to_read_its_batch_mates_is_checked_again(gate):
    model, batch = Gated(gate), batch_of(4)
    with warnings.catch_warnings(action="error"):
        gs.score_explanations(model, batch, batch.edge_truth)
    model.gate = model.gate.requires_grad_(False).add_(1) if isinstance(gate, torch.Tensor) else 1.0
    with pytest.warns(UserWarning, match="batch"):
        found = gs.score_explanations(model, batch, batch.edge_truth).score
    alone = [gs.score_explanations(model, each, each.edge_truth).score for each in batch.to_data_list()]
    torch.testing.assert_close(found, torch.cat(alone))


class GatedNodes(NodeNet):
    """It reads the whole graph once a weight of ordinary size changes its sign."""

    def __init__(self):
        super().__init__()
        self.gate = nn.Parameter(torch.tensor(-1.0))

    def forward(self, x, edge_index):
        return super().forward(x - self.gate.relu() * x.mean(0), edge_index)


def test_a_model_that_begins_to_read_the_whole_graph_is_refused():
    case = Case("node")
    case.model = GatedNodes()
    case.scores()
    case.model.gate.data.neg_()
    with pytest.raises(ValueError, match="num_hops"):
        case.scores()


def test_a_model_that_collapses_is_noticed():
    model, batch = GraphNet(), batch_of(4)
    gs.score_explanations(model, batch, batch.edge_truth)
    model.norm.bias.data.fill_(1e3), model.second.lin_rel.weight.data.mul_(1e-12)
    with pytest.warns(UserWarning, match="edge_index"):
        gs.score_explanations(model, batch, batch.edge_truth)


@pytest.mark.parametrize("level", ["graph", "node"])
def test_a_model_that_writes_to_its_input_spoils_nothing(level):
    case = Case(level)
    case.model.register_forward_pre_hook(
        lambda model, args, kwargs: [x.mul_(2) for x in (*args, *kwargs.values()) if x.is_floating_point()] and None,
        with_kwargs=True,
    )
    assert torch.equal(case.scores(), case.scores())


def test_training_does_not_make_a_model_be_checked_again():
    case = Case("graph")
    case.scores()
    CHANGES["weights"](case)
    with calls_of(GraphNet) as calls:
        case.scores()
    assert len(calls) == 2  # the batch, and its copies


def test_a_repeated_call_waits_for_the_device_at_most_twelve_times():
    batch = batch_of(256, nodes=30, edges=31)
    score = partial(gs.score_explanations, zoo.GIN(4, 3), batch, torch.rand(batch.num_edges), chunk_size=2**22)
    with pytest.MonkeyPatch.context() as patch:  # as on a GPU
        patch.setattr(explanation.engine._evaluation, "CpuExecutor", explanation.engine._executor.Executor)
        score()
        with Operations() as operations:
            score()
    assert operations.waiting.total() <= 12, operations.waiting


def test_the_cache_keeps_its_bound_and_no_model_or_batch(monkeypatch):
    explanation.clear_cache()
    monkeypatch.setattr(_cache, "MAX_CACHED_BYTES", 2**19)
    model = GraphNet()
    for start in range(12):
        batch = batch_of(8, start=start)
        gs.score_explanations(model, batch, batch.edge_truth)
    held = {id(each): each.nbytes() for entry in _cache._CACHE.entries.values() for each in entry.storages.values()}
    assert 2**16 < sum(held.values()) <= 2**19
    references = [weakref.ref(each) for each in (model, model.head.weight, batch.x)]
    del model, batch
    gc.collect()
    assert [reference() for reference in references] == [None] * 3
    explanation.clear_cache()
    assert _cache._CACHE.size == 0


@pytest.mark.parametrize(
    ("owner", "step", "most"), [(Cropper, "crop", 1), (explanation.engine._executor.Executor, "run_again", 0)]
)
def test_crops_and_kept_copies_that_run_out_of_memory_are_cut_anew(owner, step, most, monkeypatch):
    case, roomy, refused = Case("node"), getattr(owner, step), []
    expected = case.scores()

    def cramped(self, targets, *args):
        if len(targets) > most:
            refused.append(len(targets))
            raise RuntimeError("DefaultCPUAllocator: can't allocate memory")
        return roomy(self, targets, *args)

    if owner is Cropper:
        explanation.clear_cache()
    monkeypatch.setattr(owner, step, cramped)
    torch.testing.assert_close(case.scores(), expected)
    assert refused


def tensors_alive():
    explanation.clear_cache()
    gc.collect()
    return [each for each in gc.get_objects() if type(each) is torch.Tensor]


@pytest.mark.parametrize("transform", [lambda data: data, gs.core.SparseFeatures()], ids=["dense", "sparse"])
def test_nothing_is_kept_beside_the_cache(transform):
    def arguments():
        data = node_graph()
        data.x = (torch.rand(data.num_nodes, 2**14) < 0.01).float()
        return zoo.GCN(2**14, 3, width=4), transform(data), torch.rand(1, data.num_edges)

    gs.score_explanations(*arguments(), index=3)  # for whatever the libraries make once
    given = arguments()
    before = tensors_alive()
    gs.score_explanations(*given, index=3)
    assert {id(each) for each in tensors_alive()} <= {id(each) for each in before}
