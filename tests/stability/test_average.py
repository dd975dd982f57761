"""An average against the same arithmetic by hand, and in each place that takes a model."""

import copy
from collections import namedtuple

import pytest
import torch
from support.graphs import batch_of, graphs, loaders, node_graph
from support.models import Curves, EdgeFeatureNet, GraphNet, NodeNet, make_trainer
from support.sweeps import crossed
from support.tasks import LinkNet, PropertyNet, Recommender, candidate_links, films, labelled_graphs, link_graph
from torch import nn
from torch_geometric.data import Batch
from torch_geometric.loader import DataLoader
from torch_geometric.nn import GCN, MLP, global_add_pool

import lightning_gnnstab as gs
from lightning_gnnstab import ModelAdapter
from lightning_gnnstab.stability import average

CLASSES, WEIGHTS = ModelAdapter(task="classification"), torch.tensor([0.5, 0.3, 0.2])
close = torch.testing.assert_close


def three(factory):
    return [factory().eval() for _ in range(3)]


def mixed(values):
    return torch.tensordot(WEIGHTS, torch.stack(list(values)), 1)


def recorded(model, data, adapter=None):
    return gs.study.record_predictions(model, data, adapter=adapter).outputs[0]


class ByHand(nn.Module):
    def __init__(self, members):
        super().__init__()
        self.nets = nn.ModuleList(members)

    def forward(self, data):
        batch = (data.batch,) if isinstance(self.nets[0], GraphNet) else ()
        return mixed(net(data.x, data.edge_index, *batch).softmax(1) for net in self.nets).log()


def same(out):
    return out


FORMS = {
    "logits": (3, same, CLASSES, lambda out: out.softmax(1), torch.log),
    "log-probabilities": (3, lambda out: out.log_softmax(1), None, torch.exp, torch.log),
    "probabilities": (3, lambda out: out.softmax(1), ModelAdapter(output="probs"), same, same),
    "binary": (1, same, CLASSES, torch.sigmoid, torch.logit),
    "threshold": (1, same, ModelAdapter(threshold=0.2), torch.sigmoid, torch.logit),
    "multi-label": (3, same, ModelAdapter(multilabel=True), torch.sigmoid, torch.logit),
    "thresholds": (2, same, ModelAdapter(threshold=[0.2, 0.7]), torch.sigmoid, torch.logit),
    "one task": (3, same, ModelAdapter(task="classification", output_index=1), torch.sigmoid, torch.logit),
    "regression": (2, same, ModelAdapter(task="regression"), same, same),
    "ranking": (1, same, ModelAdapter(task="ranking"), same, same),
}


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("form", FORMS)
def test_it_answers_on_the_members_scale(form):
    columns, finish, adapter, to_values, back = FORMS[form]
    members, batch = three(lambda: PropertyNet(columns, finish)), Batch.from_data_list(labelled_graphs(12))
    expected = back(mixed(to_values(member(batch)) for member in members))
    blend = average(members, [5, 3, 2], adapter)
    close(blend(batch), expected)
    expected = expected[:, 1:2] if form == "one task" else expected.view(12, -1)
    close(recorded(blend, batch, adapter), expected)
    close(recorded(blend, batch), expected.log() if form == "probabilities" else expected)  # as that adapter reads it


@pytest.mark.parametrize(
    ("labels", "to_values", "back"),
    [
        (torch.linspace(-3, 3, 24).view(12, 2), same, same),
        (torch.linspace(-3, 3, 12), same, same),
        ((torch.arange(24).view(12, 2) % 3 == 0).float(), torch.sigmoid, torch.logit),
        (torch.arange(12) % 2, torch.sigmoid, torch.logit),
    ],
)
def test_labels_tell_the_task(labels, to_values, back):
    members, batch = three(lambda: PropertyNet(labels[0].numel())), Batch.from_data_list(labelled_graphs(labels))
    expected = back(mixed(to_values(member(batch)) for member in members))
    close(average(members, WEIGHTS)(batch), expected)
    close(recorded(average(members, WEIGHTS), batch), expected.view(12, -1))


@pytest.mark.parametrize("columns", [1, 3])
def test_a_guessed_task_draws_a_warning(columns):
    with pytest.warns(UserWarning, match="Say what it is"):
        average(three(lambda: nn.Linear(4, columns)))(torch.randn(9, 4))


def test_probabilities_taken_for_logits_draw_a_warning():
    with pytest.warns(UserWarning, match="look like probabilities"):
        recorded(average(three(lambda: PropertyNet(3, lambda out: out.softmax(1)))), batch_of(9))


class Constant(nn.Module):
    def __init__(self, *row):
        super().__init__()
        self.row = nn.Parameter(torch.tensor([row]))

    def forward(self, x):
        return self.row


