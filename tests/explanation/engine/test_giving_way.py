"""Each shortcut of scoring is compared with the plain way, gives way to it, and obeys the switch."""

import warnings
from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support import reference
from support.brute_force import node_stores
from support.graphs import batch_of, graph, graphs, node_graph
from support.models import GraphNet, NodeNet
from support.operations import Operations
from support.runners import calls_of
from support.sweeps import crossed, sample_of
from support.targets import TARGETS
from torch import nn
from torch.testing import assert_close
from torch_geometric.data import Batch, Data
from torch_geometric.nn import GraphConv, global_mean_pool
from torch_geometric.utils import degree, scatter, to_undirected

import lightning_gnnstab as gs
from lightning_gnnstab import explanation
from lightning_gnnstab.explanation.engine import _cpu_executor, _messages
from lightning_gnnstab.identity import _cache
from lightning_gnnstab.model import ModelAdapter, Recognition, isolated, with_cheaper_features

EVERY_DELETION = {"ratio": 1e-6, "num_samples": 64}
GLOBALS = {"level": 0}


@pytest.fixture(autouse=True)
def small_stacks_take_every_shortcut(monkeypatch):
    monkeypatch.setattr(_cpu_executor, "_MIN_SIZE", 0)
    monkeypatch.setattr(_cpu_executor, "_MIN_FUSED_SIZE", 0)
    monkeypatch.setattr(_messages, "_FEWEST_VALUES", 0)


class Stepped(nn.Module):
    """``step(x, data)`` comes before its layer. It answers for nodes, or pools them."""

    def __init__(self, step, pools, features=4):
        super().__init__()
        self.step, self.pools, self.first, self.conv = step, pools, nn.Linear(features, 4), GraphConv(4, 3)

    def forward(self, data):
        x = self.conv(self.step(self.first(data.x), data).tanh(), data.edge_index)
        return 3 * (global_mean_pool(x, data.batch) if self.pools else x)


def of_graphs(model, items, **options):
    batch = Batch.from_data_list(items)
    return gs.score_explanations(model, batch, torch.zeros(batch.num_edges).bool(), **EVERY_DELETION | options).score


@torch.no_grad()
def of_each_graph(model, items):
    return torch.tensor([reference.one_deletion(lambda g: model(Batch.from_data_list([g])), g) for g in items])


def of_nodes(model, data, index):
    mask = torch.zeros(len(index), data.num_edges).bool()
    return gs.score_explanations(model, data, mask, index=index, **EVERY_DELETION).score


@torch.no_grad()
def of_each_node(model, data, index, hops):
    def one(node):
        return reference.one_deletion(lambda g: model(g)[node], data, reference.field(data, node, hops))

    return torch.tensor([one(node) for node in index])


def spread(x, data):
    return scatter(x[data.edge_index[0]], data.edge_index[1], dim_size=len(x))


# Each gives a function that reads a level, 0 at first, and one that sets it.
def in_a_buffer(model):
    model.register_buffer("level", torch.tensor(0))
    return lambda: model.level, lambda value: model.load_state_dict(model.state_dict() | {"level": torch.tensor(value)})


def in_a_weight(model):
    """It is of ordinary size throughout."""
    model.level = nn.Parameter(torch.tensor(-1.0))
    return lambda: model.level.relu(), lambda value: model.level.data.fill_(2 * value - 1)


def in_one_of_many_weights(model):
    model.levels = nn.Parameter(torch.tensor([1.0, 0.0]))
    return lambda: model.levels[1], lambda value: model.levels.data.numpy().put(1, value)


def in_a_global(model):
    GLOBALS["level"] = 0
    return lambda: GLOBALS["level"], lambda value: GLOBALS.update(level=value)


def in_a_global_tensor(model):
    GLOBALS["level"] = torch.tensor(0.0)
    return lambda: GLOBALS["level"], lambda value: GLOBALS["level"].data.fill_(value)


def in_a_deep_closure(model):
    held = [[[[[[0]]]]]]
    return lambda: held[0][0][0][0][0][0], lambda value: held[0][0][0][0][0].__setitem__(0, value)


def in_a_class(model):
    model.__class__ = own = type("Own", (type(model),), {"level": 0})
    return lambda: model.level, lambda value: setattr(own, "level", value)


PLACES = [
    *(in_a_buffer, in_a_weight, in_one_of_many_weights),
    *(in_a_global, in_a_global_tensor, in_a_deep_closure, in_a_class),
]
USES = {
    "branch": lambda level, plain, other: plain + other() if level else plain,
    "factor": lambda level, plain, other: plain + level * other(),
    "choice of what is computed anyway": lambda level, plain, other: (plain, plain + other())[int(level)],
    "where": lambda level, plain, other: torch.where(torch.as_tensor(level) > 0, plain + other(), plain),
}


