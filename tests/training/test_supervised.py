import copy
import math
import pickle
from functools import partial

import cloudpickle
import pytest
import torch
import torch.nn.functional as F
from support.graphs import batch_of, graphs, loaders, node_graph, sampled
from support.models import Curves, EdgeFeatureNet, GraphNet, make_trainer, same_weights
from torch import nn
from torch_geometric.data import HeteroData
from torch_geometric.loader import DataLoader
from torch_geometric.nn import GraphConv, global_add_pool

import lightning_gnnstab as gs

BCE = F.binary_cross_entropy_with_logits
WEIGHTS = torch.tensor([1.0, 5.0, 0.2])


class Nodes(nn.Module):
    def __init__(self, columns=3):
        super().__init__()
        self.conv = GraphConv(4, columns)

    def forward(self, x, edge_index):
        return self.conv(x, edge_index)


class Graphs(Nodes):
    def forward(self, x, edge_index, batch):
        return global_add_pool(self.conv(x, edge_index).tanh(), batch)


class Links(Nodes):
    def score(self, x, edge_index, links):
        return self.conv(x, edge_index)[links].prod(0).sum(1)


def labelled(y):
    """Twelve graphs to train on and seven to validate, in batches of unequal size."""
    data = [graph.update({"y": y(number)}) for number, graph in enumerate(graphs(19))]
    return DataLoader(data[:12], 5), DataLoader(data[12:], 4)


def some_missing(number):
    return torch.tensor([[math.nan if (number + column) % 4 == 0 else number >> column & 1 for column in range(3)]])


def whole_batches_missing(number):
    return some_missing(number) * (math.nan if 5 <= number < 10 or number > 15 else 1)


def links(hetero=False):
    data, pairs, labels = node_graph(), torch.randint(40, (2, 30)), torch.randint(2, (30,))
    splits = [{"edge_label_index": pairs[:, own], "edge_label": labels[own]} for own in (slice(20), slice(20, 30))]
    if hetero:
        edges = [{("a", "to", "a"): split | {"edge_index": data.edge_index}} for split in splits]
        return [DataLoader([HeteroData({"a": {"x": data.x}} | own)]) for own in edges]
    return [DataLoader([copy.copy(data).update(split)]) for split in splits]


def score_links(module, data):
    nodes, edges = data.node_stores[0], data.edge_stores[0]
    return module.score(nodes.x, edges.edge_index, edges.edge_label_index)


def of_graphs(model, data):
    return model(data.x, data.edge_index, data.batch)


def known(model, data, stage):
    return of_graphs(model, data)[~data.y.isnan()], data.y[~data.y.isnan()]


def masked(model, data, stage):
    rows = data[f"{stage}_mask"] & (data.y != -100)
    return model(data.x, data.edge_index)[rows], data.y[rows]


def weighted(model, data, stage):
    return *known(model, data, stage), None, None, None, "mean", WEIGHTS.expand_as(data.y)[~data.y.isnan()]


def one_graph():
    data = node_graph()
    data.y[:6] = -100
    return [DataLoader([data])] * 2


def held_out():
    data = node_graph()
    data.holdout, data.val_mask = data.val_mask, data.test_mask
    return [DataLoader([data])] * 2


def seeds():
    data = node_graph()
    return sampled(data, data.train_mask), sampled(data, data.val_mask)


def of_links(model, data, stage):
    return score_links(model, data), data.edge_stores[0].edge_label.float()


