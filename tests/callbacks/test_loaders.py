"""Several loaders, however they are nested and combined."""

import pytest
import torch
from lightning.pytorch.utilities import CombinedLoader
from support.graphs import graphs, loaders, node_graph
from support.models import GraphNet, make_trainer, same_weights
from support.sweeps import crossed, swept
from torch_geometric.data import Batch
from torch_geometric.loader import DataLoader
from torch_geometric.nn import global_add_pool

import lightning_gnnstab as gs

SETS = [graphs(3), graphs(11, start=20), graphs(7, start=40)]
NESTS = {
    "list": lambda a, b, c: [a, b, c],
    "nested": lambda a, b, c: {"z": [a, {"y": b}], "x": (c,)},
}


class AnyBatch(GraphNet):
    def training_step(self, batch):
        return sum(map(self.loss, CombinedLoader(batch).flattened))

    def validation_step(self, batch, batch_idx, dataloader_idx=0): ...

    test_step = validation_step


class Stream:
    """A loader without a length or a data set."""

    def __init__(self, items):
        self.items = items

    def __iter__(self):
        return iter(DataLoader(self.items, 4))


def watching(old):
    return gs.ChurnCallback(old), gs.DisagreementCallback([old]), gs.OARCallback(ood=None, num_samples=3)


@torch.no_grad()
def expected(model, old, sets, stage="val"):
    found = {}
    for number, items in enumerate(sets):
        batch = Batch.from_data_list(items)
        new, before = (m.eval()(batch.x, batch.edge_index, batch.batch).softmax(1) for m in (model, old))
        mask = gs.explain(model, batch, "saliency")
        values = {
            "churn": (new.argmax(1) != before.argmax(1)).float().mean(),
            "disagreement_mae": (new - before).abs().mean(),
            "simoar": gs.score_explanations(model, batch, mask, num_samples=3).score.mean(),
        }
        place = f"/dataloader_idx_{number}" if len(sets) > 1 else ""
        found |= {f"{stage}/{name}{place}": float(value) for name, value in values.items()}
    return found


def assert_logged(trainer, wanted):
    assert {key: float(trainer.callback_metrics[key]) for key in wanted} == pytest.approx(wanted, abs=1e-5)


@pytest.mark.parametrize(
    ("nest", "mode"), crossed(NESTS, [None, "sequential", "min_size", "max_size", "max_size_cycle"])
)
def test_each_loaders_items_count_once(nest, mode):
    model, old, given = AnyBatch(), GraphNet(), NESTS[nest](*(DataLoader(items, 2) for items in SETS))
    trainer = make_trainer(*watching(old))
    trainer.test(model, CombinedLoader(given, mode) if mode else given, verbose=False)
    assert_logged(trainer, expected(model, old, [items[:4] for items in SETS] if mode == "min_size" else SETS, "test"))


def test_one_loader_in_a_combination():
    model, old = AnyBatch(), GraphNet()
    trainer = make_trainer(*watching(old))
    trainer.validate(model, CombinedLoader({"only": Stream(SETS[1])}, "max_size_cycle"), verbose=False)
    assert_logged(trainer, expected(model, old, SETS[1:2]))


def test_validating_on_other_loaders_than_those_of_the_fit():
    model, old = AnyBatch(), GraphNet()
    trainer = make_trainer(*watching(old), max_epochs=1)
    trainer.fit(model, *loaders(8, 3))
    trainer.validate(model, [DataLoader(items, 4) for items in SETS[:2]], verbose=False)
    assert_logged(trainer, expected(model, old, SETS[:2]))


@pytest.mark.parametrize("loader", [Stream, swept(lambda items: DataLoader(items, 4, shuffle=True))])
def test_combined_training_is_undisturbed_and_the_vgae_learns_from_its_first_loader(loader):
    def run(*callbacks):
        torch.manual_seed(0)
        model = AnyBatch()
        train = {"a": [loader(SETS[2])], "b": DataLoader(SETS[1], 2, shuffle=True)}
        val = CombinedLoader([DataLoader(items, 2, shuffle=True) for items in SETS[:2]], "max_size_cycle")
        make_trainer(*callbacks, max_epochs=1).fit(model, train, val)
        return model

    def spy(graphs, **options):
        learnt.extend(graph for item in graphs for graph in Batch.to_data_list(item))
        return fit_ood(graphs, epochs=1, **options)

    learnt, fit_ood = [], gs.fit_ood
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("lightning_gnnstab.callbacks._oar.fit_ood", spy)
        assert same_weights(run(gs.ChurnCallback(), gs.OARCallback()), run())
    assert {float(graph.x.sum()) for graph in learnt} == {float(graph.x.sum()) for graph in SETS[2]}


def test_what_cannot_be_counted_is_refused():
    class Merging(AnyBatch):
        def on_before_batch_transfer(self, batch, dataloader_idx):
            return batch["a"]

    class Fetching(AnyBatch):
        def validation_step(self, dataloader_iter):
            next(dataloader_iter)

    loader = DataLoader(SETS[0], 2)
    for model, given, cause in (
        (AnyBatch(), CombinedLoader([loader, Stream(SETS[1])], "max_size_cycle"), "without a length starts again"),
        (AnyBatch(), [loader, CombinedLoader([loader, loader])], "all into one CombinedLoader"),
        (Merging(), CombinedLoader({"a": loader, "b": loader}), "not in a transfer hook"),
        (Fetching(), loader, "takes `dataloader_iter`"),
    ):
        with pytest.raises((NotImplementedError, TypeError), match=cause):
            make_trainer(gs.ChurnCallback(GraphNet())).validate(model, given, verbose=False)


def test_each_loader_may_serve_another_task():
    class Shared(AnyBatch):
        def forward(self, data):
            rows = self.head(self.first(data.x, data.edge_index))
            return rows if "val_mask" in data else global_add_pool(rows, data.batch)

    def run(given):
        trainer = make_trainer(*watching(old))
        trainer.validate(model, given, verbose=False)
        return {key: float(value) for key, value in trainer.callback_metrics.items()}

    model, old = Shared(), Shared()
    multilabel = [graph.update({"y": torch.randint(2, (1, 3))}) for graph in graphs(5)]
    tasks = [DataLoader(items, 5) for items in (multilabel, SETS[1], [node_graph()])]
    alone = {f"{key}/dataloader_idx_{i}": value for i, task in enumerate(tasks) for key, value in run(task).items()}
    assert run(tasks) == pytest.approx(alone, nan_ok=True)
