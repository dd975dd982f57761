"""The data sets and models of the table, and a training run that is kept on disk."""

import copy
import logging
import os
import runpy
import tempfile
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import lightning as L
import pandas as pd
import torch
import torch.nn.functional as F
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from torch import nn
from torch_geometric.data import Data
from torch_geometric.loader import DataLoader
from torch_geometric.nn import GIN, global_add_pool
from torch_geometric.utils import from_smiles
from torch_geometric.utils.smiles import x_map

import lightning_gnnstab as gs

ROOT = Path(os.environ.get("GNNSTAB_DATA", "data"))
logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
warnings.filterwarnings("ignore", module="lightning")


@dataclass
class Recipe:
    """A model with its data and its rule for stopping. Students are trained by the same recipe as plain models."""

    build: Callable[[], L.LightningModule]
    train: list[Data]
    val: list[Data]
    test: list[Data]
    batch_size: int
    max_epochs: int
    patience: int
    ranked: dict[str, list[Data]] | None = None  # by stage, every candidate of the lists; `val` has drawn negatives

    def with_fewer_labels(self, share, seed):
        """The training data as an earlier release saw it: a random share of the graphs, or of the labelled nodes."""
        generator = torch.Generator().manual_seed(seed)
        if len(self.train) > 1:
            kept = torch.randperm(len(self.train), generator=generator)[: round(share * len(self.train))]
            return [self.train[index] for index in kept]
        graph = copy.copy(self.train[0])
        nodes = graph.train_mask.nonzero().flatten()
        kept = nodes[torch.randperm(len(nodes), generator=generator)[: round(share * len(nodes))]]
        graph.train_mask = torch.zeros_like(graph.train_mask).index_fill(0, kept, True)
        return [graph]

    def trained(self, path, seed, label_share=1.0, callbacks=(), monitor="val_loss", label_seed=None):
        """The model with the lowest `monitor` of a run. If `path` holds it already, nothing is trained."""
        L.seed_everything(seed, verbose=False)
        model = self.build()
        if not path.exists():
            label_seed = seed if label_seed is None else label_seed
            train = self.train if label_share == 1 else self.with_fewer_labels(label_share, label_seed)
            path.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
                best = ModelCheckpoint(scratch, monitor=monitor, save_weights_only=True)
                trainer = L.Trainer(
                    max_epochs=self.max_epochs,
                    callbacks=[best, EarlyStopping(monitor, patience=self.patience), *callbacks],
                    devices=1,
                    logger=False,
                    enable_progress_bar=False,
                    enable_model_summary=False,
                )
                trainer.fit(model, DataLoader(train, self.batch_size, shuffle=True), DataLoader(self.val, 512))
                Path(best.best_model_path).rename(path)
        model.load_state_dict(torch.load(path, "cpu")["state_dict"])
        return model


class MoleculeGIN(nn.Module):
    def __init__(self, outputs, width=48):
        super().__init__()
        self.atoms = nn.ModuleList(nn.Embedding(len(values), width) for values in x_map.values())
        self.gnn, self.head = GIN(width, width, num_layers=2, norm="batch_norm"), nn.Linear(width, outputs)

    def forward(self, x, edge_index, batch):
        x = sum(embedding(column) for embedding, column in zip(self.atoms, x.t(), strict=True))
        return self.head(global_add_pool(self.gnn(x, edge_index), batch))


def molecules(file, label_columns):
    """A random split of 70, 10 and 20%."""
    table = pd.read_csv(ROOT / "Molecules" / file).sample(frac=1, random_state=0)
    labels = torch.tensor(label_columns(table).to_numpy(), dtype=torch.float32)
    parsed = zip(map(from_smiles, table["smiles"]), labels, strict=True)
    graphs = [Data(graph.x, graph.edge_index, y=y[None]) for graph, y in parsed if graph.num_nodes]
    tenth = len(graphs) // 10
    return graphs[3 * tenth :], graphs[2 * tenth : 3 * tenth], graphs[: 2 * tenth]


def top_ten(users=200):
    """The recommender of examples/explanations, and the lists of its first users among 1,000 artists."""
    parts = runpy.run_path(str(Path(__file__).parents[1] / "explanations" / "recommender.py"))
    torch.manual_seed(0)
    lastfm, listens = parts["LastFM"](ROOT, 1000), parts["LISTENS"]

    def lists(wanted, known):
        data, candidates = lastfm.graph(lastfm.train, wanted), ~known[:users]
        data[listens].edge_label_index = candidates.nonzero().t()
        data[listens].edge_label = wanted[:users][candidates].float()
        return [data]

    def build():
        model, adapter = parts["Recommender"](*lastfm.train.shape), gs.ModelAdapter(task="ranking", top_k=10)
        return gs.SupervisedModule(model, F.binary_cross_entropy_with_logits, adapter=adapter, lr=0.01)

    train = [lastfm.training_batch(step) for step in range(20)]
    val, test = ([lastfm.graph(lastfm.train, wanted)] for wanted in (lastfm.val, lastfm.test))
    ranked = {"val": lists(lastfm.val, lastfm.train), "test": lists(lastfm.test, lastfm.train | lastfm.val)}
    return Recipe(build, train, val, test, 1, 10, 2, ranked)


@cache
def recipe(name):
    if name == "LastFM":
        return top_ten()
    if name in ("CiteSeer", "Cora"):
        graph = gs.SparseFeatures()(gs.zoo.node_dataset(name, ROOT))
        return Recipe(lambda: gs.zoo.GCN(graph.num_features, int(graph.y.max()) + 1), *[[graph]] * 3, 1, 300, 40)
    if name == "Mutagenicity":
        data = gs.zoo.GraphDataModule([Data(g.x, g.edge_index, y=g.y) for g in gs.zoo.graph_dataset(name, ROOT)])
        return Recipe(lambda: gs.zoo.GIN(14, 2), data.train, data.val, data.test, 128, 50, 15)
    if name == "ESOL":
        splits = molecules("esol.csv", lambda table: table[["measured log solubility in mols per litre"]])
        return Recipe(lambda: gs.SupervisedModule(MoleculeGIN(1), F.mse_loss, lr=0.005), *splits, 64, 60, 15)
    splits = molecules("tox21.csv", lambda table: table.iloc[:, :12])  # NaN where an assay was not run
    loss = F.binary_cross_entropy_with_logits
    return Recipe(lambda: gs.SupervisedModule(MoleculeGIN(12), loss, lr=0.005), *splits, 128, 25, 5)