CASES = {  # the model, the data, the loss, the options of the wrapper, and the loss's arguments by hand
    "graphs": (Graphs, lambda: labelled(lambda n: torch.tensor([n % 3])), F.cross_entropy, {},
               lambda m, d, _: (of_graphs(m, d), d.y)),
    "one logit": (partial(Graphs, 1), lambda: labelled(lambda n: torch.tensor([n % 2])), BCE, {},
                  lambda m, d, _: (of_graphs(m, d)[:, 0], d.y.float())),
    "regression whose last batch is whole": (
        partial(Graphs, 1), lambda: labelled(lambda n: torch.tensor([n / 7 if n < 16 else -n * 1.0])), F.mse_loss, {},
        lambda m, d, _: (of_graphs(m, d)[:, 0], d.y)),
    "missing labels": (Graphs, lambda: labelled(some_missing), BCE, {}, known),
    "a batch without labels": (Graphs, lambda: labelled(whole_batches_missing), BCE, {}, known),
    "weights by label": (Graphs, lambda: labelled(some_missing), BCE,
                         {"loss": nn.BCEWithLogitsLoss(pos_weight=WEIGHTS, reduction="none")}, weighted),
    "one column": (Graphs, lambda: labelled(lambda n: some_missing(n).nan_to_num()), BCE,
                   {"adapter": gs.ModelAdapter(output_index=1)}, lambda m, d, _: (of_graphs(m, d)[:, 1], d.y[:, 1])),
    "masks": (Nodes, one_graph, F.cross_entropy, {}, masked),
    "a mask of one's own": (
        Nodes, held_out, F.cross_entropy, {"adapter": gs.ModelAdapter(mask="holdout")},
        lambda m, d, stage: masked(m, copy.copy(d).update({"val_mask": d.holdout}), stage)),
    "seeds": (Nodes, seeds, F.cross_entropy, {},
              lambda m, d, _: (m(d.x, d.edge_index)[: d.batch_size], d.y[: d.batch_size])),
    "links": (Links, links, BCE, {"adapter": gs.ModelAdapter(forward=score_links)}, of_links),
    "ranked links of a heterogeneous graph": (
        Links, partial(links, True), BCE, {"adapter": gs.ModelAdapter(forward=score_links, task="ranking")}, of_links),
}  # fmt: skip


@pytest.mark.filterwarnings("ignore:`training_step` returned `None`")
@pytest.mark.parametrize("case", CASES)
def test_it_equals_a_loop_written_by_hand(case):
    build, data, loss, options, arguments = CASES[case]
    model, (train, val), curves = build(), data(), Curves()
    module = gs.SupervisedModule(copy.deepcopy(model), **{"loss": loss} | options, lr=0.05)
    make_trainer(curves).fit(module, train, val)

    optimizer, expected = torch.optim.Adam(model.parameters(), 0.05), []
    for _ in range(2):
        for batch in train:
            if len((given := arguments(model, batch, "train"))[1]):
                optimizer.zero_grad()
                loss(*given).backward()
                optimizer.step()
        with torch.no_grad():
            batches = [given for batch in val if len((given := arguments(model, batch, "val"))[1])]
            total = sum(float(loss(*given)) * len(given[1]) for given in batches)
            expected.append(total / sum(len(given[1]) for given in batches))
    torch.testing.assert_close(module.model.state_dict(), model.state_dict())
    assert [row["val_loss"] for row in curves.rows] == pytest.approx(expected, rel=1e-5)


def member(loss=F.cross_entropy, **options):
    return gs.SupervisedModule(Graphs(), loss, **{"lr": 0.05} | options)


def fit_seeds(folder, factory=member):
    options = {"vary": ["init", "train"], "patience": 2, "max_epochs": 2, "progress": False, "accelerator": "cpu"}
    return gs.fit_seeds(factory, *loaders(), seeds=2, dirpath=folder, **options)


def test_lock_step_seeds_and_checkpoints_give_the_same_members(tmp_path):
    ensemble, trainer = gs.EnsembleModule(member, 2, patience=2), make_trainer(gs.DisagreementCallback())
    trainer.fit(ensemble, *loaders())
    trainer.save_checkpoint("all.ckpt")
    assert same_weights(ensemble, fit_seeds(tmp_path)) and not same_weights(*ensemble.members)
    assert same_weights(ensemble, gs.EnsembleModule.load_from_checkpoint("all.ckpt", factory=member, num_members=2))
    assert same_weights(ensemble, gs.EnsembleModule.from_checkpoints(member, sorted(tmp_path.glob("seed_*.ckpt"))))

    batch = batch_of(13, start=100)
    first, second = (of_graphs(each.model, batch) for each in ensemble.members)
    trainer.test(ensemble, loaders()[1], verbose=False)
    differing = float((first.argmax(1) != second.argmax(1)).float().mean())
    assert float(trainer.callback_metrics["test/disagreement"]) == pytest.approx(differing) and differing
    torch.testing.assert_close(trainer.callback_metrics["member_0/test_loss"], F.cross_entropy(first, batch.y))
    torch.testing.assert_close(torch.cat(trainer.predict(ensemble, loaders()[1]), 1), torch.stack([first, second]))