def steered(place, use, other, pools):
    model = Stepped(None, pools)
    read, write = place(model)
    model.step = lambda x, data: USES[use](read(), x, partial(other, x, data))
    return model, write


@pytest.mark.parametrize(("place", "use"), crossed(PLACES, USES))
def test_a_change_of_depth_is_noticed_at_once(place, use):
    (model, write), data, index = steered(place, use, spread, pools=False), node_graph(), [3, 8]
    for level in (0, 1, 0):
        write(level)
        assert_close(of_nodes(model, data, index), of_each_node(model, data, index, 1 + level))
        with calls_of(Stepped) as calls:
            of_nodes(model, data, index)
        assert len(calls) == 3  # the graph, the crops and their copies: the depth is kept


@pytest.mark.parametrize(("place", "use"), crossed(PLACES, USES))
def test_a_model_that_begins_to_read_its_mates_is_noticed_at_once(place, use):
    model, write = steered(place, use, lambda x, data: x.amax(0), pools=True)
    with warnings.catch_warnings(action="error"):
        of_graphs(model, graphs(3))
    with calls_of(Stepped) as calls:
        of_graphs(model, graphs(3))
    assert len(calls) == 2  # the batch and its copies: its independence is kept
    write(1)
    with pytest.warns(UserWarning, match="depends on the other graphs"):
        assert_close(of_graphs(model, graphs(3)), of_each_graph(model, graphs(3)))


def unseen(other, pools):
    """Its gate is a whole matrix that is multiplied outside torch."""

    def step(x, data):
        return x + torch.from_numpy(GLOBALS["level"] * other(x, data).detach().numpy() + np.float32(1))

    GLOBALS["level"] = 0
    return Stepped(step, pools)


def test_a_depth_that_grows_unseen_is_measured_again_before_anything_is_refused():
    model, data, index = unseen(spread, pools=False), node_graph(), [3, 8]
    of_nodes(model, data, index)
    GLOBALS["level"] = 1
    for _ in range(2):
        assert_close(of_nodes(model, data, index), of_each_node(model, data, index, 2))


def test_what_changes_unseen_is_found_at_growing_intervals():
    model, items, checked = unseen(lambda x, data: x.amax(0).expand_as(x), pools=True), graphs(2), []
    for call in range(1, 64):
        with calls_of(Stepped) as calls:
            of_graphs(model, items)
        checked += [call] * (len(calls) > 2)
    assert checked == [1, 8]
    GLOBALS["level"] = 1
    with pytest.warns(UserWarning, match="depends on the other graphs"):
        assert_close(of_graphs(model, items), of_each_graph(model, items))


def one_hot(items):
    return [item.update({"x": F.one_hot(item.x.argmax(1), 4).float()}) for item in items]


def writes_through_data(x, data):
    """Fused messages have not been gathered yet when their source changes."""
    x = x * 1
    messages = x.index_select(0, data.edge_index[0])
    x.data[20:] = x.data[20:] * 0
    return scatter(messages, data.edge_index[1], dim_size=len(x))


def writes_through_numpy(x, data):
    x = x * 1
    messages = x.index_select(0, data.edge_index[0])
    x.detach().numpy()[data.ptr[1] :] = 0
    return scatter(messages, data.edge_index[1], dim_size=len(x))


def after_the_first(change):
    return lambda x, data: torch.where((data.batch > 0).unsqueeze(1), change(x), x)


WRONG_IN_LATER_COPIES = {
    "a write through .data": (writes_through_data, graphs),
    "a write through NumPy": (writes_through_numpy, graphs),
    "a test of the type": (
        lambda x, data: x if type(x) is torch.Tensor else after_the_first(torch.neg)(x, data),
        lambda count: one_hot(graphs(count)),
    ),
    "an assertion of the type": (
        lambda x, data: {torch.Tensor: x}[type(x)],
        lambda count: one_hot(graphs(count)),
    ),
}


@pytest.mark.filterwarnings("error:The model")
@pytest.mark.parametrize("style", WRONG_IN_LATER_COPIES)
def test_shared_rows_and_fused_messages_give_way_and_stacks_stay(style):
    step, make = WRONG_IN_LATER_COPIES[style]
    model, items = Stepped(step, pools=True), make(4)
    for _ in range(2):
        with calls_of(Stepped) as calls:
            found = of_graphs(model, items)
        assert_close(found, of_each_graph(model, items))
        assert len(calls) < 15


