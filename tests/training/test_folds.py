import lightning as L
import pytest
import torch
from support.graphs import batch_of, graphs, node_graph, sampled
from support.models import GraphNet, NodeNet, same_weights
from torch.utils.data import SubsetRandomSampler
from torch_geometric.loader import DataLoader

import lightning_gnnstab as gs

DATA = [graph.update({"number": torch.tensor([number])}) for number, graph in enumerate(graphs(20))]
TEST = DATA[12:]
SPLITS = [([n for n in range(12) if n % 3 != fold], list(range(fold, 12, 3))) for fold in range(3)]


class Counting(GraphNet):
    """Its checkpoint says how often it trained on each graph."""

    def __init__(self):
        super().__init__()
        self.register_buffer("seen", torch.zeros(len(DATA), dtype=torch.long))

    def training_step(self, data, batch_idx):
        self.seen[data.number] += 1
        return self.loss(data)


def pair(train, val):
    return DataLoader([DATA[n] for n in train], 4, shuffle=True), DataLoader([DATA[n] for n in val], 4)


def by_sampler(train, val):
    return DataLoader(DATA, 4, sampler=SubsetRandomSampler(train)), None


class Fold(L.LightningDataModule):
    def __init__(self, train, val):
        super().__init__()
        self.split = train, val

    def setup(self, stage):
        self.train, self.val = pair(*self.split)

    def train_dataloader(self):
        return self.train

    def val_dataloader(self):
        return self.val


def run(folder, folds, factory=Counting, **options):
    defaults = {"seeds": 3, "max_epochs": 2, "progress": False, "accelerator": "cpu"}
    return gs.fit_seeds(factory, folds=folds, dirpath=folder, **defaults | options)


@pytest.mark.parametrize("form", [pair, Fold])
def test_each_member_trains_on_its_own_fold_and_on_no_test_graph(form, tmp_path):
    ensemble = run(tmp_path, (form(*split) for split in SPLITS), seeds=[2, 0, 1])
    for member, fold in zip(ensemble.members, [2, 0, 1], strict=True):
        assert member.seen.tolist() == [2 * (number in SPLITS[fold][0]) for number in range(len(DATA))]
    batch = batch_of(8, start=12)
    expected = ensemble.eval()(batch.x, batch.edge_index, batch.batch).softmax(2)
    torch.testing.assert_close(gs.analyze_stability(ensemble, TEST).probs, expected)


def test_a_rerun_trains_the_missing_fold_as_it_would_train_alone(tmp_path):
    folds = [pair(*split) for split in SPLITS]
    run(tmp_path, folds, seeds=2, patience=1)
    written = {path: path.stat().st_mtime_ns for path in tmp_path.glob("*.ckpt")}
    ensemble = run(tmp_path, folds, patience=1)
    assert len(written) == 2 and all(path.stat().st_mtime_ns == time for path, time in written.items())
    train, val = folds[2]
    alone = run(tmp_path / "alone", None, seeds=[2, 3], patience=1, train_dataloaders=train, val_dataloaders=val)
    assert same_weights(ensemble.members[2], alone.members[0])


@pytest.mark.parametrize("form", [pair, by_sampler])
def test_a_folder_refuses_other_folds(form, tmp_path):
    run(tmp_path, [form(*split) for split in SPLITS[:2]], seeds=2, max_epochs=1)
    with pytest.raises(ValueError, match="another configuration: train (data|loader) of fold 1"):
        run(tmp_path, [form(*split) for split in SPLITS[::2]], seeds=2, max_epochs=1)


def test_a_folder_refuses_other_seed_nodes(tmp_path):
    data = node_graph()
    first, second, third = ((sampled(data, torch.tensor([*range(7), last])), None) for last in (7, 8, 9))
    run(tmp_path, [first, second], NodeNet, seeds=2, max_epochs=1)
    with pytest.raises(ValueError, match="another configuration: train loader of fold 1"):
        run(tmp_path, [first, third], NodeNet, seeds=2, max_epochs=1)


@pytest.mark.parametrize(
    ("folds", "options", "message"),
    [
        (3, {}, "must list the folds"),
        ([pair(*SPLITS[0])] * 2, {}, "none for seed 2"),
        ([pair(*SPLITS[0])] * 3, {"val_dataloaders": DataLoader(TEST)}, "leave `val_dataloaders` out"),
        ([DataLoader(DATA)] * 3, {}, "Fold 0 must be a data module, or a pair"),
        ([(torch.arange(3), torch.arange(3))] * 3, {}, "holds indices"),
        (SPLITS, {}, "holds indices"),
    ],
)
def test_bad_folds(folds, options, message, tmp_path):
    with pytest.raises((TypeError, ValueError), match=message):
        run(tmp_path, folds, **options)