def test_a_rerun_sees_another_loss_or_rate_but_needs_no_training_for_another_threshold(tmp_path):
    def binary(threshold=0.5, loss=lambda out, y: BCE(out, (y > 0).float()), **options):
        adapter = gs.ModelAdapter(threshold=threshold, ignore_index=2)
        return gs.SupervisedModule(Graphs(1), loss, adapter=adapter, **options)

    first = fit_seeds(tmp_path, binary)
    written = (tmp_path / "seed_0.ckpt").stat().st_mtime_ns
    assert same_weights(first, fit_seeds(tmp_path, partial(binary, 0.2)))
    assert (tmp_path / "seed_0.ckpt").stat().st_mtime_ns == written
    for name, change in {"loss": F.mse_loss, "lr": 0.1}.items():
        with pytest.raises(ValueError, match=f"another configuration: model.{name}"):
            fit_seeds(tmp_path, partial(binary, **{name: change}))


@pytest.mark.parametrize("build", [Graphs, EdgeFeatureNet])
def test_it_is_explained_as_its_model_is(build):
    model, batch = build(), batch_of(3)
    masks = [gs.explain(each, batch, "saliency") for each in (model, gs.SupervisedModule(model, F.cross_entropy))]
    assert torch.equal(*masks) and masks[0].std() > 0


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda module: pickle.loads(cloudpickle.dumps(module))])
def test_a_copy_calls_its_own_model(duplicate):
    module, batch = member(), batch_of(2)
    module.forward = module.forward  # as DDP leaves it
    other = duplicate(module)
    nn.init.zeros_(module.model.conv.lin_root.weight)
    assert torch.equal(of_graphs(other, batch), of_graphs(other.model, batch))
    assert not torch.equal(of_graphs(other, batch), of_graphs(module, batch))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"model": Graphs}, "must be a torch.nn.Module"),
        ({"model": GraphNet()}, "`training_step`, which would not run"),
        ({"loss": nn.MSELoss}, "`loss` must take"),
        ({"optimizer": torch.optim.SGD(Graphs().parameters())}, "must build an optimiser"),
        ({"optimizer": partial(torch.optim.SGD, lr=0.1), "lr": 0.2}, "Both `lr` and `optimizer`"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        gs.SupervisedModule(**{"model": Graphs(), "loss": F.mse_loss} | arguments)


@pytest.mark.parametrize(("missing", "message"), [("y", "needs labels"), ("train_mask", "those of `val_mask` too")])
def test_it_does_not_guess_what_to_train_on(missing, message):
    data = node_graph()
    del data[missing]
    with pytest.raises(ValueError, match=message):
        make_trainer().fit(gs.SupervisedModule(Nodes(), F.cross_entropy), DataLoader([data]))


def test_seeds_from_the_test_mask_draw_a_warning():
    with pytest.warns(UserWarning, match="include nodes of `test_mask`"):
        make_trainer(max_steps=1).fit(gs.SupervisedModule(Nodes(), F.cross_entropy), sampled(node_graph(), None))


def test_weights_by_label_need_an_unreduced_loss_where_labels_are_missing():
    with pytest.raises(ValueError, match="reduction='none'"):
        make_trainer().fit(member(nn.BCEWithLogitsLoss(pos_weight=WEIGHTS)), labelled(some_missing)[0])


def test_its_adapter_serves_the_callbacks_the_analysis_and_explanations():
    adapter = gs.ModelAdapter(forward=lambda module, data: of_graphs(module, data)[:, :2], threshold=0.9)
    ensemble, val = gs.EnsembleModule(partial(member, adapter=adapter), 2), labelled(lambda n: torch.tensor([n % 2]))[1]
    batch = batch_of(7, start=12).update({"y": torch.arange(12, 19) % 2})
    probs = torch.stack([of_graphs(each.model, batch)[:, :2].softmax(1)[:, 1] for each in ensemble.members])
    assert torch.equal(gs.analyze_stability(ensemble, val).decisions.bool(), probs >= 0.9)
    own = gs.analyze_stability(ensemble, val, adapter=gs.ModelAdapter(threshold=0.1))
    assert torch.equal(own.decisions.bool(), probs >= 0.1) and not torch.equal(probs >= 0.1, probs >= 0.9)
    (logged,) = make_trainer(gs.DisagreementCallback()).validate(ensemble, val, verbose=False)
    assert logged["val/disagreement"] == pytest.approx(float((probs >= 0.9).diff(dim=0).float().mean()))
    first = ensemble.members[0]
    assert torch.equal(
        gs.explain(first, batch, "saliency"), gs.explain(first.model, batch, "saliency", adapter=adapter)
    )