def test_a_shortcut_that_fails_in_a_later_stack_spoils_no_earlier_one():
    stacks = []

    def step(x, data):
        stacks.extend([data.num_graphs] * (type(x) is not torch.Tensor))
        return -x if type(x) is not torch.Tensor and len(stacks) > 2 else x

    model, items = Stepped(step, pools=True), one_hot(graphs(6))
    found = of_graphs(model, items, chunk_size=100)
    assert len(stacks) == 8
    assert_close(found, of_each_graph(model, items))


def has_many_leaves(data):
    return int(degree(data.edge_index[0], data.num_nodes).eq(1).sum()) > 8


ONLY_IN_A_STACK_OF_COPIES = {
    "another way for large inputs": lambda x, data: x.round() if len(x) > 100 else x,
    "a table for some graphs": lambda x, data: x * (data.batch < 6).unsqueeze(1),
    "many leaves": lambda x, data: x + has_many_leaves(data),
}


def rings(count):
    def ring(seed):
        item, nodes = graph(seed, 6, 6), torch.arange(6)
        return item.update({"edge_index": torch.stack([nodes.repeat(2), torch.cat([nodes.roll(1), nodes.roll(-1)])])})

    return [ring(seed) for seed in range(count)]


def minimum(model, batch):
    return explanation.minimum_perturbation(model, batch, torch.zeros(batch.num_edges).bool(), budget=64).changes


WORKS = {
    "score": lambda model, batch: of_graphs(model, batch.to_data_list()),
    "label": lambda model, batch: of_graphs(model, batch.to_data_list(), target="label"),
    "occlusion": lambda model, batch: gs.explain(model, batch, "occlusion"),
    "minimum": minimum,
}


@pytest.mark.parametrize(("style", "work"), crossed(ONLY_IN_A_STACK_OF_COPIES, WORKS))
def test_stacks_of_copies_give_way(style, work):
    model, items = Stepped(ONLY_IN_A_STACK_OF_COPIES[style], pools=True), rings(4)
    with gs.no_shortcuts():
        expected = WORKS[work](model, Batch.from_data_list(items))
    if work == "score":
        assert_close(expected, of_each_graph(model, items))
    for _ in range(2):
        with pytest.warns(UserWarning, match="run alone"):
            assert_close(WORKS[work](model, Batch.from_data_list(items)), expected)


@pytest.mark.parametrize(
    ("name", "on"), [("integrated_gradients", "edges"), ("occlusion", "features"), ("occlusion", "columns")]
)
def test_stacks_with_masks_or_scaled_features_give_way(name, on):
    model, batch = Stepped(ONLY_IN_A_STACK_OF_COPIES["a table for some graphs"], pools=True), batch_of(2)
    with pytest.warns(UserWarning, match="run alone"):
        found = gs.explain(model, batch, name, on=on)
    model.step = lambda x, data: x  # which is what the other does to a graph alone
    assert_close(found, gs.explain(model, batch, name, on=on))


def lonely_nodes_read_their_graph(x, data):
    """In the intact graph no node is lonely."""
    is_lonely = (degree(data.edge_index[1], len(x)) == 0) & data.is_end
    return torch.where(is_lonely.unsqueeze(1), 5 * global_mean_pool(x, data.batch)[data.batch], x)


@pytest.mark.parametrize("num_hops", [None, 1])
def test_crops_that_are_wrong_only_once_edges_are_deleted_give_way(num_hops):
    nodes, ends = torch.arange(400), [0, 399]
    path = Data(torch.randn(400, 4), to_undirected(torch.stack([nodes[:-1], nodes[1:]])), is_end=nodes % 399 == 0)
    data, model = Batch.from_data_list([path]), Stepped(lonely_nodes_read_their_graph, pools=False)
    options = {"index": ends, "adapter": ModelAdapter(num_hops=num_hops), **EVERY_DELETION}
    with pytest.warns(UserWarning, match="run whole"):
        found = gs.score_explanations(model, data, torch.zeros(2, data.num_edges).bool(), **options).score
    assert_close(found, of_each_node(model, data, ends, 1))


def degrees(x, data):
    return degree(data.edge_index[1], len(x)).unsqueeze(1)


def changes_its_index(x, data):
    messages = x.index_select(0, sources := data.edge_index[0].clone())
    sources.zero_()
    return scatter(messages, data.edge_index[1], dim_size=len(x))


@torch.enable_grad()
def forces(x, data):
    x = x.detach().requires_grad_()
    return torch.autograd.grad(spread(x, data).square().sum(), x)[0]


def until_it_settles(x, data):
    for _ in range(3):
        x, before = (x + spread(x, data)) / (1 + degrees(x, data)), x
        if (x - before).abs().max() < 0.6:
            break
    return x


