"""The CiteSeer rows of Klabunde and Lemmerich's table: 50 members that differ in initialisation alone."""

import argparse
import os
from functools import partial

import lightning as L

import lightning_gnnstab as gs
from lightning_gnnstab import zoo

MEASURES = ("accuracy", "disagreement", "normalized", "true", "false", "mae")

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--dataset", default="CiteSeer", choices=zoo.NODE_DATASETS)
parser.add_argument("--members", type=int, default=50)
parser.add_argument("--training-seeds", type=int, default=4)
parser.add_argument("--max-epochs", type=int, default=500)
args = parser.parse_args()

graph = zoo.node_dataset(args.dataset, os.environ.get("GNNSTAB_DATA", "data"))
data = zoo.NodeDataModule(graph, num_hops=2)
print(f"| Model | Training seed | {' | '.join(MEASURES)} |\n|{'---|' * (len(MEASURES) + 2)}")
for model in (zoo.GCN, zoo.GAT):
    factory = partial(model, graph.num_features, int(graph.y.max()) + 1)
    for train_seed in range(args.training_seeds):
        ensemble = gs.EnsembleModule(factory, args.members, vary=["init"], train_seed=train_seed, patience=40)
        L.Trainer(
            max_epochs=args.max_epochs,
            logger=False,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
        ).fit(ensemble, data)
        summary = gs.analyze_stability(ensemble, data.test_dataloader(), layers=[], statistics=False).summary
        cells = " | ".join(f"{100 * summary[m].mean:.1f} ± {100 * summary[m].std:.1f}" for m in MEASURES)
        print(f"| {model.__name__} | {train_seed} | {cells} |", flush=True)