def test_extreme_logits_stay_finite():
    blend = average([Constant(0.0, -500.0, -torch.inf), Constant(0.0, -900.0, -torch.inf)], adapter=CLASSES)
    close(blend(None)[0, :2], torch.tensor([0, -500.6931]))
    blend(None)[0, 1].backward()
    assert blend(None).exp()[0, 2] == 0 and blend.models[0].row.grad.isfinite().all()
    close(average([Constant(300.0), Constant(torch.inf)], adapter=CLASSES)(None), torch.tensor([[300.6931]]))
    close(average([Constant(1.0), Constant(torch.nan)], [1, 0], CLASSES)(None), torch.tensor([[1.0]]))


def test_one_logit_and_two_classes_mix():
    expected = (torch.tensor(2.0).sigmoid() + torch.tensor(-3.0).sigmoid()) / 2
    close(average([Constant(2.0), Constant(1.0, -2.0)], adapter=CLASSES)(None).sigmoid()[0, 0], expected)


Pair = namedtuple("Pair", "hidden scores")


@pytest.mark.parametrize(
    ("wrap", "pick"),
    [
        (lambda out: (out, out * 2), lambda out: out[0]),
        (lambda out: {"hidden": out * 2, "logits": out}, lambda out: out["logits"]),
        (lambda out: Pair(out * 2, out), lambda out: out.scores),
    ],
)
def test_tuples_and_dicts_keep_their_form(wrap, pick):
    class Wrapping(NodeNet):
        def forward(self, x, edge_index):
            return wrap(super().forward(x, edge_index))

    members, data = three(Wrapping), node_graph()
    adapter = ModelAdapter(forward=lambda module, data: pick(module(data.x, data.edge_index)), task="classification")
    expected = mixed(adapter.forward(member, data).softmax(1) for member in members).log()
    blend = average(members, WEIGHTS, adapter)
    close(adapter.forward(blend, data), expected)
    close(blend(data), expected)
    for model, given in ((blend, None), (blend, adapter), (average(members, WEIGHTS), adapter)):
        close(recorded(model, data, given), expected[data.test_mask])
    with pytest.raises(TypeError, match="Cannot tell the scores"):
        average(members)(data.x, data.edge_index)


def test_a_forward_that_computes_needs_the_batch():
    members, data = three(NodeNet), node_graph()
    adapter = ModelAdapter(forward=lambda module, data: module(data.x, data.edge_index).softmax(1), output="probs")
    blend = average(members, WEIGHTS, adapter)
    close(blend(data), ByHand(members)(data).exp())
    with pytest.raises(TypeError, match="whole batch"):
        blend(data.x, data.edge_index)


class Bag(nn.Module):
    """It reads no edge, returns probabilities, and spoils its input."""

    def __init__(self):
        super().__init__()
        self.mlp = MLP([4, 3])

    def forward(self, x, batch):
        return global_add_pool(self.mlp(x.mul_(2)), batch).softmax(1)


def test_members_of_other_architectures_and_scales():
    data, new, edges, bag = batch_of(9), GraphNet().eval(), EdgeFeatureNet(), Bag()
    each = [
        new(data.x, data.edge_index, data.batch).softmax(1),
        bag(data.x.clone(), data.batch),
        edges(data).softmax(1),
    ]
    blend = average([new, average([bag], adapter=ModelAdapter(output="probs")), edges], WEIGHTS, CLASSES)
    close(blend(data), mixed(each).log())
    close(blend(data.x, data.edge_index, data.batch, edge_attr=data.edge_attr), mixed(each).log())
    close(recorded(blend, data), mixed(each).log())
    with pytest.raises(TypeError, match="edge_wieght"):
        average([new, blend.models[1]], adapter=CLASSES)(data.x, data.edge_index, data.batch, edge_wieght=None)


def test_links_and_heterogeneous_graphs():
    members, data = three(LinkNet), link_graph(candidate_links())
    inputs = (data.x, data.edge_index, data.edge_label_index)
    expected = mixed(member(*inputs).sigmoid() for member in members).logit()
    close(average(members, WEIGHTS, CLASSES)(*inputs), expected)
    close(recorded(average(members, WEIGHTS, CLASSES), data, ModelAdapter(top_k=3))[:, 0], expected)
    members, data = three(Recommender), films(candidate_links())
    close(recorded(average(members, WEIGHTS), data, ModelAdapter(top_k=3))[:, 0], mixed(m(data) for m in members))


def test_ensembles_and_paths_are_members():
    members, data = three(NodeNet), node_graph()
    torch.save(members[0].state_dict(), "old.pt")
    pair = gs.EnsembleModule.from_members(members[1:])
    blend = average(["old.pt", pair], [0.5, 0.5], CLASSES)
    close(blend(data), average(members, [2, 1, 1], CLASSES)(data))
    close(average(pair, [1, 0])(data), members[1](data.x, data.edge_index).log_softmax(1))