STYLES = {
    "a write through a view": lambda x, data: (x[:, :2].mul_(degrees(x, data)), x)[1],
    "a write through an alias": lambda x, data: x + spread(x.detach().relu_(), data),
    "an index that changes": changes_its_index,
    "a gradient inside": forces,
    "iteration until it settles": until_it_settles,
    "a way around NaN": lambda x, data: x if (mean := spread(x, data) / degrees(x, data)).isnan().any() else mean,
    "the lowest degree": lambda x, data: x * degrees(x, data).min(),
    "numbered degrees": lambda x, data: x * degrees(x, data).unique(return_inverse=True)[1],
    "a running sum": lambda x, data: x.cumsum(0) / 9,
    "vmap": lambda x, data: torch.vmap(torch.sin)(x),
    "Python lists": lambda x, data: torch.tensor(spread(x, data).tolist()),
    "nested tensors": lambda x, data: torch.nested.as_nested_tensor([x]).to_padded_tensor(0)[0],
}


@pytest.mark.filterwarnings("ignore:The model.*slow", "ignore:.*nested tensors")
@pytest.mark.parametrize(("style", "make"), crossed(STYLES, [graphs, rings]))
def test_other_styles_equal_brute_force_with_and_without_shortcuts(style, make):
    model, items = Stepped(STYLES[style], pools=True).requires_grad_(False), one_hot(make(3))
    expected = of_each_graph(model, items)
    assert_close([of_graphs(model, items), of_graphs(model, items)], [expected] * 2)
    with gs.no_shortcuts():
        assert_close(of_graphs(model, items, num_samples=12), expected)


def wide_graph(density):
    data = node_graph()
    return data.update({"x": (torch.rand(data.num_nodes, 2**13) < density).float()})


def knows_its_features(model):
    model.first.register_forward_hook(lambda layer, args, out: out if type(args[0]) is torch.Tensor else -out)
    return model


@pytest.mark.parametrize("density", [0.01, 0.5])
def test_cheaper_features_give_way_in_scores(density):
    model, data = knows_its_features(Stepped(lambda x, data: x, False, 2**13)), wide_graph(density)
    for _ in range(2):
        assert_close(of_nodes(model, data, [3, 8]), of_each_node(model, data, [3, 8], 1))


def test_cheaper_features_give_way_in_predictions():
    GLOBALS["level"] = 0
    model, data, adapter = Stepped(lambda x, data: x, False, 2**13), wide_graph(0.01), ModelAdapter()
    model.first.register_forward_hook(
        lambda layer, args, out: out + GLOBALS["level"] * (type(args[0]) is not torch.Tensor)
    )

    def is_cheaper():
        with isolated(model):
            return with_cheaper_features(model, adapter, data, Recognition.of(model, adapter, data)) is not data

    assert all(is_cheaper() for _ in range(7))
    GLOBALS["level"] = 1
    assert not is_cheaper()


def test_a_model_that_comes_to_need_its_features_memory_gets_them():
    GLOBALS["level"] = 0
    model, data = Stepped(lambda x, data: x, False, 2**13), wide_graph(0.01)
    model.first.register_forward_pre_hook(
        lambda layer, args: {torch.Tensor: args}[type(args[0])] if GLOBALS["level"] else None
    )
    before = of_nodes(model, data, [3, 8])
    GLOBALS["level"] = 1
    assert_close(of_nodes(model, data, [3, 8]), before)


def inputs_of(layer):
    found = []
    layer.register_forward_pre_hook(lambda module, args: found.append((type(args[0]), len(args[0]))))
    return found


def test_without_shortcuts_each_sample_runs_alone_on_ordinary_tensors_and_nothing_is_kept():
    model, items = Stepped(lambda x, data: x, pools=True), one_hot([graph(seed, 6, 7) for seed in range(4)])
    batch, inputs = Batch.from_data_list(items), inputs_of(model.first)
    score = partial(explanation.robust_fidelity, model, batch, batch.edge_truth, num_samples=30)
    expected = score()
    assert {kind for kind, _ in inputs} != {torch.Tensor}
    kept, inputs[:] = list(_cache._CACHE.entries), []
    with gs.no_shortcuts():
        assert_close(score(), expected)
    assert {kind for kind, _ in inputs} == {torch.Tensor} and list(_cache._CACHE.entries) == kept
    assert [rows for _, rows in inputs].count(6) >= 2 * 4 * 30  # most samples are equal to another
    assert sum(rows > 6 for _, rows in inputs) == 2  # the batch, and the test for batch mates


def test_without_shortcuts_nothing_is_recalled():
    _cache.remember("key", 1)
    with gs.no_shortcuts():
        assert _cache.cached("key", lambda: (2,)) == (2,) and _cache.recall("key") is None
    assert _cache.recall("key") == 1


@pytest.mark.parametrize("transform", [lambda data: data, gs.SparseFeatures()], ids=["dense", "sparse"])
def test_without_shortcuts_wide_features_are_dense_and_each_crop_meets_its_graph(transform):
    model, data = Stepped(lambda x, data: x, False, 2**13), transform(wide_graph(0.01))
    inputs = inputs_of(model.first)

    def work():
        return of_nodes(model, data, [3, 8]), gs.explain(model, data, "saliency", index=[3, 8])

    with Operations() as fast:
        expected = work()
    inputs.clear()
    with gs.no_shortcuts(), Operations() as plain:
        assert_close(work(), expected)
    assert any("embedding_bag" in name for name in fast.all) and not any("embedding_bag" in name for name in plain.all)
    assert {kind for kind, _ in inputs} == {torch.Tensor}
    assert [rows for _, rows in inputs].count(data.num_nodes) == 2 * (1 + 2 * 3)


def test_without_shortcuts_sparse_features_train_as_dense_ones():
    data, model = wide_graph(0.01), NodeNet(features=2**13)

    def gradient(data):
        torch.manual_seed(1)
        return torch.autograd.grad(model.loss(Batch.from_data_list([data]), data.train_mask), model.first.lin.weight)

    sparse, expected = gs.SparseFeatures()(data), gradient(data)
    assert not torch.allclose(gradient(sparse)[0], expected[0])  # its dropout draws fewer numbers
    with gs.no_shortcuts():
        assert torch.equal(gradient(sparse)[0], expected[0])


def test_without_shortcuts_a_model_that_fails_on_one_graph_is_still_scored():
    class Squeezing(GraphNet):
        def forward(self, x, edge_index, batch):
            return super().forward(x, edge_index, batch).squeeze().log_softmax(1)

    model, batch = Squeezing(), batch_of(3)
    expected = gs.score_explanations(model, batch, batch.edge_truth).score
    with gs.no_shortcuts():
        assert_close(gs.score_explanations(model, batch, batch.edge_truth).score, expected)


def donors_of(target):
    donors = {kind: store.x for kind, store in node_stores(target.graphs[0]).items()}
    return {"donors": donors.get(None, donors)}


QUESTIONS = {
    "edges": lambda *call, target, **given: (
        gs.score_explanations(*call, gs.explain(*call, "random", **given), num_samples=4, **given).score
    ),
    "nodes": lambda *call, target, **given: explanation.robust_fidelity(
        *call,
        node_mask=gs.explain(*call, "random", on="nodes", **given),
        perturb="nodes",
        drop=0.4,
        num_samples=4,
        **given,
    ),
    "features": lambda *call, target, **given: (
        gs.score_explanations(
            *call,
            node_mask=gs.explain(*call, "random", on="features", **given),
            num_samples=4,
            **given | donors_of(target),
        ).score
    ),
    "occlusion": lambda *call, target, **given: gs.explain(*call, "occlusion", **given),
    "integrated gradients": lambda *call, target, **given: gs.explain(
        *call, explanation.IntegratedGradients(3), on="features", **given
    ),
}


@pytest.mark.filterwarnings("error:The model", "ignore:The output has one column")
@pytest.mark.parametrize(("name", "question"), crossed(TARGETS, QUESTIONS))
def test_the_switch_changes_no_number(name, question):
    target = TARGETS[name]()
    ask = partial(QUESTIONS[question], target.model, target.batch(), target=target, **target.arguments)
    first, second = ask(), ask()
    with gs.no_shortcuts():
        assert_close([first, second], [ask()] * 2)


@pytest.mark.parametrize(
    "name", sample_of(["gnnexplainer", "gradcam", "cxplain", "refine", "pgexplainer"], ["cxplain"])
)
def test_the_switch_changes_no_explainer(name):
    brief = {"gnnexplainer": explanation.GNNExplainer(3), "cxplain": explanation.CXPlain(2), "gradcam": "gradcam"}
    brief |= {"refine": explanation.ReFine(1, steps=2), "pgexplainer": explanation.PGExplainer(2)}
    learning = {} if name in ("gnnexplainer", "gradcam") else {"train_graphs": graphs(6)}
    explain = partial(gs.explain, GraphNet(), batch_of(3), brief[name], **learning)
    expected = explain()
    with gs.no_shortcuts():
        assert_close(explain(), expected, atol=1e-4, rtol=1e-3)