def test_a_supervised_module_brings_its_task():
    loss, adapter = nn.functional.mse_loss, ModelAdapter(task="regression")
    members, data = three(lambda: gs.SupervisedModule(GCN(4, 8, 2, 1), loss, adapter=adapter)), node_graph()
    inputs = data.x, data.edge_index
    close(average(members, WEIGHTS)(*inputs), mixed(member(*inputs) for member in members))


def test_it_saves_and_loads():
    blend, data = average(three(NodeNet), WEIGHTS, CLASSES), node_graph()
    torch.save(blend.state_dict(), "weights.pt")
    torch.save(blend, "whole.pt")
    other = average(three(NodeNet), adapter=CLASSES)
    assert gs.study.compare_release(other, "weights.pt", data).summary["churn"].mean > 0
    assert gs.study.compare_release(blend, "weights.pt", data).summary["churn"].mean == 0
    other.load_state_dict(torch.load("weights.pt"))
    for loaded in (other, torch.load("whole.pt", weights_only=False), copy.deepcopy(blend)):
        assert torch.equal(loaded(data), blend(data))
    close(blend.double()(data), other(data).double(), rtol=1e-5, atol=1e-5)


def test_callbacks_take_it_as_reference_and_as_model():
    members, (train, val), curves = three(GraphNet), loaders(), Curves()
    probs = ModelAdapter(forward=lambda net, data: net(data.x, data.edge_index, data.batch).softmax(1), output="probs")
    blend, hand, student = average(members, WEIGHTS, probs), ByHand(members), GraphNet()
    churns = [gs.ChurnCallback(model, name=name) for name, model in (("ours", blend), ("hand", hand))]
    make_trainer(*churns, curves, max_epochs=1).fit(student, train, val)
    assert curves.rows[0]["val/churn/ours"] == curves.rows[0]["val/churn/hand"] > 0
    (found,) = make_trainer(gs.ChurnCallback(student)).validate(blend, val, verbose=False)
    assert found["val/churn"] == curves.rows[0]["val/churn/hand"]
    close(torch.cat(make_trainer().predict(blend, val)), hand.eval()(Batch.from_data_list(val.dataset)).exp())


def test_two_averages_are_two_members():
    teams, data = [three(GraphNet), three(GraphNet)], DataLoader(graphs(12), 5)
    ours = gs.analyze_stability([average(team, WEIGHTS) for team in teams], data)
    close(ours.probs, gs.analyze_stability([ByHand(team) for team in teams], data).probs)
    with pytest.raises(TypeError, match="got one Average"):
        gs.analyze_stability(average(teams[0]), data)


@pytest.mark.parametrize(
    ("explainer", "level"), crossed([gs.explanation.GNNExplainer(epochs=3), "saliency"], ["graph", "node"])
)
def test_explanations_and_scores_are_those_of_the_hand_written_mean(explainer, level):
    members = three(GraphNet) if level == "graph" else [GCN(4, 8, depth, 3).eval() for depth in (1, 2, 1)]
    data, options = (batch_of(4), {}) if level == "graph" else (node_graph(), {"index": [0, 3, 5]})
    blend, hand = average(members, WEIGHTS), ByHand(members)
    mask = gs.explain(hand, data, explainer, **options)
    close(gs.explain(blend, data, explainer, **options), mask, rtol=1e-3, atol=1e-5)
    scores = [gs.score_explanations(model, data, mask, top_k=2, **options).simoar for model in (blend, hand)]
    close(*scores)


def test_depth_is_that_of_the_deepest_member_where_it_cannot_be_measured():
    from lightning_gnnstab.model import recorded_steps

    blend, data = average([GCN(4, 8, depth, 3) for depth in (1, 3, 2)]), node_graph()
    with recorded_steps(blend) as steps:
        blend(data)
    assert len(steps) == 3


@pytest.mark.filterwarnings("ignore:`train_graphs` is ignored")
@pytest.mark.parametrize("explainer", ["gradcam", "pgexplainer", "refine"])
def test_explainers_of_the_last_layer_refuse_it(explainer):
    with pytest.raises(ValueError, match="an average has one in each member"):
        gs.compare_explainers(average(three(GraphNet)), graphs(4), [explainer], train_graphs=graphs(4))


@pytest.mark.parametrize(
    ("members", "weights", "message"),
    [
        ([], None, "is empty"),
        (NodeNet(), None, "got one NodeNet"),
        ([NodeNet(), 3], None, "got int"),
        (["a.ckpt", "b.ckpt"], None, "a.ckpt, which does not exist"),
        ([NodeNet(), NodeNet()], [1], "one number for each"),
        ([NodeNet(), NodeNet()], [2, -1], "at least 0"),
        ([NodeNet(), NodeNet()], [0, 0], "not all 0"),
        ([NodeNet(), NodeNet()], [1, float("nan")], "finite"),
        ([NodeNet(), NodeNet(classes=4)], None, "differ in shape"),
    ],
)
def test_bad_input_is_named(members, weights, message):
    with pytest.raises((TypeError, ValueError, FileNotFoundError), match=message):
        average(members, weights)(node_graph())
